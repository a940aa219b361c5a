//! flat-json: the row alone, for consumers that upsert by key.

use tailrace_model::{Change, Code, Error, Message, Origin, Result, Row};

use super::Members;
use crate::{Deletes, Emit, Encoder, Extra, FormatOptions, TablePlan};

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

impl Deletes {
    /// Whether a delete is a flagged row.
    pub fn rewrites(self) -> bool {
        matches!(self, Self::Rewrite | Self::RewriteWithTombstone)
    }
}

pub(crate) fn prepare(plan: &mut TablePlan, options: &FormatOptions) -> Result<()> {
    if options.deletes == Deletes::Tombstone && !plan.has_key() {
        return Err(Error::new(
            Code::Config,
            format!("`{}` has no key, so a tombstone can't delete its rows", plan.name()),
        )
        .fix("give it `key_columns` in a rule, or set `format.deletes = \"rewrite\"`"));
    }
    if options.deletes.rewrites() {
        plan.reserve("__deleted", "deletes")?;
    }
    plan.row.close.clear();
    options
        .fields
        .iter()
        .try_for_each(|extra| plan.reserve(label(*extra).trim_matches([',', '"', ':']), "fields"))
}

impl Encoder {
    /// Leaves the added members in the stamp's first piece, each followed by a line break.
    pub(crate) fn begin_flat(&mut self, plan: &TablePlan, origin: &Origin<'_>, now: i64) {
        let out = &mut self.stamp.first;
        for &extra in &self.options.fields {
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
                self.version = self.version.max(now as u64 / 1000);
            }
        }
    }

    pub(crate) fn flat(&mut self, plan: &TablePlan, change: Change<'_>, emit: &mut Emit<'_>) -> Result<()> {
        match change {
            Change::Read(row, _) => self.send_flat(plan, b'r', row, emit),
            Change::Insert(row) => self.send_flat(plan, b'c', row, emit),
            Change::Delete(row) => self.send_flat(plan, b'd', row, emit),
            Change::Update { before, after } if plan.changes_key(before, after) => self
                .send_flat(plan, b'd', before, emit)
                .and_then(|()| self.send_flat(plan, b'c', after, emit)),
            Change::Update { after, .. } => self.send_flat(plan, b'u', after, emit),
        }
    }

    fn send_flat(&mut self, plan: &TablePlan, op: u8, row: Row<'_>, emit: &mut Emit<'_>) -> Result<()> {
        let (deletes, out) = (self.options.deletes, &mut self.value);
        plan.write_key(row, &mut self.key)?;
        let (key, route) =
            (plan.has_key().then_some(&self.key[..]), plan.partitioner.route(row, &mut self.scratch));
        let tombstone = Message { key, route, ..Message::default() };
        if op != b'd' || deletes.rewrites() {
            out.clear();
            plan.write(&plan.row, row, out, &mut self.warnings)?;
            if deletes.rewrites() {
                out.raw(r#","__deleted":"#, if op == b'd' { br#""true""# } else { br#""false""# });
            }
            for (extra, member) in
                self.options.fields.iter().zip(self.stamp.first.split(|&byte| byte == b'\n'))
            {
                out.extend_from_slice(member);
                match extra {
                    Extra::Op => out.extend_from_slice(&[b'"', op, b'"']),
                    Extra::Version => {
                        self.version += 1;
                        out.number("", self.version);
                    }
                    _ => {}
                }
            }
            out.push(b'}');
            emit(Message { value: Some(out), ..tombstone })?;
        }
        if op == b'd'
            && key.is_some()
            && matches!(deletes, Deletes::Tombstone | Deletes::RewriteWithTombstone)
        {
            emit(tombstone)?;
        }
        Ok(())
    }
}
