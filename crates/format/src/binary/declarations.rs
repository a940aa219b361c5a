//! Reads a Protobuf schema's text.

use std::collections::HashMap;

use super::schema::{DEPTH, Field, Type};
use super::types::Declared;

/// A field in a schema's text. A reserved number has no name.
struct Declaration {
    /// The name of the message that it is in.
    message: String,
    is_repeated: bool,
    pub field: Declared,
}

/// However a registry has laid the text out.
fn declarations(text: &str) -> Vec<Declaration> {
    let mut scopes: Vec<Option<&str>> = Vec::new();
    let mut found = Vec::new();
    let text: String = text.lines().flat_map(|line| [line.split("//").next().unwrap_or(line), " "]).collect();
    for statement in text.split_inclusive(['{', '}', ';']) {
        let words: Vec<_> = statement
            .split(|c: char| c.is_whitespace() || "{};=,[".contains(c))
            .filter(|word| !word.is_empty())
            .collect();
        let is_repeated = words.first() == Some(&"repeated");
        let words = words.strip_prefix(&["optional"]).or(words.strip_prefix(&["repeated"])).unwrap_or(&words);
        let mut declare = |name: &str, ty: Option<&str>, number: &str| {
            if let (Some(message), Ok(number)) = (scopes.iter().flatten().last(), number.parse()) {
                found.push(Declaration {
                    message: (*message).to_owned(),
                    is_repeated,
                    field: Declared { name: name.to_owned(), ty: ty.into(), number },
                });
            }
        };
        match words {
            ["reserved", numbers @ ..] => numbers.iter().for_each(|number| declare("", Some(""), number)),
            [ty, name, number, ..] => declare(name, ty.rsplit('.').next(), number),
            _ => {}
        }
        if statement.ends_with('{') {
            scopes.push(if let ["message", name] = words { Some(*name) } else { None });
        } else if statement.ends_with('}') {
            scopes.pop();
        }
    }
    found
}

/// The fields of the message `Key` or `Value`.
pub(super) fn columns(text: &str) -> Vec<Declared> {
    let is_column = |found: &Declaration| matches!(&*found.message, "Key" | "Value");
    declarations(text).into_iter().filter(is_column).map(|found| found.field).collect()
}

/// The type of a schema's key or envelope. `None` if it has neither, or a type that no column gets.
pub(super) fn read_type(text: &str) -> Option<Type> {
    let all = declarations(text);
    ["Envelope", "Key"].into_iter().find_map(|name| message(&all, name, &mut HashMap::new(), 0))
}

fn message<'a>(
    all: &'a [Declaration],
    name: &'a str,
    known: &mut HashMap<&'a str, Type>,
    depth: usize,
) -> Option<Type> {
    if known.contains_key(name) || depth > DEPTH {
        return known.get(name).cloned();
    }
    let mut fields = Vec::new();
    for Declaration { is_repeated, field, .. } in
        all.iter().filter(|found| found.message == name && !found.field.name.is_empty())
    {
        let ty = match field.ty.as_str()? {
            "float" if *is_repeated => Type::Floats,
            _ if *is_repeated => return None,
            "int32" | "int64" => Type::Integer(1),
            "uint32" | "uint64" => Type::Unsigned,
            "float" => Type::Float,
            "double" => Type::Double,
            "bool" => Type::Boolean,
            "string" => Type::String,
            "bytes" => Type::Bytes,
            "Decimal" => Type::Decimal { scale: 0 },
            "Date" => Type::Date,
            "Duration" | "Timestamp" => Type::Time,
            nested => message(all, nested, known, depth + 1)?,
        };
        fields.push(Field::new(&field.name, field.number, ty));
    }
    (!fields.is_empty()).then(|| known.entry(name).or_insert(Type::Record(fields.into())).clone())
}
