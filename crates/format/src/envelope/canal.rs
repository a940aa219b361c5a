//! canal-json: the flat message, with one row in each.

use std::io::Write;

use serde_json::{Value as Json, json};
use tailrace_model::{Change, Column, ColumnType, Content, Draft, Origin, Registry, Result, Row, Value};

use super::append::AppendJson;
use super::writer::{Buffers, EmitDdl, EnvelopeWriter, reset};
use crate::plan::json_string;
use crate::{DdlKind, Emit, FormatOptions, Place, SchemaChange, Subject, TablePlan, json_schema};

#[derive(Debug, Default)]
pub(crate) struct Canal {
    has_whole_old: bool,
    /// The `id` of the last event.
    id: u64,
    /// What one event's rows have from `database` to `id`, and from `table` to the label of `type`.
    after_data: Vec<u8>,
    before_type: Vec<u8>,
}

struct Parts {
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
    fn new(plan: &TablePlan) -> Self {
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
            out.extend_from_slice(field.label.text());
            out.number("", sql_type(column, wider.next_if(|(at, _)| *at == field.column).is_some()));
        }
        out.push(b'}');
    }
}

fn ddl_type(change: &SchemaChange<'_>) -> &'static str {
    let begins = |word: &str| {
        change.sql.trim_start().get(..word.len()).is_some_and(|own| own.eq_ignore_ascii_case(word))
    };
    match change.kind {
        DdlKind::CreateTable => "CREATE",
        DdlKind::AlterTable if begins("CREATE") => "CINDEX",
        DdlKind::AlterTable if begins("DROP") => "DINDEX",
        DdlKind::AlterTable => "ALTER",
        DdlKind::RenameTable => "RENAME",
        DdlKind::DropTable => "ERASE",
        DdlKind::Truncate => "TRUNCATE",
        _ => "QUERY",
    }
}

impl Canal {
    pub fn new(options: &FormatOptions) -> Self {
        Self { has_whole_old: options.whole_old, ..Self::default() }
    }

    fn begin_event(&mut self, [db, table]: &[Vec<u8>; 2], origin: &Origin<'_>, now: i64) {
        self.id += 1;
        let out = reset(&mut self.after_data);
        out.raw(r#","database":"#, db);
        out.number(r#","es":"#, origin.time / 1_000_000 * 1000);
        out.extend_from_slice(br#","gtid":""#);
        if let Some((earlier, gtid)) = origin.earlier.zip(origin.gtid) {
            let mut executed = earlier.clone();
            executed.insert(gtid);
            drop(write!(out, "{executed}"));
        }
        out.number(r#"","id":"#, self.id);
        let out = reset(&mut self.before_type);
        out.raw(r#","table":"#, table);
        out.number(r#","ts":"#, now / 1_000_000);
        out.extend_from_slice(br#","type":""#);
    }

    fn write_statement(&self, kind: &str, sql: &str, out: &mut Vec<u8>) {
        out.clear();
        out.raw(r#"{"data":null"#, &self.after_data);
        out.text(r#","isDdl":true,"mysqlType":null,"old":null,"pkNames":null,"sql":"#, Some(sql));
        out.raw(r#","sqlType":null"#, &self.before_type);
        out.raw(kind, b"\"}");
    }
}

impl EnvelopeWriter for Canal {
    fn prepare(&self, plan: &mut TablePlan, _: &[&str]) -> Result<()> {
        plan.parts = Box::new(Parts::new(plan));
        Ok(())
    }

    fn register(
        &self,
        plan: &mut TablePlan,
        subject: Subject<'_>,
        registry: &mut dyn Registry,
    ) -> Result<()> {
        json_schema::register(plan, subject, registry, |row| {
            let rows = json!({"type": ["array", "null"], "items": row});
            json_schema::object(json!({"data": rows, "old": rows}))
        })
    }

    fn begin(&mut self, plan: &TablePlan, origin: &Origin<'_>, now: i64) {
        self.begin_event(&plan.names, origin, now);
    }

    fn change(
        &mut self,
        plan: &TablePlan,
        change: &Change<'_>,
        _: Place,
        buffers: &mut Buffers,
        emit: &mut Emit<'_>,
    ) -> Result<u64> {
        let parts: &Parts = plan.parts();
        let row = change.row();
        let out = &mut buffers.value;
        out.clear();
        out.extend_from_slice(br#"{"data":["#);
        plan.write_row(row, out, &mut buffers.warnings)?;
        out.raw("]", &self.after_data);
        out.extend_from_slice(&parts.before_old);
        if let Change::Update { before, after } = *change {
            out.push(b'[');
            plan.write_old([before, after], self.has_whole_old, out, &mut buffers.warnings)?;
            out.push(b']');
        } else {
            out.extend_from_slice(b"null");
        }
        out.extend_from_slice(&parts.after_old);
        parts.write_sql_types(plan, row, out);
        out.extend_from_slice(&self.before_type);
        out.extend_from_slice(match *change {
            Change::Read(..) | Change::Insert(_) => b"INSERT\"}",
            Change::Update { .. } => b"UPDATE\"}",
            Change::Delete(_) => b"DELETE\"}",
        });
        let route = plan.partitioner.route(row, &mut buffers.scratch);
        plan.emit(row, Draft { value: Some(out), route, ..Draft::default() }, emit).map(|()| 1)
    }

    fn truncate(&mut self, plan: &TablePlan, out: &mut Buffers) -> Result<Option<Content>> {
        self.write_statement("TRUNCATE", &format!("TRUNCATE TABLE {}", plan.name().quoted()), &mut out.value);
        Ok(Some(Content::JSON))
    }

    fn schema_change(
        &mut self,
        change: &SchemaChange<'_>,
        origin: &Origin<'_>,
        now: i64,
        emit: &mut EmitDdl<'_>,
    ) -> Option<Result<()>> {
        let tables = match change.kind {
            _ if change.from_snapshot => Vec::new(),
            DdlKind::CreateDatabase | DdlKind::AlterDatabase | DdlKind::DropDatabase => vec![None],
            _ => change.named.iter().copied().map(Some).collect(),
        };
        Some(tables.into_iter().try_for_each(|table| {
            let names = table.map_or([change.db, ""], |name| [&name.db, &name.table]);
            let mut value = Vec::new();
            self.begin_event(&names.map(json_string), origin, now);
            self.write_statement(ddl_type(change), change.sql, &mut value);
            emit(table, Draft { value: Some(&mut value), ..Draft::default() })
        }))
    }
}
