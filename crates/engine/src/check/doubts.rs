//! What `check` and a start both look for.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use tailrace_binlog::catalog::Catalog;
use tailrace_model::{
    Column, ColumnType, Error, Result, Table, TableFilter, TableName, Warning, WarningKind,
    is_system_database, pattern, span,
};
use tailrace_mysql::{BinlogFilter, Retention, is_chunkable};
use tailrace_sink::Sink;
use tailrace_state::SetAside;

use crate::Settings;
use crate::publish::plans;
use crate::source::Source;

const DAY: u64 = 86_400;
/// A slow snapshot's rows and bytes each second.
const SLOW: (u64, u64) = (50_000, 20 << 20);

/// A sentence for each of the config's patterns that matches nothing. A misspelt one leaves a table out, or
/// in the open.
pub(crate) fn unmatched(settings: &Settings, source: &Source, catalog: &Catalog) -> Vec<String> {
    let TableFilter { databases, tables, exclude_tables, .. } = &source.filter;
    let names = |keeps: &dyn Fn(&TableName) -> bool| {
        catalog.tables.keys().filter(|name| keeps(name)).map(TableName::to_string).collect::<Vec<_>>()
    };
    let mut found = Vec::new();
    let mut look = |key: &str, patterns: &[String], kind: &str, names: &dyn Fn() -> Vec<String>| {
        let names = if patterns.is_empty() { return } else { names() };
        let is_idle = |pattern: &&String| {
            // The catalog does not list the system's tables.
            !is_system_database(pattern.split('.').next().unwrap_or_default())
                && !names.iter().any(|name| source.filter.matches(pattern, name))
        };
        found.extend(
            patterns
                .iter()
                .filter(is_idle)
                .map(|pattern| format!("`{pattern}` in `{key}` matches no {kind}")),
        );
    };
    look("source.databases", databases, "database", &|| catalog.databases.keys().cloned().collect());
    let kind = if databases.is_empty() { "table" } else { "table in `source.databases`" };
    look("source.tables", tables, kind, &|| names(&|name| source.filter.captures_database(&name.db)));
    look("source.exclude_tables", exclude_tables, "table", &|| names(&|_| true));
    let captured =
        if settings.rules.is_empty() { Vec::new() } else { names(&|name| source.filter.captures(name)) };
    for rule in settings.rules.iter().filter(|rule| !rule.optional) {
        let ignores_case = source.filter.ignore_case || rule.hides();
        let idle = rule
            .tables
            .iter()
            .filter(|idle| !captured.iter().any(|name| pattern::matches(idle, name, ignores_case)));
        found.extend(idle.map(|idle| format!("`{idle}` in `[[rules]]` matches no captured table")));
    }
    found
}

/// An error for each captured table that `counts` chooses and the account may not read whole. That includes those that
/// the config names in full, and the server does not show.
pub(crate) fn denials(
    source: &mut Source,
    catalog: &Catalog,
    counts: impl Fn(&TableName) -> bool,
) -> Result<Vec<Error>> {
    let literals = source.filter.tables.iter().filter_map(|pattern| pattern::literal(pattern));
    let named = literals.filter_map(|full| {
        full.split_once('.').map(|(db, table)| source.server.dialect.table_name(db, table))
    });
    // An expression ignores case.
    let shown: HashSet<_> = catalog.tables.keys().map(|name| name.to_string().to_lowercase()).collect();
    let unseen = named.filter(|name| !shown.contains(&name.to_string().to_lowercase()));
    let names: BTreeSet<_> = unseen
        .chain(catalog.tables.keys().cloned())
        .filter(|name| source.filter.captures(name) && counts(name))
        .collect();
    names.iter().filter_map(|name| source.denial(name).transpose()).collect()
}

/// The ways in which changes could pass unseen on this server.
pub(crate) fn of_source(source: &mut Source) -> Result<Vec<Warning>> {
    let hidden = source.hiding_databases()?.into_iter().map(|db| {
        let text = format!(
            "the account may not see every table in `{db}`, so it misses any other until that changes; grant SELECT on the \
             database, or name each table in `source.tables`"
        );
        Warning::pipeline(WarningKind::HiddenTables, text)
    });
    let mut warnings: Vec<_> = hidden.collect();
    if let Some(option) = BinlogFilter::read(&source.server, &mut source.connection)?.option() {
        let text = format!(
            "the server runs with {option}, so it logs no DDL that a session sends while it uses a database that is left \
             out; remove the option"
        );
        warnings.push(Warning::pipeline(WarningKind::BinlogFilter, text));
    }
    let text = "sync_binlog is not 1, so a power cut can take commits out of the binlog and leave no trace; set it to 1, \
                or run `tailrace verify --repair` after one";
    warnings.extend(
        source.server.may_lose_binlog_unseen().then(|| Warning::pipeline(WarningKind::UnsyncedBinlog, text)),
    );
    Ok(warnings)
}

pub(crate) fn of_tables(
    settings: &Settings,
    source: &mut Source,
    tables: &[Arc<Table>],
) -> Result<Vec<Warning>> {
    let mut warnings = source.cascades()?;
    let text = "no table is captured yet; if there should be one, check `source.databases`, `source.tables` and the SELECT grant";
    warnings.extend(tables.is_empty().then(|| Warning::pipeline(WarningKind::NoTables, text)));
    for table in tables {
        if !is_chunkable(table) {
            let text = format!(
                "it has no usable key: its changes wait while its snapshot is read, and if it is busy its writers wait \
                 for a lock; add one, as in ALTER TABLE {} ADD id BIGINT AUTO_INCREMENT PRIMARY KEY",
                table.name.quoted()
            );
            warnings.push(Warning::table(WarningKind::NoKey, &table.name, text));
        }
        warnings.extend(source.rules(settings).leans_on_past(table).then(|| plans::renamed(&table.name)));
    }
    let text = "no statement's text is sent, since it could spell out a value that a rule hides";
    let withholds = settings.format.query && !settings.sends_queries();
    warnings.extend(withholds.then(|| Warning::pipeline(WarningKind::DoubtfulRule, text)));
    Ok(warnings)
}

/// A sentence on the binlog's retention, or a warning if it is shorter than a day or than the snapshot of the
/// tables that `is_unread` chooses.
pub(crate) fn of_retention(
    settings: &Settings,
    source: &mut Source,
    is_unread: Option<&dyn Fn(&TableName) -> bool>,
) -> Result<Result<String, Warning>> {
    let (server, connection) = (&source.server, &mut source.connection);
    let short = |text| Ok(Err(Warning::pipeline(WarningKind::ShortRetention, text)));
    let kept = match server.retention(connection)? {
        Retention::Seconds(seconds) => seconds,
        Retention::Forever => return Ok(Ok("the binlog is kept until someone purges it".to_owned())),
        Retention::Unknown(text) => return short(text.to_owned()),
    };
    let (rows, bytes) =
        is_unread.map(|is_unread| server.size(connection, is_unread)).transpose()?.unwrap_or_default();
    let rate = settings.snapshot.rows_per_second.map_or(SLOW.0, |rate| rate.clamp(1, SLOW.0));
    let needed = rows.div_ceil(rate).max(bytes / SLOW.1);
    let snapshot = if rows > 0 {
        format!(", and the snapshot of about {rows} rows may take {}", span(needed))
    } else {
        String::new()
    };
    let text = format!("the binlog is kept for {}{snapshot}", span(kept));
    if kept >= needed.max(DAY) {
        return Ok(Ok(text));
    }
    short(format!(
        "{text}; a longer stop loses changes, so run {}",
        server.retention_statement(7.max(2 * needed / DAY))
    ))
}

/// About the most bytes that a column's value can have.
fn largest(column: &Column) -> u64 {
    match column.ty {
        ColumnType::Char { length } | ColumnType::VarChar { length } => 3 * u64::from(length),
        ColumnType::Text { length_bytes } => 1 << (8 * length_bytes),
        ColumnType::Json | ColumnType::Spatial(_) => u32::MAX.into(),
        _ => 32,
    }
}

/// The topics that can't be written to, and a warning of tables whose rows can outgrow theirs.
pub(crate) fn of_topics(
    settings: &Settings,
    sink: &dyn Sink,
    tables: &[(Arc<Table>, String)],
) -> Result<(Vec<Error>, Option<Warning>)> {
    let is_fixed =
        |pattern: &&String| !["{db}", "{table}", "{topic}"].iter().any(|part| pattern.contains(part));
    let others = settings
        .notice_topics()
        .map(|(_, pattern)| pattern)
        .filter(is_fixed)
        .map(|pattern| settings.topic_of(pattern, &TableName::new("", "")).0);
    let names =
        Vec::from_iter(tables.iter().map(|(_, topic)| topic.clone()).chain(others).collect::<BTreeSet<_>>());
    let (mut problems, mut limits) = (Vec::new(), HashMap::new());
    let owners: HashMap<_, _> = tables.iter().rev().map(|(table, topic)| (topic, table)).collect();
    for (name, found) in names.iter().zip(sink.survey(&names)?) {
        match (found, owners.get(name)) {
            (Ok(limit), _) => drop(limits.insert(name, limit as u64)),
            (Err(error), Some(table)) => problems.push(error.of_table(&table.name)),
            (Err(error), None) => problems.push(error),
        }
    }
    let outgrows = |(table, topic): &(Arc<Table>, String)| {
        // An update has the row twice.
        let limit =
            limits.get(topic).filter(|limit| 2 * table.columns.iter().map(largest).sum::<u64>() > **limit)?;
        Some((table.name.to_string(), *limit))
    };
    let large: Vec<_> =
        tables.iter().filter_map(outgrows).filter(|_| settings.dead_letter_topic.is_none()).collect();
    let warning = large.first().map(|(first, limit)| {
        let others = if large.len() > 1 { format!(" and {} more", large.len() - 1) } else { String::new() };
        let text = format!(
            "the columns of `{first}`{others} can hold more than the {limit} bytes that a message may have, and such a row \
             stops the pipeline; raise the topic's max.message.bytes, or set `sink.dead_letter_topic`"
        );
        Warning::pipeline(WarningKind::LargeRows, text)
    });
    Ok((problems, warning))
}

/// `None` if the pipeline brings the table back by itself.
pub(crate) fn set_aside(name: &TableName, SetAside { fault, ways_back, .. }: &SetAside) -> Option<Warning> {
    let text = format!(
        "it is set aside, and its changes are not published: {} [{}]; mend that, then run `tailrace snapshot` or \
         `tailrace verify --repair`",
        fault.what, fault.code
    );
    ways_back.is_empty().then(|| Warning::table(WarningKind::SetAside, name, text))
}
