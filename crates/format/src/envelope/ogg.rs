//! ogg-json: Oracle GoldenGate's JSON, with whole images.

use std::io::Write;

use tailrace_model::{Change, Content, DateTime, Message, Origin, Result, Row};

use super::Members;
use crate::plan::json_string;
use crate::value::Textual;
use crate::{Emit, Encoder, TablePlan};

#[derive(Debug)]
pub(crate) struct Parts {
    opening: Vec<u8>,
    primary_keys: Vec<u8>,
    key: Vec<Textual>,
}

impl Parts {
    pub fn new(plan: &TablePlan) -> Self {
        Self {
            opening: [br#"{"table":"#, &json_string(&plan.name().to_string())[..], br#","op_type":""#]
                .concat(),
            primary_keys: plan.key_names(&plan.projection.key),
            key: plan.projection.key.iter().map(|&at| Textual::new(plan.columns(), at)).collect(),
        }
    }
}

impl Encoder {
    pub(crate) fn begin_ogg(&mut self, parts: &Parts, origin: &Origin<'_>, now: i64) {
        let out = &mut self.stamp.first;
        out.extend_from_slice(br#"","op_ts":""#);
        DateTime::from_epoch_micros(origin.time).write(out, b' ', 6);
        out.extend_from_slice(br#"","current_ts":""#);
        DateTime::from_epoch_micros(now / 1000).write(out, b'T', 6);
        let file: u64 = origin.file.rsplit('.').next().and_then(|number| number.parse().ok()).unwrap_or(0);
        drop(write!(out, r#"","pos":"{file:010}{:010}""#, origin.offset));
        out.raw(r#","primary_keys":"#, &parts.primary_keys);
    }

    pub(crate) fn ogg(
        &mut self,
        plan: &TablePlan,
        parts: &Parts,
        change: Change<'_>,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        match change {
            Change::Read(row, _) | Change::Insert(row) => {
                self.ogg_value(plan, parts, b'I', [None, Some(row)])
            }
            Change::Update { before, after } => {
                self.ogg_value(plan, parts, b'U', [Some(before), Some(after)])
            }
            Change::Delete(row) => self.ogg_value(plan, parts, b'D', [Some(row), None]),
        }?;
        let row = super::subject(change);
        self.key.clear();
        for column in &parts.key {
            column.write(row, &mut self.key);
            self.key.push(b'_');
        }
        let (key, route) =
            (self.key.split_last().map(|(_, key)| key), plan.partitioner.route(row, &mut self.scratch));
        emit(Message { key, value: Some(&self.value), header: None, route, content: Content::TextKey })
    }

    pub(crate) fn ogg_value(
        &mut self,
        plan: &TablePlan,
        parts: &Parts,
        op: u8,
        images: [Option<Row<'_>>; 2],
    ) -> Result<()> {
        let out = &mut self.value;
        out.clone_from(&parts.opening);
        out.push(op);
        out.extend_from_slice(&self.stamp.first);
        for (label, image) in [r#","before":"#, r#","after":"#].into_iter().zip(images) {
            if let Some(row) = image {
                out.extend_from_slice(label.as_bytes());
                plan.write(&plan.row, row, out, &mut self.warnings)?;
            }
        }
        out.push(b'}');
        Ok(())
    }
}
