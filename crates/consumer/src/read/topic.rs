//! A pipeline's own messages, as `verify`, a repair and `tail` need them.

use tailrace_format::canonical::DecodedChange;
use tailrace_format::{Envelope, FormatOptions, Members, Text};

use super::envelopes::{read_value, unwrapped};
use super::message::{Fields, Label, Logged, Op};

fn parse(bytes: &[u8]) -> Option<Members<'_>> {
    // Text that is known to be UTF-8 spares the parser a check of each string.
    serde_json::from_str(simdutf8::basic::from_utf8(bytes).ok()?).ok()
}

/// A [`tailrace_format::canonical::ReadMessage`].
pub fn read_message(
    options: &FormatOptions,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    take: &mut dyn FnMut(&str, DecodedChange<'_>),
) -> bool {
    let is_flat = options.envelope == Envelope::FlatJson;
    let key_bytes = key;
    let key = key.and_then(parse).and_then(|key| {
        unwrapped(&key, &["schema", "payload"], "payload").map_or(Some(key), |inner| inner.ok()?)
    });
    let names = key_names(options, key.as_ref(), key_bytes);
    let shard = match &key {
        Some(key) if is_flat => {
            key.member::<Text<'_>>(&options.shard_field).ok().flatten().map(|name| ["\0", &name.0].concat())
        }
        _ => None,
    };
    let Some(value) =
        value.filter(|value| !(options.wraps_deletes() && value.ends_with(br#","payload":null}"#)))
    else {
        // In flat-json a tombstone is the delete itself.
        if is_flat && key.is_some() && !options.deletes.rewrites() {
            take(
                &shard.unwrap_or_default(),
                DecodedChange::Change {
                    before: key.clone(),
                    after: None,
                    key: names.as_deref().unwrap_or_default(),
                },
            );
        }
        return true;
    };
    let Some(mut message) = parse(value) else { return false };
    if (!is_flat || options.schemas)
        && let Some(Ok(Some(payload))) = unwrapped(&message, &["schema", "payload"], "payload")
    {
        message = payload;
    }
    let mut take = |Logged { op, label, key, .. }| {
        let key = names.as_deref().unwrap_or(&key);
        let owner = shard.clone().unwrap_or_else(|| match label {
            Label::Apart { db: Some(db), table: Some(table) } => [&db.0, "\0", &table.0].concat(),
            Label::Apart { .. } => String::new(),
            Label::Joined(name) => name.0.into_owned(),
        });
        let change = match op {
            Op::Read(row) | Op::Insert(row) | Op::Upsert(row) => {
                DecodedChange::Change { before: None, after: Some(row), key }
            }
            Op::Update { before, after } => {
                DecodedChange::Change { before: Some(before), after: Some(after), key }
            }
            Op::Delete(row) => DecodedChange::Change { before: Some(row), after: None, key },
            Op::Truncate => DecodedChange::Truncate,
        };
        take(&owner, change);
        Ok(())
    };
    read_value(options, message, &mut take).is_ok()
}

/// The names of the columns in a message's key. `None` for the envelopes that have them in the value.
fn key_names<'a>(
    options: &FormatOptions,
    key: Option<&'a Members<'a>>,
    bytes: Option<&[u8]>,
) -> Option<Vec<Text<'a>>> {
    let names = key
        .into_iter()
        .flat_map(Members::iter)
        .map(|(name, _)| name)
        .filter(|name| *name != options.shard_field);
    let text = |name: &'a str| Text(name.into());
    Some(match options.envelope {
        Envelope::CanalJson | Envelope::OggJson => return None,
        Envelope::MaxwellJson if key.is_some() => {
            names.filter_map(|name| name.strip_prefix("pk.")).map(text).collect()
        }
        Envelope::MaxwellJson => {
            let (_, _, parts): (Text<'_>, Text<'_>, Vec<Members<'_>>) =
                serde_json::from_slice(bytes?).ok()?;
            let names =
                parts.iter().flat_map(Members::iter).map(|(name, _)| name).filter(|name| *name != "_uuid");
            names.map(|name| Text(name.to_owned().into())).collect()
        }
        Envelope::ChangelogJson => {
            names.filter(|name| *name != options.db_field && *name != options.table_field).map(text).collect()
        }
        _ => names.map(text).collect(),
    })
}
