//! Oracle: a table's rows in the data dictionary. Only a build with the feature `oracle` can ask a server.

use tailrace_consumer::sql::flink::{Options, digits_range, type_holds, with_options};
use tailrace_model::{Result, TableName};

use crate::address::Address;
use crate::store::{Store, StoredColumn, StoredTable, family, login};

pub(crate) struct Oracle(pub Address);

/// A row of `ALL_TAB_COLUMNS`.
#[derive(Default)]
struct Row {
    name: String,
    data_type: String,
    precision: Option<i32>,
    scale: Option<i32>,
    is_nullable: bool,
    char_length: Option<i32>,
    /// Its `POSITION` in the primary key.
    in_key: Option<i32>,
}

/// Flink's DECIMAL has no negative scale, no more than 38 digits, and no floating point.
fn number(precision: Option<i32>, scale: Option<i32>) -> String {
    let Some(scale) = scale else { return "STRING".to_owned() };
    let (whole, scale) = (precision.unwrap_or(38).saturating_sub(scale).max(0), scale.max(0));
    match (whole, scale) {
        (..=2, 0) => "TINYINT".to_owned(),
        (..=4, 0) => "SMALLINT".to_owned(),
        (..=9, 0) => "INT".to_owned(),
        (..=18, 0) => "BIGINT".to_owned(),
        _ if whole.saturating_add(scale) > 38 => "STRING".to_owned(),
        _ => format!("DECIMAL({},{scale})", whole + scale),
    }
}

fn flink_type(Row { data_type, precision, scale, .. }: &Row) -> String {
    let own = match family(data_type) {
        "NUMBER" => return number(*precision, *scale),
        "TIMESTAMP" => {
            let zone = if data_type.ends_with("TIME ZONE") { "_LTZ" } else { "" };
            return format!("TIMESTAMP{zone}({})", scale.unwrap_or(6));
        }
        // It has a time of day.
        "DATE" => "TIMESTAMP(0)",
        "BINARY_FLOAT" => "FLOAT",
        "BINARY_DOUBLE" | "FLOAT" => "DOUBLE",
        "BOOLEAN" => "BOOLEAN",
        "RAW" | "LONG RAW" | "BLOB" | "BFILE" => "BYTES",
        "VECTOR" => "ARRAY<FLOAT>",
        _ => "STRING",
    };
    own.to_owned()
}

fn table_of(mut rows: Vec<Row>) -> Option<StoredTable> {
    let column =
        |row: &Row| StoredColumn {
            name: row.name.clone(),
            ty: flink_type(row),
            native: row.data_type.clone(),
            is_required: !row.is_nullable,
            length: match family(&row.data_type) {
                "TIMESTAMP" => row.scale,
                "DATE" => Some(0),
                _ => row.char_length.filter(|length| *length > 0),
            }
            .and_then(|length| length.try_into().ok()),
            range: row.precision.zip(row.scale).filter(|_| row.data_type == "NUMBER").map(
                |(precision, scale)| digits_range(precision.saturating_sub(scale).try_into().unwrap_or(0)),
            ),
            members: Vec::new(),
        };
    let columns = Vec::from_iter(rows.iter().map(column));
    rows.retain(|row| row.in_key.is_some());
    rows.sort_by_key(|row| row.in_key);
    let key = rows.into_iter().map(|row| row.name).collect();
    (!columns.is_empty()).then(|| StoredTable { columns, key, ..StoredTable::default() })
}

/// As the dictionary has a name: in capitals, unless it is in double quotes.
fn stored_name(name: &str) -> String {
    name.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .map_or_else(|| name.to_uppercase(), str::to_owned)
}

impl Oracle {
    fn service(&self) -> String {
        format!("{}//{}/{}", if self.0.has_tls { "tcps:" } else { "" }, self.0.hosts.join(","), self.0.path)
    }

    /// A table's name, with the schema of the address unless it has one.
    fn qualified(&self, table: &str) -> String {
        let schema = self.0.option("schema").filter(|_| !table.contains('.'));
        schema.map_or(table.to_owned(), |schema| format!("{schema}.{table}"))
    }

    #[cfg(feature = "oracle")]
    fn rows(&self, owner: &str, table: &str) -> Result<Vec<Row>> {
        const COLUMNS: &str = "SELECT c.column_name, c.data_type, c.data_precision, c.data_scale, c.nullable, c.char_length, \
            (SELECT k.position FROM all_constraints p JOIN all_cons_columns k ON k.owner = p.owner AND k.constraint_name = p.constraint_name \
             WHERE p.constraint_type = 'P' AND p.owner = c.owner AND p.table_name = c.table_name AND k.column_name = c.column_name) \
            FROM all_tab_columns c WHERE c.owner = :1 AND c.table_name = :2 ORDER BY c.column_id";
        let ask = || {
            let password = self.0.password.as_ref().map_or("", |password| password.expose());
            let config = oracledb::Config::default()
                .set_credentials(self.0.user.as_deref().unwrap_or_default(), password)
                .set_connect_string(self.service().trim_start_matches("//"))?;
            let read = |row: Result<oracledb::Row, oracledb::Error>| {
                let row = row?;
                Ok(Row {
                    name: row.get(0)?,
                    data_type: row.get(1)?,
                    precision: row.get(2)?,
                    scale: row.get(3)?,
                    is_nullable: row.get::<String>(4)? == "Y",
                    char_length: row.get(5)?,
                    in_key: row.get(6)?,
                })
            };
            oracledb::connect(config)?
                .query(COLUMNS, &[&owner, &table])?
                .map(read)
                .collect::<Result<Vec<_>, _>>()
        };
        ask().map_err(|error: oracledb::Error| crate::store::failed(self.name(), error))
    }

    #[cfg(not(feature = "oracle"))]
    fn rows(&self, _: &str, _: &str) -> Result<Vec<Row>> {
        Err(crate::store::failed(self.name(), "this build leaves its driver out")
            .fix("use the release archive, or build Tailrace with `--features oracle`"))
    }
}

impl Store for Oracle {
    fn name(&self) -> &'static str {
        "Oracle"
    }

    fn copy_of(&self, table: &TableName) -> String {
        self.qualified(&table.table)
    }

    fn look_up(&self, table: &str) -> Result<Option<StoredTable>> {
        let table = &self.qualified(table);
        let (owner, table) =
            table.split_once('.').unwrap_or((self.0.user.as_deref().unwrap_or_default(), table));
        self.rows(&stored_name(owner), &stored_name(table)).map(table_of)
    }

    fn options(&self, table: &str, _: &[String]) -> Options {
        let url = format!("jdbc:oracle:thin:@{}", self.service());
        let table = &self.qualified(table);
        [
            with_options(&[("connector", "jdbc"), ("url", &url), ("table-name", table)]),
            login(self.0.user.as_deref()),
        ]
        .concat()
    }

    fn written_as(&self, ty: &str, _: bool) -> String {
        if matches!(family(ty), "ROW" | "ARRAY") { "STRING" } else { ty }.to_owned()
    }

    /// The connector does not quote names.
    fn is_same(&self, a: &str, b: &str) -> bool {
        a.eq_ignore_ascii_case(b)
    }

    fn takes(&self, column: &StoredColumn, ty: &str) -> bool {
        match (family(&column.ty), family(ty)) {
            ("TIMESTAMP", "DATE" | "TIMESTAMP") | ("TIMESTAMP_LTZ", "TIMESTAMP_LTZ") => true,
            (_, "BOOLEAN") if column.native == "NUMBER" => true,
            _ => type_holds(&column.ty, ty),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rows are those that Oracle's Database Reference describes for each declaration.
    #[test]
    fn each_type_in_the_dictionary_gets_one_that_holds_its_values() {
        let cases = [
            ("NUMBER(10)", "NUMBER", Some(10), Some(0), "BIGINT"),
            ("NUMBER(9)", "NUMBER", Some(9), Some(0), "INT"),
            ("NUMBER(19)", "NUMBER", Some(19), Some(0), "DECIMAL(19,0)"),
            ("INTEGER", "NUMBER", None, Some(0), "DECIMAL(38,0)"),
            ("NUMBER(8,2)", "NUMBER", Some(8), Some(2), "DECIMAL(8,2)"),
            ("NUMBER(6,-2)", "NUMBER", Some(6), Some(-2), "INT"),
            ("NUMBER(4,5)", "NUMBER", Some(4), Some(5), "DECIMAL(5,5)"),
            ("NUMBER(38,-1)", "NUMBER", Some(38), Some(-1), "STRING"),
            ("NUMBER", "NUMBER", None, None, "STRING"),
            ("FLOAT", "FLOAT", Some(126), None, "DOUBLE"),
            ("BINARY_FLOAT", "BINARY_FLOAT", None, None, "FLOAT"),
            ("DATE", "DATE", None, None, "TIMESTAMP(0)"),
            ("TIMESTAMP", "TIMESTAMP(6)", None, Some(6), "TIMESTAMP(6)"),
            ("TIMESTAMP(3) WITH TIME ZONE", "TIMESTAMP(3) WITH TIME ZONE", None, Some(3), "TIMESTAMP_LTZ(3)"),
            (
                "TIMESTAMP(9) WITH LOCAL TIME ZONE",
                "TIMESTAMP(9) WITH LOCAL TIME ZONE",
                None,
                Some(9),
                "TIMESTAMP_LTZ(9)",
            ),
            ("INTERVAL DAY TO SECOND", "INTERVAL DAY(2) TO SECOND(6)", Some(2), Some(6), "STRING"),
            ("NVARCHAR2(10)", "NVARCHAR2", None, None, "STRING"),
            ("LONG RAW", "LONG RAW", None, None, "BYTES"),
        ];
        let rows = cases.iter().enumerate().map(|(at, &(name, data_type, precision, scale, _))| Row {
            name: name.to_owned(),
            data_type: data_type.to_owned(),
            precision,
            scale,
            in_key: [2, 1].get(at).copied(),
            ..Row::default()
        });
        let table = table_of(rows.collect()).unwrap();
        for (column, (name, .., expected)) in table.columns.iter().zip(cases) {
            assert_eq!(column.ty, expected, "{name}");
        }
        assert_eq!(table.key, ["NUMBER(9)", "NUMBER(10)"]);
        assert_eq!([stored_name("hr"), stored_name("\"Hr\"")], ["HR", "Hr"]);
        assert_eq!(table.columns[0].range, Some(-9_999_999_999..=9_999_999_999));
    }

    #[test]
    fn the_flink_table_names_the_schema_that_was_looked_in() {
        let oracle = Oracle(Address::parse("oracle://app@h/s?schema=hr", [1; 2], &["schema"], None).unwrap());
        let named = |table| oracle.options(table, &[]).swap_remove(2).1;
        assert_eq!(["t", "other.t"].map(named), ["hr.t", "other.t"]);
    }
}
