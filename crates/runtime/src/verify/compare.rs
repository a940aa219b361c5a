//! One reading of the topics, the tables and the binlog.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::quality::RandomState;
use smallvec::SmallVec;
use tailrace_binlog::catalog::Catalog;
use tailrace_core::log::ChangeDecoder;
use tailrace_core::reads::{Locking, Passed, WholeRows, await_visibility, select_whole};
use tailrace_core::repair::{RowCanonicalizer, TopicEntry, TopicSummary, read_topics};
use tailrace_core::row_filter::RowFilter;
use tailrace_core::{CascadeReach, Context, KeyRange, Page, Source, TableRead};
use tailrace_format::canonical::CanonicalRow;
use tailrace_model::{Code, Error, Key, Origin, Position, Result, Stop, TableName, Zone};
use tailrace_state::Resume;

use super::history::{KeyHistory, Kind, Verdict};
use super::spill::{Entry, Fold, Seen, Spill};
use super::target::Target;
use crate::settings::Settings;
use crate::system::thread_ended;

const PAGE_BYTES: usize = 256 << 10;
const LOG_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Comparison<'a> {
    settings: &'a Settings,
    zone: Zone,
    from: &'a Resume,
    catalog: &'a Catalog,
    targets: &'a [Target],
    hasher: RandomState,
    /// Ends one of the two readings if the other fails.
    stop: Stop,
}

/// What a comparison has learnt besides the differences. Tables are known by their index in `targets`.
#[derive(Default)]
pub(super) struct Facts {
    pub rows: Vec<u64>,
    /// Tables that DDL has changed meanwhile, or that are refused.
    pub altered: BTreeSet<usize>,
    /// Tables that have a row which the config does not let through, and why.
    pub refused: HashMap<usize, String>,
    pub topics: TopicSummary,
    /// The tables that foreign keys may have changed meanwhile, which the binlog does not show.
    pub cascaded: BTreeSet<TableName>,
    /// Where the binlog ended after both other readings.
    pub head: Option<Position>,
    /// The offset of the last TRUNCATE of each table in each partition.
    truncated: HashMap<(u32, i32), i64>,
    /// The reads that have failed. DDL may yet explain them.
    failures: Vec<(usize, Error)>,
    windows: HashMap<usize, Window>,
}

/// Where in the binlog a table with no key was read. Its rows can only be counted, so to count them as they were at the
/// checkpoint, each change since must be known to lie before that read or after it.
struct Window {
    locked_at: Option<Position>,
    head: Position,
}

enum Timing {
    Before,
    Unknown,
    After,
}

impl Window {
    fn timing(&self, origin: &Origin<'_>) -> Timing {
        let start = Position::new(origin.file, origin.start);
        match &self.locked_at {
            Some(locked_at) if start < *locked_at => Timing::Before,
            _ if start >= self.head => Timing::After,
            _ => Timing::Unknown,
        }
    }
}

/// Takes a table's index, a key, and what is wrong with it.
type Report<'a> = dyn FnMut(usize, &str, Verdict, &Facts) -> Result<()> + 'a;

impl<'a> Comparison<'a> {
    pub fn new(
        settings: &'a Settings,
        zone: Zone,
        from: &'a Resume,
        catalog: &'a Catalog,
        targets: &'a [Target],
    ) -> Self {
        Self { settings, zone, from, catalog, targets, hasher: RandomState::default(), stop: Stop::default() }
    }

    pub fn run(&self, source: &mut dyn Source, report: &mut Report<'_>) -> Result<Facts> {
        let context = source.context().clone();
        let mut held = Spill::new(&self.settings.folder, &self.hasher)?;
        let mut stored = Spill::new(&self.settings.folder, &self.hasher)?;
        let mut facts = Facts { rows: vec![0; self.targets.len()], ..Facts::default() };
        let mut truncated = HashMap::default();
        let give_up = |_: &Error| self.stop.request();
        let (topics, tables) = std::thread::scope(|scope| {
            let topics =
                scope.spawn(|| self.read_topics(&context, &mut held, &mut truncated).inspect_err(give_up));
            let tables = self.read_tables(source, &mut stored, &mut facts).inspect_err(give_up);
            (topics.join().unwrap_or_else(|_| Err(thread_ended())), tables)
        });
        facts.topics = match topics {
            Err(error) if error.code() != Code::Interrupted => return Err(error),
            topics => tables.and(topics)?,
        };
        facts.truncated = truncated;
        self.read_binlog(source, &mut stored, &mut facts)?;
        for (at, error) in std::mem::take(&mut facts.failures) {
            if error.code() == Code::InvalidDate {
                facts.refused.insert(at, error.report(0).what);
                facts.altered.insert(at);
            } else if !facts.altered.contains(&at) {
                return Err(error.at(format_args!("reading `{}`", self.targets[at].compared.table.name)));
            }
        }
        let mut comparer =
            Comparer { targets: self.targets, facts: &facts, histories: HashMap::default(), report };
        Spill::drain(&[held, stored], &mut comparer)?;
        Ok(facts)
    }

    fn note(&self, spill: &mut Spill<'_>, at: usize, entry: Entry<'_>, row: &CanonicalRow) -> Result<()> {
        let entry =
            Entry { table: at as u32, key: &row.key, digest: self.hasher.hash_one(&row.row), ..entry };
        spill.push(entry.hash(&self.hasher), &entry)
    }

    fn read_topics(
        &self,
        context: &Context,
        spill: &mut Spill<'_>,
        truncated: &mut HashMap<(u32, i32), i64>,
    ) -> Result<TopicSummary> {
        let Some(reader) = self.settings.reader(&self.stop)? else {
            return Ok(TopicSummary::default());
        };
        let tables: Vec<_> = self.targets.iter().map(|target| Arc::clone(&target.compared)).collect();
        read_topics(context, &*reader, &tables, &[], &mut |at, entry, message| {
            self.stop.check(Duration::ZERO)?;
            let TopicEntry::Row { row, exists } = entry else {
                truncated.insert((at as u32, message.partition), message.offset);
                return Ok(());
            };
            let entry = Entry {
                exists,
                partition: message.partition,
                offset: message.offset,
                time: message.time,
                ..Entry::default()
            };
            self.note(spill, at, entry, row)
        })
    }

    fn read_tables(&self, source: &mut dyn Source, spill: &mut Spill<'_>, facts: &mut Facts) -> Result<()> {
        await_visibility(source, &self.from.visibility(), &Passed::Scanned)?;
        let mut canonicalizer = RowCanonicalizer::new(source.context(), self.zone);
        let mut logged_at = Instant::now();
        for (at, target) in self.targets.iter().enumerate() {
            let table = &target.compared.table;
            let rows = &mut facts.rows[at];
            // The reading connection is busy while its rows are judged.
            let mut filter = RowFilter::of(source, table)?
                .map(|filter| source.new_connection().map(|own| (filter, own)))
                .transpose()?;
            let outcome = self.read_table(target, source, &mut |page| {
                for row in page.rows.rows(table.columns.len()) {
                    if let Some((filter, source)) = &mut filter
                        && !filter.passes(row, &mut **source)?
                    {
                        continue;
                    }
                    let entry = Entry { seen: Seen::Table, exists: true, ..Entry::default() };
                    self.note(spill, at, entry, canonicalizer.canonical(&target.compared, row)?)?;
                    *rows += 1;
                }
                if logged_at.elapsed() >= LOG_EVERY {
                    tracing::info!("reading `{}`: {rows} rows", table.name);
                    logged_at = Instant::now();
                }
                self.stop.check(Duration::ZERO)
            });
            match outcome {
                Ok(window) => facts.windows.extend(window.map(|window| (at, window))),
                Err(error)
                    if matches!(error.code(), Code::MysqlQuery | Code::SchemaUnknown | Code::InvalidDate) =>
                {
                    facts.failures.push((at, error))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Hands over every row, in short statements if the table has a key. They see no single point in time.
    fn read_table(
        &self,
        target: &Target,
        source: &mut dyn Source,
        take: &mut dyn FnMut(&Page) -> Result<()>,
    ) -> Result<Option<Window>> {
        let table = &target.compared.table;
        let read = TableRead::new(table.clone(), source.key_directions(table)?);
        if !table.is_chunkable() {
            let is_counted = target.is_aside && !target.compared.has_key;
            let mut window = None;
            let locking = if is_counted { Locking::IfPossible } else { Locking::Never };
            select_whole(source, &read, locking, &mut |news| match news {
                WholeRows::Opened { locked_at, head } => {
                    window = is_counted.then_some(Window { locked_at, head });
                    Ok(())
                }
                WholeRows::Page(page) => take(page),
            })?;
            return Ok(window);
        }
        let limits = &self.settings.snapshot;
        let limit = limits.chunk_rows.min(limits.rows_per_second.unwrap_or(u64::MAX));
        let key = table.key();
        let mut page = Page::default();
        let mut last = None;
        loop {
            let began = Instant::now();
            let after = last.clone();
            let mut count = 0;
            source.select(
                &read,
                Some(KeyRange { after: after.as_ref(), through: None, limit }),
                &mut |cursor| loop {
                    page.rows.clear();
                    page.lossy.clear();
                    let has_ended = cursor.fill(&mut page, u64::MAX, PAGE_BYTES)?;
                    let mut rows = page.rows.rows(table.columns.len());
                    count += rows.len() as u64;
                    last = rows.next_back().map(|row| Key::of(row, &key)).or(last.take());
                    take(&page)?;
                    if has_ended {
                        return Ok(());
                    }
                },
            )?;
            // DDL would wait with a rest inside the statement.
            source.sleep(limits.time_for(count).saturating_sub(began.elapsed()))?;
            self.stop.check(Duration::ZERO)?;
            if count < limit {
                return Ok(None);
            }
        }
    }

    /// Notes every version that a row has had from the checkpoint until after both other readings.
    fn read_binlog(&self, source: &mut dyn Source, spill: &mut Spill<'_>, facts: &mut Facts) -> Result<()> {
        let mut reach = CascadeReach::new(self.catalog, source.context());
        let mut tables: Vec<_> = self.targets.iter().map(|target| target.compared.table.clone()).collect();
        tables.extend(reach.parents.iter().cloned());
        let mut decoder = ChangeDecoder::new(tables.clone());
        let mut canonicalizer = RowCanonicalizer::new(source.context(), self.zone);
        let head = source.head()?;
        let own_tables = &tables[..self.targets.len()];
        let mut filters: Vec<_> =
            own_tables.iter().map(|table| RowFilter::of(source, table)).collect::<Result<_>>()?;
        let mut judge = filters.iter().any(Option::is_some).then(|| source.new_connection()).transpose()?;
        decoder.read(source, self.from.dump_from(), &head, &mut |at, change, origin| {
            reach.note(&tables[at], change);
            if at >= self.targets.len() {
                return Ok(());
            }
            let narrowed = match (&mut filters[at], &mut judge) {
                (Some(filter), Some(judge)) => filter.narrow(change, &mut **judge)?,
                _ => Some(change),
            };
            let Some(change) = narrowed else { return Ok(()) };
            let mut images = [None, None];
            for (image, row) in images.iter_mut().zip(change.images()) {
                match row
                    .map(|row| canonicalizer.canonical(&self.targets[at].compared, row).cloned())
                    .transpose()
                {
                    Err(error) if error.code() == Code::InvalidDate => {
                        if facts.failures.iter().all(|(other, _)| *other != at) {
                            facts.failures.push((at, error));
                        }
                    }
                    other => *image = other?,
                }
            }
            let keeps_key = matches!(&images, [Some(before), Some(after)] if before.key == after.key);
            // Which image, and whether its row exists.
            let (seen, order): (_, &[_]) =
                match facts.windows.get(&at).map_or(Timing::Unknown, |window| window.timing(origin)) {
                    Timing::After => return Ok(()),
                    // The change is undone in the table's rows.
                    Timing::Before => (Seen::Table, &[(0, true), (1, false)]),
                    Timing::Unknown if keeps_key => (Seen::Binlog, &[(0, true), (1, true)]),
                    Timing::Unknown => (Seen::Binlog, &[(0, true), (0, false), (1, false), (1, true)]),
                };
            for &(which, exists) in order {
                if let Some(row) = &images[which] {
                    self.note(spill, at, Entry { seen, exists, ..Entry::default() }, row)?;
                }
            }
            Ok(())
        })?;
        facts.altered = decoder.altered;
        facts.cascaded = reach.reached;
        facts.head = Some(head);
        Ok(())
    }
}

struct Comparer<'a, 'r> {
    targets: &'a [Target],
    facts: &'a Facts,
    /// By the key and then the table's index.
    histories: HashMap<SmallVec<[u8; 32]>, KeyHistory>,
    report: &'a mut Report<'r>,
}

impl Fold for Comparer<'_, '_> {
    fn add(&mut self, entry: Entry<'_>) {
        let truncated = self.facts.truncated.get(&(entry.table, entry.partition));
        if entry.seen == Seen::Topic && truncated.is_some_and(|at| entry.offset < *at) {
            return;
        }
        let mut key = SmallVec::from_slice(entry.key);
        key.extend_from_slice(&entry.table.to_le_bytes());
        self.histories.entry(key).or_default().add(&entry);
    }

    fn flush(&mut self) -> Result<()> {
        for (key, history) in self.histories.drain() {
            let Some((key, table)) = key.split_last_chunk() else { continue };
            let at = u32::from_le_bytes(*table) as usize;
            let Target { compared, is_aside, .. } = &self.targets[at];
            let verdict = if key.starts_with(&CanonicalRow::OLD_ROW) {
                history.compare_counts().filter(|verdict| verdict.kind == Kind::Extra)
            } else if key.first() == Some(&CanonicalRow::OLD_KEY) {
                history.compare(true, true)
            } else if !compared.has_key {
                history.compare_counts()
            } else if compared.keeps_partitions && history.has_strays() {
                Some(Verdict { kind: Kind::Split, rows: 1 })
            } else {
                history.compare(*is_aside, compared.has_own_key)
            };
            if let Some(verdict) = verdict
                && !self.facts.altered.contains(&at)
            {
                (self.report)(at, &String::from_utf8_lossy(key), verdict, self.facts)?;
            }
        }
        Ok(())
    }
}
