use tailrace_model::{Change, Message, Origin, Result, Route, RowBuf, Warning, Zone};

use crate::envelope::debezium::Stamp;
use crate::plan::Layout;
use crate::{FormatOptions, Projection, TablePlan};

/// Takes each message while its buffers are still borrowed.
pub type Emit<'a> = dyn FnMut(Message<'_>) -> Result<()> + 'a;

/// How many records of a transaction came before a change.
#[derive(Clone, Copy, Debug, Default)]
pub struct Order {
    pub in_transaction: u64,
    pub in_table: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    /// The row's index in its binlog event.
    pub row: u32,
    /// `None` for a row that is in no transaction.
    pub order: Option<Order>,
}

/// Writes one pipeline's messages.
#[derive(Debug)]
pub struct Encoder {
    pub(crate) name: String,
    pub(crate) options: FormatOptions,
    pub(crate) zone: Zone,
    pub(crate) stamp: Stamp,
    pub(crate) key: Vec<u8>,
    pub(crate) value: Vec<u8>,
    pub(crate) scratch: Vec<u8>,
    pub(crate) images: [RowBuf; 2],
    /// Where each column of the last imprint ends.
    pub(crate) ends: Vec<usize>,
    /// Where the last maxwell-json value has its `xoffset`.
    pub(crate) xoffset: std::ops::Range<usize>,
    /// canal-json's `id`.
    pub(crate) batch: u64,
    /// The last `__version` that flat-json has given.
    pub version: u64,
    /// Whether Debezium's envelopes get their `transaction` block.
    pub counts_transactions: bool,
    /// Raised by the changes encoded so far; the caller drains them.
    pub warnings: Vec<Warning>,
}

impl Encoder {
    /// `zone` is the one in which DATETIME values were written.
    pub fn new(name: &str, options: FormatOptions, zone: Zone) -> Self {
        let (key, value, scratch, images, warnings) = Default::default();
        Self {
            name: name.to_owned(),
            options,
            zone,
            stamp: Stamp::new(name),
            key,
            value,
            scratch,
            images,
            ends: Vec::new(),
            xoffset: 0..0,
            batch: 0,
            version: 0,
            counts_transactions: false,
            warnings,
        }
    }

    pub fn zone(&self) -> Zone {
        self.zone
    }

    /// `stem` has the parts of the name that the table's schemas begin with. An Avro or Protobuf plan must
    /// then be [registered](TablePlan::register).
    pub fn plan(&self, projection: Projection, stem: &[&str]) -> Result<TablePlan> {
        TablePlan::new(projection, stem, &self.options, self.zone)
    }

    /// Starts a group of changes to one table. `now` is in nanoseconds since 1970.
    pub fn begin(&mut self, plan: &TablePlan, origin: &Origin<'_>, now: i64) {
        // One huge row must not hold its memory for good.
        self.value.clear();
        self.value.shrink_to(1 << 20);
        self.stamp.clear();
        match &plan.layout {
            Layout::Debezium(_) => self.stamp.set(&plan.names, origin, now, self.counts_transactions),
            Layout::Binary(parts) => self.begin_binary(plan, parts, origin, now),
            Layout::Changelog => {}
            Layout::Flat => self.begin_flat(plan, origin, now),
            Layout::Maxwell(_) => self.begin_maxwell(plan, origin),
            Layout::Canal(_) => self.begin_canal(&plan.names, origin, now),
            Layout::Ogg(parts) => self.begin_ogg(parts, origin, now),
        }
    }

    /// Returns how many records the change counts as in its transaction. The caller leaves out those that
    /// the plan [skips](TablePlan::skips).
    #[inline]
    pub fn change(
        &mut self,
        plan: &TablePlan,
        change: Change<'_>,
        place: Place,
        emit: &mut Emit<'_>,
    ) -> Result<u64> {
        if !plan.projection.projects() {
            return self.write(plan, change, place, emit);
        }
        let mut images = std::mem::take(&mut self.images);
        let change = plan.projection.project(change, &mut images, &mut self.scratch);
        let outcome = self.write(plan, change, place, emit);
        if images[0].size() < 1 << 20 {
            self.images = images;
        }
        outcome
    }

    /// Hands over the change with its published values, in place of a message.
    pub fn typed<T>(
        &mut self,
        plan: &TablePlan,
        change: Change<'_>,
        take: impl FnOnce(Change<'_>) -> T,
    ) -> T {
        take(match plan.projection.projects() {
            true => plan.projection.project(change, &mut self.images, &mut self.scratch),
            false => change,
        })
    }

    #[inline]
    fn write(
        &mut self,
        plan: &TablePlan,
        change: Change<'_>,
        place: Place,
        emit: &mut Emit<'_>,
    ) -> Result<u64> {
        if plan.frame.is_empty() {
            return self.write_bare(plan, change, place, emit);
        }
        let records = self.write_bare(plan, change, place, &mut |message| {
            let framed = message.value.map(|value| [&plan.frame, value].concat());
            emit(Message { value: framed.as_deref(), ..message })
        });
        self.xoffset = self.xoffset.start + plan.frame.len()..self.xoffset.end + plan.frame.len();
        records
    }

    fn write_bare(
        &mut self,
        plan: &TablePlan,
        change: Change<'_>,
        place: Place,
        emit: &mut Emit<'_>,
    ) -> Result<u64> {
        match &plan.layout {
            Layout::Debezium(_) | Layout::Binary(_) => return self.debezium(plan, change, place, emit),
            Layout::Changelog => self.changelog(plan, change, emit),
            Layout::Flat => self.flat(plan, change, emit),
            Layout::Maxwell(parts) => self.maxwell(plan, parts, change, place, emit),
            Layout::Canal(parts) => self.canal(plan, parts, change, emit),
            Layout::Ogg(parts) => self.ogg(plan, parts, change, emit),
        }
        .map(|()| 1)
    }

    /// The message for a TRUNCATE of the table last given to [`Self::begin`], if the envelope has one.
    pub fn truncate(&mut self, plan: &TablePlan) -> Result<Option<Message<'_>>> {
        match &plan.layout {
            Layout::Debezium(_) | Layout::Binary(_) => self.debezium_truncate(plan)?,
            Layout::Canal(_) => {
                self.canal_statement("TRUNCATE", &format!("TRUNCATE TABLE {}", plan.name().quoted()))
            }
            Layout::Ogg(parts) => self.ogg_value(plan, parts, b'T', [None, None])?,
            Layout::Changelog | Layout::Flat | Layout::Maxwell(_) => return Ok(None),
        }
        self.value.splice(..0, plan.frame.iter().copied());
        let (value, content) = (Some(&self.value[..]), plan.content());
        Ok(Some(Message { value, route: Route::EveryPartition, content, ..Message::default() }))
    }
}
