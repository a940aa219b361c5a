//! How a pipeline uses Pravega and its registry.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailrace_login::SecretSource;

use crate::kafka::Delivery;

#[derive(Clone, Debug)]
pub struct PravegaOptions {
    /// The controller's `host:port`.
    pub controller: String,
    pub has_tls: bool,
    /// The authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// A user and its password.
    pub login: Option<(String, SecretSource)>,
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
    pub fn is_exact(&self) -> bool {
        self.delivery == Delivery::ExactlyOnce
    }
}

impl Policy {
    /// Its name in the registry's API.
    pub fn api_name(self) -> &'static str {
        match self {
            Self::AllowAny => "AllowAny",
            Self::DenyAll => "DenyAll",
            Self::Backward => "Backward",
            Self::BackwardTransitive => "BackwardTransitive",
            Self::Forward => "Forward",
            Self::ForwardTransitive => "ForwardTransitive",
            Self::Full => "Full",
            Self::FullTransitive => "FullTransitive",
        }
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
