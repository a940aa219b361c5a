//! Opens, checks and reads RocketMQ for a pipeline.

use tailrace_model::{Finding, Partitioned, ReadBack, Result, SinkTraits, Stop, Warning, WarningKind};

use super::client::Client;
use super::options::RocketMqOptions;
use super::queues::cluster;
use super::reader::Reader;
use super::writer::Writer;
use crate::connector::{Connector, OpenSink};
use crate::queue::{QueueReader, QueueSink};

const PROMISE: &str = "RocketMQ gets each change at least once: after a crash the last moments repeat";

#[derive(Debug)]
pub(crate) struct RocketMq {
    pub options: RocketMqOptions,
    pub stop: Stop,
}

impl RocketMq {
    fn check_brokers(&self, findings: &mut Vec<Finding>) -> Result<()> {
        let mut client = Client::new(&self.options, &self.stop);
        for (name, address) in cluster(&mut client)? {
            findings.push(match client.setting(&address, "flushDiskType")?.as_deref() {
                Some("SYNC_FLUSH") => Finding::Fine(format!("the broker `{name}` at {address} answers, and syncs each write")),
                Some(_) => Finding::Warning(Warning::pipeline(
                    WarningKind::UnsyncedBroker,
                    format!(
                        "the broker `{name}` acknowledges a message before its disk has it, so a power cut there can \
                         lose some; set its flushDiskType=SYNC_FLUSH"
                    ),
                )),
                None => Finding::Untested(format!("the broker `{name}` does not show this account its settings")),
            });
        }
        Ok(())
    }
}

impl Connector for RocketMq {
    fn traits(&self) -> SinkTraits {
        SinkTraits {
            is_partitioned: true,
            is_readable: true,
            folds_dots: true,
            size_setting: "maxMessageSize",
            size_fix: "raise the brokers' maxMessageSize",
            ..SinkTraits::AT_LEAST_ONCE
        }
    }

    fn open(&self, _: Option<&(String, u64)>, stop: &Stop) -> Result<OpenSink> {
        let writer = Writer::connect(&self.options, stop)?;
        tracing::info!("{PROMISE}");
        Ok(OpenSink::new(QueueSink::new(writer)))
    }

    fn probe(&self) -> Result<Option<Box<dyn Partitioned>>> {
        Ok(Some(Box::new(QueueSink::new(Writer::connect(&self.options, &self.stop)?))))
    }

    fn check(&self, _: &[String]) -> Vec<Finding> {
        let mut findings = vec![Finding::Fine(PROMISE.to_owned())];
        if let Err(error) = self.check_brokers(&mut findings) {
            findings.push(Finding::Problem(error));
        }
        let rights = "RocketMQ can't be asked whether this account may write and create topics";
        findings.push(Finding::Untested(rights.to_owned()));
        findings
    }

    fn reader(&self) -> Result<Option<Box<dyn ReadBack>>> {
        Ok(Some(Box::new(QueueReader(Reader::new(&self.options, &self.stop)?.into()))))
    }
}
