//! A pipeline of this process.

use std::sync::Arc;

use tailrace_model::{Code, Error};
use tailrace_runtime::{Monitor, RunOptions, Settings};

/// A pipeline of this process.
#[derive(Clone)]
pub(crate) struct PipelineHandle {
    pub settings: Settings,
    pub monitor: Monitor,
}

impl PipelineHandle {
    /// An error names the pipeline, unless it `is_alone`.
    pub fn run(&self, options: &RunOptions, is_alone: bool) -> tailrace_model::Result<()> {
        let name = &self.settings.name;
        let named = |error: tailrace_model::Error| {
            if is_alone { error } else { error.at(format_args!("pipeline {name}")) }
        };
        run(&self.settings, options).map_err(named)
    }
}

pub(crate) fn internal(error: impl std::fmt::Display) -> Error {
    Error::new(Code::Internal, "the process cannot go on")
        .cause(error)
        .fix("start again, and report this with the log; the checkpoint is intact")
}

pub(crate) type Pipelines = Arc<[PipelineHandle]>;

/// Runs a pipeline, which logs under its name.
pub(crate) fn run(settings: &Settings, options: &RunOptions) -> tailrace_model::Result<()> {
    let _span = tracing::error_span!("run", pipeline = %settings.name).entered();
    tailrace_runtime::run(settings, options)
}
