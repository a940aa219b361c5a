//! What a reader needs of a registered schema.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::names;

/// Deeper types are not read. That also ends a type that refers to itself.
pub(super) const DEPTH: usize = 8;

#[derive(Clone, Debug)]
pub(super) enum Type {
    Null,
    Boolean,
    /// Its value is the stored one times this, so that every instant is in microseconds.
    Integer(i64),
    Unsigned,
    Float,
    Double,
    String,
    Bytes,
    /// Protobuf has the scale in each value.
    Decimal {
        scale: usize,
    },
    /// Protobuf's messages for a day, and for a time in seconds and nanoseconds.
    Date,
    Time,
    Floats,
    Record(Arc<[Field]>),
    Union(Arc<[Type]>),
}

#[derive(Debug)]
pub(super) struct Field {
    /// As MySQL has it.
    pub name: String,
    pub number: u32,
    pub ty: Type,
}

impl Field {
    pub fn new(legal_name: &str, number: u32, ty: Type) -> Self {
        Self { name: names::original(legal_name), number, ty }
    }
}

impl Type {
    /// `None` if it has a type that no column gets.
    pub fn of_avro(text: &str) -> Option<Self> {
        avro(&serde_json::from_str(text).ok()?, &mut HashMap::new(), 0)
    }

    /// The type of the field of this name, without its null.
    pub fn field(&self, name: &str) -> Option<&Self> {
        let Self::Record(fields) = self else { return None };
        match &fields.iter().find(|field| field.name == name)?.ty {
            Self::Union(branches) => branches.iter().find(|branch| !matches!(branch, Self::Null)),
            ty => Some(ty),
        }
    }
}

/// `records` has those that are defined, by the last part of their names.
fn avro(schema: &Value, records: &mut HashMap<String, Type>, depth: usize) -> Option<Type> {
    let last = |name: &str| name.rsplit('.').next().unwrap_or(name).to_owned();
    if depth > DEPTH {
        return None;
    }
    if let Value::Array(branches) = schema {
        return branches
            .iter()
            .map(|branch| avro(branch, records, depth + 1))
            .collect::<Option<_>>()
            .map(Type::Union);
    }
    let logical = schema["logicalType"].as_str().unwrap_or_default();
    Some(match schema.as_str().or(schema["type"].as_str())? {
        "null" => Type::Null,
        "boolean" => Type::Boolean,
        "int" | "long" => Type::Integer(if logical.ends_with("timestamp-millis") { 1000 } else { 1 }),
        "float" => Type::Float,
        "double" => Type::Double,
        "string" => Type::String,
        "bytes" if logical == "decimal" => {
            Type::Decimal { scale: schema["scale"].as_u64().unwrap_or(0) as usize }
        }
        "bytes" => Type::Bytes,
        "array" if schema["items"] == "float" => Type::Floats,
        "record" => {
            let field = |field: &Value| {
                Some(Field::new(field["name"].as_str()?, 0, avro(&field["type"], records, depth + 1)?))
            };
            let record = Type::Record(schema["fields"].as_array()?.iter().map(field).collect::<Option<_>>()?);
            records.insert(last(schema["name"].as_str()?), record.clone());
            record
        }
        name => records.get(&last(name))?.clone(),
    })
}
