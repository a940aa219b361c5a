//! The thread that reads the binlog a little ahead of the engine.

use crossbeam_channel::Receiver;
use tailrace_model::Result;
use tailrace_mysql::{Batch, Dump, DumpFrom};

use crate::source::Source;

pub(super) struct Feed {
    pub batches: Receiver<Result<Batch>>,
    close: Option<Box<dyn FnOnce() + Send>>,
}

impl Feed {
    pub fn open(source: &Source, from: DumpFrom<'_>, id: u32) -> Result<Self> {
        let mut dump = Dump::open_as(&source.server, from, &source.folder, id)?;
        let close = Box::new(dump.closer()?);
        // A batch is 256 KiB, or one larger event.
        let (sender, batches) = crossbeam_channel::bounded(4);
        crate::spawn("binlog", move || {
            loop {
                let batch = dump.next_batch();
                let is_last = batch.is_err();
                if sender.send(batch).is_err() || is_last {
                    break;
                }
            }
        })?;
        Ok(Self { batches, close: Some(close) })
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.close.take().into_iter().for_each(|close| close());
    }
}
