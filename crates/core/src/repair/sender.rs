//! Publishes rows that are JSON already, as a topic has had them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tailrace_format::{Members, Place};
use tailrace_model::{Change, Code, Error, Origin, ReadMark, Result, RowBuf, Value};

use super::compared::{ComparedTable, PublishedRow};
use crate::emit::{Emitter, TableOutput};

/// How a message's row differs from the table's.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    AsTable,
    /// It lacks a value that can't be NULL today.
    Nullable,
    OldKey(Vec<String>),
}

pub(super) struct Sender {
    table: Arc<ComparedTable>,
    outputs: BTreeMap<Shape, Rc<TableOutput>>,
}

fn parse(row: &str) -> Result<Members<'_>> {
    serde_json::from_str(row)
        .map_err(|error| Error::new(Code::Internal, "a repaired row cannot be read").cause(error).private())
}

fn value<'a>(row: &Members<'a>, name: &str, at: usize) -> Option<&'a str> {
    row.get(name, at).filter(|json| *json != "null")
}

impl Sender {
    pub fn new(table: &Arc<ComparedTable>) -> Self {
        Self { table: table.clone(), outputs: BTreeMap::new() }
    }

    pub fn is_same(&self, held: &PublishedRow, wanted: &PublishedRow) -> bool {
        held.row == wanted.row && !self.is_rekeyed(held, wanted)
    }

    fn is_rekeyed(&self, held: &PublishedRow, wanted: &PublishedRow) -> bool {
        self.table.has_typed_keys && held.address().0 != wanted.address().0
    }

    /// Publishes the change from the row that consumers hold to the one that they should. Returns its number of records.
    pub fn send(
        &mut self,
        held: Option<&PublishedRow>,
        wanted: Option<&PublishedRow>,
        origin: &Origin<'_>,
        place: Place,
        emitter: &mut Emitter,
    ) -> Result<u64> {
        if held.zip(wanted).is_some_and(|(held, wanted)| self.is_rekeyed(held, wanted)) {
            let records = self.send(held, None, origin, place, emitter)?;
            return Ok(records + self.send(None, wanted, origin, place.after(records), emitter)?);
        }
        let (Some(first), Some(last)) = (held.or(wanted), wanted.or(held)) else { return Ok(0) };
        let (output, [before, after]) = self.prepare([held, wanted], emitter)?;
        let Some(change) = Change::between(before.as_ref().map(RowBuf::row), after.as_ref().map(RowBuf::row))
        else {
            return Ok(0);
        };
        emitter.begin(&output, origin);
        emitter.change_at(&output, &change, place, Some([first.address(), last.address()]))
    }

    pub fn read(&mut self, row: &PublishedRow, origin: &Origin<'_>, emitter: &mut Emitter) -> Result<()> {
        let (output, [_, Some(values)]) = self.prepare([None, Some(row)], emitter)? else { return Ok(()) };
        emitter.begin(&output, origin);
        emitter
            .change_at(
                &output,
                &Change::Read(values.row(), ReadMark::Middle),
                Place::default(),
                Some([row.address(); 2]),
            )
            .map(drop)
    }

    /// The output for these rows, and their values, each as its JSON.
    fn prepare(
        &mut self,
        rows: [Option<&PublishedRow>; 2],
        emitter: &mut Emitter,
    ) -> Result<(Rc<TableOutput>, [Option<RowBuf>; 2])> {
        let table = self.table.clone();
        let old_key = rows.iter().flatten().find_map(|row| row.old_key.as_ref());
        // What the topic has had goes through today's rules. Only a row that is about to be inserted has just done so.
        let is_new = |at: usize| at == 1 && !rows[1].is_some_and(|row| row.is_from_topic);
        let texts = [0, 1].map(|at| {
            rows[at].map(|row| if is_new(at) { row.row.as_str().into() } else { table.conceal(&row.row) })
        });
        let [before, after] = texts.each_ref().map(|text| text.as_deref().map(parse).transpose());
        let images = [before?, after?];
        let projection = table.plan.projection();
        let lacks_value = |row: &Members<'_>| {
            projection
                .columns()
                .iter()
                .enumerate()
                .any(|(at, column)| !column.nullable && value(row, &column.name, at).is_none())
        };
        let shape = match old_key {
            // Every column may be null there, and another schema would have to be registered.
            _ if table.is_binary => Shape::AsTable,
            Some(key) => Shape::OldKey(key.clone()),
            None if images.iter().flatten().any(lacks_value) => Shape::Nullable,
            None => Shape::AsTable,
        };
        if !self.outputs.contains_key(&shape) {
            let projection = match (&shape, images.iter().flatten().next()) {
                (Shape::OldKey(key), Some(row)) => projection.clone().with_old_key(key, row),
                (Shape::Nullable, _) => projection.clone().all_nullable(),
                _ => projection.clone(),
            };
            self.outputs.insert(shape.clone(), emitter.verbatim_output(&table.table, projection)?);
        }
        let output = self.outputs[&shape].clone();
        let values = |row: Members<'_>| {
            let mut values = RowBuf::default();
            for (at, column) in output.plan.projection().columns().iter().enumerate() {
                values.push(value(&row, &column.name, at).map_or(Value::Null, Value::text));
            }
            values.push(table.shard_key.as_deref().map_or(Value::Null, Value::text));
            values
        };
        let images = images.map(|row| row.map(values));
        Ok((output, images))
    }
}
