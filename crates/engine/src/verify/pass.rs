//! One reading of the topics, the tables and the binlog.

use std::collections::{BTreeMap, HashSet};
use std::hash::BuildHasher;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::quality::RandomState;
use smallvec::SmallVec;
use tailrace_format::imprint::{self, Imprint, Sighting};
use tailrace_model::{Code, Error, Result, Route, Stop, Zone};
use tailrace_mysql::{KeyOrder, TableReader, Visibility, is_chunkable};
use tailrace_sink::{Kafka, ReadBack, ReadFrom};
use tailrace_state::Resume;

use super::judge::{Case, Verdict};
use super::repair::Sent;
use super::spill::{Entry, Fold, Seen, Spill};
use super::subject::Press;
use super::target::Target;
use super::window::{Timing, Window};
use crate::changes::read_changes;
use crate::source::Source;
use crate::{Settings, start};

/// A set of hashes that may hold more than was put in.
pub(super) struct Sieve(Vec<u64>);

impl Sieve {
    pub fn new() -> Self {
        Self(vec![0; 1 << 21])
    }

    pub fn insert(&mut self, hash: u64) {
        self.0[(hash >> 43) as usize] |= 1 << (hash >> 32 & 63);
    }

    fn may_have(&self, hash: u64) -> bool {
        self.0[(hash >> 43) as usize] >> (hash >> 32 & 63) & 1 != 0
    }
}

pub(super) struct Pass<'a> {
    pub settings: &'a Settings,
    pub kafka: &'a Kafka,
    pub zone: Zone,
    pub from: &'a Resume,
    pub targets: &'a [&'a Target],
    pub hasher: &'a RandomState,
    /// If set, only these keys of these tables are compared, and their rows are kept for a repair.
    pub suspects: Option<(&'a Sieve, &'a [bool])>,
}

/// What a pass has learnt besides the entries. Tables are known by their index in `targets`.
#[derive(Default)]
pub(super) struct Facts {
    pub rows: Vec<u64>,
    /// Tables that DDL has changed meanwhile.
    pub altered: HashSet<usize>,
    /// Those among them that have a row which the config does not let through, and why.
    pub refused: HashMap<usize, String>,
    /// Tables whose topic has lost its beginning.
    pub trimmed: HashSet<usize>,
    pub messages: u64,
    pub unreadable: u64,
    /// The offset of the last TRUNCATE of each table in each partition.
    truncated: HashMap<(u32, i32), i64>,
}

/// What has come of reading the tables.
struct Readings {
    rows: Vec<u64>,
    /// DDL may yet explain these.
    failures: Vec<(usize, Error)>,
    windows: HashMap<usize, Window>,
}

/// Takes a table's index, a key, its hash and what is wrong with it.
type Report<'a> = dyn FnMut(&Facts, usize, &str, u64, Verdict<'_>) -> Result<()> + 'a;

impl Pass<'_> {
    pub fn run(&self, source: &mut Source, report: &mut Report<'_>) -> Result<Facts> {
        let spill = || Spill::new(&self.settings.folder, self.hasher);
        let (mut held, mut stored, mut facts, stop) = (spill()?, spill()?, Facts::default(), Stop::default());
        let give_up = |_: &Error| stop.request();
        let (topics, tables) = std::thread::scope(|scope| {
            let topics = scope.spawn(|| self.topics(&mut held, &mut facts, &stop).inspect_err(give_up));
            let tables = self.tables(source, &mut stored, &stop).inspect_err(give_up);
            (topics.join().unwrap_or_else(|_| Err(crate::thread_ended())), tables)
        });
        let Readings { rows, mut failures, windows } = match (topics, tables) {
            (Ok(()), tables) => tables?,
            (Err(error), Err(cause)) if error.code() == Code::Interrupted => return Err(cause),
            (Err(error), _) => return Err(error),
        };
        (facts.rows, facts.altered) = (rows, self.binlog(source, &mut stored, &windows, &mut failures)?);
        for (at, error) in failures.iter().filter(|(_, error)| error.code() == Code::InvalidDate) {
            facts.refused.insert(*at, error.fault(0).what);
            facts.altered.insert(*at);
        }
        if let Some((at, error)) = failures.into_iter().find(|(at, _)| !facts.altered.contains(at)) {
            return Err(error.at(format_args!("reading `{}`", self.targets[at].subject.table.name)));
        }
        Spill::drain(
            &[held, stored],
            &mut Court { pass: self, facts: &facts, cases: HashMap::default(), report },
        )?;
        Ok(facts)
    }

    fn chosen(&self) -> impl Iterator<Item = (usize, &Target)> {
        self.targets
            .iter()
            .copied()
            .enumerate()
            .filter(|(at, _)| self.suspects.is_none_or(|(_, tables)| tables[*at]))
    }

    fn note(
        &self,
        spill: &mut Spill<'_>,
        entry: Entry<'_>,
        imprint: &Imprint,
        key: Option<&[u8]>,
        route: Route,
    ) -> Result<()> {
        let entry = Entry { key: &imprint.key, digest: self.hasher.hash_one(&imprint.row), ..entry };
        let hash = entry.hash(self.hasher);
        match self.suspects {
            None => spill.push(hash, &entry),
            Some((suspects, tables)) if tables[entry.table as usize] && suspects.may_have(hash) => {
                spill.push(hash, &Entry { copy: &Sent::to_json(&imprint.row, key, route), ..entry })
            }
            Some(_) => Ok(()),
        }
    }

    fn topics(&self, spill: &mut Spill<'_>, facts: &mut Facts, stop: &Stop) -> Result<()> {
        let mut topics: BTreeMap<&str, HashMap<String, usize>> = BTreeMap::new();
        for (at, target) in self.chosen() {
            let name = &target.subject.table.name;
            let owners = imprint::owners(name, &self.settings.fill(Settings::DEFAULT_TOPIC, name));
            let owners = owners.into_iter().chain((!target.shares_topic).then(String::new));
            topics.entry(&target.topic).or_default().extend(owners.map(|owner| (owner, at)));
        }
        let (reader, mut imprint) = (self.kafka.reader(None)?, Imprint::default());
        let extents: Vec<_> = topics.keys().map(|topic| reader.extent(topic)).collect::<Result<_>>()?;
        for (extent, owners) in extents.iter().zip(topics.values()) {
            // All before a table's start has been taken back.
            let start = |at: usize, partition: usize| {
                self.targets[at].layout.starts.get(partition).copied().unwrap_or(0)
            };
            let is_trimmed = |at: &usize| {
                extent
                    .partitions
                    .iter()
                    .enumerate()
                    .any(|(partition, offsets)| offsets.start > start(*at, partition))
            };
            facts.trimmed.extend(owners.values().copied().filter(is_trimmed));
            let earliest = |partition| owners.values().map(|&at| start(at, partition)).min().unwrap_or(0);
            let earliest: Vec<_> = (0..extent.partitions.len()).map(earliest).collect();
            let _ = reader.read(extent, ReadFrom::Start, &mut |message| {
                let mut outcome = stop.check(Duration::ZERO);
                let (partition, offset, time) = (message.partition, message.offset, message.time);
                if earliest.get(partition as usize) > Some(&offset) {
                    return outcome.map(ControlFlow::Continue);
                }
                let read = imprint::read(
                    &self.settings.format,
                    message.key,
                    message.value,
                    &mut |owner, sighting| {
                        let Some(&at) =
                            owners.get(owner).filter(|&&at| offset >= start(at, partition as usize))
                        else {
                            return;
                        };
                        let Sighting::Change { before, after } = sighting else {
                            facts.truncated.insert((at as u32, partition), offset);
                            return;
                        };
                        for (row, exists) in [(before, false), (after, true)] {
                            let imprinter = &self.targets[at].subject.imprinter;
                            let Some(row) = row.filter(|row| outcome.is_ok() && imprinter.is_own(row)) else {
                                continue;
                            };
                            imprinter.imprint(&row, message.key, &mut imprint);
                            let entry = Entry {
                                table: at as u32,
                                exists,
                                partition,
                                offset,
                                time,
                                ..Entry::default()
                            };
                            outcome = self.note(spill, entry, &imprint, message.key, Route::Hash(partition));
                        }
                    },
                );
                facts.messages += 1;
                facts.unreadable += u64::from(read.is_err());
                if read.is_err() && facts.unreadable <= 10 && self.suspects.is_none() {
                    message.warn_of_envelope();
                }
                outcome.map(ControlFlow::Continue)
            })?;
        }
        Ok(())
    }

    fn tables(&self, source: &mut Source, spill: &mut Spill<'_>, stop: &Stop) -> Result<Readings> {
        let (server, mut press) = (source.server.clone(), Press::new(self.settings, self.zone));
        let since = Visibility { position: self.from.position.clone(), gtids: self.from.gtids.clone() };
        let mut passed = crate::scan::DdlIndex::default();
        while !server.shows(&mut source.connection, &since, passed.transactions)? {
            stop.sleep(Duration::from_millis(20))?;
            passed.extend(source, start::dump_from(self.from))?;
        }
        let (limits, mut rows, mut failures) =
            (&self.settings.snapshot, vec![0; self.targets.len()], Vec::new());
        let (began, mut total, mut logged_at) = (Instant::now(), 0, Instant::now());
        let (outer, mut windows) = (source.stop.clone(), HashMap::default());
        for (at, Target { subject, is_still, has_key, .. }) in self.chosen() {
            let descending = KeyOrder::directions(&mut source.connection, &subject.table)?;
            let reader = TableReader::new(
                subject.table.clone(),
                &descending,
                self.settings.zone,
                &mut source.charsets(),
            )?;
            let entry = Entry { table: at as u32, seen: Seen::Table, exists: true, ..Entry::default() };
            let chunk_rows = limits.chunk_rows.min(limits.rows_per_second.unwrap_or(u64::MAX));
            let is_counted = *is_still && !has_key && !is_chunkable(&subject.table);
            let mut window = is_counted.then(|| Window::open(source, &reader)).transpose()?;
            let outcome = reader.read_all(
                &mut source.connection,
                chunk_rows,
                |page| {
                    window.iter_mut().for_each(|window| window.close(&server));
                    for row in page.rows(subject.table.columns.len()) {
                        // Only a repair needs the key and the route of the row's message.
                        match press.imprint(subject, row)?.filter(|_| self.suspects.is_none()) {
                            Some(imprint) => self.note(spill, entry, imprint, None, Route::ByKey)?,
                            None => press.row(subject, row, &mut |imprint, message| {
                                self.note(spill, entry, imprint, message.key, message.route)
                            })?,
                        }
                        rows[at] += 1;
                    }
                    if logged_at.elapsed().as_secs() >= 5 {
                        tracing::info!("reading `{}`: {} rows", subject.table.name, rows[at]);
                        logged_at = Instant::now();
                    }
                    stop.check(Duration::ZERO).and(outer.check(Duration::ZERO))
                },
                |count| {
                    total += count;
                    stop.sleep(limits.time_for(total).saturating_sub(began.elapsed()))
                },
            );
            window.iter_mut().for_each(|window| window.close(&server));
            windows.extend(window.map(|window| (at, window)));
            match outcome {
                Err(error)
                    if matches!(error.code(), Code::MysqlQuery | Code::SchemaUnknown | Code::InvalidDate) =>
                {
                    failures.push((at, error));
                    source.connection = server.another_connection(&source.stop)?;
                }
                other => other?,
            }
        }
        Ok(Readings { rows, failures, windows })
    }

    /// Notes every version that a row has had from the checkpoint until after both other readings.
    fn binlog(
        &self,
        source: &mut Source,
        spill: &mut Spill<'_>,
        windows: &HashMap<usize, Window>,
        failures: &mut Vec<(usize, Error)>,
    ) -> Result<HashSet<usize>> {
        let tables: Vec<_> = self.targets.iter().map(|target| target.subject.table.clone()).collect();
        let (head, mut press) = (source.head()?, Press::new(self.settings, self.zone));
        read_changes(
            source.twin()?,
            &tables,
            (start::dump_from(self.from), &head),
            &mut |at, change, origin| {
                let timing = windows.get(&at).map_or(Timing::Unknown, |window| window.timing(origin));
                let mut sights = [None, None];
                for (sight, row) in sights.iter_mut().zip(change.images()) {
                    let Some(row) = row else { continue };
                    let pressed =
                        press.row(&self.targets[at].subject, row, &mut |Imprint { key, row }, message| {
                            *sight = Some((
                                Imprint { key: key.clone(), row: row.clone() },
                                message.key.map(<[u8]>::to_vec),
                                message.route,
                            ));
                            Ok(())
                        });
                    match pressed {
                        Err(error) if error.code() == Code::InvalidDate => {
                            failures.extend(
                                failures.iter().all(|(other, _)| *other != at).then_some((at, error)),
                            );
                        }
                        other => other?,
                    }
                }
                let keeps_key = matches!(&sights, [Some(before), Some(after)] if before.0.key == after.0.key);
                let (seen, order): (_, &[_]) = match timing {
                    Timing::After => return Ok(()),
                    // The change is undone in the table's rows.
                    Timing::Before => (Seen::Table, &[(0, true), (1, false)]),
                    Timing::Unknown if keeps_key => (Seen::Binlog, &[(0, true), (1, true)]),
                    Timing::Unknown => (Seen::Binlog, &[(0, true), (0, false), (1, false), (1, true)]),
                };
                for &(which, exists) in order {
                    let Some((imprint, key, route)) = &sights[which] else { continue };
                    let entry = Entry { table: at as u32, seen, exists, ..Entry::default() };
                    self.note(spill, entry, imprint, key.as_deref(), *route)?;
                }
                Ok(())
            },
        )
        .map(|unlogged| unlogged.altered)
    }
}

struct Court<'a, 'r> {
    pass: &'a Pass<'a>,
    facts: &'a Facts,
    /// By the key and then the table's index.
    cases: HashMap<SmallVec<[u8; 32]>, Case>,
    report: &'a mut Report<'r>,
}

impl Fold for Court<'_, '_> {
    fn add(&mut self, entry: Entry<'_>) {
        let truncated = &self.facts.truncated;
        if entry.seen == Seen::Topic
            && truncated.get(&(entry.table, entry.partition)).is_some_and(|at| entry.offset < *at)
        {
            return;
        }
        let mut key = SmallVec::from_slice(entry.key);
        key.extend_from_slice(&entry.table.to_le_bytes());
        self.cases.entry(key).or_default().add(&entry);
    }

    fn flush(&mut self) -> Result<()> {
        for (key, case) in self.cases.drain() {
            let Some((key, table)) = key.split_last_chunk() else { continue };
            let table = u32::from_le_bytes(*table);
            let target = self.pass.targets[table as usize];
            let verdict = if target.has_key {
                case.verdict(target.is_still, target.has_own_key)
            } else {
                case.count_verdict(target.is_still)
            };
            if let Some(verdict) = verdict.filter(|_| !self.facts.altered.contains(&(table as usize))) {
                let hash = Entry { table, key, ..Entry::default() }.hash(self.pass.hasher);
                (self.report)(self.facts, table as usize, &String::from_utf8_lossy(key), hash, verdict)?;
            }
        }
        Ok(())
    }
}
