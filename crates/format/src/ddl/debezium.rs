//! DDL as Debezium's schema-change messages.

use serde_json::{Value, json};
use tailrace_model::{Column, ColumnDefault, ColumnType};

use super::change::TableChange;
use crate::connect_schema::Schema;

impl TableChange {
    pub(crate) fn debezium_json(&self) -> Value {
        let (kind, table) = match self {
            Self::Create(table) => ("CREATE", Some(table)),
            Self::Alter { new: table, .. } => ("ALTER", Some(table)),
            Self::Drop(_) => ("DROP", None),
        };
        let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
        let table = table.map(|table| {
            let key: Vec<_> = table.key().into_iter().map(|at| &table.columns[at].name).collect();
            json!({
                "defaultCharsetName": table.collation.as_ref().map(|collation| collation.charset()),
                "primaryKeyColumnNames": key,
                "columns": table.columns.iter().zip(1..).map(column_json).collect::<Vec<_>>(),
                "comment": null,
            })
        });
        json!({"type": kind, "id": format!("{}.{}", quoted(&self.name().db), quoted(&self.name().table)), "table": table})
    }
}

fn column_json((column, position): (&Column, u32)) -> Value {
    use ColumnType as T;
    let either = |binary, text| if column.is_binary() { binary } else { text };
    // The JDBC type, the length and the scale.
    let (jdbc, length, scale): (i32, Option<u32>, Option<u8>) = match column.ty {
        T::Int { bytes: ..=2, .. } => (5, None, None),
        T::Int { bytes: 8, .. } => (-5, None, None),
        T::Int { .. } | T::Year => (4, None, None),
        T::Float { digits } => (6, digits.map(|digits| digits.0.into()), digits.map(|digits| digits.1)),
        T::Double { digits } => (8, digits.map(|digits| digits.0.into()), digits.map(|digits| digits.1)),
        T::Decimal { precision, scale } => (3, Some(precision.into()), Some(scale)),
        T::Bit { bits } => (-7, Some(bits.into()), None),
        T::Date => (91, None, None),
        T::Time { fraction } => (92, (fraction > 0).then_some(fraction.into()), None),
        T::DateTime { fraction } => (93, (fraction > 0).then_some(fraction.into()), None),
        T::Timestamp { fraction } => (2014, (fraction > 0).then_some(fraction.into()), None),
        T::Char { length } => (either(-2, 1), Some(length), None),
        T::VarChar { length } => (either(-3, 12), Some(length), None),
        T::Text { .. } => (either(2004, 12), None, None),
        T::Enum(_) => (1, Some(1), None),
        T::Set(ref labels) => (1, Some((2 * labels.names.len() as u32).saturating_sub(1)), None),
        T::Json | T::Spatial(_) | T::Vector { .. } | T::Uuid | T::Inet4 | T::Inet6 => (1111, None, None),
    };
    let unsigned = if matches!(column.ty, T::Int { unsigned: true, .. }) { " UNSIGNED" } else { "" };
    let type_name = column.type_name().to_uppercase() + unsigned;
    let labels = match &column.ty {
        T::Enum(labels) | T::Set(labels) => Some(
            labels.names.iter().map(|label| format!("'{}'", label.replace('\'', "''"))).collect::<Vec<_>>(),
        ),
        _ => None,
    };
    let default = match &column.default {
        Some(ColumnDefault::Text(text)) => Some(text.as_str()),
        Some(ColumnDefault::Now) => Some("1970-01-01 00:00:00"),
        _ => None,
    };
    json!({
        "name": column.name, "jdbcType": jdbc, "nativeType": null, "typeName": type_name, "typeExpression": type_name,
        "charsetName": if column.is_binary() { None } else { column.collation.as_ref().map(|collation| collation.charset()) },
        "length": length, "scale": scale, "position": position, "optional": column.nullable,
        "autoIncremented": column.auto_increment, "generated": column.auto_increment || column.generated,
        "comment": null, "defaultValueExpression": default, "enumValues": labels,
    })
}

pub(crate) fn schemas() -> [Schema; 2] {
    const PREFIX: &str = "io.debezium.connector";
    let record = |name: &str, fields: &[Vec<Schema>]| {
        Schema::record(format!("{PREFIX}.{name}"), Some(1), fields.concat())
    };
    let strings = |name| vec![Schema::array(Schema::of("string")).optional().field(name)];
    let column = Schema::fields(
        "name:string jdbcType:int32 nativeType:int32? typeName:string typeExpression:string? charsetName:string?
         length:int32? scale:int32? position:int32 optional:boolean? autoIncremented:boolean? generated:boolean?
         comment:string? defaultValueExpression:string?",
    );
    let columns =
        vec![Schema::array(record("schema.Column", &[column, strings("enumValues")])).field("columns")];
    let charset = Schema::fields("defaultCharsetName:string?");
    let comment = Schema::fields("comment:string?");
    let table = record("schema.Table", &[charset, strings("primaryKeyColumnNames"), columns, comment]);
    let change = record(
        "schema.Change",
        &[Schema::fields("type:string id:string"), vec![table.optional().field("table")]],
    );
    let value = [
        vec![Schema::source()],
        Schema::fields("ts_ms:int64 databaseName:string? schemaName:string? ddl:string?"),
        vec![Schema::array(change).field("tableChanges")],
    ];
    [
        record("mysql.SchemaChangeKey", &[Schema::fields("databaseName:string")]),
        record("mysql.SchemaChangeValue", &value),
    ]
}
