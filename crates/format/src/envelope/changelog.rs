//! changelog-json: inserts and deletes only, with the table's name inside each row.

use tailrace_model::{Change, Message, Result, Row};

use crate::plan::json_string;
use crate::{Emit, Encoder, FormatOptions, TablePlan};

/// Puts the database and table after a row's columns, and before a key's.
pub(crate) fn add_names(plan: &mut TablePlan, options: &FormatOptions) -> Result<()> {
    plan.reserve(&options.db_field, "db_field")?;
    plan.reserve(&options.table_field, "table_field")?;
    let (db, table) = (json_string(&options.db_field), json_string(&options.table_field));
    let names = [&db[..], b":", &plan.names[0], b",", &table, b":", &plan.names[1]].concat();
    plan.row.close = [b",", &names[..], b"}"].concat();
    plan.key.open = [&b"{"[..], &names[..], if plan.has_key() { &b","[..] } else { &[] }].concat();
    Ok(())
}

impl Encoder {
    pub(crate) fn changelog(
        &mut self,
        plan: &TablePlan,
        change: Change<'_>,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        const INSERT: [&[u8]; 2] = [br#"{"op":"c","before":null,"after":"#, b"}"];
        const DELETE: [&[u8]; 2] = [br#"{"op":"d","before":"#, br#","after":null}"#];
        let mut send = |[open, close]: [&[u8]; 2], row: Row<'_>| {
            plan.write_key(row, &mut self.key)?;
            self.value.clear();
            self.value.extend_from_slice(open);
            plan.write(&plan.row, row, &mut self.value, &mut self.warnings)?;
            self.value.extend_from_slice(close);
            let route = plan.partitioner.route(row, &mut self.scratch);
            emit(Message { key: Some(&self.key), value: Some(&self.value), route, ..Message::default() })
        };
        match change {
            Change::Read(row, _) | Change::Insert(row) => send(INSERT, row),
            Change::Delete(row) => send(DELETE, row),
            Change::Update { before, after } => send(DELETE, before).and_then(|()| send(INSERT, after)),
        }
    }
}
