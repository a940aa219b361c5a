//! Typed changes, handed from the pipeline's thread to the program's in batches.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use tailrace_format::FormatOptions;
use tailrace_model::{
    self as model, Code, Messages, OpenTopic, Partitioned, RowChange, RowGroup, Sink, SinkTraits, Stop,
    TopicId, Writes,
};
use tailrace_runtime::{LiveSettings, Output, RunOptions, Settings};
use tailrace_sink::{Connector, OpenSink};

use super::error::Error;
use super::values::Setting;
use super::{Change, Value};
use crate::handle::{self, internal};

/// A batch ends once its values take about this much memory.
const BATCH_BYTES: usize = 4 << 20;

/// Changes, and where their acknowledgement goes.
type Delivery = (Vec<Change>, Sender<()>);

/// A running pipeline's changes, in their order. Dropping it stops the pipeline.
///
/// The checkpoint moves only past batches that were acknowledged. After a crash or a lost connection, those since
/// the last checkpoint come again.
#[derive(Debug)]
pub struct Changes {
    current: Option<Delivery>,
    deliveries: Option<Receiver<Delivery>>,
    stop: Stop,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

/// One or more changes, which it gives as a slice. A large transaction spans batches.
#[derive(Debug)]
#[must_use = "a batch comes again until it is acknowledged"]
pub struct Batch<'a>(&'a mut Option<Delivery>);

impl Batch<'_> {
    /// Says that these changes need not come again.
    pub fn ack(self) {
        if let Some((_, ack)) = self.0.take() {
            _ = ack.send(());
        }
    }
}

impl Deref for Batch<'_> {
    type Target = [Change];

    fn deref(&self) -> &[Change] {
        self.0.as_ref().map_or(&[], |(changes, _)| changes)
    }
}

impl Changes {
    pub(super) fn start(mut settings: Settings, options: RunOptions) -> Result<Self, Error> {
        let (sender, deliveries) = mpsc::channel();
        settings.output = Output::Custom(Arc::new(ChangeConnector(sender)));
        settings.format = FormatOptions::default();
        settings.format.truncates = true;
        settings.registry = None;
        settings.heartbeat = None;
        settings.schema_topic = None;
        settings.transaction_topic = None;
        // Nothing has a topic, so no two tables can clash in one.
        "changes".clone_into(&mut settings.topic);
        let stop = options.stop.clone();
        let thread = std::thread::Builder::new()
            .name("tailrace".to_owned())
            .spawn(move || handle::run(&LiveSettings::new(settings, None), &options).map_err(Error));
        let thread = Some(thread.map_err(|error| Error(internal(error)))?);
        Ok(Self { current: None, deliveries: Some(deliveries), stop, thread })
    }

    /// Waits for changes. It gives the last batch again if that was not acknowledged, and `None` once the pipeline
    /// has caught up or been stopped.
    pub fn next_batch(&mut self) -> Result<Option<Batch<'_>>, Error> {
        self.current = self.current.take().or_else(|| self.deliveries.as_ref()?.recv().ok());
        if self.current.is_some() { Ok(Some(Batch(&mut self.current))) } else { self.join().map(|()| None) }
    }

    fn join(&mut self) -> Result<(), Error> {
        let ended = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        ended.unwrap_or_else(|_| Err(Error(internal("the pipeline's thread has panicked"))))
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        self.stop.request();
        self.current = None;
        self.deliveries = None;
        self.join().unwrap_or_else(|error| tracing::warn!("{}", error.0.summary()));
    }
}

#[derive(Debug)]
struct ChangeConnector(Sender<Delivery>);

impl Connector for ChangeConnector {
    fn traits(&self) -> SinkTraits {
        SinkTraits { takes_rows: true, ..SinkTraits::AT_LEAST_ONCE }
    }

    fn open(&self, _: Option<&(String, u64)>, _: &Stop) -> model::Result<OpenSink> {
        Ok(OpenSink::new(Gatherer {
            out: self.0.clone(),
            setting: None,
            changes: Vec::new(),
            bytes: 0,
            awaited: None,
        }))
    }
}

/// Fills one batch while the program works on the one before.
struct Gatherer {
    out: Sender<Delivery>,
    /// The group of the last change.
    setting: Option<(Arc<RowGroup>, Setting)>,
    changes: Vec<Change>,
    bytes: usize,
    awaited: Option<Receiver<()>>,
}

fn abandoned() -> model::Error {
    model::Error::new(Code::Interrupted, "the program has stopped taking changes")
}

impl Gatherer {
    fn await_ack(&mut self) -> model::Result<()> {
        self.awaited.take().map_or(Ok(()), |ack| ack.recv().map_err(|_| abandoned()))
    }

    fn deliver(&mut self) -> model::Result<()> {
        self.await_ack()?;
        if !self.changes.is_empty() {
            let (ack, awaited) = mpsc::channel();
            self.awaited = Some(awaited);
            self.bytes = 0;
            self.out.send((std::mem::take(&mut self.changes), ack)).map_err(|_| abandoned())?;
        }
        Ok(())
    }

    fn add(&mut self, row: &RowChange) -> model::Result<()> {
        self.setting.take_if(|(group, _)| !Arc::ptr_eq(group, &row.group));
        let (_, setting) = self.setting.get_or_insert_with(|| {
            let RowGroup { table, columns, key, origin, zone } = &*row.group;
            (row.group.clone(), Setting::new(table, columns, key, &origin.get(), *zone))
        });
        let change = setting.change(row.change());
        let size = |value: &Value| match value {
            Value::Text(text) | Value::Json(text) => size_of::<Value>() + text.len(),
            Value::Bytes(bytes) => size_of::<Value>() + bytes.len(),
            _ => size_of::<Value>(),
        };
        let values = change.before.iter().chain(&change.after).flat_map(|row| row.values());
        self.bytes += size_of::<Change>() + values.map(size).sum::<usize>();
        self.changes.push(change);
        if self.bytes >= BATCH_BYTES { self.deliver() } else { Ok(()) }
    }
}

impl Sink for Gatherer {
    fn open_topic(&mut self, _: &str, _: bool) -> model::Result<OpenTopic> {
        Ok(OpenTopic { id: TopicId(0), max_size: usize::MAX })
    }

    fn send(&mut self, messages: &Messages) -> model::Result<()> {
        messages.changes.iter().try_for_each(|row| self.add(row))
    }

    fn output(&self) -> Option<(String, u64)> {
        None
    }

    fn commit(&mut self, _: &Writes, _: &mut dyn FnMut() -> model::Result<()>) -> model::Result<()> {
        self.deliver().and_then(|()| self.await_ack())
    }

    fn partitioned(&mut self) -> Option<&mut dyn Partitioned> {
        None
    }
}
