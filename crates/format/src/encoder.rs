//! Writes one pipeline's messages, in the envelope that its config names.

use tailrace_model::{Change, Draft, Origin, Registry, Result, Route, Row, RowBuf, TableName, Warning, Zone};

use crate::binary::Binary;
use crate::envelope::canal::Canal;
use crate::envelope::changelog::Changelog;
use crate::envelope::debezium::Debezium;
use crate::envelope::flat::Flat;
use crate::envelope::maxwell::Maxwell;
use crate::envelope::notices::Notices;
use crate::envelope::ogg::Ogg;
use crate::envelope::writer::{Buffers, EmitDdl, EnvelopeWriter};
use crate::outbox::EmitEvent;
use crate::{Emit, Envelope, FormatOptions, Place, Projection, SchemaChange, Subject, TablePlan};

/// One huge row must not hold its memory for good.
const KEPT_BYTES: usize = 1 << 20;

/// Times are in nanoseconds since 1970.
#[derive(Debug)]
pub struct Encoder {
    options: FormatOptions,
    zone: Zone,
    envelope: Box<dyn EnvelopeWriter>,
    notices: Notices,
    buffers: Buffers,
    /// The rows of a change, after the rules.
    images: [RowBuf; 2],
}

impl Encoder {
    /// `zone` is the one in which DATETIME values were written.
    pub fn new(name: &str, options: FormatOptions, zone: Zone) -> Self {
        Self::resuming(name, options, zone, false, 0)
    }

    /// With `counts_transactions`, rows name their transaction. `version` is a former [`Self::last_version`].
    pub fn resuming(
        name: &str,
        options: FormatOptions,
        zone: Zone,
        counts_transactions: bool,
        version: u64,
    ) -> Self {
        let envelope: Box<dyn EnvelopeWriter> = match options.envelope {
            Envelope::DebeziumJson => Box::new(Debezium::new(name, &options, counts_transactions)),
            Envelope::Avro | Envelope::Protobuf => Box::new(Binary::new(name, &options, counts_transactions)),
            Envelope::ChangelogJson => Box::new(Changelog::new(&options)),
            Envelope::FlatJson => Box::new(Flat::new(name, &options, version)),
            Envelope::MaxwellJson => Box::new(Maxwell::new(&options)),
            Envelope::CanalJson => Box::new(Canal::new(&options)),
            Envelope::OggJson => Box::new(Ogg::default()),
        };
        let notices = Notices::new(name, options.schemas);
        Self { options, zone, envelope, notices, buffers: Buffers::default(), images: Default::default() }
    }

    /// From now on a message may lack its key.
    pub fn skip_keys(&mut self) {
        self.buffers.skips_keys = true;
    }

    pub fn zone(&self) -> Zone {
        self.zone
    }

    /// The last `__version` that a message has been given.
    pub fn last_version(&self) -> u64 {
        self.envelope.last_version()
    }

    /// Those that the changes so far have raised. The caller drains them.
    pub fn warnings(&mut self) -> &mut Vec<Warning> {
        &mut self.buffers.warnings
    }

    /// `stem` has the parts of the name that the table's schemas begin with. An Avro or Protobuf plan must then be
    /// [registered](Self::register).
    pub fn plan(&self, projection: Projection, stem: &[&str]) -> Result<TablePlan> {
        let mut plan = TablePlan::new(projection, &self.options, self.zone);
        if !plan.projection.is_outbox() {
            self.envelope.prepare(&mut plan, stem)?;
        }
        Ok(plan)
    }

    pub fn register(
        &self,
        plan: &mut TablePlan,
        subject: Subject<'_>,
        registry: &mut dyn Registry,
    ) -> Result<()> {
        self.envelope.register(plan, subject, registry)
    }

    /// Starts a group of changes to one table.
    pub fn begin(&mut self, plan: &TablePlan, origin: &Origin<'_>, now: i64) {
        self.buffers.value.clear();
        self.buffers.value.shrink_to(KEPT_BYTES);
        self.envelope.begin(plan, origin, now);
    }

    /// Returns how many records the change counts as in its transaction. The caller leaves out those that the plan
    /// [skips](TablePlan::skips).
    #[inline(always)]
    pub fn change(
        &mut self,
        plan: &TablePlan,
        change: &Change<'_>,
        place: Place,
        emit: &mut Emit<'_>,
    ) -> Result<u64> {
        let Self { envelope, buffers, images, .. } = self;
        // A change that was made just now is slow to copy.
        let change = match plan.projection.projects() {
            true => &plan.projection.copy_change(*change, images, &mut buffers.scratch),
            false => change,
        };
        let records = if plan.frame.is_empty() {
            envelope.change(plan, change, place, buffers, emit)
        } else {
            envelope.change(plan, change, place, buffers, &mut |draft| emit(framed(plan, draft)))
        };
        if plan.projection.projects() && images[0].size() >= KEPT_BYTES {
            *images = Default::default();
        }
        records
    }

    /// Writes a row of an outbox.
    pub fn event(&mut self, plan: &TablePlan, row: Row<'_>, emit: &mut EmitEvent<'_>) -> Result<()> {
        let scratch = &mut self.buffers.scratch;
        let row = plan.projection.project(Change::Insert(row), &mut self.images, scratch).row();
        plan.event(row, scratch, emit)
    }

    /// The change with its published values.
    pub fn project<'a>(&'a mut self, plan: &TablePlan, change: Change<'a>) -> Change<'a> {
        plan.projection.project(change, &mut self.images, &mut self.buffers.scratch)
    }

    /// Hands over the JSON of each of a row's published values.
    pub(crate) fn values(
        &mut self,
        plan: &TablePlan,
        row: Row<'_>,
        mut take: impl FnMut(&[u8]),
    ) -> Result<()> {
        let row =
            plan.projection.project(Change::Insert(row), &mut self.images, &mut self.buffers.scratch).row();
        self.envelope.values(plan, row, &mut self.buffers, &mut take)?;
        self.buffers.warnings.clear();
        Ok(())
    }

    /// The message for a TRUNCATE of the table last given to [`Self::begin`], if the envelope has one.
    pub fn truncate(&mut self, plan: &TablePlan) -> Result<Option<Draft<'_>>> {
        let Some(content) = self.envelope.truncate(plan, &mut self.buffers)? else { return Ok(None) };
        let value = Some(&mut self.buffers.value);
        Ok(Some(framed(plan, Draft { value, route: Route::EveryPartition, content, ..Draft::default() })))
    }

    /// The message before the first or after the last snapshot row of that table, if the envelope has one.
    pub fn snapshot_mark(&mut self, plan: &TablePlan, is_end: bool) -> Option<Draft<'_>> {
        let route = self.envelope.snapshot_mark(plan, is_end, &mut self.buffers)?;
        let Buffers { key, value, .. } = &mut self.buffers;
        Some(framed(plan, Draft { key: Some(key), value: Some(value), route, ..Draft::default() }))
    }

    /// Makes the last change that was encoded, whose value this is, the last of its transaction.
    pub fn mark_commit(&self, value: &mut Vec<u8>) {
        self.envelope.mark_commit(value);
    }

    pub fn schema_change(
        &mut self,
        change: &SchemaChange<'_>,
        origin: &Origin<'_>,
        now: i64,
        emit: &mut EmitDdl<'_>,
    ) -> Result<()> {
        let own = self.envelope.schema_change(change, origin, now, emit);
        own.unwrap_or_else(|| emit(None, self.notices.schema_change(change, origin, now)))
    }

    pub fn heartbeat(&mut self, now: i64) -> Draft<'_> {
        self.notices.heartbeat(now)
    }

    /// BEGIN, or END with each table's count of records.
    pub fn transaction(&mut self, origin: &Origin<'_>, counts: Option<&[(TableName, u64)]>) -> Draft<'_> {
        self.notices.transaction(origin, counts)
    }
}

fn framed<'a>(plan: &TablePlan, mut draft: Draft<'a>) -> Draft<'a> {
    if let Some(value) = &mut draft.value {
        value.splice(..0, plan.frame.iter().copied());
    }
    draft
}
