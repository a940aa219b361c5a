//! Protobuf schemas as text, and the numbers of their fields.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_model::Table;

use super::names;
use super::parts::Parts;
use super::types::{Declared, Kind, Member};

/// Protobuf keeps these numbers for itself.
const KEPT: std::ops::Range<u32> = 19_000..20_000;

const DECIMAL: &str = "bytes value = 1; uint32 precision = 2; int32 scale = 3;";
const DATE: &str = "int32 year = 1; int32 month = 2; int32 day = 3;";
const TIME: &str = "int64 seconds = 1; int32 nanos = 2;";

/// What columns that are gone had.
#[derive(Default)]
pub(super) struct Retired {
    numbers: BTreeSet<u32>,
    names: BTreeSet<String>,
}

struct Printer<'a> {
    parts: &'a Parts,
    retired: &'a Retired,
    imports: BTreeSet<&'static str>,
    nested: BTreeMap<&'a str, String>,
}

impl<'a> Printer<'a> {
    /// `fields` are the well-known type's own, for a schema that must define it.
    fn import(&mut self, file: &'static str, name: &'static str, fields: &str) -> &'static str {
        if self.parts.is_self_contained {
            let name = name.rsplit('.').next().unwrap_or(name);
            self.nested.insert(name, format!("  message {name} {{ {fields} }}\n"));
            return name;
        }
        self.imports.insert(file);
        name
    }

    fn nest(&mut self, name: &'a str, members: &'a [Member]) -> &'a str {
        let body = self.body(name, members, "    ");
        self.nested.insert(name, format!("  message {name} {{\n{body}  }}\n"));
        name
    }

    fn body(&mut self, name: &str, members: &'a [Member], indent: &str) -> String {
        let numbers = self.retired.numbers.iter();
        let names = self.retired.names.iter();
        let retired = numbers.map(u32::to_string).chain(names.map(|name| format!("\"{name}\"")));
        let mut text = String::new();
        if matches!(name, "Key" | "Value") {
            text.extend(retired.map(|what| format!("{indent}reserved {what};\n")));
        }
        for member in members {
            let ty = match &member.kind {
                Kind::Int | Kind::TimeOfDay => "int32",
                Kind::Long => "int64",
                Kind::Unsigned => "uint64",
                Kind::Float => "float",
                Kind::Double => "double",
                Kind::Boolean => "bool",
                Kind::String => "string",
                Kind::Bytes => "bytes",
                Kind::Vector => "repeated float",
                Kind::Decimal { .. } => {
                    self.import("confluent/type/decimal.proto", ".confluent.type.Decimal", DECIMAL)
                }
                Kind::Date => self.import("google/type/date.proto", ".google.type.Date", DATE),
                Kind::Duration => {
                    self.import("google/protobuf/duration.proto", ".google.protobuf.Duration", TIME)
                }
                Kind::Instant { .. } => {
                    self.import("google/protobuf/timestamp.proto", ".google.protobuf.Timestamp", TIME)
                }
                Kind::Row => self.nest("Value", &self.parts.row),
                Kind::Record { name, members } => self.nest(name.rsplit('.').next().unwrap_or(name), members),
            };
            let has_presence = ty.contains(['.', ' ']) || self.nested.contains_key(ty);
            let label = if member.slot.optional && !has_presence { "optional " } else { "" };
            text += &format!("{indent}{label}{ty} {} = {};\n", member.name, member.slot.number);
        }
        text
    }
}

pub(super) fn print(parts: &Parts, name: &str, members: &[Member], retired: &Retired) -> String {
    let mut printer = Printer { parts, retired, imports: BTreeSet::new(), nested: BTreeMap::new() };
    let body = printer.body(name, members, "  ");
    let imports: String = printer.imports.iter().map(|file| format!("import \"{file}\";\n")).collect();
    let nested: String = printer.nested.into_values().collect();
    format!(
        "syntax = \"proto3\";\npackage {};\n{imports}message {name} {{\n{body}{nested}}}\n",
        parts.namespace
    )
}

/// Gives each column the number that it has in the subject's latest version, under this name or a former
/// one, and any other a number that has never been used. `own` are the columns as they would be declared.
pub(super) fn number(
    members: &mut [Member],
    own: &[Declared],
    table: &Table,
    versions: &[Vec<Declared>],
) -> Retired {
    let key = |name: &str| names::original(name).to_lowercase();
    let is_reborn =
        |name: &str| table.former.columns.iter().any(|(former, _)| former.to_lowercase() == key(name));
    let first =
        |name: &str| versions.iter().flatten().find(|field| field.name == name).map(|field| field.number);
    // A replay, or a shard that is behind, meets an older version again, and must find it as it was.
    let is_this = |version: &Vec<Declared>| {
        let fields = version.iter().filter(|field| !field.name.is_empty());
        fields
            .clone()
            .map(|field| (&field.name, &field.ty))
            .eq(own.iter().map(|field| (&field.name, &field.ty)))
            && !fields.clone().any(|field| is_reborn(&field.name) && first(&field.name) == Some(field.number))
    };
    let versions = versions.iter().rposition(is_this).map_or(versions, |at| &versions[..=at]);
    let latest = |name: &str| versions.last()?.iter().find(|field| key(&field.name) == name.to_lowercase());
    let renamed = |field: &Declared| {
        let name = key(&field.name);
        let mut former = table.former.names_of(&table.columns[table.column_index(&name)?]).skip(1);
        former.find_map(|former| {
            if latest(&name).is_none() || table.column_index(former).is_none() {
                latest(former)
            } else {
                None
            }
        })
    };
    let kept = |field: &Declared| {
        latest(&key(&field.name)).filter(|was| was.ty == field.ty || !is_reborn(&field.name))
    };
    let mut numbers = vec![None; own.len()];
    for by_former_name in [true, false] {
        for (at, field) in own.iter().enumerate() {
            let found = if by_former_name { renamed(field) } else { kept(field) };
            numbers[at] = numbers[at]
                .or(found.map(|was| was.number).filter(|number| !numbers.contains(&Some(*number))));
        }
    }
    let history = versions.iter().flatten();
    let mut next = history.clone().map(|field| field.number).max().unwrap_or(0);
    for (member, number) in members.iter_mut().zip(&numbers) {
        member.slot.number = number.unwrap_or_else(|| {
            next = if KEPT.contains(&(next + 1)) { KEPT.end } else { next + 1 };
            next
        });
    }
    let is_gone = |name: &String| !name.is_empty() && own.iter().all(|field| field.name != *name);
    Retired {
        numbers: history
            .clone()
            .map(|field| field.number)
            .filter(|number| !numbers.contains(&Some(*number)))
            .collect(),
        names: history.map(|field| field.name.clone()).filter(is_gone).collect(),
    }
}

#[cfg(test)]
mod tests {
    use tailrace_model::{Column, ColumnType, FormerNames, TableName};

    use super::*;
    use crate::binary::codec::Slot;

    /// Versions are written `name=number`, and the past `former>name`.
    fn numbers(versions: &[&str], past: &str, columns: &str) -> Vec<u32> {
        let declared = |name: &str, number| Declared { name: name.to_owned(), ty: "int32".into(), number };
        let field =
            |text: &str| text.split_once('=').map(|(name, number)| declared(name, number.parse().unwrap()));
        let versions: Vec<_> =
            versions.iter().map(|text| text.split(' ').filter_map(field).collect()).collect();
        let entry =
            |(former, name): (&str, &str)| (former.to_owned(), (!name.is_empty()).then(|| name.to_owned()));
        let past = FormerNames {
            originals: Vec::new(),
            names: Vec::new(),
            columns: past.split(' ').filter_map(|text| text.split_once('>')).map(entry).collect(),
        };
        let table = Table::new(
            TableName::new("d", "t"),
            columns.split(' ').map(|name| Column::new(name, ColumnType::Year)).collect(),
            None,
        );
        let member = |name: &str| Member {
            name: name.to_owned(),
            slot: Slot::optional(0),
            kind: Kind::Int,
            connect: None,
        };
        let (mut members, own): (Vec<_>, Vec<_>) =
            columns.split(' ').map(|name| (member(name), declared(name, 0))).unzip();
        number(&mut members, &own, &Table { former: past, ..table }, &versions);
        members.iter().map(|member| member.slot.number).collect()
    }

    #[test]
    fn a_number_stays_with_its_column_and_dies_with_it() {
        assert_eq!(numbers(&["a=1 b=2", "a=1"], "", "a b"), [1, 2], "a replay");
        assert_eq!(numbers(&["a=1 b=2", "a=1"], "b>", "a b"), [1, 3], "dropped and added again");
        assert_eq!(numbers(&["a=1 b=2", "a=1", "a=1 b=3"], "b>", "c a b"), [4, 1, 3]);
        assert_eq!(numbers(&["a=1 b=2"], "a> b>a", "a"), [2], "renamed onto a dropped one");
        assert_eq!(numbers(&["a=1"], "a>old", "a old"), [2, 1]);
        assert_eq!(numbers(&["a=1", "a=2 old=1"], "a>old", "a old c"), [2, 1, 3]);
    }
}
