//! The kinds of sink that a config can name.

use std::path::PathBuf;
use std::sync::Arc;

use tailrace_model::{SinkTraits, Stop};

use crate::connector::Connector;
use crate::kafka::{Kafka, KafkaOptions};
use crate::lines::Lines;
#[cfg(feature = "pravega")]
use crate::pravega::Pravega;
use crate::pravega::PravegaOptions;

#[derive(Clone, Debug)]
pub enum Output {
    Kafka(KafkaOptions),
    Stdout {
        with_key: bool,
    },
    File {
        path: PathBuf,
        with_key: bool,
    },
    #[cfg(feature = "pravega")]
    Pravega(PravegaOptions),
    /// An embedding program's own.
    Custom(Arc<dyn Connector>),
}

impl Output {
    /// `None` in a build without that sink.
    pub fn pravega(options: PravegaOptions) -> Option<Self> {
        #[cfg(feature = "pravega")]
        return Some(Self::Pravega(options));
        #[cfg(not(feature = "pravega"))]
        {
            drop(options);
            None
        }
    }

    /// The cluster, for what only Kafka has: consumer groups and a state topic.
    pub fn kafka(&self, pipeline: &str, stop: &Stop) -> Option<Kafka> {
        if let Self::Kafka(options) = self { Some(Kafka::new(pipeline, options, stop)) } else { None }
    }

    pub fn pravega_options(&self) -> Option<&PravegaOptions> {
        match self {
            #[cfg(feature = "pravega")]
            Self::Pravega(options) => Some(options),
            _ => None,
        }
    }

    /// It connects to nothing yet.
    pub fn connector(&self, pipeline: &str, stop: &Stop) -> Arc<dyn Connector> {
        match self.clone() {
            Self::Kafka(options) => Arc::new(Kafka::new(pipeline, &options, stop)),
            Self::Stdout { with_key } => Arc::new(Lines { path: None, with_key, stop: stop.clone() }),
            Self::File { path, with_key } => {
                Arc::new(Lines { path: Some(path), with_key, stop: stop.clone() })
            }
            #[cfg(feature = "pravega")]
            Self::Pravega(options) => Arc::new(Pravega(options)),
            Self::Custom(connector) => connector,
        }
    }

    pub fn traits(&self) -> SinkTraits {
        self.connector("", &Stop::default()).traits()
    }

    /// Bounds the messages that wait for the sink's servers, unless the user has, and the threads that compress them.
    pub fn limit(&mut self, bytes: usize, threads: usize) {
        if let Self::Kafka(options) = self {
            options.queue_limit = Some(bytes);
            options.threads = threads;
        }
    }
}
