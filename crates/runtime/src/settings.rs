//! A pipeline's config, checked and with every default filled in.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::PipelineSettings;
use tailrace_model::{Code, Error, Result, Stop};
use tailrace_mysql::Endpoint;
use tailrace_sink::{Connector, Output, RegistryOptions};

/// What the core needs, to which it dereferences, and the servers.
#[derive(Clone, Debug)]
pub struct Settings {
    pub pipeline: PipelineSettings,
    pub endpoint: Endpoint,
    pub output: Output,
    pub registry: Option<RegistryOptions>,
    /// How long a pipeline with work to do may make no progress and be healthy.
    pub stall_after: Duration,
    /// How many tables get metrics of their own.
    pub metric_tables: usize,
}

impl Deref for Settings {
    type Target = PipelineSettings;

    fn deref(&self) -> &PipelineSettings {
        &self.pipeline
    }
}

impl DerefMut for Settings {
    fn deref_mut(&mut self) -> &mut PipelineSettings {
        &mut self.pipeline
    }
}

impl Settings {
    pub fn connector(&self, stop: &Stop) -> Arc<dyn Connector> {
        self.output.connector(&self.name, stop)
    }

    /// Fails unless the sink has partitioned topics. `purpose` is what needs them.
    pub fn require_topics(&self, purpose: &str) -> Result<()> {
        if self.output.traits().is_partitioned { Ok(()) } else { Err(Self::needs_kafka(purpose)) }
    }

    pub fn needs_kafka(purpose: &str) -> Error {
        Error::new(Code::Config, format!("{purpose} needs a pipeline that writes to Kafka"))
            .fix("give it a config with `sink.kind = \"kafka\"`")
    }
}
