//! A program's own sink.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use tailrace_model::{
    ByteForm, Code, Error, Messages, OpenTopic, Partitioned, Result, SinkTraits, Stop, TopicId, Writes,
};
use tailrace_sink::{Connector, OpenSink};

/// It ends the pipeline. The next run sends again all since the last checkpoint.
pub type SinkError = Box<dyn std::error::Error + Send + Sync>;

/// One message, as it would go to Kafka.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Message<'a> {
    /// What `sink.topic` or a rule makes of its table's name.
    pub topic: &'a str,
    /// `None` if the table or the envelope has none.
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// The name and the value by which Debezium's envelopes mark a change of key.
    pub header: Option<(&'a str, &'a [u8])>,
    /// That one, and those of a rule's `headers` or `outbox`. A NULL column gives `None`.
    pub headers: &'a [(&'a str, Option<&'a [u8]>)],
}

/// Takes a pipeline's messages in their order. After a crash or a lost connection, some come again.
pub trait Sink: Send {
    /// May keep the message in a buffer. While it blocks, the pipeline waits.
    fn send(&mut self, message: Message<'_>) -> Result<(), SinkError>;

    /// Returns once every message so far is durable. The checkpoint then moves past them.
    fn flush(&mut self) -> Result<(), SinkError>;
}

/// The one sink serves every attempt of its pipeline.
#[derive(Clone)]
pub(super) struct UserSinkAdapter {
    sink: Arc<Mutex<dyn Sink>>,
    topics: Vec<String>,
    by_name: HashMap<String, TopicId>,
}

impl std::fmt::Debug for UserSinkAdapter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the program's sink")
    }
}

impl UserSinkAdapter {
    pub fn new(sink: impl Sink + 'static) -> Self {
        Self { sink: Arc::new(Mutex::new(sink)), topics: Vec::new(), by_name: HashMap::new() }
    }

    fn call(&self, call: impl FnOnce(&mut dyn Sink) -> Result<(), SinkError>) -> Result<()> {
        call(&mut *self.sink.lock().unwrap_or_else(PoisonError::into_inner)).map_err(|error| {
            let error = Error::new(Code::Output, "the program's sink has failed").cause(error).private();
            error.fix("run the pipeline again; it goes on from the last flush").of_pipeline()
        })
    }
}

impl Connector for UserSinkAdapter {
    fn traits(&self) -> SinkTraits {
        SinkTraits::AT_LEAST_ONCE
    }

    fn open(&self, _: Option<&(String, u64)>, _: &Stop) -> Result<OpenSink> {
        Ok(OpenSink::new(self.clone()))
    }
}

impl tailrace_model::Sink for UserSinkAdapter {
    fn open_topic(&mut self, name: &str, _: bool) -> Result<OpenTopic> {
        let id = *self.by_name.entry(name.to_owned()).or_insert_with(|| {
            self.topics.push(name.to_owned());
            TopicId(self.topics.len() - 1)
        });
        Ok(OpenTopic { id, max_size: usize::MAX })
    }

    fn send(&mut self, messages: &Messages) -> Result<()> {
        self.call(|sink| {
            messages.iter().try_for_each(|(topic, tailrace_model::Message { key, value, headers, .. })| {
                let own = headers.iter().find(|header| header.form == ByteForm::Json);
                let header = own.and_then(|header| Some((header.name, header.value?)));
                let headers = &Vec::from_iter(headers.iter().map(|header| (header.name, header.value)));
                sink.send(Message { topic: &self.topics[topic.0], key, value, header, headers })
            })
        })
    }

    fn output(&self) -> Option<(String, u64)> {
        None
    }

    fn commit(&mut self, _: &Writes, _: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.call(|sink| sink.flush())
    }

    fn partitioned(&mut self) -> Option<&mut dyn Partitioned> {
        None
    }
}
