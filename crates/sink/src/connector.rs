//! One process's use of a sink for one pipeline. It outlives the sinks that it opens.

use tailrace_model::{Finding, Partitioned, ReadBack, Records, Result, Sink, SinkTraits, Stop};

pub struct OpenSink {
    pub sink: Box<dyn Sink + Send>,
    /// The checkpoint's records, if the sink stores them.
    pub records: Option<Records>,
}

impl OpenSink {
    /// A sink whose checkpoint is in sled alone.
    pub fn new(sink: impl Sink + Send + 'static) -> Self {
        Self { sink: Box::new(sink), records: None }
    }
}

/// The few records through which commands and a pipeline talk. Any process may read and write them.
pub trait ControlStore: Send {
    /// The records, with every write that has returned before this call.
    fn read(&mut self) -> Result<&Records>;

    /// The same as far as it is known without waiting. It is never older than an earlier result.
    fn peek(&mut self) -> Result<&Records>;

    /// Sets a record, or with `None` removes it. It is durable once this returns.
    fn write(&mut self, key: &str, value: Option<&[u8]>) -> Result<()>;
}

pub trait Connector: std::fmt::Debug + Send + Sync {
    fn traits(&self) -> SinkTraits;

    /// Opens the sink, afresh after each failure. One that stores the checkpoint first fences every older producer.
    /// `output` is the [`Sink::output`] of sled's checkpoint.
    fn open(&self, output: Option<&(String, u64)>, stop: &Stop) -> Result<OpenSink>;

    /// The committed records, read without disturbing a running pipeline. `None` if the sink stores no checkpoint.
    fn stored_records(&self) -> Result<Option<Records>> {
        Ok(None)
    }

    /// `None` if the sink can't keep one. It connects at its first use.
    fn control(&self) -> Option<Box<dyn ControlStore>> {
        None
    }

    /// A way to ask about topics that changes nothing. `None` unless the sink is partitioned.
    fn probe(&self) -> Result<Option<Box<dyn Partitioned>>> {
        Ok(None)
    }

    /// Tests the destination for these topics, and changes nothing. It has no finding for what it has not tested.
    fn check(&self, _topics: &[String]) -> Vec<Finding> {
        Vec::new()
    }

    /// `None` if what it holds can't be read back.
    fn reader(&self) -> Result<Option<Box<dyn ReadBack>>> {
        Ok(None)
    }
}
