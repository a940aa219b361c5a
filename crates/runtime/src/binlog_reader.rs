//! The thread that reads the binlog a little ahead of the core.

use crossbeam_channel::{Receiver, Sender};
use tailrace_binlog::{DumpFrom, EventBatch};
use tailrace_model::Result;
use tailrace_mysql::Dump;

use crate::mysql_source::MysqlSource;
use crate::system::spawn;

pub(crate) struct BinlogReader {
    pub batches: Receiver<Result<EventBatch>>,
    used: Sender<EventBatch>,
    close: Option<Box<dyn FnOnce() + Send>>,
}

impl BinlogReader {
    /// With one `id` for all its dumps, the server ends the one that an earlier attempt has left behind.
    pub fn open(source: &MysqlSource, from: DumpFrom<'_>, id: u32) -> Result<Self> {
        let mut dump = Dump::open_as(&source.server, from, &source.context.folder, id)?;
        let close = Box::new(dump.closer()?);
        // A batch is 256 KiB, or one larger event.
        let (sender, batches) = crossbeam_channel::bounded(4);
        let (used, spares) = crossbeam_channel::unbounded();
        spawn("binlog", move || {
            loop {
                if let Ok(spare) = spares.try_recv() {
                    dump.reuse(spare);
                }
                let batch = dump.next_batch();
                let is_last = batch.is_err();
                if sender.send(batch).is_err() || is_last {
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
