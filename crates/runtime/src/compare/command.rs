//! The steps of a comparison.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use tailrace_core::{Source, Startup, start};
use tailrace_model::{Result, Stop, TableName};
use tailrace_sink::{Kafka, Output, Partitioner, TopicReader};

use super::judge::{Judge, differences};
use super::ledger::{Arrival, Ledger, Store};
use super::live::Live;
use super::report::{Comparison, Kind};
use super::sample::Sample;
use super::shadow::{Shadow, failed};
use crate::mysql_source::Hosts;
use crate::settings::Settings;
use crate::system::unix_seconds;

const ROUND: Duration = Duration::from_millis(200);

pub struct Stretch {
    /// `None` is the present.
    pub from: Option<Startup>,
    /// How long the binlog is followed.
    pub time: Duration,
    /// How long the other program may bring nothing nearer to the stretch's end, before what it lacks counts as missing.
    pub patience: Duration,
    /// Further topics of that program.
    pub topics: Vec<String>,
}

/// It writes only to a temporary folder. `progress` gets a line to show, many times a second.
pub fn compare(settings: &Settings, stretch: &Stretch, progress: &dyn Fn(String)) -> Result<Comparison> {
    let Output::Kafka(options) = &settings.output else { return Err(Settings::needs_kafka("`compare`")) };
    let reader = Kafka::new(&settings.name, options, &Stop::default()).group_reader(None)?;
    let mut topics =
        BTreeSet::from_iter(their_topics(settings, &reader)?.into_iter().chain(stretch.topics.clone()));

    let mut source = Hosts::of(settings).any()?;
    let startup = stretch.from.clone().map_or_else(|| source.head().map(Startup::Position), Ok)?;
    let point = start::point(&startup, &mut source)?;
    let began =
        start::next_commit_time(&mut source, &point)?.map_or(unix_seconds() * 1000, |time| time / 1000);
    drop(source);
    let home = settings.folder.parent().unwrap_or(&settings.folder);
    let folder = std::fs::create_dir_all(home).and_then(|()| tempfile::tempdir_in(home)).map_err(failed)?;
    let shadow = Shadow::new(settings, folder.path());
    let is_cut = matches!(startup, Startup::Handover(_) | Startup::After(_));
    let checkpoint = shadow.run(settings, startup, stretch.time, progress)?;
    let ended = (unix_seconds() + 1) * 1000;

    // A point inside a transaction, or one by GTIDs, has no position that comes just before its first message.
    let first = shadow.samples()?.next().transpose()?.and_then(|sample| sample.position()).filter(|_| is_cut);
    let from = first.unwrap_or(point.position);
    let to = checkpoint.head.resume.as_ref().map_or(from.clone(), |resume| resume.position.clone());
    let mut judge = Judge::new(settings, &checkpoint);
    let existing = BTreeSet::from_iter(reader.topics()?);
    topics.extend(judge.topics().filter(|topic| existing.contains(*topic)).cloned().chain(shadow.topics()));
    let mut live =
        Live::new(reader, shadow.reading()?, Partitioner::of(options)?, from.clone()..to.clone(), began);
    topics.into_iter().try_for_each(|topic| live.watch(topic))?;

    let store = Store::new(folder.path())?;
    let mut ledger = store.ledger()?;
    for (sample, count) in shadow.samples()?.zip(1..) {
        ledger.expect(&live.placed(sample?))?;
        progress(format!("indexing Tailrace's messages: {count}"));
    }
    let mut neared_at = Instant::now();
    loop {
        // One more round reads the partitions in which nothing was awaited.
        let is_last = ledger.awaited == 0 || neared_at.elapsed() > stretch.patience;
        live.read(&mut |sample, side| {
            let mut is_nearer = side.map_or(sample.made.is_some_and(|made| made < ended), Ordering::is_le);
            if side.is_none_or(Ordering::is_eq) {
                // Rows of the first event may lie before a point inside it.
                let is_inside = side.is_some() && !(is_cut && sample.position().is_none_or(|at| at == from));
                match ledger.receive(&sample, is_inside)? {
                    Arrival::Awaited => is_nearer = true,
                    Arrival::Repeated if sample.place().is_some() => judge.single(Kind::Repeated, &sample),
                    _ => {}
                }
            }
            if is_nearer {
                neared_at = Instant::now();
            }
            progress(format!("reading the topics; messages still awaited: {}", ledger.awaited));
            Ok(())
        })?;
        if is_last {
            break;
        }
        progress(format!("waiting for the other program; messages still awaited: {}", ledger.awaited));
        std::thread::sleep(ROUND);
    }
    settle(
        shadow.samples()?.map(|sample| sample.map(|sample| live.placed(sample))),
        &mut ledger,
        &mut judge,
        progress,
    )?;
    Ok(Comparison { from, to, tables: judge.tables })
}

/// The topics that are named as Debezium names those of its tables.
fn their_topics(settings: &Settings, reader: &TopicReader) -> Result<Vec<String>> {
    let prefix = format!("{}.", settings.prefix);
    let is_notice = |topic: &String| {
        settings.notice_topics().any(|(_, own)| *topic == settings.topic_of(own, &TableName::new("", "")).0)
    };
    let is_theirs = |topic: &String| {
        topic.starts_with(&prefix) && !is_notice(topic) && Some(topic) != settings.signal_topic.as_ref()
    };
    Ok(reader.topics()?.into_iter().filter(is_theirs).collect())
}

/// Judges each of Tailrace's messages, and then the live ones that are left.
fn settle(
    ours: impl Iterator<Item = Result<Sample>>,
    ledger: &mut Ledger<'_>,
    judge: &mut Judge<'_>,
    progress: &dyn Fn(String),
) -> Result<()> {
    let mut span = ledger.span()?;
    let lies_within = |live: &Sample, span: &Option<RangeInclusive<i64>>| {
        live.stored
            .zip(span.as_ref())
            .is_some_and(|((_, time), span)| *span.start() < time && time < *span.end())
    };
    for (sample, count) in ours.zip(1..) {
        let sample = sample?;
        progress(format!("judging Tailrace's messages: {count}"));
        if ledger.take_equal(&sample)? {
            judge.counts(&sample).equal += 1;
            continue;
        }
        let distance = |live: &Sample, is_inside: bool| {
            let is_same_change = sample.place().zip(live.place()).is_none_or(|(own, other)| own == other)
                || sample.fields.get("data").is_some_and(|data| live.fields.get("data") == Some(data));
            let is_akin = sample.place().is_some()
                || sample.row_key() == live.row_key()
                || sample.fields == live.fields
                || is_inside;
            (is_same_change && is_akin && judge.are_related(&sample, live))
                .then(|| differences(&sample, live).len())
        };
        let Some(live) = ledger.take_nearest(&sample, distance)? else {
            judge.single(Kind::Missing, &sample);
            continue;
        };
        if let (true, Some((_, time))) = (judge.pair(&sample, &live), live.stored) {
            span = Some(span.map_or(time..=time, |span| time.min(*span.start())..=time.max(*span.end())));
        }
    }
    ledger.each_stray(|live, is_inside| {
        if is_inside || lies_within(&live, &span) {
            judge.single(Kind::Extra, &live);
        }
    })
}
