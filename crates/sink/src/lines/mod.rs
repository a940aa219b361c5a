//! JSON lines, on standard output or in a file.

mod reader;
mod writer;

use std::path::PathBuf;

use tailrace_model::{ReadBack, Result, SinkTraits, Stop};

use crate::connector::{Connector, OpenSink};
use reader::LineReader;
use writer::LineSink;

#[derive(Debug)]
pub(crate) struct Lines {
    /// `None` for standard output.
    pub path: Option<PathBuf>,
    pub with_key: bool,
    pub stop: Stop,
}

impl Connector for Lines {
    fn traits(&self) -> SinkTraits {
        let is_file = self.path.is_some();
        SinkTraits {
            is_exact: is_file,
            is_readable: is_file,
            keeps_keys: self.with_key,
            ..SinkTraits::AT_LEAST_ONCE
        }
    }

    fn open(&self, output: Option<&(String, u64)>, _: &Stop) -> Result<OpenSink> {
        match &self.path {
            Some(path) => LineSink::file(path, self.with_key, output).map(OpenSink::new),
            None => LineSink::stdout(self.with_key).map(OpenSink::new),
        }
    }

    fn reader(&self) -> Result<Option<Box<dyn ReadBack>>> {
        Ok(self
            .path
            .clone()
            .map(|path| Box::new(LineReader { path, with_key: self.with_key, stop: self.stop.clone() }) as _))
    }
}
