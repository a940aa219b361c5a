//! Which of the two stored checkpoints a pipeline goes on from: sled's, or the one that the sink stores.

use tailrace_model::{Code, Error, Records, Result, Writes};
use tailrace_state::{Checkpoint, difference};

use crate::context::Sabotage;

pub struct Recovered {
    /// `None` if neither has one.
    pub checkpoint: Option<Checkpoint>,
    /// sled's is damaged, and must be moved away before it gets `unsaved`.
    pub is_local_damaged: bool,
    /// What sled lacks of the checkpoint, and what the sink does.
    pub unsaved: Writes,
    pub unsent: Writes,
}

fn conflict(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::StateConflict, "the local checkpoint and Kafka's disagree").cause(cause).fix(
        "check `sink.brokers` and `name`. To go on from Kafka's, move the state folder away; from the local \
         one, run `tailrace state export --local` and `import`; from nothing, run `tailrace state reset`",
    )
}

/// The later of the two.
pub fn choose(local: Option<Checkpoint>, remote: Option<Checkpoint>) -> Result<Option<Checkpoint>> {
    match (local, remote) {
        (Some(local), None) if local.head.in_kafka => {
            Err(conflict("the state topic is empty, although this pipeline has committed to it"))
        }
        (Some(local), Some(remote)) if local.head.pipeline != remote.head.pipeline => {
            Err(conflict("they belong to two pipelines that have one name"))
        }
        (Some(local), Some(remote)) if local.head.sequence > remote.head.sequence => {
            if local.head.in_kafka {
                let had = local.head.sequence;
                let has = remote.head.sequence;
                return Err(conflict(format_args!("Kafka has checkpoint {has}, and had acknowledged {had}")));
            }
            Ok(Some(local))
        }
        (local, remote) => Ok(remote.or(local)),
    }
}

/// `remote` is `None` if the sink stores no checkpoint. It must have been read after every older producer was fenced.
pub fn recover(
    local: Result<Records>,
    remote: Option<Records>,
    sabotage: Option<Sabotage>,
) -> Result<Recovered> {
    let parse = |records: Records| Checkpoint::from_records(&records).map(|checkpoint| (records, checkpoint));
    let local = local.and_then(parse);
    let remote = if sabotage == Some(Sabotage::TrustSled) { None } else { remote };
    let Some(remote) = remote else {
        let checkpoint = local?.1;
        return Ok(Recovered {
            checkpoint,
            is_local_damaged: false,
            unsaved: Writes::new(),
            unsent: Writes::new(),
        });
    };
    let (remote_records, remote) = parse(remote).map_err(|error| error.at("in the state topic"))?;
    let is_local_damaged =
        remote.is_some() && local.as_ref().is_err_and(|error| error.code() == Code::StateDamaged);
    let (local_records, local) = if is_local_damaged { Default::default() } else { local? };
    if local.is_none() && remote.is_some() {
        tracing::info!("rebuilding the local checkpoint from Kafka");
    }
    let checkpoint = choose(local, remote)?;
    let records = checkpoint.as_ref().map(Checkpoint::to_records).unwrap_or_default();
    let unsaved = difference(&local_records, &records);
    Ok(Recovered { checkpoint, is_local_damaged, unsaved, unsent: difference(&remote_records, &records) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_checkpoint_wins_unless_kafka_has_lost_one() {
        let mut base = Checkpoint::default();
        base.head.pipeline = uuid::Uuid::max();
        let at = |sequence, in_kafka| {
            let mut checkpoint = base.clone();
            (checkpoint.head.sequence, checkpoint.head.in_kafka) = (sequence, in_kafka);
            Some(checkpoint)
        };
        let winner = |local, remote| choose(local, remote).ok().flatten().map(|chosen| chosen.head.sequence);
        assert_eq!(winner(at(3, true), at(5, true)), Some(5));
        assert_eq!(winner(None, at(5, true)), Some(5));
        assert_eq!(winner(at(7, false), at(5, true)), Some(7));
        assert_eq!(winner(at(7, true), at(5, true)), None);
        assert_eq!(winner(at(7, true), None), None);
        assert_eq!(winner(Some(Checkpoint::default()), at(5, true)), None);
    }
}
