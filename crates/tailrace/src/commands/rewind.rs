//! What `state rewind` takes, and what it says.

use chrono::{DateTime, SecondsFormat};
use tailrace_model::{GtidSet, Position};
use tailrace_runtime::{Rewind, RewindTo};

pub(super) fn target(text: &str) -> Result<RewindTo, String> {
    let text = text.trim();
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        return Ok(RewindTo::Time(time.timestamp_micros()));
    }
    if let Some(set) = text.parse::<GtidSet>().ok().filter(|set| !set.is_empty()) {
        let is_all = |gtid: &_| {
            let mut one = GtidSet::default();
            one.insert(gtid);
            one == set
        };
        let only = set.latest().find(is_all);
        return Ok(only.map_or(RewindTo::After(set), RewindTo::Gtid));
    }
    let (file, offset) = text.split_once(':').unwrap_or((text, "4"));
    let is_file = file.rsplit_once('.').is_some_and(|(_, number)| number.parse::<u64>().is_ok());
    match offset.parse() {
        Ok(offset @ Position::FIRST_OFFSET..) if is_file => Ok(RewindTo::Position(Position::new(file, offset))),
        _ => Err("write a time with its offset, as 2024-03-01T08:00:00+08:00; a GTID; or a position, as binlog.000007:4".to_owned()),
    }
}

pub(super) fn report(Rewind { checkpoint, changes, transactions, times, redefined }: &Rewind) -> String {
    let position =
        checkpoint.head.resume.as_ref().map(|resume| resume.position.to_string()).unwrap_or_default();
    let Some(times) = times else { return format!("from {position} on, no captured table has changed") };
    let [first, last] = times.map(|time| {
        DateTime::from_timestamp_micros(time).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Secs, true)
    });
    let mut lines = vec![format!(
        "from {position} on, consumers get twice what was committed from {first} to {last}; transactions: {transactions}"
    )];
    lines.extend(changes.iter().map(|(name, count)| format!("{count:>10}  {name}")));
    if !redefined.is_empty() {
        let names = Vec::from_iter(redefined.iter().map(ToString::to_string)).join(", ");
        lines.push(format!("DDL is followed again, with any repair that it takes, for: {names}"));
    }
    lines.push(
        "a consumer that upserts ends with the same rows; one that counts or sums takes each change twice"
            .to_owned(),
    );
    lines.join("\n")
}
