//! changelog-json: inserts and deletes only, with the table's name inside each row.

use tailrace_model::{Change, Content, Draft, Origin, Registry, Result, Row};

use super::writer::{Buffers, EnvelopeWriter};
use crate::plan::json_string;
use crate::{Emit, FormatOptions, Place, Subject, TablePlan, json_schema};

#[derive(Debug)]
pub(crate) struct Changelog {
    db_field: String,
    table_field: String,
}

impl Changelog {
    pub fn new(options: &FormatOptions) -> Self {
        Self { db_field: options.db_field.clone(), table_field: options.table_field.clone() }
    }
}

impl EnvelopeWriter for Changelog {
    /// Puts the database and table after a row's columns, and before a key's.
    fn prepare(&self, plan: &mut TablePlan, _: &[&str]) -> Result<()> {
        plan.reserve(&self.db_field, "db_field")?;
        plan.reserve(&self.table_field, "table_field")?;
        let db = json_string(&self.db_field);
        let table = json_string(&self.table_field);
        let names = [&db[..], b":", &plan.names[0], b",", &table, b":", &plan.names[1]].concat();
        plan.takes_printed = true;
        plan.row.close = [b",", &names[..], b"}"].concat();
        plan.key.open = [&b"{"[..], &names[..], if plan.has_key() { &b","[..] } else { &[] }].concat();
        Ok(())
    }

    fn register(
        &self,
        plan: &mut TablePlan,
        subject: Subject<'_>,
        registry: &mut dyn Registry,
    ) -> Result<()> {
        json_schema::register(plan, subject, registry, json_schema::images)
    }

    fn begin(&mut self, _: &TablePlan, _: &Origin<'_>, _: i64) {}

    fn change(
        &mut self,
        plan: &TablePlan,
        change: &Change<'_>,
        _: Place,
        out: &mut Buffers,
        emit: &mut Emit<'_>,
    ) -> Result<u64> {
        const INSERT: [&[u8]; 2] = [br#"{"op":"c","before":null,"after":"#, b"}"];
        const DELETE: [&[u8]; 2] = [br#"{"op":"d","before":"#, br#","after":null}"#];
        let mut send = |[open, close]: [&[u8]; 2], row: Row<'_>| {
            plan.write_key(row, &mut out.key)?;
            out.value.clear();
            out.value.extend_from_slice(open);
            plan.write_row(row, &mut out.value, &mut out.warnings)?;
            out.value.extend_from_slice(close);
            let route = plan.partitioner.route(row, &mut out.scratch);
            let draft = Draft { key: Some(&out.key), value: Some(&mut out.value), route, ..Draft::default() };
            plan.emit(row, draft, emit)
        };

        match *change {
            Change::Read(row, _) | Change::Insert(row) => send(INSERT, row)?,
            Change::Delete(row) => send(DELETE, row)?,
            Change::Update { before, after } => {
                send(DELETE, before)?;
                send(INSERT, after)?;
            }
        }
        Ok(1)
    }

    fn truncate(&mut self, _: &TablePlan, _: &mut Buffers) -> Result<Option<Content>> {
        Ok(None)
    }
}
