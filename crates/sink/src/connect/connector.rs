//! Opens, checks and resets a connector's state.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tailrace_model::{Code, Error, Finding, ReadBack, Records, Result, SinkTraits, Stop, Writes};

use super::shell::{Frame, Shell, Task};
use super::sink::{ConnectSink, Worker};
use super::state;
use crate::connector::{Connector, ControlStore, OpenSink};
use crate::kafka::{Delivery, Kafka, KafkaOptions};

#[derive(Debug)]
pub struct Connect {
    /// For the state topic, the control topic and signals.
    kafka: Kafka,
    /// Connect's, as the task has found it.
    offset: Option<String>,
    has_opened: AtomicBool,
    worker: Arc<Worker>,
}

impl Connect {
    /// `name` is in the names of its own topics.
    pub fn new(name: &str, options: &KafkaOptions, task: &Task, stop: &Stop) -> Self {
        let options = KafkaOptions { delivery: Delivery::ExactlyOnce, ..options.clone() };
        let worker = Arc::new(Worker {
            shell: Shell::listen(stop),
            is_exact: task.is_exact,
            ledger: Mutex::default(),
        });
        Self {
            kafka: Kafka::new(name, &options, stop),
            offset: task.committed.clone(),
            has_opened: false.into(),
            worker,
        }
    }

    /// Removes the checkpoint, as Connect is about to remove the offsets.
    pub fn reset(&self, stop: &Stop) -> Result<()> {
        let OpenSink { mut sink, records } = self.kafka.open(None, stop)?;
        let removals: Writes = records.unwrap_or_default().into_keys().map(|key| (key, None)).collect();
        sink.commit(&removals, &mut || Ok(()))
    }
}

impl Connector for Connect {
    /// Transforms and converters come after it, so its topics can't be read back.
    fn traits(&self) -> SinkTraits {
        SinkTraits {
            is_exact: self.worker.is_exact,
            stores_checkpoint: true,
            folds_dots: true,
            ..SinkTraits::AT_LEAST_ONCE
        }
    }

    fn open(&self, _: Option<&(String, u64)>, stop: &Stop) -> Result<OpenSink> {
        // An outage can keep it from here until another task has run, whose commits the old offset would void.
        if self.worker.is_exact && !self.has_opened.load(Relaxed) {
            Shell::send(Frame::CheckOffset, &[])?;
            self.worker.shell.answer(true)?;
        }
        let OpenSink { sink, records } = self.kafka.open(None, stop)?;
        self.has_opened.store(true, Relaxed);
        let mut records = records.unwrap_or_default();
        if records.is_empty() && self.offset.is_some() {
            return Err(Error::new(Code::StateConflict, "the connector has an offset, and no checkpoint")
                .cause(format_args!("the topic `{}` is empty", self.kafka.state_topic()))
                .fix("check `sink.brokers`; to start afresh, stop the connector and DELETE its offsets"));
        }
        let mut writes = state::settle(&mut records, self.offset.as_deref());
        let mut sink = ConnectSink::new(self.worker.clone(), sink)?;
        // What this process has seen committed is later than the offset that it began with.
        let unstored = self.worker.ledger().unstored.clone();
        state::apply(&mut records, &unstored);
        writes.extend(unstored);
        sink.store(writes)?;
        Ok(OpenSink { sink: Box::new(sink), records: Some(records) })
    }

    fn stored_records(&self) -> Result<Option<Records>> {
        let mut records = self.kafka.stored_records()?.unwrap_or_default();
        state::settle(&mut records, self.offset.as_deref());
        Ok(Some(records))
    }

    fn control(&self) -> Option<Box<dyn ControlStore>> {
        self.kafka.control()
    }

    fn check(&self, topics: &[String]) -> Vec<Finding> {
        self.kafka.check(topics)
    }

    fn reader(&self) -> Result<Option<Box<dyn ReadBack>>> {
        self.kafka.reader()
    }
}
