//! What SELECT says, in the form of `values = "text"`. It shares no code with the product: the server
//! converts each value.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};

use crate::sql::Session;
use crate::{Context, Result};

pub type Row = Map<String, Value>;

const BINARY: [&str; 6] = ["binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"];

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn is_spatial(kind: &str) -> bool {
    ["point", "linestring", "polygon", "geom"].iter().any(|part| kind.contains(part))
}

/// A session, and the columns of each table that it has read.
pub struct Oracle(Session, HashMap<String, Vec<Vec<String>>>);

impl Oracle {
    pub fn new(mut session: Session) -> Result<Self> {
        session.execute("SET time_zone = '+00:00', sql_mode = ''")?;
        Ok(Self(session, HashMap::new()))
    }

    /// Call it after DDL.
    pub fn forget(&mut self, db: &str, table: &str) {
        self.1.remove(&format!("{}.{}", quote(db), quote(table)));
    }

    /// Every table outside the system's databases.
    pub fn tables(&mut self) -> Result<Vec<(String, String)>> {
        let rows = self.0.texts(
            "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_TYPE = 'BASE TABLE' \
             AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'performance_schema')",
        )?;
        Ok(rows.into_iter().map(|row| (row[0].clone(), row[1].clone())).collect())
    }

    pub fn rows(&mut self, db: &str, table: &str) -> Result<Vec<Row>> {
        let name = format!("{}.{}", quote(db), quote(table));
        let columns = match self.1.entry(name.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(self.0.texts(&format!("SHOW COLUMNS FROM {name}"))?),
        };
        let kind = |ty: &str| ty.split(['(', ' ']).next().unwrap_or_default().to_owned();
        let expression = |column: &Vec<String>| match (quote(&column[0]), kind(&column[1]).as_str()) {
            (name, "float") if column[1].contains('(') => name,
            (name, "float" | "double") => format!("{name} * 1e0"),
            (name, kind)
                if kind == "bit" || kind == "vector" || BINARY.contains(&kind) || is_spatial(kind) =>
            {
                name
            }
            (name, _) => format!("CONVERT({name} USING utf8mb4)"),
        };
        let list: Vec<_> = columns.iter().map(expression).collect();
        let row = |cells: crate::sql::Cells| {
            let member = |(cell, column): (Option<Vec<u8>>, &Vec<String>)| {
                let value =
                    cell.map_or(Ok(Value::Null), |bytes| value(&kind(&column[1]), &column[1], &bytes));
                Ok((column[0].clone(), value.with_context(|| format!("{name}.{}", column[0]))?))
            };
            cells.into_iter().zip(&*columns).map(member).collect()
        };
        self.0.rows(&format!("SELECT {} FROM {name}", list.join(", ")))?.into_iter().map(row).collect()
    }
}

fn value(kind: &str, ty: &str, bytes: &[u8]) -> Result<Value> {
    let text = String::from_utf8_lossy(bytes);
    let is_on_calendar = || chrono::NaiveDate::parse_from_str(&text[..10], "%Y-%m-%d").is_ok();
    let float =
        |single: f32| serde_json::to_string(&single).and_then(|text| serde_json::from_str::<f64>(&text));
    Ok(match kind {
        // What a NOT NULL column holds in the rows that were there before it.
        "point" if bytes.is_empty() => json!({"wkb": "", "srid": null, "x": "NaN", "y": "NaN"}),
        _ if is_spatial(kind) && bytes.is_empty() => json!({"wkb": "", "srid": null}),
        _ if is_spatial(kind) => {
            let (srid, wkb) = bytes.split_first_chunk().context("no SRID")?;
            let srid = Some(u32::from_le_bytes(*srid)).filter(|&srid| srid != 0);
            let mut shape = json!({"wkb": BASE64_STANDARD.encode(wkb), "srid": srid});
            if kind == "point" {
                shape["x"] = f64::from_le_bytes(wkb[5..13].try_into()?).into();
                shape["y"] = f64::from_le_bytes(wkb[13..21].try_into()?).into();
            }
            shape
        }
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => {
            serde_json::from_str(&text.parse::<i128>()?.to_string())?
        }
        "float" if !ty.contains('(') => float(text.parse::<f64>()? as f32)?.into(),
        "float" | "double" => text.parse::<f64>()?.into(),
        "decimal" => match text.trim_start_matches('0') {
            rest if rest.is_empty() || rest.starts_with('.') => format!("0{rest}").into(),
            rest => rest.into(),
        },
        "bit" if ty == "bit(1)" => (bytes == [1]).into(),
        "bit" => BASE64_STANDARD.encode(bytes.iter().rev().copied().collect::<Vec<_>>()).into(),
        "vector" => bytes
            .as_chunks()
            .0
            .iter()
            .map(|part| float(f32::from_le_bytes(*part)))
            .collect::<Result<Value, _>>()?,
        "date" | "datetime" | "timestamp" if !is_on_calendar() => Value::Null,
        "timestamp" => format!("{text}Z").into(),
        _ if BINARY.contains(&kind) => BASE64_STANDARD.encode(bytes).into(),
        _ => text.into(),
    })
}
