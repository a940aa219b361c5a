//! Kudu: a table's schema, from its leading master.

mod protocol;
mod rpc;

use protocol::Column;
use tailrace_consumer::sql::flink::{Options, View, type_holds, with_options};
use tailrace_model::Result;

use crate::address::Address;
use crate::store::{Store, StoredColumn, StoredTable, Written, failed, family};

const TABLE_NOT_FOUND: i32 = 3;

pub(crate) struct Kudu(pub Address);

fn column(own: Column) -> StoredColumn {
    let is_required = !own.is_nullable();
    let attributes = own.attributes.unwrap_or_default();
    let decimal = format!("DECIMAL({},{})", attributes.precision(), attributes.scale());
    let (native, ty) = match own.kind {
        1 => ("int8", "TINYINT"),
        3 => ("int16", "SMALLINT"),
        5 => ("int32", "INT"),
        7 => ("int64", "BIGINT"),
        8 => ("string", "STRING"),
        9 => ("bool", "BOOLEAN"),
        10 => ("float", "FLOAT"),
        11 => ("double", "DOUBLE"),
        12 => ("binary", "BYTES"),
        13 => ("unixtime_micros", "TIMESTAMP(6)"),
        15..=17 => (&*decimal, &*decimal),
        19 => ("varchar", "STRING"),
        20 => ("date", "DATE"),
        _ => ("of an unknown type", "BYTES"),
    };
    StoredColumn {
        ty: ty.to_owned(),
        native: native.to_owned(),
        is_required,
        length: attributes.length.filter(|_| native == "varchar").map(u64::from),
        name: own.name,
        ..StoredColumn::default()
    }
}

impl Store for Kudu {
    fn name(&self) -> &'static str {
        "Kudu"
    }

    fn look_up(&self, table: &str) -> Result<Option<StoredTable>> {
        let mut causes = Vec::new();
        for master in &self.0.hosts {
            let answer = rpc::table_schema(master, self.0.user.as_deref().unwrap_or("tailrace"), table);
            match answer.map(|answer| (answer.error, answer.schema)) {
                Ok((Some(error), _)) if error.code == TABLE_NOT_FOUND => return Ok(None),
                Ok((None, Some(schema))) => {
                    let key = schema
                        .columns
                        .iter()
                        .filter(|own| own.is_key())
                        .map(|own| own.name.clone())
                        .collect();
                    let columns = schema.columns.into_iter().map(column).collect();
                    return Ok(Some(StoredTable { columns, key, ..StoredTable::default() }));
                }
                Ok((error, _)) => {
                    causes.push(format!("{master}: {}", error.unwrap_or_default().status.message()))
                }
                Err(error) => causes.push(format!("{master}: {error}")),
            }
        }
        Err(failed(self.name(), causes.join("; ")))
    }

    fn options(&self, table: &str, key: &[String]) -> Options {
        let mut all = with_options(&[
            ("connector", "kudu"),
            ("masters", &self.0.hosts.join(",")),
            ("table-name", table),
            ("hash-columns", &key.join(",")),
            // A delete can come again after a restart.
            ("sink.ignore-not-found", "true"),
        ]);
        all.extend(self.0.option("replicas").map(|count| ("replicas".to_owned(), count.to_owned())));
        all
    }

    /// The connector has no date and no instant, and a key has neither floats nor booleans.
    fn written_as(&self, ty: &str, is_key: bool) -> String {
        match family(ty) {
            "DATE" | "ROW" | "ARRAY" => "STRING",
            "FLOAT" | "DOUBLE" | "BOOLEAN" if is_key => "STRING",
            "TIMESTAMP" | "TIMESTAMP_LTZ" => "TIMESTAMP(6)",
            _ => ty,
        }
        .to_owned()
    }

    fn creates_tables(&self) -> bool {
        true
    }

    /// A key's columns come first.
    fn arrange(&self, mut written: Vec<Written>, view: &View) -> (Vec<Written>, Vec<String>) {
        written.sort_by_key(|own| view.key.iter().position(|name| *name == own.name).unwrap_or(usize::MAX));
        (written, view.key.clone())
    }

    /// The connector converts nothing.
    fn takes(&self, column: &StoredColumn, ty: &str) -> bool {
        family(&column.ty) == family(ty) && type_holds(&column.ty, ty)
    }
}
