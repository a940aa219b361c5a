//! How a sink that the engine does not know is plugged in.

use tailrace_model::{Change, Column, Origin, Result, Stop, TableName, Zone};

use crate::{ReadBack, Sink};

/// Opens a pipeline's sink, afresh after each failure. Its checkpoint is in sled alone.
pub trait Connector: std::any::Any + std::fmt::Debug + Send + Sync {
    /// `output` is the [`Sink::output`] of the checkpoint that the pipeline goes on from.
    fn open(&self, output: Option<&(String, u64)>, stop: &Stop) -> Result<Box<dyn Sink>>;

    /// Whether what was sent and not committed is taken back.
    fn is_exact(&self) -> bool {
        false
    }

    /// Tests the destination for these topics, and changes nothing. Returns a sentence on what it found.
    fn check(&self, _topics: &[String]) -> Result<Option<String>> {
        Ok(None)
    }

    /// `None` if what it holds can't be read back.
    fn reader(&self) -> Result<Option<Box<dyn ReadBack>>> {
        Ok(None)
    }
}

pub trait RowSink {
    /// Starts a group of changes to one table. `key` has indexes into `columns`, and `zone` is that of its
    /// DATETIME values.
    fn begin(
        &mut self,
        table: &TableName,
        columns: &[Column],
        key: &[usize],
        origin: &Origin<'_>,
        zone: Zone,
    );

    /// `None` is a TRUNCATE. A row may have more values than the table has columns.
    fn change(&mut self, change: Option<Change<'_>>) -> Result<()>;
}
