//! Opens, checks and reads Pravega for a pipeline.

use tailrace_model::{Finding, ReadBack, Result, SinkTraits, Stop};

use super::client::Client;
use super::options::PravegaOptions;
use super::reader::Reader;
use super::writer::Writer;
use crate::connector::{Connector, OpenSink};

#[derive(Debug)]
pub(crate) struct Pravega(pub PravegaOptions);

impl Connector for Pravega {
    fn traits(&self) -> SinkTraits {
        SinkTraits { is_exact: self.0.is_exact(), ..SinkTraits::AT_LEAST_ONCE }
    }

    fn open(&self, output: Option<&(String, u64)>, stop: &Stop) -> Result<OpenSink> {
        Writer::open(&self.0, output, stop).map(OpenSink::new)
    }

    fn check(&self, topics: &[String]) -> Vec<Finding> {
        let check = || {
            let client = Client::new(&self.0, &Stop::default())?;
            let scope = if client.has_scope()? { "has" } else { "will get" };
            topics.iter().try_for_each(|topic| client.stream(topic).map(drop))?;
            Ok(format!("Pravega at {} answers, and {scope} the scope `{}`", self.0.controller, self.0.scope))
        };
        vec![check().map_or_else(Finding::Problem, Finding::Fine)]
    }

    fn reader(&self) -> Result<Option<Box<dyn ReadBack>>> {
        Ok(Some(Box::new(Reader(Client::new(&self.0, &Stop::default())?))))
    }
}
