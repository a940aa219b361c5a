//! Writes decoded changes in another envelope, with the writers that pipelines use. Values pass as they are.

use std::sync::Arc;

use indexmap::IndexSet;
use tailrace_format::{Deletes, Emit, Encoder, Envelope, Extra, FormatOptions, Place, Projection};
use tailrace_model::{
    Change, Code, Column, ColumnType, Error, Origin, ReadMark, Result, RowBuf, Table, TableName, Value, Zone,
};

use crate::decode::{Action, Event, Row};

#[derive(Debug)]
pub struct Converter {
    to: Envelope,
    encoder: Encoder,
    values: RowBuf,
}

/// The type that Canal's `mysqlType` is to name for a column with these values.
fn column_type<'a>(values: impl Iterator<Item = &'a str> + Clone) -> ColumnType {
    let all = |test: fn(&str) -> bool| values.clone().next().is_some() && values.clone().all(test);
    if all(|json| json.parse::<i64>().is_ok() || json == "true" || json == "false") {
        ColumnType::Int { bytes: 8, unsigned: false }
    } else if all(|json| json.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-'))) {
        let scale = values.filter_map(|json| json.split_once('.')).map(|(_, fraction)| fraction.len()).max();
        ColumnType::Decimal { precision: 65, scale: scale.unwrap_or(0).min(30) as u8 }
    } else if all(|json| json.parse::<f64>().is_ok()) {
        ColumnType::Double { digits: None }
    } else if all(|json| json.starts_with(['{', '['])) {
        ColumnType::Json
    } else {
        ColumnType::Text { length_bytes: 4 }
    }
}

impl Converter {
    /// `to` must be a JSON envelope.
    pub fn new(to: Envelope) -> Self {
        let fields = match to {
            Envelope::FlatJson => vec![Extra::Op, Extra::Db, Extra::Table],
            _ => vec![Extra::PrimaryKeyColumns],
        };
        let options = FormatOptions {
            envelope: to,
            fields,
            deletes: Deletes::Rewrite,
            bootstrap: false,
            ..FormatOptions::default()
        };
        Self { to, encoder: Encoder::new("tailrace", options, Zone::UTC), values: RowBuf::default() }
    }

    /// `now` is in nanoseconds since 1970. It fails if the envelope can't say what the event does.
    pub fn write(&mut self, event: &Event, now: i64, emit: &mut Emit<'_>) -> Result<()> {
        let to = self.to;
        let images: Vec<&Row> = event.changelog().into_iter().map(|(_, row)| row).collect();
        let unsaid =
            |what: &str| Error::new(Code::BadMessage, format!("the new envelope has no message for {what}"));
        // An absent column is NULL, as Flink reads it.
        let names: IndexSet<_> =
            images.iter().rev().flat_map(|row| row.iter()).map(|(name, _)| name).collect();
        if names.is_empty() && !images.is_empty() {
            return Err(unsaid("a row with no columns"));
        }
        let value = |row: &'_ Row, name| row.get(name).filter(|json| *json != "null").map(str::to_owned);
        let cells: Vec<Vec<_>> =
            images.iter().map(|row| names.iter().map(|name| value(row, name)).collect()).collect();
        let column = |(at, name): (usize, &&str)| {
            Column::new(*name, column_type(cells.iter().filter_map(|row| row[at].as_deref())))
        };
        let table = Table::new(
            TableName::new(&event.db, &event.table),
            names.iter().enumerate().map(column).collect(),
            None,
        );
        let mut projection = Projection::whole(Arc::new(table));
        // Debezium's would split a change of key in two, which only an upsert needs.
        if to != Envelope::DebeziumJson {
            projection = projection
                .keyed_by(event.key.iter().filter_map(|key| names.get_index_of(key.as_str())).collect());
        }
        let plan = self.encoder.plan(projection, &[])?.verbatim(to == Envelope::CanalJson);
        self.values.clear();
        cells
            .iter()
            .flatten()
            .for_each(|cell| self.values.push(cell.as_deref().map_or(Value::Null, Value::text)));
        let time = event.time.map_or(now / 1000, |millis| millis.saturating_mul(1000));
        self.encoder.begin(&plan, &Origin { time, ..Origin::default() }, now);
        let change = match (&event.action, &self.values.rows(names.len()).collect::<Vec<_>>()[..]) {
            (Action::Read(_), &[row]) => Change::Read(row, ReadMark::Middle),
            (Action::Insert(_), &[row]) => Change::Insert(row),
            (Action::Delete(_), &[row]) => Change::Delete(row),
            (Action::Upsert(_), &[row]) if to == Envelope::FlatJson => {
                Change::Update { before: row, after: row }
            }
            (Action::Upsert(_), &[row]) => Change::Insert(row),
            (_, &[before, after]) => Change::Update { before, after },
            _ => return emit(self.encoder.truncate(&plan)?.ok_or_else(|| unsaid("a truncate"))?),
        };
        self.encoder.change(&plan, &change, Place::default(), emit).map(drop)
    }
}
