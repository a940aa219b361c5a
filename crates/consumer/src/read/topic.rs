//! A pipeline's own messages, as `verify`, a repair and `tail` need them.

use tailrace_format::canonical::DecodedChange;
use tailrace_format::{Envelope, FormatOptions, Members, SHARD_FIELD, Text};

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
    let key = if is_flat { key.and_then(parse) } else { None };
    let shard = key
        .as_ref()
        .and_then(|key| key.member::<Text<'_>>(SHARD_FIELD).ok()?)
        .map(|name| ["\0", &name.0].concat());
    let Some(value) = value else {
        // In flat-json a tombstone is the delete itself.
        if key.is_some() && !options.deletes.rewrites() {
            take(&shard.unwrap_or_default(), DecodedChange::Change { before: key, after: None });
        }
        return true;
    };
    let Some(mut message) = parse(value) else { return false };
    if !is_flat && let Some(Ok(Some(payload))) = unwrapped(&message, &["schema", "payload"], "payload") {
        message = payload;
    }
    let mut take = |Logged { op, label, .. }| {
        let owner = shard.clone().unwrap_or_else(|| match label {
            Label::Apart { db: Some(db), table: Some(table) } => [&db.0, "\0", &table.0].concat(),
            Label::Apart { .. } => String::new(),
            Label::Joined(name) => name.0.into_owned(),
        });
        let change = match op {
            Op::Read(row) | Op::Insert(row) | Op::Upsert(row) => {
                DecodedChange::Change { before: None, after: Some(row) }
            }
            Op::Update { before, after } => {
                DecodedChange::Change { before: Some(before), after: Some(after) }
            }
            Op::Delete(row) => DecodedChange::Change { before: Some(row), after: None },
            Op::Truncate => DecodedChange::Truncate,
        };
        take(&owner, change);
        Ok(())
    };
    read_value(options, message, &mut take).is_ok()
}
