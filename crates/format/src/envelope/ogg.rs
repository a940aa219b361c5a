//! ogg-json: Oracle GoldenGate's JSON, with whole images.

use std::io::Write;

use tailrace_model::{Change, Content, DateTime, Draft, Origin, Registry, Result, Row};

use super::append::AppendJson;
use super::writer::{Buffers, EnvelopeWriter, reset};
use crate::plan::json_string;
use crate::value::Textual;
use crate::{Emit, Place, Subject, TablePlan, json_schema};

#[derive(Debug, Default)]
pub(crate) struct Ogg {
    /// What one event's rows have between `op_type` and their images.
    after_op: Vec<u8>,
}

struct Parts {
    opening: Vec<u8>,
    primary_keys: Vec<u8>,
    key: Vec<Textual>,
}

impl EnvelopeWriter for Ogg {
    fn prepare(&self, plan: &mut TablePlan, _: &[&str]) -> Result<()> {
        plan.takes_printed = true;
        plan.parts = Box::new(Parts {
            opening: [br#"{"table":"#, &json_string(&plan.name().to_string())[..], br#","op_type":""#]
                .concat(),
            primary_keys: plan.key_names(&plan.projection.key),
            key: plan.projection.key.iter().map(|&at| Textual::new(plan.columns(), at)).collect(),
        });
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

    fn begin(&mut self, plan: &TablePlan, origin: &Origin<'_>, now: i64) {
        let parts: &Parts = plan.parts();
        let out = reset(&mut self.after_op);
        out.extend_from_slice(br#"","op_ts":""#);
        DateTime::from_epoch_micros(origin.time).write(out, b' ', 6);
        out.extend_from_slice(br#"","current_ts":""#);
        DateTime::from_epoch_micros(now / 1000).write(out, b'T', 6);
        let file: u64 = origin.file.rsplit('.').next().and_then(|number| number.parse().ok()).unwrap_or(0);
        drop(write!(out, r#"","pos":"{file:010}{:010}""#, origin.offset));
        out.raw(r#","primary_keys":"#, &parts.primary_keys);
    }

    fn change(
        &mut self,
        plan: &TablePlan,
        change: &Change<'_>,
        _: Place,
        out: &mut Buffers,
        emit: &mut Emit<'_>,
    ) -> Result<u64> {
        let op = match *change {
            Change::Read(..) | Change::Insert(_) => b'I',
            Change::Update { .. } => b'U',
            Change::Delete(_) => b'D',
        };
        self.write_value(plan, op, change.images(), out)?;
        out.key.clear();
        for column in &plan.parts::<Parts>().key {
            column.write(change.row(), &mut out.key);
            out.key.push(b'_');
        }
        let key = out.key.split_last().map(|(_, key)| key);
        let route = plan.partitioner.route(change.row(), &mut out.scratch);
        let draft =
            Draft { key, value: Some(&mut out.value), route, content: Content::TEXT_KEY, ..Draft::default() };
        plan.emit(change.row(), draft, emit).map(|()| 1)
    }

    fn truncate(&mut self, plan: &TablePlan, out: &mut Buffers) -> Result<Option<Content>> {
        self.write_value(plan, b'T', [None, None], out).map(|()| Some(Content::JSON))
    }
}

impl Ogg {
    fn write_value(
        &self,
        plan: &TablePlan,
        op: u8,
        images: [Option<Row<'_>>; 2],
        buffers: &mut Buffers,
    ) -> Result<()> {
        let out = &mut buffers.value;
        out.clone_from(&plan.parts::<Parts>().opening);
        out.push(op);
        out.extend_from_slice(&self.after_op);
        for (label, image) in [r#","before":"#, r#","after":"#].into_iter().zip(images) {
            if let Some(row) = image {
                out.extend_from_slice(label.as_bytes());
                plan.write_row(row, out, &mut buffers.warnings)?;
            }
        }
        out.push(b'}');
        Ok(())
    }
}
