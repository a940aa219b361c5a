//! Pravega. Only its options are in a build without the feature `pravega`.
//!
//! It uses the two lower crates of Pravega's client. The writer above them can't wait for a transaction's events
//! without committing it, and a checkpoint must come between the two.

#[cfg(feature = "pravega")]
mod client;
#[cfg(feature = "pravega")]
pub(crate) mod groups;
#[cfg(feature = "pravega")]
mod journal;
#[cfg(feature = "pravega")]
mod reader;
#[cfg(feature = "pravega")]
mod writer;

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Connector, Delivery};

#[derive(Clone, Debug)]
pub struct PravegaOptions {
    /// The controller's `host:port`.
    pub controller: String,
    pub scope: String,
    pub delivery: Delivery,
    /// Of the streams that it creates.
    pub segments: u16,
    pub retention_ms: Option<i64>,
    /// Where a transaction's events are kept until it has committed.
    pub folder: PathBuf,
}

/// The compatibility policy of the registry's groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    AllowAny,
    DenyAll,
    Backward,
    BackwardTransitive,
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
}

/// What makes a registry Pravega's.
#[derive(Clone, Debug)]
pub struct GroupOptions {
    pub namespace: String,
    pub policy: Policy,
    /// Whether each event begins with its encoding id.
    pub header: bool,
}

impl PravegaOptions {
    /// `None` in a build without the feature.
    pub fn connector(self) -> Option<Arc<dyn Connector>> {
        #[cfg(feature = "pravega")]
        return Some(Arc::new(self));
        #[cfg(not(feature = "pravega"))]
        None
    }
}

#[cfg(feature = "pravega")]
impl Connector for PravegaOptions {
    fn open(
        &self,
        output: Option<&(String, u64)>,
        stop: &tailrace_model::Stop,
    ) -> tailrace_model::Result<Box<dyn crate::Sink>> {
        Ok(Box::new(writer::Writer::open(self, output, stop)?))
    }

    fn is_exact(&self) -> bool {
        self.delivery == Delivery::ExactlyOnce
    }

    fn check(&self, topics: &[String]) -> tailrace_model::Result<Option<String>> {
        let client = client::Client::new(self, &Default::default())?;
        let scope = if client.has_scope()? { "has" } else { "will get" };
        topics.iter().try_for_each(|topic| client.stream(topic).map(drop))?;
        Ok(Some(format!("Pravega at {} answers, and {scope} the scope `{}`", self.controller, self.scope)))
    }

    fn reader(&self) -> tailrace_model::Result<Option<Box<dyn crate::ReadBack>>> {
        Ok(Some(Box::new(reader::Reader(client::Client::new(self, &Default::default())?))))
    }
}

/// A stream's name can't have `_`. Before a letter or a digit that becomes `-`, and elsewhere `-.`; `-` is doubled.
/// So no two topics have one stream.
pub fn stream_name(topic: &str) -> String {
    let spell = |(at, c): (usize, char)| match c {
        '_' if topic[at + 1..].starts_with(|next: char| next.is_ascii_alphanumeric()) => "-".to_owned(),
        '_' => "-.".to_owned(),
        '-' => "--".to_owned(),
        _ => c.to_string(),
    };
    topic.char_indices().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_topics_have_one_stream() {
        assert_eq!(stream_name("shop.eu-1.order_items"), "shop.eu--1.order-items");
        let topics = (1..=7).flat_map(|length| {
            (0..4_usize.pow(length)).map(move |number| {
                String::from_iter((0..length).map(|at| ['a', '.', '-', '_'][number >> (2 * at) & 3]))
            })
        });
        let mut seen = std::collections::HashSet::new();
        for topic in topics {
            let name = stream_name(&topic);
            assert!(!name.contains('_') && seen.insert(name), "{topic}");
        }
    }
}
