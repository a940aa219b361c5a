//! Opens, checks and reads Pulsar for a pipeline.

use tailrace_model::{Finding, Partitioned, ReadBack, Result, SinkTraits, Stop};

use super::admin::Admin;
use super::options::{PULSAR, PulsarOptions, SIZE_FIX};
use super::reader::Reader;
use super::writer::Writer;
use crate::connector::{Connector, OpenSink};
use crate::queue::{QueueReader, QueueSink};

#[derive(Debug)]
pub(crate) struct Pulsar {
    pub options: PulsarOptions,
    pub pipeline: String,
    pub stop: Stop,
}

impl Connector for Pulsar {
    fn traits(&self) -> SinkTraits {
        SinkTraits {
            is_exact: self.options.is_exact(),
            is_partitioned: true,
            is_readable: true,
            size_setting: "maxMessageSize",
            size_fix: SIZE_FIX,
            ..SinkTraits::AT_LEAST_ONCE
        }
    }

    fn open(&self, output: Option<&(String, u64)>, stop: &Stop) -> Result<OpenSink> {
        let mut writer = Writer::connect(&self.options, &self.pipeline, stop)?;
        writer.settle(output)?;
        Ok(OpenSink::new(QueueSink::new(writer)))
    }

    fn probe(&self) -> Result<Option<Box<dyn Partitioned>>> {
        Ok(Some(Box::new(QueueSink::new(Writer::connect(&self.options, &self.pipeline, &self.stop)?))))
    }

    fn check(&self, _: &[String]) -> Vec<Finding> {
        let (url, namespace) = (self.options.service_url(), &self.options.namespace);
        let found = match Admin::new(&self.options, &self.stop).and_then(|admin| admin.has_namespace()) {
            Ok(Some(true)) => {
                Finding::Fine(format!("Pulsar at {url} answers, and has the namespace `{namespace}`"))
            }
            Ok(None) => {
                Finding::Untested(format!("Pulsar at {url} does not show this account `{namespace}`"))
            }
            Ok(Some(false)) => Finding::Problem(PULSAR.refused(
                &format!("use the namespace `{namespace}`"),
                "it does not exist",
                "create it, or name another in the path of `sink.url`",
            )),
            Err(error) => Finding::Problem(error),
        };
        let rights =
            "Pulsar can't be asked whether this account may write, create topics and set their policies";
        vec![found, Finding::Untested(rights.to_owned())]
    }

    fn reader(&self) -> Result<Option<Box<dyn ReadBack>>> {
        Ok(Some(Box::new(QueueReader(Reader::connect(&self.options, &self.stop)?.into()))))
    }
}
