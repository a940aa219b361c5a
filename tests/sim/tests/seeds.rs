//! A quick round of the simulator. `make sim` runs a long one.

use tailrace_core::Sabotage;
use tailrace_sim::{run, run_with};

fn passes(seeds: impl IntoIterator<Item = u64>) {
    for seed in seeds {
        run(seed, None).unwrap_or_else(|failure| panic!("{failure}"));
    }
}

#[test]
fn the_first_seeds_pass() {
    passes(1..=100);
}

/// A change to the models changes what a seed does, so these show less than a test on real servers does.
#[test]
fn seeds_that_have_found_a_fault_pass() {
    // A topic was left out while it was being cleared.
    passes([958]);
    // A gap in the binlog came while a topic was being cleared.
    passes([747, 2295, 201_943]);
    // A table failed while its topic was being cleared.
    passes([203_741]);
    // A start found the server still committing what it had sent.
    passes([600_955]);
    // An adoption came between the drop of a table and its creation.
    passes([2058]);
    // An inspection showed a table that the stream had dropped since.
    passes([373]);
    // A table was added to the config while the stream was yet to create it.
    passes([1110, 1558]);
    // Rows of a first snapshot left before a crash, at least once, and then went with no row events.
    passes([51_134]);
    // Cascades and repairs.
    passes([101, 129, 457, 667, 931, 1321, 1333, 1739]);
}

#[test]
fn one_seed_gives_one_trace() {
    let summaries = || Vec::from_iter((1..=20).map(|seed| run(seed, None).unwrap()));
    let first = summaries();
    assert_eq!(first, summaries());
    assert!(first.windows(2).all(|pair| pair[0].trace != pair[1].trace));
}

#[test]
fn rows_that_are_encoded_ahead_change_no_trace() {
    let mut events = 0;
    for seed in 1..=20 {
        let [plain, ahead] = [false, true].map(|encodes_ahead| run_with(seed, None, encodes_ahead).unwrap());
        assert_eq!((plain.trace, plain.encoded_ahead), (ahead.trace, 0), "seed {seed}");
        events += ahead.encoded_ahead;
    }
    assert!(events > 200, "{events}");
}

#[test]
fn each_step_that_is_left_out_is_missed_within_100_seeds() {
    for (sabotage, name) in Sabotage::ALL {
        // Only a wrong message or a wrong row counts.
        let is_caught = |seed| run(seed, Some(sabotage)).is_err_and(|failure| failure.what.contains(" hold"));
        assert!((1..=100).any(is_caught), "{name}");
    }
}
