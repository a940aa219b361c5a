//! Elasticsearch and OpenSearch: an index's mapping.

use serde_json::Value;
use tailrace_consumer::sql::flink::{Options, type_holds, with_options};
use tailrace_model::url::in_url;
use tailrace_model::{Result, TableName};

use crate::address::Address;
use crate::http::get;
use crate::store::{Store, StoredColumn, StoredTable, failed, family, login, row_type};

/// Between the values of a key in a document's id. With the default, `_`, two keys could have one id.
const DELIMITER: &str = "\u{241f}";

pub(crate) struct Search {
    pub address: Address,
    /// It is OpenSearch.
    pub is_open: bool,
}

/// `None` for a field that a document's source does not have.
fn flink_type(field: &Value) -> Option<String> {
    let row = || {
        let members = columns(field);
        (!members.is_empty()).then(|| row_type(members.iter().map(|own| (&*own.name, &*own.ty))))
    };
    let ty = match field["type"].as_str().unwrap_or("object") {
        "alias" => return None,
        "object" => return row().or(Some("STRING".to_owned())),
        "nested" => return Some(format!("ARRAY<{}>", row().unwrap_or("STRING".to_owned()))),
        "byte" => "TINYINT",
        "short" => "SMALLINT",
        "integer" | "token_count" => "INT",
        "long" => "BIGINT",
        "unsigned_long" => "DECIMAL(20,0)",
        "float" | "half_float" | "rank_feature" => "FLOAT",
        "double" | "scaled_float" => "DOUBLE",
        "boolean" => "BOOLEAN",
        "binary" => "BYTES",
        "date" => "TIMESTAMP_LTZ(3)",
        "date_nanos" => "TIMESTAMP_LTZ(9)",
        "geo_point" => "ROW<`lat` DOUBLE, `lon` DOUBLE>",
        "dense_vector" | "knn_vector" => "ARRAY<FLOAT>",
        _ => "STRING",
    };
    Some(ty.to_owned())
}

fn columns(object: &Value) -> Vec<StoredColumn> {
    let column = |(name, field): (&String, &Value)| {
        let native = field["type"].as_str().unwrap_or("object").to_owned();
        Some(StoredColumn { name: name.clone(), ty: flink_type(field)?, native, ..StoredColumn::default() })
    };
    object["properties"].as_object().into_iter().flatten().filter_map(column).collect()
}

impl Store for Search {
    fn name(&self) -> &'static str {
        if self.is_open { "OpenSearch" } else { "Elasticsearch" }
    }

    fn copy_of(&self, table: &TableName) -> String {
        let legal = |c: char| if c.is_alphanumeric() || ".-_".contains(c) { c } else { '_' };
        table.to_string().to_lowercase().chars().map(legal).collect()
    }

    /// An alias or a pattern has the fields of all its indexes.
    fn look_up(&self, table: &str) -> Result<Option<StoredTable>> {
        let Some(answer) = get(self.name(), &self.address, &format!("{}/_mapping", in_url(table)))? else {
            return Ok(None);
        };
        let indexes = Vec::from_iter(answer.as_object().into_iter().flatten());
        let mut stored = StoredTable { key: vec!["_id".to_owned()], is_open: true, ..StoredTable::default() };
        for (index, own) in &indexes {
            let mapping =
                own.get("mappings").ok_or_else(|| failed(self.name(), "its answer has no mapping"))?;
            stored.is_open &= !matches!(mapping["dynamic"].as_str(), Some("strict" | "false"));
            for column in columns(mapping) {
                match stored.columns.iter().find(|other| other.name == column.name) {
                    Some(other) if other.ty != column.ty => {
                        stored.notes.push(format!("`{}` is {} in `{index}`", column.name, column.native))
                    }
                    Some(_) => {}
                    None => stored.columns.push(column),
                }
            }
        }
        stored.notes.push(
            "its key `_id` is no field, and its mapping does not say which fields hold arrays".to_owned(),
        );
        Ok((!indexes.is_empty()).then_some(stored))
    }

    fn options(&self, table: &str, key: &[String]) -> Options {
        let mut all = with_options(&[
            ("connector", if self.is_open { "opensearch-2" } else { "elasticsearch-7" }),
            ("hosts", &self.address.bases().join(";")),
            ("index", table),
            ("json.timestamp-format.standard", "ISO-8601"),
            ("json.encode.decimal-as-plain-number", "true"),
        ]);
        all.extend((key.len() > 1).then(|| ("document-id.key-delimiter".to_owned(), DELIMITER.to_owned())));
        all.extend(login(self.address.user.as_deref()));
        all
    }

    /// A new index takes each field's type from its first value. It would take a decimal for a whole number or a float.
    fn written_as(&self, ty: &str, is_key: bool) -> String {
        let is_text = family(ty) == "DECIMAL" || is_key && ty == "BYTES";
        if is_text { "STRING" } else { ty }.to_owned()
    }

    fn creates_tables(&self) -> bool {
        true
    }

    fn row_of(&self, stored: &StoredTable) -> (Vec<StoredColumn>, Option<Vec<String>>) {
        (stored.columns.clone(), None)
    }

    /// A document's source keeps each value as it came, so what counts is whether the field would refuse one.
    fn takes(&self, column: &StoredColumn, ty: &str) -> bool {
        match (family(&column.ty), family(ty)) {
            ("TIMESTAMP_LTZ", own) => own == "DATE" || own.starts_with("TIMESTAMP"),
            ("FLOAT" | "DOUBLE", own) => own.ends_with("INT") || ["FLOAT", "DOUBLE"].contains(&own),
            ("ROW", own) => own == "ROW",
            (_, "ROW") => column.native == "object",
            (_, "ARRAY") => true,
            _ => type_holds(&column.ty, ty),
        }
    }
}
