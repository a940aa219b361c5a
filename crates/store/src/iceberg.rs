//! Iceberg: a table's present schema, from a REST catalog.

use serde_json::Value;
use tailrace_consumer::sql::flink::{Options, STARS, with_options};
use tailrace_model::url::in_url;
use tailrace_model::{Code, Error, Result};

use crate::address::Address;
use crate::http::get;
use crate::store::{Store, StoredColumn, StoredTable, failed, family, row_type};

pub(crate) struct Iceberg(pub Address);

fn flink_type(ty: &Value) -> String {
    let own = match ty.as_str().or(ty["type"].as_str()).unwrap_or_default() {
        "struct" => return row_type(columns(ty).iter().map(|own| (&*own.name, &*own.ty))),
        "list" => return format!("ARRAY<{}>", flink_type(&ty["element"])),
        "map" => return format!("MAP<{}, {}>", flink_type(&ty["key"]), flink_type(&ty["value"])),
        own if own.starts_with("decimal(") => return own.to_uppercase().replace(' ', ""),
        own if own.starts_with("fixed[") => return own.replace("fixed[", "BINARY(").replace(']', ")"),
        "boolean" => "BOOLEAN",
        "int" => "INT",
        "long" => "BIGINT",
        "float" => "FLOAT",
        "double" => "DOUBLE",
        "date" => "DATE",
        "time" => "TIME(3)",
        "timestamp" => "TIMESTAMP(6)",
        "timestamptz" => "TIMESTAMP_LTZ(6)",
        "timestamp_ns" => "TIMESTAMP(9)",
        "timestamptz_ns" => "TIMESTAMP_LTZ(9)",
        "uuid" => "BINARY(16)",
        "string" => "STRING",
        _ => "BYTES",
    };
    own.to_owned()
}

fn fields(record: &Value) -> impl Iterator<Item = &Value> {
    record["fields"].as_array().into_iter().flatten()
}

fn columns(record: &Value) -> Vec<StoredColumn> {
    let column = |field: &Value| StoredColumn {
        name: field["name"].as_str().unwrap_or_default().to_owned(),
        ty: flink_type(&field["type"]),
        native: field["type"].as_str().or(field["type"]["type"].as_str()).unwrap_or_default().to_owned(),
        is_required: field["required"] == true,
        ..StoredColumn::default()
    };
    fields(record).map(column).collect()
}

fn table_of(schema: &Value) -> StoredTable {
    let name =
        |id: &Value| Some(fields(schema).find(|field| field["id"] == *id)?["name"].as_str()?.to_owned());
    let key: Option<_> = schema["identifier-field-ids"].as_array().into_iter().flatten().map(name).collect();
    // With only a part of its key, an upsert would replace other rows.
    let note = "its key has a field inside a struct, which Flink's PRIMARY KEY can't name, so it is shown with no key";
    let notes = Vec::from_iter(key.is_none().then(|| note.to_owned()));
    StoredTable { columns: columns(schema), key: key.unwrap_or_default(), notes, ..StoredTable::default() }
}

impl Store for Iceberg {
    fn name(&self) -> &'static str {
        "Iceberg"
    }

    fn look_up(&self, table: &str) -> Result<Option<StoredTable>> {
        let (namespace, own) = table.rsplit_once('.').ok_or_else(|| {
            Error::new(Code::Config, format!("`{table}` has no namespace")).fix("write it as namespace.table")
        })?;
        let query =
            self.0.option("warehouse").map(|name| format!("?warehouse={}", in_url(name))).unwrap_or_default();
        let config = get(self.name(), &self.0, &format!("v1/config{query}"))?;
        let config = config
            .ok_or_else(|| failed(self.name(), "that is no REST catalog, or it has no such warehouse"))?;
        let prefix = config["overrides"]["prefix"].as_str().or(config["defaults"]["prefix"].as_str());
        let path = format!(
            "v1/{}namespaces/{}/tables/{}?snapshots=refs",
            prefix.map(|prefix| format!("{prefix}/")).unwrap_or_default(),
            in_url(&namespace.replace('.', "\x1f")),
            in_url(own)
        );
        let Some(answer) = get(self.name(), &self.0, &path)? else { return Ok(None) };
        let metadata = &answer["metadata"];
        let mut schemas = metadata["schemas"].as_array().into_iter().flatten();
        let schema =
            schemas.find(|own| own["schema-id"] == metadata["current-schema-id"]).or(metadata.get("schema"));
        let schema = schema.ok_or_else(|| failed(self.name(), "its answer has no schema"))?;
        Ok(Some(table_of(schema)))
    }

    fn options(&self, table: &str, key: &[String]) -> Options {
        let (namespace, own) = table.rsplit_once('.').unwrap_or_default();
        let mut all = with_options(&[
            ("connector", "iceberg"),
            ("catalog-name", "rest"),
            ("catalog-type", "rest"),
            ("uri", &self.0.bases()[0]),
            ("catalog-database", namespace),
            ("catalog-table", own),
        ]);
        all.extend(self.0.option("warehouse").map(|name| ("warehouse".to_owned(), name.to_owned())));
        all.extend(self.0.password.as_ref().map(|_| ("token".to_owned(), STARS.to_owned())));
        if !key.is_empty() {
            all.extend(with_options(&[("format-version", "2"), ("write.upsert.enabled", "true")]));
        }
        all
    }

    fn written_as(&self, ty: &str, _: bool) -> String {
        match family(ty) {
            "TINYINT" | "SMALLINT" => "INT".to_owned(),
            own @ ("TIMESTAMP" | "TIMESTAMP_LTZ") => format!("{own}(6)"),
            _ => ty.to_owned(),
        }
    }

    fn creates_tables(&self) -> bool {
        true
    }

    /// The connector writes a value as its column's own type, and converts nothing.
    fn takes(&self, column: &StoredColumn, ty: &str) -> bool {
        let plain = |ty: &str| ty.replace(['`', ' '], "");
        plain(&column.ty) == plain(ty)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_key_is_given_whole_or_not_at_all() {
        let inner = json!({"type": "struct", "fields": [{"id": 3, "name": "id", "type": "int"}]});
        let fields = json!([{"id": 1, "name": "a", "type": "int"}, {"id": 2, "name": "b", "type": inner}]);
        let table = |ids: &[u8]| super::table_of(&json!({"fields": fields, "identifier-field-ids": ids}));
        assert_eq!((table(&[1]).key, table(&[1]).notes.len()), (vec!["a".to_owned()], 0));
        assert_eq!((table(&[1, 3]).key.len(), table(&[1, 3]).notes.len()), (0, 1));
    }
}
