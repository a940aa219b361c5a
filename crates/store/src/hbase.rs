//! HBase, through its REST gateway. A table has only families, so its columns and their types come from a sample of rows.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexMap;
use serde_json::Value;
use tailrace_consumer::sql::flink::{Options, View, with_options};
use tailrace_model::url::in_url;
use tailrace_model::{Result, TableName};

use crate::address::Address;
use crate::http::get;
use crate::store::{Store, StoredColumn, StoredTable, Written, failed, row_type};

const SAMPLE: usize = 1000;
const ROW_KEY: &str = "rowkey";
/// The connector's own mark for NULL is the word `null`, which a column can hold.
const NULL: &str = r"\N";

pub(crate) struct Hbase(pub Address);

/// What the cells of one column have in common, in the encodings of HBase's `Bytes`.
#[derive(Default)]
struct Cells {
    has_binary: bool,
    sizes: Option<(usize, usize)>,
}

impl Cells {
    fn add(&mut self, cell: &[u8]) {
        if !cell.is_empty() {
            let is_text = |text: &str| !text.contains(|c: char| c.is_control() && !c.is_whitespace());
            self.has_binary |= !str::from_utf8(cell).is_ok_and(is_text);
            let (least, most) = self.sizes.unwrap_or((usize::MAX, 0));
            self.sizes = Some((least.min(cell.len()), most.max(cell.len())));
        }
    }

    fn flink_type(&self) -> &'static str {
        match self.sizes {
            _ if !self.has_binary => "STRING",
            Some((8, 8)) => "BIGINT",
            Some((4, 4)) => "INT",
            Some((2, 2)) => "SMALLINT",
            Some((1, 1)) => "TINYINT",
            _ => "BYTES",
        }
    }
}

fn list<'a>(value: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> {
    value[name].as_array().into_iter().flatten()
}

fn bytes(value: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap_or_default()
}

impl Hbase {
    /// The one that a copy's columns are in.
    fn family(&self) -> &str {
        self.0.option("family").unwrap_or("cf")
    }
}

impl Store for Hbase {
    fn name(&self) -> &'static str {
        "HBase"
    }

    fn copy_of(&self, table: &TableName) -> String {
        table.to_string().replace(|c: char| !c.is_alphanumeric() && !".-".contains(c), "_")
    }

    fn look_up(&self, table: &str) -> Result<Option<StoredTable>> {
        let Some(schema) = get(self.name(), &self.0, &format!("{}/schema", in_url(table)))? else {
            return Ok(None);
        };
        let names = list(&schema, "ColumnSchema").filter_map(|family| family["name"].as_str());
        let mut families: IndexMap<_, IndexMap<String, Cells>> =
            names.map(|name| (name, IndexMap::new())).collect();
        if families.is_empty() {
            return Err(failed(
                self.name(),
                "its answer has no family; give the address of the REST gateway",
            ));
        }
        let sample =
            get(self.name(), &self.0, &format!("{}/*?limit={SAMPLE}", in_url(table)))?.unwrap_or_default();
        let mut keys = Cells::default();
        for row in list(&sample, "Row") {
            keys.add(&bytes(&row["key"]));
            for cell in list(row, "Cell") {
                let column = String::from_utf8_lossy(&bytes(&cell["column"])).into_owned();
                let (family, name) = column.split_once(':').unwrap_or((&column, ""));
                if let Some(columns) = families.get_mut(family) {
                    columns.entry(name.to_owned()).or_default().add(&bytes(&cell["$"]));
                }
            }
        }
        let rows = list(&sample, "Row").count();
        let mut stored = StoredTable { key: vec![ROW_KEY.to_owned()], ..StoredTable::default() };
        stored.is_open = rows == 0 && families.contains_key(self.family());
        stored.notes.push(format!(
            "HBase has no column types: these are guessed from its first {rows} rows, and 8 bytes can as well be a DOUBLE or a time"
        ));
        let column = |name: &str, ty: &str| StoredColumn {
            name: name.to_owned(),
            ty: ty.to_owned(),
            ..StoredColumn::default()
        };
        stored.columns.push(column(ROW_KEY, keys.flink_type()));
        for (family, columns) in families {
            let members =
                Vec::from_iter(columns.iter().map(|(name, cells)| column(name, cells.flink_type())));
            if members.is_empty() {
                stored
                    .notes
                    .push(format!("the family `{family}` has no cell in those rows, and is left out"));
            } else {
                let ty = row_type(members.iter().map(|own| (&*own.name, &*own.ty)));
                stored.columns.push(StoredColumn { members, ..column(family, &ty) });
            }
        }
        Ok(Some(stored))
    }

    fn options(&self, table: &str, _: &[String]) -> Options {
        let host = self.0.hosts[0].rsplit_once(':').unwrap_or_default().0;
        with_options(&[
            ("connector", "hbase-2.2"),
            ("table-name", table),
            ("zookeeper.quorum", self.0.option("zookeeper").unwrap_or(&format!("{host}:2181"))),
            ("null-string-literal", NULL),
        ])
    }

    /// Text needs no schema to be read. The connector would cut a time to milliseconds, and write NULL bytes as empty ones.
    fn written_as(&self, _: &str, _: bool) -> String {
        "STRING".to_owned()
    }

    /// A row's key is its key's one value, or their texts between bars.
    fn arrange(&self, written: Vec<Written>, view: &View) -> (Vec<Written>, Vec<String>) {
        let key =
            Vec::from_iter(view.key.iter().filter_map(|name| written.iter().find(|own| own.name == *name)));
        let escaped = |own: &&Written| format!(r"REPLACE(REPLACE({}, '\', '\\'), '|', '\|')", own.expression);
        let expression = match &key[..] {
            [only] => only.expression.clone(),
            _ => format!("CONCAT_WS('|', {})", Vec::from_iter(key.iter().map(escaped)).join(", ")),
        };
        let cells = Written {
            name: self.family().to_owned(),
            ty: row_type(written.iter().map(|own| (&*own.name, &*own.ty))),
            expression: format!(
                "ROW({})",
                Vec::from_iter(written.iter().map(|own| &*own.expression)).join(", ")
            ),
        };
        (
            vec![Written { name: ROW_KEY.to_owned(), ty: "STRING".to_owned(), expression }, cells],
            vec![ROW_KEY.to_owned()],
        )
    }

    fn row_of(&self, stored: &StoredTable) -> (Vec<StoredColumn>, Option<Vec<String>>) {
        let family = stored.columns.iter().skip(1).find(|own| own.name == self.family());
        (family.map(|own| own.members.clone()).unwrap_or_default(), None)
    }

    fn takes(&self, _: &StoredColumn, _: &str) -> bool {
        true
    }
}
