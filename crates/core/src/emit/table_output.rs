//! How one version of a table is published.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use tailrace_format::TablePlan;
use tailrace_model::{Change, Result, Table, TableName};

use super::batcher::Destination;
use super::event_topics::EventTopics;
use crate::row_filter::RowFilter;
use crate::source::Source;

pub(super) enum Target {
    Topic(Destination),
    /// Each row of an outbox chooses its own.
    Events(RefCell<EventTopics>),
}

pub(crate) struct TableOutput {
    pub table: Arc<Table>,
    /// Each mark takes a copy.
    pub(super) name: Arc<TableName>,
    pub plan: Arc<TablePlan>,
    pub(super) target: Target,
    pub(super) filter: Option<RefCell<RowFilter>>,
    /// Its rows since they were last counted.
    pub(super) rows: Cell<u64>,
}

impl TableOutput {
    #[inline]
    pub fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    /// See [`RowFilter::narrow`].
    pub fn narrow<'a>(&self, change: Change<'a>, source: &mut dyn Source) -> Result<Option<Change<'a>>> {
        self.filter.as_ref().map_or(Ok(Some(change)), |filter| filter.borrow_mut().narrow(change, source))
    }

    /// `None` for an outbox.
    #[inline]
    pub(super) fn destination(&self) -> Option<&Destination> {
        if let Target::Topic(destination) = &self.target { Some(destination) } else { None }
    }

    /// The bytes of its messages since the last call.
    pub(super) fn take_bytes(&self) -> u64 {
        match &self.target {
            Target::Topic(destination) => destination.bytes.take(),
            Target::Events(topics) => topics.borrow().take_bytes(),
        }
    }
}
