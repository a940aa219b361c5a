//! The thread that drives the core's [`Writer`], and the queue that leads to it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tailrace_core::start::growth_warning;
use tailrace_core::{Batch, Clock, LocalStore, Observer, Output, Urgency, Writer};
use tailrace_model::{
    Error, Messages, OpenTopic, ReadBack, Registry, Result, Side, Sink, TopicState, Writes,
};

use crate::monitor::Monitor;
use crate::system::SystemClock;

/// What a batch counts as besides its messages.
const BATCH_BYTES: usize = 4 << 10;
/// After a batch of this size the writer sleeps for [`NAP`], and takes the next few together. Waking it for each one
/// would cost both threads time in the kernel.
const FULL_BATCH: usize = 64 << 10;
const NAP: Duration = Duration::from_millis(1);
const TICK: Duration = Duration::from_millis(100);
const WATCH_TOPICS: Duration = Duration::from_millis(500);

/// The writer has it nearly always. The core takes it to open a topic.
#[derive(Clone)]
struct SharedSink(Arc<Mutex<Box<dyn Sink + Send>>>);

impl SharedSink {
    fn lock(&self) -> MutexGuard<'_, Box<dyn Sink + Send>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

type NewReader = dyn Fn() -> Result<Option<Box<dyn ReadBack>>>;

/// The core's end of the queue. Dropping it lets the writer commit what it can, and end.
pub(crate) struct Queue {
    batches: Sender<Batch>,
    /// Each batch's buffer comes back once the writer has dealt with it, with the bytes that it counted as.
    returned: Receiver<(Messages, usize)>,
    queued_bytes: usize,
    /// The core encodes on until this much waits for the writer.
    limit: usize,
    spares: Vec<Messages>,
    sink: SharedSink,
    registry: Option<Box<dyn Registry>>,
    reader: Box<NewReader>,
    monitor: Monitor,
}

pub(crate) struct WriterLoop {
    batches: Receiver<Batch>,
    returned: Sender<(Messages, usize)>,
    sink: SharedSink,
    monitor: Monitor,
}

pub(crate) fn queue(
    sink: Box<dyn Sink + Send>,
    registry: Option<Box<dyn Registry>>,
    reader: Box<NewReader>,
    monitor: &Monitor,
    limit: usize,
) -> (Queue, WriterLoop) {
    let (to_writer, from_core) = crossbeam_channel::unbounded();
    let (to_core, from_writer) = crossbeam_channel::unbounded();
    let sink = SharedSink(Arc::new(Mutex::new(sink)));
    let writer =
        WriterLoop { batches: from_core, returned: to_core, sink: sink.clone(), monitor: monitor.clone() };
    let monitor = monitor.clone();
    (
        Queue {
            batches: to_writer,
            returned: from_writer,
            queued_bytes: 0,
            limit,
            spares: Vec::new(),
            sink,
            registry,
            reader,
            monitor,
        },
        writer,
    )
}

/// The writer's own error takes its place.
pub(crate) fn writer_ended() -> Error {
    Error::reopen("the writer has ended")
}

impl Queue {
    fn await_at_most(&mut self, bytes: usize) -> Result<()> {
        while self.queued_bytes > bytes || !self.returned.is_empty() {
            let (buffer, size) = self
                .monitor
                .activity
                .during(Side::Sink, || self.returned.recv())
                .map_err(|_| writer_ended())?;
            self.queued_bytes -= size;
            if self.spares.len() <= self.limit / (2 * FULL_BATCH) {
                self.spares.push(buffer);
            }
        }
        Ok(())
    }
}

impl Output for Queue {
    fn write(&mut self, batch: Batch) -> Result<Messages> {
        self.queued_bytes += BATCH_BYTES + batch.messages.size();
        self.batches.send(batch).map_err(|_| writer_ended())?;
        self.await_at_most(self.limit)?;
        let mut spare = self.spares.pop().unwrap_or_default();
        spare.clear();
        Ok(spare)
    }

    fn await_writer(&mut self) -> Result<()> {
        self.await_at_most(0)
    }

    fn open_topic(&mut self, name: &str, compacts: bool) -> Result<(OpenTopic, Option<TopicState>)> {
        self.monitor.activity.during(Side::Sink, || {
            let mut sink = self.sink.lock();
            Ok((sink.open_topic(name, compacts)?, sink.partitioned().and_then(|topics| topics.kept(name))))
        })
    }

    fn create_topics(&mut self, topics: &[(String, bool)]) -> Result<()> {
        let create = || self.sink.lock().partitioned().map_or(Ok(()), |sink| sink.create_topics(topics));
        self.monitor.activity.during(Side::Sink, create)
    }

    fn reader(&mut self) -> Result<Option<Box<dyn ReadBack>>> {
        (self.reader)()
    }

    fn registry(&mut self) -> Option<&mut dyn Registry> {
        self.registry.as_mut().map(|registry| &mut **registry as _)
    }
}

impl WriterLoop {
    pub fn run(self, writer: &mut Writer, store: &mut dyn LocalStore) -> Result<()> {
        let outcome = self.serve(writer, store);
        self.monitor.activity.set_writing(false);
        outcome
    }

    fn serve(&self, writer: &mut Writer, store: &mut dyn LocalStore) -> Result<()> {
        let activity = &self.monitor.activity;
        let mut watched_at = Instant::now();
        let mut expects_more = false;
        loop {
            let patience =
                writer.commit_at(false).map_or(TICK, |at| at.saturating_sub(SystemClock.now()).min(TICK));
            activity.set_writing(false);
            if expects_more && self.batches.is_empty() {
                std::thread::sleep(patience.min(NAP));
            }
            let received = self.batches.recv_timeout(patience);
            expects_more = received.as_ref().is_ok_and(|batch| batch.messages.size() >= FULL_BATCH);
            activity.set_writing(true);
            match received {
                Ok(mut batch) => {
                    let is_barrier = batch.mark.as_ref().is_some_and(|mark| mark.urgency == Urgency::Barrier);
                    let size = BATCH_BYTES + batch.messages.size();
                    writer.write(&mut batch, &mut **self.sink.lock())?;
                    if !batch.messages.is_empty() {
                        activity.note_written();
                    }
                    if is_barrier {
                        self.commit(writer, store)?;
                        self.sink.lock().settle(true)?;
                    }
                    batch.messages.release();
                    _ = self.returned.send((batch.messages, size));
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.sink.lock().settle(false)?;
                    store.add(&Writes::new())?
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return self.commit(writer, store).and_then(|()| self.sink.lock().settle(true));
                }
            }
            let is_due = |at| at <= SystemClock.now() || self.sink.lock().is_full();
            if writer.commit_at(!self.batches.is_empty()).is_some_and(is_due) {
                self.commit(writer, store)?;
            }
            if self.batches.is_empty() {
                self.monitor.note_delivered(writer.delivered_to());
            }
            if watched_at.elapsed() >= WATCH_TOPICS {
                watched_at = Instant::now();
                let growth = self.sink.lock().partitioned().map(|topics| topics.take_growth()).transpose()?;
                for topic in growth.unwrap_or_default() {
                    self.monitor.warn(growth_warning(&topic));
                }
            }
        }
    }

    fn commit(&self, writer: &mut Writer, store: &mut dyn LocalStore) -> Result<()> {
        let committed = writer.commit(&mut **self.sink.lock(), store)?;
        committed.map_or(Ok(()), |committed| self.monitor.note_commit(committed))
    }
}
