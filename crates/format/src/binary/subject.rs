//! Registers a table's schemas.

use tailrace_model::{Code, Error, Framing, Refusal, Registry, Result, Table};

use super::codec::Codec;
use super::parts::Parts;
use super::types::Declared;
use super::{avro, declarations, names, protobuf};
use crate::{Subject, Subjects};

impl Codec {
    fn columns(self, schema: &str) -> Vec<Declared> {
        if self == Self::Avro { avro::columns(schema) } else { declarations::columns(schema) }
    }
}

/// The columns whose type has changed, or else those that have come or gone.
fn suspects(old: &[Declared], new: &[Declared]) -> Vec<String> {
    let has = |list: &[Declared], name: &str| name.is_empty() || list.iter().any(|field| field.name == name);
    let is_retyped = |field: &&Declared| old.iter().any(|was| was.name == field.name && was.ty != field.ty);
    let mut found: Vec<_> = new.iter().filter(is_retyped).collect();
    if found.is_empty() {
        found.extend(new.iter().filter(|field| !has(old, &field.name)));
        found.extend(old.iter().filter(|field| !has(new, &field.name)));
    }
    found.iter().map(|field| format!("`{}`", names::original(&field.name))).collect()
}

pub(crate) fn refused(table: &Table, subject: &str, refusal: &Refusal, suspects: &[String]) -> Error {
    let Refusal { rule, reason } = refusal;
    let change = if suspects.is_empty() {
        "it".to_owned()
    } else {
        format!("the change to the column {}", suspects.join(", "))
    };
    Error::new(Code::RegistryRefused, format!("the schema registry refuses the schema of `{}`", table.name))
        .cause(format_args!("under the compatibility rule {rule}, the subject `{subject}` does not take {change}: {reason}"))
        .fix("once consumers can read the new type, set the subject's compatibility to NONE (AllowAny in Pravega) and start again; or give the table a new topic")
}

/// A registry compares only the types that values are stored in. A new scale or unit passes, and a reader with a fixed
/// schema is then off by a power of ten.
fn check_meaning(table: &Table, subject: &str, schema: &str, registry: &mut dyn Registry) -> Result<()> {
    let versions = Vec::from_iter(registry.versions(subject)?.iter().map(|text| avro::columns(text)));
    let new = avro::columns(schema);
    let shifted = |old: &[Declared]| {
        let is_shifted = |field: &&Declared| {
            old.iter().any(|was| was.name == field.name && avro::is_reinterpreted(&was.ty, &field.ty))
        };
        Vec::from_iter(
            new.iter().filter(is_shifted).map(|field| format!("`{}`", names::original(&field.name))),
        )
    };
    let suspects = versions.last().map(|latest| shifted(latest)).unwrap_or_default();
    // The stream may be behind the subject, or the table may share it.
    let is_known = |old: &Vec<Declared>| old.len() == new.len() && shifted(old).is_empty();
    if suspects.is_empty() || versions.iter().any(is_known) {
        return Ok(());
    }
    let Some(rule) = registry.rule(subject).filter(|rule| rule != "NONE") else { return Ok(()) };
    let reason = "its scale or unit is new, which a reader with the old schema would not notice".to_owned();
    Err(refused(table, subject, &Refusal { rule, reason }, &suspects))
}

/// What comes before a message. `index` is that of a Protobuf message in its file.
pub(crate) fn frame(framing: Framing, id: u32, index: Option<u8>) -> Vec<u8> {
    match framing {
        Framing::Confluent => [0].into_iter().chain(id.to_be_bytes()).chain(index).collect(),
        Framing::Pravega { header: true } => [1].into_iter().chain(id.to_be_bytes()).collect(),
        Framing::Pravega { header: false } => Vec::new(),
    }
}

impl Parts {
    fn register(
        &mut self,
        is_key: bool,
        table: &Table,
        subject: Subject<'_>,
        registry: &mut dyn Registry,
    ) -> Result<Vec<u8>> {
        let name = if is_key { "Key" } else { "Envelope" };
        let codec = self.codec;
        let framing = registry.framing();
        self.is_self_contained = framing != Framing::Confluent;
        let subject = match subject.strategy {
            _ if framing != Framing::Confluent => format!("{}/{}.{name}", subject.topic, self.namespace),
            Subjects::Topic => format!("{}-{}", subject.topic, if is_key { "key" } else { "value" }),
            Subjects::Record => format!("{}.{name}", self.namespace),
            Subjects::TopicRecord => format!("{}-{}.{name}", subject.topic, self.namespace),
        };
        let mut retired = protobuf::Retired::default();
        if codec == Codec::Protobuf {
            let versions: Vec<_> =
                registry.versions(&subject)?.iter().map(|text| codec.columns(text)).collect();
            let own = codec.columns(&protobuf::print(
                self,
                name,
                if is_key { &self.key } else { &self.envelope },
                &retired,
            ));
            retired =
                protobuf::number(if is_key { &mut self.key } else { &mut self.row }, &own, table, &versions);
        }
        let members = if is_key { &self.key } else { &self.envelope };
        let (kind, text, index) = match codec {
            Codec::Avro => ("AVRO", avro::print(self, name, members), None),
            Codec::Protobuf => ("PROTOBUF", protobuf::print(self, name, members, &retired), Some(0)),
        };
        if codec == Codec::Avro && framing == Framing::Confluent {
            check_meaning(table, &subject, &text, registry)?;
        }
        match registry.register(&subject, kind, &text)? {
            Ok(id) => Ok(frame(framing, id, index)),
            Err(refusal) => {
                let latest = registry.versions(&subject)?.pop().unwrap_or_else(|| text.clone());
                Err(refused(
                    table,
                    &subject,
                    &refusal,
                    &suspects(&codec.columns(&latest), &codec.columns(&text)),
                ))
            }
        }
    }
}

pub(super) fn register(
    parts: &mut Parts,
    table: &Table,
    subject: Subject<'_>,
    registry: &mut dyn Registry,
) -> Result<()> {
    if !parts.key.is_empty() && registry.framing() == Framing::Confluent {
        parts.frames[0] = parts.register(true, table, subject, registry)?;
    }
    parts.frames[1] = parts.register(false, table, subject, registry)?;
    Ok(())
}
