use std::sync::Arc;

use tailrace_model::{Change, Message, Origin, Result, Table, Warning, Zone};

use crate::debezium::Stamp;
use crate::{Envelope, FormatOptions, TablePlan};

/// Takes each message while its buffers are still borrowed.
pub type Emit<'a> = dyn FnMut(Message<'_>) -> Result<()> + 'a;

/// Writes one pipeline's messages.
#[derive(Debug)]
pub struct Encoder {
    pub(crate) options: FormatOptions,
    zone: Zone,
    pub(crate) stamp: Stamp,
    pub(crate) key: Vec<u8>,
    pub(crate) old_key: Vec<u8>,
    pub(crate) value: Vec<u8>,
    /// Raised by the changes encoded so far; the caller drains them.
    pub warnings: Vec<Warning>,
}

impl Encoder {
    /// `zone` is the one in which DATETIME values were written.
    pub fn new(name: &str, options: FormatOptions, zone: Zone) -> Self {
        let (key, old_key, value, warnings) = Default::default();
        Self { options, zone, stamp: Stamp::new(name), key, old_key, value, warnings }
    }

    /// `default_topic` is the table's topic before any routing, which names its Connect schemas.
    pub fn plan(&self, table: Arc<Table>, default_topic: &str) -> Result<TablePlan> {
        TablePlan::new(table, default_topic, &self.options, self.zone)
    }

    /// Starts a group of changes to one table. `now` is in nanoseconds since 1970.
    pub fn begin(&mut self, plan: &TablePlan, origin: &Origin<'_>, now: i64) {
        // One huge row must not hold its memory for good.
        self.value.clear();
        self.value.shrink_to(1 << 20);
        if self.options.envelope == Envelope::DebeziumJson {
            self.stamp.set(&plan.names[0], &plan.names[1], origin, now);
        }
    }

    /// `index` is the row's place in its binlog event.
    pub fn change(
        &mut self,
        plan: &TablePlan,
        change: Change<'_>,
        index: u32,
        emit: &mut Emit<'_>,
    ) -> Result<()> {
        match self.options.envelope {
            Envelope::DebeziumJson => self.debezium(plan, change, index, emit),
            Envelope::ChangelogJson => self.changelog(plan, change, emit),
        }
    }
}
