//! Random column definitions, and random values for them.

use fastrand::Rng;
use tailrace_model::{Column, ColumnType};

use crate::servers::Flavor;

const CHARSETS: [&str; 10] =
    ["utf8mb4", "utf8", "latin1", "gbk", "gb18030", "big5", "sjis", "utf16", "cp1251", "binary"];
const TEXTS: [&str; 10] = ["", "a", "A ", "it''s", "\"q\"", "汉字", "é€", "Жук", "😀", "\t\n"];

pub(super) fn pick<'a, T: ?Sized>(rng: &mut Rng, items: &[&'a T]) -> &'a T {
    items[rng.usize(..items.len())]
}

pub(super) fn charset(rng: &mut Rng) -> String {
    let name = pick(rng, &CHARSETS);
    match rng.u8(..4) {
        0 if name != "binary" => format!("CHARACTER SET {name} COLLATE {name}_bin"),
        1 => format!("CHARSET {name}"),
        _ => format!("CHARACTER SET {name}"),
    }
}

/// A type with its attributes.
pub(super) fn definition(rng: &mut Rng, flavor: Flavor) -> String {
    let sign = pick(rng, &["", "", " UNSIGNED", " ZEROFILL"]);
    let text = match rng.u8(..6) {
        0 | 1 => format!(" {}", charset(rng)),
        2 => pick(rng, &[" BINARY", " COLLATE utf8mb4_unicode_ci", " ASCII"]).to_owned(),
        _ => String::new(),
    };
    let ty = match rng.u8(..20) {
        0..4 => format!(
            "{}{sign}",
            pick(
                rng,
                &["TINYINT", "SMALLINT", "MEDIUMINT", "INT", "INTEGER(7)", "BIGINT", "INT8", "MIDDLEINT"]
            )
        ),
        4 => format!(
            "{}{sign}",
            pick(rng, &["FLOAT", "DOUBLE", "REAL", "FLOAT(30)", "FLOAT(9,3)", "DOUBLE PRECISION(12,4)"])
        ),
        5 | 6 => {
            let precision = rng.u8(1..=65);
            format!(
                "{}({precision},{}){sign}",
                pick(rng, &["DECIMAL", "NUMERIC", "DEC"]),
                rng.u8(..=precision.min(30))
            )
        }
        7 => format!("BIT({})", rng.u8(1..=64)),
        8 | 9 => format!("{}({})", pick(rng, &["TIME", "DATETIME", "TIMESTAMP"]), rng.u8(..=6)),
        10 => pick(
            rng,
            &["DATE", "YEAR", "BOOL", "DECIMAL", "DATETIME", "NCHAR(5)", "NATIONAL VARCHAR(9)", "LONG"],
        )
        .to_owned(),
        11..14 => format!(
            "{}({}){text}",
            pick(rng, &["CHAR", "VARCHAR", "VARCHAR"]),
            pick(rng, &["1", "12", "70", "255"])
        ),
        14 => format!("{}{text}", pick(rng, &["TINYTEXT", "TEXT", "TEXT(100)", "MEDIUMTEXT", "LONGTEXT"])),
        15 => pick(rng, &["BINARY(4)", "VARBINARY(300)", "TINYBLOB", "BLOB", "BLOB(70000)", "LONGBLOB"])
            .to_owned(),
        16 | 17 => {
            let mut labels = vec!["'a'", "'B '", "'it''s'", "'x)y'", "'7'"];
            rng.shuffle(&mut labels);
            labels.truncate(rng.usize(1..=5));
            format!("{}({})", pick(rng, &["ENUM", "SET"]), labels.join(", "))
        }
        18 => "JSON".to_owned(),
        _ => match flavor {
            Flavor::MariaDb => {
                pick(rng, &["POINT", "UUID", "INET6", "INET4", "VARCHAR(200) COMPRESSED", "BLOB COMPRESSED"])
            }
            Flavor::Mysql9 => pick(rng, &["POINT", "VECTOR(3)"]),
            _ => pick(rng, &["POINT", "GEOMETRY"]),
        }
        .to_owned(),
    };
    let attribute = match rng.u8(..14) {
        0..3 => " NOT NULL",
        3 => " NULL DEFAULT NULL",
        4 => " DEFAULT 1 COMMENT 'a, (b'",
        5 => " /*!80023 INVISIBLE */",
        6 => " NOT NULL UNIQUE",
        _ => "",
    };
    format!("{ty}{attribute}")
}

fn json(rng: &mut Rng, depth: u8) -> String {
    let items = |rng: &mut Rng| (0..rng.u8(..4)).map(|_| json(rng, depth + 1)).collect::<Vec<_>>();
    match rng.u8(if depth == 0 {
        0..2
    } else if depth > 2 {
        2..8
    } else {
        0..8
    }) {
        0 => format!("JSON_ARRAY({})", items(rng).join(", ")),
        1 => {
            let members: Vec<_> =
                items(rng).iter().map(|item| format!("'{}', {item}", pick(rng, &TEXTS))).collect();
            format!("JSON_OBJECT({})", members.join(", "))
        }
        2 => format!("'{}'", pick(rng, &TEXTS)),
        3 => (rng.i64(..) >> rng.u8(..64)).to_string(),
        4 => format!("{:e}", (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-25..25))),
        5 => format!("{}e{}", rng.i8(..), rng.i8(-20..20)),
        _ => pick(
            rng,
            &[
                "NULL",
                "TRUE",
                "1.50",
                "18446744073709551615",
                "TIME'-01:02:03.5'",
                "DATE'2024-02-29'",
                "TIMESTAMP'2024-02-29 01:02:03.04'",
            ],
        )
        .to_owned(),
    }
}

/// Often out of range: the server then stores the limit.
pub(super) fn value(rng: &mut Rng, column: &Column) -> String {
    let digits =
        |rng: &mut Rng, count: u8| (0..rng.u8(1..=count.max(1))).map(|_| rng.digit(10)).collect::<String>();
    let clock = |rng: &mut Rng| format!("{:02}:{:02}.{}", rng.u8(..60), rng.u8(..60), digits(rng, 6));
    let sign = pick(rng, &["", "-"]);
    match &column.ty {
        _ if column.generated => "DEFAULT".to_owned(),
        _ if column.nullable && rng.u8(..6) == 0 => "NULL".to_owned(),
        ColumnType::Int { .. } => format!("{sign}{}", rng.u64(..) >> rng.u8(..64)),
        ColumnType::Bit { .. } => (rng.u64(..) >> rng.u8(..64)).to_string(),
        ColumnType::Float { .. } | ColumnType::Double { .. } => {
            format!("{sign}{:e}", rng.f64() * 10_f64.powi(rng.i32(-40..40)))
        }
        ColumnType::Decimal { precision, scale } => {
            format!("{sign}{}.{}", digits(rng, precision - scale), digits(rng, *scale))
        }
        ColumnType::Year => pick(rng, &["0", "1901", "2024", "2155"]).to_owned(),
        ColumnType::Time { .. } => format!("'{sign}{}:{}'", rng.u16(..839) >> rng.u8(..10), clock(rng)),
        ColumnType::Date | ColumnType::DateTime { .. } | ColumnType::Timestamp { .. } => {
            let year = if rng.bool() { rng.u16(1965..2040) } else { rng.u16(1..9999) };
            format!(
                "'{year:04}-{:02}-{:02} {:02}:{}'",
                rng.u8(..=12),
                rng.u8(..=31),
                rng.u8(..24),
                clock(rng)
            )
        }
        ColumnType::Enum(labels) => rng.usize(..=labels.names.len()).to_string(),
        ColumnType::Set(_) => rng.u8(..32).to_string(),
        ColumnType::Json => json(rng, 0),
        ColumnType::Spatial(_) => format!("POINT({sign}{:e}, 2)", rng.f64()),
        ColumnType::Vector { .. } => format!("STRING_TO_VECTOR('[{}, 2, -3e9]')", rng.f32()),
        ColumnType::Uuid => {
            format!("'{:08x}-0000-{}000-8000-{:012x}'", rng.u32(..), rng.u8(1..6), rng.u32(..) & !0xff)
        }
        ColumnType::Inet4 => format!("'10.{}.0.0'", rng.u8(..)),
        ColumnType::Inet6 => format!(
            "'{}'",
            pick(
                rng,
                &["::", "::1", "1::", "::ffff:1.2.3.4", "::1.2.3.4", "1:0:2:0:0:3:0:4", "1:0:2:3:4:5:6:7"]
            )
        ),
        _ if column.is_binary() => format!("x'{}'", pick(rng, &["", "00", "6100", "ff2000", "20"])),
        _ => {
            format!("REPEAT('{}{}', {})", pick(rng, &TEXTS), pick(rng, &TEXTS), pick(rng, &["1", "1", "70"]))
        }
    }
}
