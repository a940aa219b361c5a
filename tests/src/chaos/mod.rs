//! Seeded faults against real servers, under concurrent writers and DDL. A run is a series of rounds; each
//! has new MySQL servers and a new pipeline, whose snapshot is slowed so that faults fall inside it.

mod round;
pub mod workers;
pub mod workload;

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use fastrand::Rng;
use round::{Broker, Fault, Round};
use tailrace_runtime::failpoints::POINTS;

use crate::{Context, Result, bail};

const FAULTS_IN_ROUND: usize = 25;

/// Every kind of fault at least once, the quick ones more often, in a random order.
fn deck(rng: &mut Rng) -> Vec<Fault> {
    use Fault::*;
    let counts = [
        (Kill, 6),
        (Terminate, 2),
        (Zombie, 2),
        (WipeState, 3),
        (CutMysql, 4),
        (CutKafka, 4),
        (Delay, 3),
        (LateCommits, 3),
        (RestartMysql, 2),
        (Promote, 2),
        (RestartKafka, 1),
        (SilenceMysql, 1),
        (SilenceKafka, 1),
        (DeleteTopic, 2),
        (Hole, 1),
        (ResetBinlog, 1),
    ];
    let mut deck: Vec<_> =
        counts.iter().flat_map(|&(fault, count)| vec![fault; count]).chain(POINTS.map(Point)).collect();
    rng.shuffle(&mut deck);
    deck
}

pub fn run(seed: u64, faults: usize) -> Result<()> {
    let (mut rng, mut broker) = (Rng::with_seed(seed), Broker::start()?);
    let (mut cards, mut done, mut changes) = (Vec::new(), BTreeMap::<Fault, usize>::new(), 0);
    for number in 0.. {
        let left = faults - done.values().sum::<usize>();
        if left == 0 {
            break;
        }
        let has_gtids = number % 3 != 1;
        let partitions = if number % 2 == 0 { 48 } else { 3 };
        let mut round = Round::start(&mut broker, rng.u64(..1 << 32), has_gtids, partitions, None)?;
        let mut story = format!("seed {seed}, round {number}");
        for _ in 0..left.min(FAULTS_IN_ROUND) {
            if !cards.iter().any(|fault| round.allows(*fault)) {
                cards.splice(..0, deck(&mut rng));
            }
            let fault = cards
                .remove(cards.iter().rposition(|fault| round.allows(*fault)).context("no fault applies")?);
            story += &format!(", {fault:?} at {}", UNIX_EPOCH.elapsed()?.as_millis());
            let happened = round.inject(fault).with_context(|| story.clone())?;
            *done.entry(happened).or_default() += 1;
        }
        changes += round.check().flatten().context(story)?;
        eprintln!(
            "round {number} (GTIDs: {has_gtids}, partitions: {partitions}) is whole; {} faults so far",
            done.values().sum::<usize>()
        );
    }
    println!(
        "seed {seed}: {faults} faults and {changes} changes, with none lost, repeated or out of order\n{done:?}"
    );
    Ok(())
}

/// Leaves out each of three safeguards in turn. The check must fail every time.
pub fn sabotage() -> Result<()> {
    let mut broker = Broker::start()?;
    'safeguards: for (safeguard, fault) in
        [("skip-overlay", Fault::Delay), ("skip-visibility", Fault::LateCommits), ("trust-sled", Fault::Kill)]
    {
        for seed in 0..5 {
            let mut round = Round::start(&mut broker, seed, true, 3, Some(safeguard))?;
            let verdict =
                match (0..5).try_for_each(|_| round.inject(fault).map(drop)).and_then(|()| round.check()) {
                    // A start from a stale sled writes changes that do not fit the state topic, and the next start can find that.
                    Err(error)
                        if safeguard == "trust-sled"
                            && format!("{error:#}").contains("error[state-damaged]") =>
                    {
                        Err(error)
                    }
                    outcome => outcome?,
                };
            if let Err(found) = verdict {
                let cause = found.root_cause().to_string();
                println!(
                    "{safeguard}: the check fails, as it must: {}",
                    &cause[..cause.floor_char_boundary(160)]
                );
                continue 'safeguards;
            }
        }
        bail!("the check passes with {safeguard}");
    }
    Ok(())
}
