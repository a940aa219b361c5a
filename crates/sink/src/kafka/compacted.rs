//! Creates and checks the two compacted topics that a pipeline keeps for itself.

use tailrace_model::{Code, Error, Result};

use super::client::KafkaContext;
use super::native_admin::NewTopic;
use super::topics::Admin;

#[derive(Clone, Copy)]
pub(super) enum Role {
    State,
    Control,
}

impl Role {
    pub fn topic(self, kafka: &KafkaContext) -> String {
        format!("{}{self}", kafka.own_prefix())
    }

    fn contents(self) -> &'static str {
        match self {
            Self::State => "the checkpoint",
            Self::Control => "a pause or a request",
        }
    }
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::State => "state",
            Self::Control => "control",
        })
    }
}

const REPLICAS: usize = 3;

/// The first is required, and the second holds a table of very many columns. The others let the broker compact the
/// topic often, so that it is quick to read.
const SETTINGS: [(&str, &str); 5] = [
    ("cleanup.policy", "compact"),
    ("max.message.bytes", "8000000"),
    ("min.cleanable.dirty.ratio", "0.1"),
    ("min.compaction.lag.ms", "0"),
    ("segment.bytes", "8388608"),
];

/// What is known of such a topic.
#[derive(Debug, PartialEq)]
pub(super) enum Compacted {
    /// The cluster would create it.
    Missing,
    Exists {
        /// False if the account may not ask for its settings.
        is_known_compacted: bool,
        replicas: usize,
        /// How many it should have on this cluster.
        wanted_replicas: usize,
    },
}

/// The forms to try, best first. Managed clusters refuse some settings, and some prescribe the replication.
fn forms(name: &str, stated: Option<u8>, brokers: usize) -> Vec<NewTopic<'_>> {
    let replication = brokers.clamp(1, REPLICAS).max(stated.map_or(0, usize::from)) as i32;
    let form = |replication, count: usize| {
        let settings = SETTINGS[..count].iter().map(|&(key, value)| (key, value.to_owned())).collect();
        NewTopic { name, partitions: 1, replication, settings }
    };
    let fallback = stated.map_or(-1, i32::from);
    [replication, fallback]
        .into_iter()
        .flat_map(|replication| [5, 4, 2, 1].map(|count| form(replication, count)))
        .collect()
}

/// Creates the topic if it is missing, or with `is_trial` only asks whether it could. Fails if it exists and would
/// not keep its records.
pub(super) fn prepare(admin: &Admin, role: Role, is_trial: bool) -> Result<Compacted> {
    let name = role.topic(&admin.kafka);
    let is_missing = admin.partitions(&name)?.is_none();
    let brokers = admin.brokers(&name)?.len();
    if is_missing {
        admin.create_any(&forms(&name, admin.kafka.options.topics.replication, brokers), is_trial)?;
        return Ok(Compacted::Missing);
    }
    let policy = admin.cleanup_policy(&name)?;
    if let Some(policy) = policy.as_ref().filter(|policy| *policy != "compact") {
        return Err(Error::new(Code::KafkaRefused, format!("the {role} topic `{name}` would lose {}", role.contents()))
            .cause(format_args!("it has cleanup.policy={policy}, so retention deletes records that are still needed"))
            .fix(format!(
                "run: kafka-configs.sh --bootstrap-server {} --alter --topic {name} --add-config cleanup.policy=compact",
                admin.kafka.options.brokers
            )));
    }
    let replicas = admin.describe(std::slice::from_ref(&name))?.get(&name).map_or(0, |found| found.replicas);
    Ok(Compacted::Exists {
        is_known_compacted: policy.is_some(),
        replicas,
        wanted_replicas: brokers.min(REPLICAS),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_as_many_copies_as_the_cluster_allows_up_to_three_and_is_always_compacted() {
        let best = |stated, brokers| forms("t", stated, brokers)[0].replication;
        assert_eq!(
            [best(None, 1), best(None, 2), best(None, 9), best(Some(1), 9), best(Some(5), 9)],
            [1, 2, 3, 3, 5]
        );
        assert!(
            forms("t", None, 3)
                .iter()
                .all(|form| form.settings[0] == ("cleanup.policy", "compact".to_owned()))
        );
    }
}
