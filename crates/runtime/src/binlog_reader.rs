//! The thread that reads the binlog a little ahead of the core, and those that encode its rows on the way there.

use crossbeam_channel::{Receiver, Sender};
use tailrace_binlog::EventBatch;
use tailrace_core::{EncodedRows, RowEncoder};
use tailrace_model::Result;
use tailrace_mysql::Dump;

use crate::system::{spawn, thread_ended};

/// The batches that wait for the core, besides one for each thread that encodes. A batch is 256 KiB, or one larger event.
const QUEUE: usize = 4;

type Encoded = (EventBatch, Option<EncodedRows>);

/// A batch's place in the queue, which keeps the order whichever thread is done first.
pub(crate) enum Queued {
    Read(Result<EventBatch>),
    Encoding(Receiver<Encoded>),
}

impl Queued {
    pub fn wait(self) -> Result<Encoded> {
        match self {
            Self::Read(batch) => Ok((batch?, None)),
            Self::Encoding(done) => done.recv().map_err(|_| thread_ended()),
        }
    }
}

/// Its threads end when it is dropped.
struct EncodingThreads {
    encoder: RowEncoder,
    jobs: Sender<(EventBatch, Sender<Encoded>)>,
}

impl EncodingThreads {
    fn start(encoder: RowEncoder, threads: usize) -> Result<Self> {
        let (jobs, queue) = crossbeam_channel::unbounded::<(EventBatch, Sender<Encoded>)>();
        for _ in 0..threads {
            let encoder = encoder.clone();
            let queue = queue.clone();
            spawn("encode", move || {
                for (batch, done) in queue {
                    let rows = encoder.encode(&batch);
                    _ = done.send((batch, Some(rows)));
                }
            })?;
        }
        Ok(Self { encoder, jobs })
    }

    fn offer(&self, batch: EventBatch) -> Queued {
        if !self.encoder.wants(&batch) {
            return Queued::Read(Ok(batch));
        }
        let (done, encoded) = crossbeam_channel::bounded(1);
        _ = self.jobs.send((batch, done));
        Queued::Encoding(encoded)
    }
}

pub(crate) struct BinlogReader {
    pub batches: Receiver<Queued>,
    used: Sender<EventBatch>,
    close: Option<Box<dyn FnOnce() + Send>>,
}

impl BinlogReader {
    pub fn start(mut dump: Dump, encoder: Option<RowEncoder>, threads: usize) -> Result<Self> {
        let close = Box::new(dump.closer()?);
        let encoding = encoder.map(|encoder| EncodingThreads::start(encoder, threads)).transpose()?;
        let (sender, batches) = crossbeam_channel::bounded(QUEUE + encoding.as_ref().map_or(0, |_| threads));
        let (used, spares) = crossbeam_channel::unbounded();
        spawn("binlog", move || {
            loop {
                if let Ok(spare) = spares.try_recv() {
                    dump.reuse(spare);
                }
                let queued = match (dump.next_batch(), &encoding) {
                    (Ok(batch), Some(encoding)) => encoding.offer(batch),
                    (batch, _) => Queued::Read(batch),
                };
                let is_last = matches!(queued, Queued::Read(Err(_)));
                if sender.send(queued).is_err() || is_last {
                    break;
                }
            }
        })?;
        Ok(Self { batches, used, close: Some(close) })
    }

    /// The allocator would return a batch's memory to the kernel, and the next batch would fault it in again.
    pub fn give_back(&self, mut batch: EventBatch) {
        batch.empty();
        _ = self.used.send(batch);
    }
}

impl Drop for BinlogReader {
    fn drop(&mut self) {
        if let Some(close) = self.close.take() {
            close();
        }
    }
}
