//! Checks the promise on debezium-json: each key's messages are one unbroken history. It opens with one
//! READ or insert, each `before` equals the previous `after`, and it ends at the row that MySQL holds.
//!
//! A row may lack a column that DDL has added and that is NULL, and have one that DDL has dropped.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::oracle::{Oracle, Row};
use crate::servers::{Mysql, Record};
use crate::{Context, Result, bail, ensure};

#[derive(Clone, Copy, PartialEq)]
pub enum Promise {
    Unbroken,
    /// Messages may repeat, and only the last of each key counts.
    Converges,
}

/// The rows that a consumer has after some messages.
#[derive(Debug, Default)]
pub struct Replica {
    /// Each table's rows by key. All the rows of a table with no key are under `null`.
    pub tables: BTreeMap<(String, String), BTreeMap<String, Vec<Row>>>,
    pub changes: usize,
    uneven: BTreeSet<String>,
}

/// The columns that only one of two images of a row has had.
#[must_use]
pub struct Uneven(BTreeSet<String>);

impl Uneven {
    /// Fails unless each is named by a statement in `sql` that changes a table.
    pub fn is_explained_by(self, sql: &str) -> Result<()> {
        let sql = sql.to_lowercase();
        let ddl: Vec<_> = sql.split(';').filter(|statement| statement.contains("alter ")).collect();
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        for name in self.0.iter().map(|name| name.to_lowercase().replace('`', "``")) {
            let stands_alone = |text: &str, at: usize| {
                !text[..at].ends_with(is_word) && !text[at + name.len()..].starts_with(is_word)
            };
            let is_named =
                ddl.iter().any(|text| text.match_indices(&name).any(|(at, _)| stands_alone(text, at)));
            ensure!(is_named, "some images lack the column `{name}`, and no DDL names it");
        }
        Ok(())
    }
}

fn uneven<'a>(a: &'a Row, b: &'a Row) -> impl Iterator<Item = String> {
    a.keys().chain(b.keys()).filter(|name| !(a.contains_key(*name) && b.contains_key(*name))).cloned()
}

fn agree(a: &Row, b: &Row) -> bool {
    a.iter().all(|(name, value)| b.get(name).is_none_or(|other| other == value))
}

/// Whether `row` has every value of `image`. A column that it lacks is NULL.
fn has_values(row: &Row, image: &Row) -> bool {
    image.iter().all(|(name, value)| row.get(name).unwrap_or(&Value::Null) == value)
}

/// The last few changes with this record's topic and key, a line each.
fn latest(earlier: &[Record], record: &Record) -> String {
    let same = earlier
        .iter()
        .rev()
        .filter(|other| other.topic == record.topic && (other.key == record.key || record.key.is_null()));
    let lines: Vec<_> = same
        .take(12)
        .map(|Record { key, value, .. }| {
            let [file, offset] = ["file", "pos"].map(|part| &value["source"][part]);
            let [op, before, after, sent] = ["op", "before", "after", "ts_ms"].map(|part| &value[part]);
            format!("\n{key} {op} {before} -> {after} at {file}:{offset}, sent at {sent}")
        })
        .collect();
    lines.into_iter().rev().collect()
}

impl Replica {
    pub fn of(records: &[Record], promise: Promise) -> Result<Self> {
        let mut replica = Self::default();
        for (at, record) in records.iter().enumerate().filter(|(_, record)| record.value.get("op").is_some())
        {
            replica.apply(record, promise).with_context(|| {
                format!("at {} {}, after{}", record.key, record.value, latest(&records[..at], record))
            })?;
        }
        Ok(replica)
    }

    fn apply(&mut self, record: &Record, promise: Promise) -> Result<()> {
        let value = &record.value;
        let name = |part: &str| value["source"][part].as_str().unwrap_or_default().to_owned();
        let table = self.tables.entry((name("db"), name("table"))).or_default();
        self.changes += 1;
        if value["op"] == "t" {
            table.clear();
            return Ok(());
        }
        let rows = table.entry(record.key.to_string()).or_default();
        let is_repeat = value["source"]["snapshot"] == "incremental";
        if !record.key.is_null() && promise == Promise::Converges {
            rows.clear();
        } else if let Value::Object(before) = &value["before"] {
            // Where several rows would do, it is the latest.
            let latest = rows.iter().rposition(|row| has_values(row, before));
            let Some(at) = latest.or_else(|| rows.iter().rposition(|row| agree(row, before))) else {
                bail!("its `before` is not the last `after`, which is {:?}", rows.last());
            };
            self.uneven.extend(uneven(&rows.remove(at), before));
        } else if !record.key.is_null()
            && let Some(old) = rows.pop()
        {
            ensure!(
                is_repeat && value["after"].as_object().is_some_and(|new| agree(&old, new)),
                "the key already has the row {old:?}"
            );
        }
        rows.extend(value["after"].as_object().cloned());
        Ok(())
    }

    /// Fails unless the table ends as `stored`.
    pub fn ends_at(&self, table: &(String, String), stored: Vec<Row>) -> Result<Uneven> {
        let published: Vec<_> =
            self.tables.get(table).into_iter().flat_map(BTreeMap::values).flatten().collect();
        let is_common = |name: &&String| published.iter().all(|row| row.contains_key(*name));
        let common: Vec<_> =
            stored.first().into_iter().flat_map(Row::keys).filter(is_common).cloned().collect();
        let group = |row: &Row| {
            common
                .iter()
                .map(|name| {
                    row[name].as_str().map_or_else(|| format!("{:?}", row[name].as_i64()), str::to_owned)
                })
                .collect::<Vec<_>>()
        };
        let mut unmatched: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for row in stored {
            unmatched.entry(group(&row)).or_default().push(row);
        }
        let (mut extra, mut lacked) = (Vec::new(), self.uneven.clone());
        for row in published {
            let candidates = unmatched.entry(group(row)).or_default();
            match candidates.iter().position(|stored| {
                agree(stored, row)
                    && stored.iter().all(|(name, value)| value.is_null() || row.contains_key(name))
            }) {
                Some(at) => lacked.extend(uneven(&candidates.swap_remove(at), row)),
                None => extra.push(row),
            }
        }
        let missing: Vec<_> = unmatched.values().flatten().collect();
        let show = |rows: &[&Row]| {
            let text = serde_json::json!(rows[..rows.len().min(3)]).to_string();
            format!("{} rows, such as {}", rows.len(), &text[..text.floor_char_boundary(6000)])
        };
        ensure!(
            extra.is_empty() && missing.is_empty(),
            "{table:?} differs\nonly published: {}\nonly in MySQL: {}",
            show(&extra),
            show(&missing)
        );
        Ok(Uneven(lacked))
    }
}

/// The records of one shard in a shared topic, as its server has them. Each must name it in its key too.
pub fn of_shard(mut records: Vec<Record>, at: usize) -> Result<Vec<Record>> {
    let own = Value::from(format!("s{at}"));
    records.retain(|record| ["before", "after"].iter().any(|image| record.value[image]["__shard"] == own));
    for Record { key, value, .. } in &mut records {
        ensure!(key.is_null() || key["__shard"] == own, "the key {key} does not name the shard of {value}");
        for image in ["before", "after"] {
            value[image].as_object_mut().and_then(|row| row.shift_remove("__shard"));
        }
    }
    Ok(records)
}

/// Checks the records against every table of the server. Returns the number of changes.
pub fn check(records: &[Record], mysql: &Mysql, promise: Promise) -> Result<usize> {
    let logged = || {
        let (mut session, mut statements) = (mysql.session()?, Vec::new());
        for file in session.texts("SHOW BINARY LOGS")? {
            let events = session.texts(&format!("SHOW BINLOG EVENTS IN '{}'", file[0]))?;
            statements.extend(events.into_iter().filter_map(|mut event| event.pop()));
        }
        Ok(statements.join(";"))
    };
    check_with(records, mysql, promise, &logged)
}

/// The same for a server whose binlog does not have all of its `ddl`.
pub fn check_with(
    records: &[Record],
    mysql: &Mysql,
    promise: Promise,
    ddl: &dyn Fn() -> Result<String>,
) -> Result<usize> {
    let (replica, mut oracle) = (Replica::of(records, promise)?, Oracle::new(mysql.session()?)?);
    let mut lacked = BTreeSet::new();
    for table in oracle.tables()? {
        lacked.append(&mut replica.ends_at(&table, oracle.rows(&table.0, &table.1)?)?.0);
    }
    if !lacked.is_empty() {
        Uneven(lacked).is_explained_by(&ddl()?)?;
    }
    Ok(replica.changes)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_loss_a_repeat_or_a_swap_is_noticed() {
        let change = |op: &str, before: Option<u8>, after: Option<u8>| {
            let [before, after] = [before, after].map(|image| image.map(|v| json!({"id": 1, "v": v})));
            let value =
                json!({"op": op, "before": before, "after": after, "source": {"db": "d", "table": "t"}});
            Record { key: json!({"id": 1}), value, ..Record::default() }
        };
        let all = [change("r", None, Some(1)), change("u", Some(1), Some(2)), change("u", Some(2), Some(3))];
        let passes = |order: &[usize]| {
            let records: Vec<_> = order.iter().map(|&at| all[at].clone()).collect();
            let stored = vec![all[2].value["after"].as_object().unwrap().clone()];
            Replica::of(&records, Promise::Unbroken)
                .and_then(|replica| replica.ends_at(&("d".into(), "t".into()), stored))
                .is_ok()
        };
        assert!(passes(&[0, 1, 2]));
        for broken in [&[][..], &[1, 2], &[0, 2], &[0, 1], &[0, 0, 1, 2], &[0, 1, 1, 2], &[0, 2, 1]] {
            assert!(!passes(broken), "{broken:?}");
        }
    }

    #[test]
    fn a_missing_column_is_noticed_unless_it_is_null_and_ddl_names_it() {
        let value = json!({"op": "r", "after": {"id": 1}, "source": {"db": "d", "table": "t"}});
        let replica =
            Replica::of(&[Record { key: json!({"id": 1}), value, ..Record::default() }], Promise::Unbroken)
                .unwrap();
        let filled = vec![json!({"id": 1, "v": 2}).as_object().unwrap().clone()];
        assert!(replica.ends_at(&("d".into(), "t".into()), filled).is_err());
        let passes = |ddl| {
            let stored = vec![json!({"id": 1, "v": null}).as_object().unwrap().clone()];
            replica.ends_at(&("d".into(), "t".into()), stored).unwrap().is_explained_by(ddl).is_ok()
        };
        assert_eq!(
            ["", "CREATE TABLE t (v INT); ALTER TABLE t ADD v2 INT", "ALTER TABLE t ADD `v` INT"].map(passes),
            [false, false, true]
        );
    }
}
