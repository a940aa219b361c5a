//! The ReplacingMergeTree of one MySQL table, and the view that feeds it.

use tailrace_format::{Envelope, PartitionBy, PublishedTable};
use tailrace_model::TableName;

use super::intake::intake_names;
use super::quoting::{literal, quote, quoted};
use super::types;
use crate::sql::schema::{PublishedSchema, Topic};
use crate::sql::script::{list, unused};

pub(super) struct Target<'a> {
    pub table: &'a PublishedTable,
    pub view: TableName,
    /// Each with its type.
    pub columns: Vec<(String, String)>,
    pub version: String,
    deleted: String,
    pub select: String,
}

impl<'a> Target<'a> {
    pub fn new(schema: &PublishedSchema, topic: &Topic<'_>, table: &'a PublishedTable) -> Self {
        let name = table.name();
        let free = |name| unused(name, |name| table.plan.fields().any(|(column, _)| column.name == name));
        let [version, deleted, image, order] = ["_version", "_deleted", "_image", "_order"].map(free);
        let mut columns = Vec::new();
        let mut values = Vec::new();
        for (column, field) in table.plan.fields() {
            let (ty, value) = types::conversion(
                &format!("{image}.1[{}]", literal(&column.name)),
                column,
                field,
                name,
                schema,
            );
            values.push(format!("{value} AS {}", quote(&column.name)));
            columns.push((column.name.clone(), ty));
        }
        // A row's version is odd and a delete's even, so an update that keeps its key's bytes wins over itself.
        let wide = crosses_partitions(schema, table);
        let place = "place * 2 + 1";
        let place =
            if wide { format!("bitShiftLeft(toUInt128(sent), 64) + {place}") } else { place.to_owned() };
        let ty = if wide { "UInt128" } else { "UInt64" };
        values.extend([
            format!("CAST({order} - {image}.2 AS {ty}) AS {version}"),
            format!("{image}.2 AS {deleted}"),
        ]);
        columns.extend([(version.clone(), ty.to_owned()), (deleted.clone(), "UInt8".to_owned())]);
        let key = |row: &str| {
            table.key().iter().map(|name| format!("{row}[{}]", literal(name))).collect::<Vec<_>>().join(", ")
        };
        let own = if topic.is_shared() {
            format!("origin = {} AND ", literal(&name.to_string()))
        } else {
            String::new()
        };
        let select = format!(
            "SELECT\n{}\nFROM (\n  SELECT {image}, {place} AS {order}\n  FROM {}\n  ARRAY JOIN [(old_row, 1), (new_row, 0)] AS {image}\n  \
             WHERE {own}notEmpty({image}.1)\n    AND ({image}.2 = 0 OR empty(new_row) OR [{}] != [{}])\n)\nSETTINGS precise_float_parsing = 1",
            list(&values),
            intake_names(schema, topic.name)[2],
            key("old_row"),
            key("new_row")
        );
        Self {
            table,
            view: schema.free_name(&name.db, &format!("{}_feed", name.table)),
            columns,
            version,
            deleted,
            select,
        }
    }

    pub fn statements(&self) -> [String; 2] {
        let name = quoted(self.table.name());
        let key = self.table.key();
        let columns: Vec<_> = self.columns.iter().map(|(name, ty)| format!("{} {ty}", quote(name))).collect();
        let has_null =
            self.columns.iter().any(|(name, ty)| key.contains(&name.as_str()) && ty.starts_with("Nullable"));
        [
            format!(
                "CREATE TABLE IF NOT EXISTS {name} (\n{}\n) ENGINE = ReplacingMergeTree({}, {})\nORDER BY ({}){}",
                list(&columns),
                self.version,
                self.deleted,
                key.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", "),
                if has_null { "\nSETTINGS allow_nullable_key = 1" } else { "" }
            ),
            format!(
                "CREATE MATERIALIZED VIEW IF NOT EXISTS {} TO {name} AS {}",
                quoted(&self.view),
                self.select
            ),
        ]
    }
}

/// Whether a change of key can take a row's history from one partition to another.
pub(super) fn crosses_partitions(schema: &PublishedSchema, table: &PublishedTable) -> bool {
    let projection = table.plan.projection();
    let envelope = schema.options.envelope;
    let by = projection.partition_by.unwrap_or(if envelope == Envelope::OggJson {
        PartitionBy::Key
    } else {
        PartitionBy::Table
    });
    projection.moves_keys()
        || envelope.has_own_values() && matches!(by, PartitionBy::Key | PartitionBy::Columns)
}
