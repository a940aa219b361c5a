//! MySQL, with the types that Flink's JDBC connector reads its columns as.

use tailrace_consumer::sql::flink::{Options, integer, integer_range, type_holds, with_options};
use tailrace_login::SecretSource;
use tailrace_model::url::in_url;
use tailrace_model::{Code, Error, Result, Secret, Stop, TableName};
use tailrace_mysql::{DescribedColumn, Endpoint, Password, Server, TlsMode, describe};

use crate::address::unusable;
use crate::store::{Store, StoredColumn, StoredTable, failed, family, login};

/// Times pass unchanged, in a session whose zone is UTC, and TINYINT(1) and YEAR are numbers.
const DRIVER: &str = "connectionTimeZone=%2B00:00&forceConnectionTimeZoneToSession=true&preserveInstants=false\
                      &tinyInt1isBit=false&yearIsDateType=false&rewriteBatchedStatements=true";

pub(crate) struct Mysql(Endpoint);

/// The bytes of an integer, and whether it is unsigned.
fn integer_size(native: &str) -> Option<(u8, bool)> {
    let sizes = [("tinyint", 1), ("smallint", 2), ("mediumint", 3), ("int", 4), ("bigint", 8)];
    let (_, bytes) = sizes.into_iter().find(|(name, _)| native.split(['(', ' ']).next() == Some(name))?;
    Some((bytes, native.contains(" unsigned")))
}

fn flink_type(native: &str) -> String {
    if let Some((bytes, unsigned)) = integer_size(native) {
        return integer(bytes, unsigned).to_owned();
    }
    let mut parts = native.split(['(', ',', ')', ' ']);
    let name = parts.next().unwrap_or_default();
    let [first, second] = [(); 2].map(|()| parts.next().and_then(|size| size.parse::<u8>().ok()));
    let own = match (name, first) {
        ("year", _) => "SMALLINT",
        ("bit", Some(1)) => "BOOLEAN",
        ("decimal", Some(precision @ ..=38)) => {
            return format!("DECIMAL({precision},{})", second.unwrap_or(0));
        }
        ("float" | "double" | "date", _) => return name.to_uppercase(),
        ("time", _) => return format!("TIME({})", first.unwrap_or(0).min(3)),
        ("datetime" | "timestamp", _) => return format!("TIMESTAMP({})", first.unwrap_or(0)),
        ("bit" | "vector" | "geomcollection", _) => "BYTES",
        _ if ["binary", "blob", "geometry", "point", "linestring", "polygon"]
            .iter()
            .any(|part| name.contains(part)) =>
        {
            "BYTES"
        }
        _ => "STRING",
    };
    own.to_owned()
}

impl Mysql {
    pub fn new(url: &str, password: Option<&str>) -> Result<Self> {
        let mut endpoint = Endpoint::parse(url).map_err(unusable)?;
        if let Some(password) =
            password.filter(|_| matches!(&endpoint.password, Password::Secret(own) if own.is_empty()))
        {
            endpoint.password = Password::Secret(SecretSource::Given(Secret::new(password)));
        }
        Ok(Self(endpoint))
    }

    /// With a database in the URL, all of `table` is a table's name there.
    fn place(&self, table: &str) -> Option<TableName> {
        let (db, table) = self.0.database.as_deref().map(|db| (db, table)).or(table.split_once('.'))?;
        Some(TableName::new(db, table))
    }
}

impl Store for Mysql {
    fn name(&self) -> &'static str {
        "MySQL"
    }

    fn copy_of(&self, table: &TableName) -> String {
        if self.0.database.is_some() { table.table.clone() } else { table.to_string() }
    }

    fn look_up(&self, table: &str) -> Result<Option<StoredTable>> {
        let name = self.place(table).ok_or_else(|| {
            Error::new(Code::Config, format!("`{table}` has no database"))
                .fix("write it as db.table, or end the URL in /db")
        })?;
        let ask = |host| describe(&mut Server::connect(&self.0, host, &Stop::default())?.1, &name);
        let none = Err(failed(self.name(), "its URL has no host"));
        let found = self.0.hosts.iter().fold(none, |found, host| found.or_else(|_| ask(host)));
        let found = found.map_err(|error| failed(self.name(), error.summary()))?;
        let mut key = Vec::from_iter(found.iter().filter_map(|own| Some((own.in_key?, own.name.clone()))));
        key.sort();
        let column = |DescribedColumn { name, ty, is_nullable, length, .. }| StoredColumn {
            name,
            ty: flink_type(&ty),
            length: length.filter(|_| !ty.starts_with("enum") && !ty.starts_with("set")),
            range: integer_size(&ty).map(|(bytes, unsigned)| integer_range(bytes, unsigned)),
            native: ty,
            is_required: !is_nullable,
            members: Vec::new(),
        };
        let columns = Vec::from_iter(found.into_iter().map(column));
        let key = key.into_iter().map(|(_, name)| name).collect();
        Ok((!columns.is_empty()).then(|| StoredTable { columns, key, ..StoredTable::default() }))
    }

    fn options(&self, table: &str, _: &[String]) -> Options {
        let name = self.place(table).unwrap_or_else(|| TableName::new("", table));
        let hosts = Vec::from_iter(self.0.hosts.iter().map(ToString::to_string)).join(",");
        let mode = match self.0.tls.mode() {
            TlsMode::Disabled => "DISABLED",
            TlsMode::Preferred => "PREFERRED",
            TlsMode::Required => "REQUIRED",
            TlsMode::VerifyCa => "VERIFY_CA",
            TlsMode::VerifyIdentity => "VERIFY_IDENTITY",
        };
        let url = format!("jdbc:mysql://{hosts}/{}?sslMode={mode}&{DRIVER}", in_url(&name.db));
        [
            with_options(&[("connector", "jdbc"), ("url", &url), ("table-name", &name.table)]),
            login(Some(&self.0.user)),
        ]
        .concat()
    }

    fn written_as(&self, ty: &str, _: bool) -> String {
        match family(ty) {
            "ROW" | "ARRAY" => "STRING".to_owned(),
            _ => ty.replace("TIMESTAMP_LTZ", "TIMESTAMP"),
        }
    }

    fn is_same(&self, a: &str, b: &str) -> bool {
        a.to_lowercase() == b.to_lowercase()
    }

    fn takes(&self, column: &StoredColumn, ty: &str) -> bool {
        match (family(&column.native), family(ty)) {
            ("year", "INT") | ("time", "STRING") | ("bit", "BIGINT" | "DECIMAL") => true,
            // A message has a fixed number of digits, whatever its column has. The lengths tell those.
            ("datetime" | "timestamp", "TIMESTAMP") => true,
            _ => type_holds(&column.ty, ty),
        }
    }
}
