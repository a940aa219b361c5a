//! flat-json: the row alone, for consumers that upsert by key.

use tailrace_model::{Change, Code, Content, Draft, Error, Origin, Registry, Result, Row};

use super::append::AppendJson;
use super::writer::{Buffers, EnvelopeWriter, reset};
use crate::{Deletes, Emit, Extra, FormatOptions, Place, Subject, TablePlan, json_schema};

fn label(extra: Extra) -> &'static str {
    match extra {
        Extra::Op => r#","__op":"#,
        Extra::Db => r#","__db":"#,
        Extra::Table => r#","__table":"#,
        Extra::TsMs => r#","__ts_ms":"#,
        Extra::SourceTsMs => r#","__source_ts_ms":"#,
        Extra::Version => r#","__version":"#,
        Extra::Position => r#","__position":"#,
        Extra::Gtid => r#","__gtid":"#,
        Extra::ServerId => r#","__server_id":"#,
        Extra::ThreadId => r#","__thread_id":"#,
        Extra::PrimaryKey | Extra::PrimaryKeyColumns => "",
    }
}

#[derive(Debug)]
pub(crate) struct Flat {
    fields: Vec<Extra>,
    deletes: Deletes,
    /// The added members of one event's rows, each followed by a line break.
    members: Vec<u8>,
    last_version: u64,
}

impl EnvelopeWriter for Flat {
    fn prepare(&self, plan: &mut TablePlan, _: &[&str]) -> Result<()> {
        if self.deletes == Deletes::Tombstone && !plan.has_key() {
            return Err(Error::new(
                Code::Config,
                format!("`{}` has no key, so a tombstone can't delete its rows", plan.name()),
            )
            .fix("give it `key_columns` in a rule, or set `format.deletes = \"rewrite\"`"));
        }
        if self.deletes.rewrites() {
            plan.reserve("__deleted", "deletes")?;
        }
        plan.row.close.clear();
        self.fields
            .iter()
            .try_for_each(|extra| plan.reserve(label(*extra).trim_matches([',', '"', ':']), "fields"))
    }

    fn register(
        &self,
        plan: &mut TablePlan,
        subject: Subject<'_>,
        registry: &mut dyn Registry,
    ) -> Result<()> {
        json_schema::register(plan, subject, registry, |row| row)
    }

    fn begin(&mut self, plan: &TablePlan, origin: &Origin<'_>, now: i64) {
        let out = reset(&mut self.members);
        for &extra in &self.fields {
            let label = label(extra);
            match extra {
                Extra::Db => out.raw(label, &plan.names[0]),
                Extra::Table => out.raw(label, &plan.names[1]),
                Extra::TsMs => out.number(label, now / 1_000_000),
                Extra::SourceTsMs => out.number(label, origin.time / 1000),
                Extra::Position => out.position(label, origin),
                Extra::Gtid => out.gtid(label, origin),
                Extra::ServerId => out.number(label, origin.server_id),
                Extra::ThreadId => out.optional(label, origin.thread),
                _ => out.raw(label, b""),
            }
            out.push(b'\n');
            // The checkpoint keeps versions rising. The clock does so too if the checkpoint is lost.
            if extra == Extra::Version {
                self.last_version = self.last_version.max(now as u64 / 1000);
            }
        }
    }

    fn change(
        &mut self,
        plan: &TablePlan,
        change: Change<'_>,
        _: Place,
        out: &mut Buffers,
        emit: &mut Emit<'_>,
    ) -> Result<u64> {
        let mut send = |op, row| self.send(plan, op, row, out, emit);
        match change {
            Change::Read(row, _) => send(b'r', row)?,
            Change::Insert(row) => send(b'c', row)?,
            Change::Delete(row) => send(b'd', row)?,
            Change::Update { before, after } if plan.changes_key(before, after) => {
                send(b'd', before)?;
                send(b'c', after)?;
            }
            Change::Update { after, .. } => send(b'u', after)?,
        }
        Ok(1)
    }

    fn truncate(&mut self, _: &TablePlan, _: &mut Buffers) -> Result<Option<Content>> {
        Ok(None)
    }

    fn last_version(&self) -> u64 {
        self.last_version
    }
}

impl Flat {
    pub fn new(options: &FormatOptions, last_version: u64) -> Self {
        Self { fields: options.fields.clone(), deletes: options.deletes, members: Vec::new(), last_version }
    }

    fn send(
        &mut self,
        plan: &TablePlan,
        op: u8,
        row: Row<'_>,
        buffers: &mut Buffers,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        let deletes = self.deletes;
        plan.write_key(row, &mut buffers.key)?;
        let key = plan.has_key().then_some(&buffers.key[..]);
        let route = plan.partitioner.route(row, &mut buffers.scratch);
        let out = &mut buffers.value;
        if op != b'd' || deletes.rewrites() {
            out.clear();
            plan.write_row(row, out, &mut buffers.warnings)?;
            if deletes.rewrites() {
                out.raw(r#","__deleted":"#, if op == b'd' { br#""true""# } else { br#""false""# });
            }
            for (extra, member) in self.fields.iter().zip(self.members.split(|&byte| byte == b'\n')) {
                out.extend_from_slice(member);
                match extra {
                    Extra::Op => out.extend_from_slice(&[b'"', op, b'"']),
                    Extra::Version => {
                        self.last_version += 1;
                        out.number("", self.last_version);
                    }
                    _ => {}
                }
            }
            out.push(b'}');
            plan.emit(row, Draft { key, value: Some(out), route, ..Draft::default() }, emit)?;
        }
        if op == b'd'
            && key.is_some()
            && matches!(deletes, Deletes::Tombstone | Deletes::RewriteWithTombstone)
        {
            plan.emit(row, Draft { key, route, ..Draft::default() }, emit)?;
        }
        Ok(())
    }
}
