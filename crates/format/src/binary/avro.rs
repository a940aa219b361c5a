//! Avro schemas as text.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::parts::Parts;
use super::types::{Declared, Kind, Member};

struct Printer<'a> {
    parts: &'a Parts,
    /// A record is defined once, and named after that.
    defined: HashSet<String>,
}

impl Printer<'_> {
    fn record(&mut self, full_name: &str, members: &[Member]) -> Value {
        if !self.defined.insert(full_name.to_owned()) {
            return full_name.into();
        }
        let (namespace, name) = full_name.rsplit_once('.').unwrap_or_default();
        let field = |member: &Member| match (self.of(member), member.slot.optional) {
            (ty, true) => json!({"name": member.name, "type": ["null", ty], "default": null}),
            (ty, false) => json!({"name": member.name, "type": ty}),
        };
        let fields = Value::from_iter(members.iter().map(field));
        json!({"type": "record", "name": name, "namespace": namespace, "fields": fields, "connect.name": full_name})
    }

    fn of(&mut self, member: &Member) -> Value {
        let plain = |ty| json!({"type": ty});
        let logical = |ty, name: &str| json!({"type": ty, "logicalType": name});
        let mut ty = match &member.kind {
            Kind::Row => return self.record(&format!("{}.Value", self.parts.namespace), &self.parts.row),
            Kind::Record { name, members } => return self.record(name, members),
            Kind::Int => plain("int"),
            Kind::Long | Kind::Unsigned | Kind::Duration => plain("long"),
            Kind::Float => plain("float"),
            Kind::Double => plain("double"),
            Kind::Boolean => plain("boolean"),
            Kind::String => plain("string"),
            Kind::Bytes => plain("bytes"),
            Kind::Decimal { precision, scale } => {
                json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
            }
            Kind::Date => logical("int", "date"),
            Kind::TimeOfDay => logical("int", "time-millis"),
            Kind::Instant { micros, is_local } => {
                let local = if *is_local { "local-" } else { "" };
                let unit = if *micros { "micros" } else { "millis" };
                logical("long", &format!("{local}timestamp-{unit}"))
            }
            Kind::Vector => json!({"type": "array", "items": "float"}),
        };
        if let Some((name, parameters)) = &member.connect {
            ty["connect.name"] = json!(name);
            ty["connect.version"] = json!(1);
            for (key, value) in parameters.iter() {
                ty["connect.parameters"][key] = json!(value);
            }
        }
        if ty.as_object().is_some_and(|members| members.len() == 1) { ty["type"].take() } else { ty }
    }
}

pub(super) fn print(parts: &Parts, name: &str, members: &[Member]) -> String {
    Printer { parts, defined: HashSet::new() }
        .record(&format!("{}.{name}", parts.namespace), members)
        .to_string()
}

/// The columns of a key's or an envelope's schema.
pub(super) fn columns(text: &str) -> Vec<Declared> {
    let schema: Value = serde_json::from_str(text).unwrap_or_default();
    let record = if schema["name"] == "Key" { &schema } else { &schema["fields"][0]["type"][1] };
    let declared = |field: &Value| {
        Some(Declared { name: field["name"].as_str()?.to_owned(), ty: field["type"].clone(), number: 0 })
    };
    record["fields"].as_array().into_iter().flatten().filter_map(declared).collect()
}

/// Whether two types of a field store values alike, and give them another scale or unit.
pub(super) fn is_reinterpreted(old: &Value, new: &Value) -> bool {
    let [old, new] = [old, new].map(|ty| ty.as_array().and_then(|union| union.last()).unwrap_or(ty));
    let is_count = old["type"] == new["type"] && (old["type"] == "long" || old["type"] == "bytes");
    is_count && ["logicalType", "scale", "connect.name"].iter().any(|key| old[key] != new[key])
}
