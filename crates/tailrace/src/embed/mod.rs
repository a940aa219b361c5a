//! The library's pipeline. Its types are the crate's own, so that the inner crates are free to change.

mod changes;
mod error;
mod sink;
mod values;

pub use error::Error;
use std::path::Path;
use std::sync::Arc;

use tailrace_model::Stop;
use tailrace_runtime::{LiveSettings, Output, RunOptions, Settings};

use crate::{config, handle};

pub use changes::{Batch, Changes};
pub use sink::{Message, Sink, SinkError};
pub use values::{Change, Operation, Row, Table, Value};

/// Ends a pipeline from another thread.
#[derive(Clone, Debug)]
pub struct Stopper(Stop);

impl Stopper {
    /// The pipeline commits what it has sent, and returns.
    pub fn stop(&self) {
        self.0.request();
    }
}

/// One MySQL server's snapshot and stream, with its checkpoint in the config's `state_dir`.
///
/// Its calls block, so an async program makes them on a thread of their own. It waits for a server that is down,
/// and logs through `tracing`.
#[derive(Debug)]
pub struct Pipeline {
    settings: Settings,
    options: RunOptions,
}

impl Pipeline {
    /// Reads a config that names one server. `[sink]` may be left out, and is then standard output.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (origin, text) = config::read(path.as_ref()).map_err(Error)?;
        Self::new(&origin, &text, path.as_ref().parent().unwrap_or(Path::new("")))
    }

    /// Like [`Self::load`], for a config's text. Paths are relative to the working directory.
    pub fn parse(toml: &str) -> Result<Self, Error> {
        Self::new("the config", toml, Path::new(""))
    }

    fn new(origin: &str, text: &str, base: &Path) -> Result<Self, Error> {
        let keys = text.parse::<toml::Table>();
        let sink =
            if keys.is_ok_and(|keys| !keys.contains_key("sink")) { "\n[sink]\nkind = 'stdout'" } else { "" };
        let all = config::parse(Some(origin), &[text, sink].concat(), base, &config::environment);
        let several =
            |error: tailrace_model::Error| error.fix("give each server a config and a `Pipeline` of its own");
        let settings = all.and_then(|all| config::one(all).map_err(several)).map_err(Error)?;
        Ok(Self { settings, options: RunOptions::default() })
    }

    /// Makes it end once the snapshot is done and it has reached the end of the binlog as it stands then.
    #[must_use]
    pub fn until_caught_up(mut self) -> Self {
        self.options.until_caught_up = true;
        self
    }

    /// A handle that ends it.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.options.stop.clone())
    }

    /// Runs it into the config's own sink, as `tailrace run` does.
    pub fn run(self) -> Result<(), Error> {
        handle::run(&LiveSettings::new(self.settings, None), &self.options).map_err(Error)
    }

    /// Runs it into `sink`, at least once. The config chooses the envelope and the topics.
    pub fn run_into(mut self, sink: impl Sink + 'static) -> Result<(), Error> {
        self.settings.output = Output::Custom(Arc::new(sink::UserSinkAdapter::new(sink)));
        self.run()
    }

    /// Starts it on a thread, and returns its changes as values. Rules apply, and `[format]` and `[sink]` do not.
    pub fn changes(self) -> Result<Changes, Error> {
        Changes::start(self.settings, self.options)
    }
}
