//! canal-json: the flat message, with one row in each.

use std::io::Write;

use serde_json::Value as Json;
use tailrace_model::{Change, Column, ColumnType, Message, Origin, Result, Row, Value};

use super::Members;
use crate::{Emit, Encoder, TablePlan};

#[derive(Debug)]
pub(crate) struct Parts {
    /// From `isDdl` to the label of `old`.
    before_old: Vec<u8>,
    /// From `pkNames` to the label of `sqlType`.
    after_old: Vec<u8>,
    sql_types: Vec<u8>,
    /// Each unsigned column, with the largest value that its signed type holds.
    unsigned: Vec<(usize, u64)>,
}

fn mysql_type(column: &Column) -> String {
    let (ColumnType::Enum(labels) | ColumnType::Set(labels)) = &column.ty else { return column.sized_type() };
    let labels: Vec<_> =
        labels.names.iter().map(|label| format!("'{}'", label.replace('\'', "''"))).collect();
    format!("{}({})", column.type_name(), labels.join(","))
}

/// The JDBC code. Canal gives an unsigned value that its signed type can't hold the next wider one.
fn sql_type(column: &Column, overflows: bool) -> i32 {
    use ColumnType as T;
    match column.ty {
        T::Int { bytes, .. } => match (bytes, overflows) {
            (1, false) => -6,
            (1, true) | (2, false) => 5,
            (2 | 3, _) | (4, false) => 4,
            (4, true) | (_, false) => -5,
            (_, true) => 3,
        },
        T::Float { .. } => 7,
        T::Double { .. } => 8,
        T::Decimal { .. } => 3,
        T::Bit { .. } | T::Set(_) => -7,
        T::Enum(_) => 4,
        T::Date => 91,
        T::Time { .. } => 92,
        T::DateTime { .. } | T::Timestamp { .. } => 93,
        T::Spatial(_) | T::Vector { .. } => 2004,
        _ if column.is_binary() => 2004,
        T::Char { .. } => 1,
        T::Text { .. } => 2005,
        _ => 12,
    }
}

fn by_name<T: Into<Json>>(plan: &TablePlan, of: impl Fn(usize, &Column) -> T) -> Vec<u8> {
    let members =
        plan.columns().iter().enumerate().map(|(at, column)| (column.name.clone(), of(at, column).into()));
    Json::Object(members.collect()).to_string().into_bytes()
}

impl Parts {
    pub fn new(plan: &TablePlan) -> Self {
        let mut key = plan.projection.key.clone();
        key.sort_unstable();
        let names = if key.is_empty() { b"null".to_vec() } else { plan.key_names(&key) };
        let limit = |(at, column): (usize, &Column)| match column.ty {
            ColumnType::Int { bytes, unsigned: true } => {
                Some((at, u64::MAX >> (65 - 8 * u32::from(bytes.clamp(1, 8)))))
            }
            _ => None,
        };
        Self {
            before_old: [
                br#","isDdl":false,"mysqlType":"#,
                &by_name(plan, |_, column| mysql_type(column))[..],
                br#","old":"#,
            ]
            .concat(),
            after_old: [br#","pkNames":"#, &names[..], br#","sql":"","sqlType":"#].concat(),
            sql_types: by_name(plan, |_, column| sql_type(column, false)),
            unsigned: plan.columns().iter().enumerate().filter_map(limit).collect(),
        }
    }

    fn write_sql_types(&self, plan: &TablePlan, row: Row<'_>, out: &mut Vec<u8>) {
        let overflows = |&(at, limit): &(usize, u64)| match row.get(at) {
            Value::UInt(number) => number > limit,
            // A repair's values are JSON already.
            Value::Text { text, .. } => {
                text.trim_matches('"').parse().is_ok_and(|number: u64| number > limit)
            }
            _ => false,
        };
        if !self.unsigned.iter().any(overflows) {
            return out.extend_from_slice(&self.sql_types);
        }
        let mut wider = self.unsigned.iter().filter(|column| overflows(column)).peekable();
        out.push(b'{');
        for (field, column) in plan.row.fields.iter().zip(plan.columns()) {
            out.extend_from_slice(&field.label);
            out.number("", sql_type(column, wider.next_if(|(at, _)| *at == field.column).is_some()));
        }
        out.push(b'}');
    }
}

impl Encoder {
    pub(crate) fn begin_canal(&mut self, [db, table]: &[Vec<u8>; 2], origin: &Origin<'_>, now: i64) {
        self.batch += 1;
        let out = &mut self.stamp.first;
        out.raw(r#","database":"#, db);
        out.number(r#","es":"#, origin.time / 1_000_000 * 1000);
        out.extend_from_slice(br#","gtid":""#);
        if let Some((earlier, gtid)) = origin.earlier.zip(origin.gtid) {
            let mut executed = earlier.clone();
            executed.insert(gtid);
            drop(write!(out, "{executed}"));
        }
        out.number(r#"","id":"#, self.batch);
        self.stamp.second.raw(r#","table":"#, table);
        self.stamp.second.number(r#","ts":"#, now / 1_000_000);
        self.stamp.second.extend_from_slice(br#","type":""#);
    }

    pub(crate) fn canal(
        &mut self,
        plan: &TablePlan,
        parts: &Parts,
        change: Change<'_>,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        let (row, out) = (super::subject(change), &mut self.value);
        out.clear();
        out.extend_from_slice(br#"{"data":["#);
        plan.write(&plan.row, row, out, &mut self.warnings)?;
        out.raw("]", &self.stamp.first);
        out.extend_from_slice(&parts.before_old);
        if let Change::Update { before, after } = change {
            out.push(b'[');
            plan.write_old([before, after], self.options.whole_old, out, &mut self.warnings)?;
            out.push(b']');
        } else {
            out.extend_from_slice(b"null");
        }
        out.extend_from_slice(&parts.after_old);
        parts.write_sql_types(plan, row, out);
        out.extend_from_slice(&self.stamp.second);
        out.extend_from_slice(match change {
            Change::Read(..) | Change::Insert(_) => b"INSERT\"}",
            Change::Update { .. } => b"UPDATE\"}",
            Change::Delete(_) => b"DELETE\"}",
        });
        emit(Message {
            value: Some(out),
            route: plan.partitioner.route(row, &mut self.scratch),
            ..Message::default()
        })
    }

    /// Makes the value of a DDL message.
    pub(crate) fn canal_statement(&mut self, kind: &str, sql: &str) {
        let out = &mut self.value;
        out.clear();
        out.raw(r#"{"data":null"#, &self.stamp.first);
        out.text(r#","isDdl":true,"mysqlType":null,"old":null,"pkNames":null,"sql":"#, Some(sql));
        out.raw(r#","sqlType":null"#, &self.stamp.second);
        out.raw(kind, b"\"}");
    }
}
