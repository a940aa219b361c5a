//! A schema registry, as those who write and read messages see it.

use crate::Result;

/// Why a registry does not take a schema.
#[derive(Debug)]
pub struct Refusal {
    /// The subject's compatibility rule, such as `BACKWARD`.
    pub rule: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Confluent,
    /// Only values have schemas, each under the subject `TOPIC/TYPE`.
    Pravega {
        header: bool,
    },
}

pub trait Registry: Send {
    /// The subject's compatibility rule, if the registry says.
    fn rule(&self, _subject: &str) -> Option<String> {
        None
    }

    /// Fails unless the registry answers and accepts the credentials.
    fn check(&self) -> Result<()>;

    fn framing(&self) -> Framing;

    /// The texts of a subject's schemas, oldest first.
    fn versions(&mut self, subject: &str) -> Result<Vec<String>>;

    /// The text of the schema that a message names. `None` if there is no such schema.
    fn schema(&self, id: u32) -> Result<Option<String>>;

    /// The id of the schema, which is added to the subject if it is new. `kind` is `AVRO`, `PROTOBUF` or `JSON`.
    fn register(&mut self, subject: &str, kind: &str, schema: &str) -> Result<Result<u32, Refusal>>;
}
