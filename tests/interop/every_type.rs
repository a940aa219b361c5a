//! A table with every column type and awkward names, and whether a consumer's rows equal it.

use serde_json::Value;
use tailrace_tests::servers::Mysql;
use tailrace_tests::{Result, ensure};

pub const TABLE: &str = "`商 店`.`or``der's`";
/// It has columns of the same names and other types.
pub const OTHER: &str = "`other`.`select`";

/// The forms that are right for a type, as MySQL's expressions. An instant is `@` and its microseconds.
const TEXT: &str = "CONVERT(# USING utf8mb4)";
const TIME: &str = "CAST(# AS CHAR) | CAST(CAST(IF(# < 0, -1, 1) * ((HOUR(#) * 3600 + MINUTE(#) * 60 + SECOND(#)) * 1000000 + MICROSECOND(#)) AS SIGNED) AS CHAR)";
const WALL: &str = "CAST(# AS CHAR) | DATE_FORMAT(#, '%Y-%m-%d %H:%i:%s.%f') | CONCAT('@', TIMESTAMPDIFF(MICROSECOND, '1970-01-01 08:00:00', #))";
const INSTANT: &str = "CAST(# AS CHAR) | DATE_FORMAT(#, '%Y-%m-%d %H:%i:%s.%f') | DATE_FORMAT(# + INTERVAL 8 HOUR, 'local %Y-%m-%d %H:%i:%s.%f') \
    | CONCAT('@', TIMESTAMPDIFF(MICROSECOND, '1970-01-01', #))";
const BITS: &str =
    "CAST(# + 0 AS CHAR) | REVERSE(CAST(# AS BINARY)) | IF(# + 0 = 1, 'true', IF(# + 0 = 0, 'false', NULL))";
const SHAPE: &str =
    "ST_AsBinary(#) | REPLACE(REPLACE(ST_AsText(#), '(', ' ('), ',', ', ') | CAST(# AS BINARY)";

/// A name, a type, two values, and the right forms.
const COLUMNS: [(&str, &str, &str, &str, &str); 33] = [
    ("i1", "TINYINT", "-128", "127", TEXT),
    ("u1", "TINYINT UNSIGNED", "255", "0", TEXT),
    ("u2", "SMALLINT UNSIGNED", "65535", "1", TEXT),
    ("i3", "MEDIUMINT", "-8388608", "8388607", TEXT),
    ("u4", "INT UNSIGNED", "4294967295", "2", TEXT),
    ("i8", "BIGINT", "-9223372036854775808", "9223372036854775807", TEXT),
    ("u8", "BIGINT UNSIGNED", "18446744073709551615", "3", TEXT),
    ("flag", "BOOL", "TRUE", "FALSE", TEXT),
    ("float", "FLOAT", "1.5", "-0.1", TEXT),
    ("double", "DOUBLE", "1.7976931348623157e308", "0.30000000000000004", TEXT),
    ("价 格", "DECIMAL(30,4)", "-12345678901234567890123456.7891", "0.0001", TEXT),
    ("wide", "DECIMAL(65,0)", "REPEAT('9', 65)", "-1", TEXT),
    ("b1", "BIT", "1", "0", BITS),
    ("b64", "BIT(64)", "18446744073709551614", "258", BITS),
    ("year", "YEAR", "2155", "1901", TEXT),
    ("date", "DATE", "'1901-01-01'", "'2024-02-29'", TEXT),
    ("time", "TIME(6)", "'-838:59:58.999999'", "'-00:00:00.5'", TIME),
    ("t0", "DATETIME", "'2024-03-01 08:00:00'", "'1969-12-31 23:59:59'", WALL),
    ("t3", "DATETIME(3)", "'2024-03-01 08:00:00.123'", "'1960-01-01 00:00:00.001'", WALL),
    ("t6", "DATETIME(6)", "'2024-03-10 02:30:00.123456'", "'1960-01-01 00:00:00.000001'", WALL),
    ("stamp", "TIMESTAMP(6) NULL", "'2038-01-19 11:14:07.999999'", "'1970-01-01 08:00:01'", INSTANT),
    ("it's \\ \"", "CHAR(9)", "'汉\"字\\\\😀'", "''", TEXT),
    ("_version", "VARCHAR(9) CHARACTER SET latin1", "'é€'", "'null'", TEXT),
    ("a`b", "TEXT", "'two\\nlines'", "'\\t'", TEXT),
    ("binary", "BINARY(3)", "x'00ff'", "x'80'", "#"),
    ("blob", "BLOB", "x'00fffe80227f'", "''", "#"),
    ("enum", "ENUM('a''b', '汉', 'c\\\\')", "'a''b'", "3", TEXT),
    ("set", "SET('x', 'y''y', 'z')", "'x,y''y'", "''", TEXT),
    ("json", "JSON", "'{\"k\": [1, \"汉\", null], \"i1\": {}}'", "'[]'", TEXT),
    ("point", "POINT", "POINT(1, 2.5)", "POINT(0, 0)", SHAPE),
    ("shape", "GEOMETRY", "ST_GeomFromText('LINESTRING(0 0,1 2)')", "POINT(3, 4)", SHAPE),
    ("sure", "INT NOT NULL DEFAULT 7", "1", "2", TEXT),
    ("row", "INT AS (`i1` + 1)", "DEFAULT", "DEFAULT", TEXT),
];

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn assignments(second: bool) -> String {
    let one = |(name, _, a, b, _): &(&str, &str, &str, &str, &str)| {
        format!("{} = {}", quote(name), if second { b } else { a })
    };
    COLUMNS.iter().map(one).collect::<Vec<_>>().join(", ")
}

pub fn create(mysql: &Mysql) -> Result<()> {
    let (columns, first): (Vec<_>, _) =
        (COLUMNS.iter().map(|(name, ty, ..)| format!("{} {ty}", quote(name))).collect(), assignments(false));
    mysql.execute(&format!(
        "CREATE DATABASE `商 店`; CREATE DATABASE other; CREATE TABLE {TABLE} (id INT PRIMARY KEY, {});
         CREATE TABLE {OTHER} (id BIGINT PRIMARY KEY, i1 TEXT, `date` TEXT, t6 TEXT, stamp TEXT, `blob` TEXT, u8 TEXT);
         INSERT INTO {TABLE} SET id = 1, {first}; INSERT INTO {TABLE} SET id = 2, {first}; INSERT INTO {TABLE} (id) VALUES (3), (4);
         INSERT INTO {OTHER} VALUES (1, 'a', 'b', 'c', 'd', 'e!', 'f'), (2, 'g', NULL, NULL, NULL, NULL, NULL)",
        columns.join(", ")
    ))
}

pub fn change(mysql: &Mysql) -> Result<()> {
    mysql.execute(&format!(
        "INSERT INTO {TABLE} SET id = 5, {}; UPDATE {TABLE} SET {} WHERE id = 2; UPDATE {TABLE} SET id = 6, `a``b` = NULL WHERE id = 5;
         DELETE FROM {TABLE} WHERE id = 4; UPDATE {OTHER} SET id = 3 WHERE id = 2",
        assignments(false),
        assignments(true)
    ))
}

/// `rows` are a consumer's, in key order: cells in hex between tabs, and `\N` for NULL. `is_local` lets a TIMESTAMP
/// be the server's wall clock.
pub fn equals(mysql: &Mysql, table: &str, rows: &str, is_local: bool) -> Result<()> {
    let mut session = mysql.session()?;
    session.execute("SET time_zone = '+00:00'")?;
    let names = session.texts(&format!("SHOW COLUMNS FROM {table}"))?;
    let rows: Vec<Vec<_>> = rows.lines().map(|row| row.split('\t').collect()).collect();
    let mut wrong = Vec::new();
    for (at, column) in names.iter().enumerate() {
        let known = COLUMNS.iter().find(|(name, ..)| table == TABLE && *name == column[0]);
        let forms = known.map_or(TEXT, |column| column.4).replace("local ", if is_local { "" } else { "no" });
        let forms = forms.replace('#', &quote(&column[0])).replace('|', ",");
        let stored = session
            .rows(&format!("SELECT ISNULL({}), {forms} FROM {table} ORDER BY id", quote(&column[0])))?;
        ensure!(stored.len() == rows.len(), "{} rows in the place of {}: {rows:?}", rows.len(), stored.len());
        for (row, stored) in rows.iter().zip(stored) {
            let cell = row.get(at).and_then(|cell| hex::decode(cell).ok());
            let is_same = |right: &Vec<u8>| {
                let number = |bytes: &[u8]| String::from_utf8_lossy(bytes).parse::<f64>().ok();
                let json = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).ok();
                cell.as_ref().is_some_and(|cell| match column[1].as_str() {
                    "float" | "double" => number(cell) == number(right),
                    "json" => json(cell) == json(right),
                    _ => cell == right,
                })
            };
            let is_right = if stored[0].as_deref() == Some(b"1") {
                row.get(at) == Some(&"\\N")
            } else {
                stored[1..].iter().flatten().any(is_same)
            };
            let shown = |bytes: &Vec<u8>| bytes.escape_ascii().to_string();
            wrong.extend((!is_right).then(|| {
                format!(
                    "`{}` is {:?}, and not one of {:?}",
                    column[0],
                    cell.as_ref().map(shown),
                    Vec::from_iter(stored[1..].iter().flatten().map(shown))
                )
            }));
        }
    }
    ensure!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}
