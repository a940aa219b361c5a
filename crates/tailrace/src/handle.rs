//! A pipeline of this process.

use std::process::ExitCode;
use std::sync::Arc;

use tailrace_model::{Code, Error, Result};
use tailrace_runtime::{LiveSettings, Monitor, RunOptions};

use crate::logging::{Log, exit_code};

#[derive(Clone)]
pub(crate) struct PipelineHandle {
    pub name: String,
    pub settings: LiveSettings,
    pub monitor: Monitor,
}

impl PipelineHandle {
    pub fn new(settings: LiveSettings) -> Self {
        Self { name: settings.get().name.clone(), settings, monitor: Monitor::default() }
    }

    pub fn span(&self) -> tracing::Span {
        span(&self.name)
    }

    /// Runs it among others. After a failure, which it logs, it waits for a reload, and returns only once it is stopped. It
    /// fails only if another process has the pipeline.
    pub fn run_among_others(&self, options: &RunOptions, log: &Log) -> Result<ExitCode> {
        loop {
            let Err(error) = run(&self.settings, options) else { return Ok(ExitCode::SUCCESS) };
            let error = error.at(format_args!("pipeline {}", self.name));
            if matches!(error.code(), Code::Fenced | Code::StateLocked) {
                return Err(error);
            }
            log.report(&error);
            if !self.span().in_scope(|| tailrace_runtime::await_reload(&self.settings, options))? {
                return Ok(exit_code(&error));
            }
        }
    }

    /// Reads its config again, on a thread of its own. The log says what comes of it.
    pub fn reload(&self) {
        let handle = self.clone();
        std::thread::spawn(move || handle.span().in_scope(|| handle.settings.reload(&handle.monitor)));
    }
}

pub(crate) fn internal(error: impl std::fmt::Display) -> Error {
    Error::new(Code::Internal, "the process cannot go on")
        .cause(error)
        .fix("start again, and report this with the log; the checkpoint is intact")
}

pub(crate) type Pipelines = Arc<[PipelineHandle]>;

fn span(name: &str) -> tracing::Span {
    tracing::error_span!("run", pipeline = %name)
}

/// Runs a pipeline, which logs under its name.
pub(crate) fn run(settings: &LiveSettings, options: &RunOptions) -> Result<()> {
    span(&settings.get().name).in_scope(|| tailrace_runtime::run(settings, options))
}
