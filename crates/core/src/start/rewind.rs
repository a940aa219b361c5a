//! Moves a checkpoint back in the binlog.
//!
//! The definitions that held there come from those that the pipeline kept as it followed each DDL statement. The whole
//! stretch is then decoded by them, so that a rewind which the stream could not get through is refused.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_binlog::DumpFrom;
use tailrace_binlog::catalog::Catalog;
use tailrace_binlog::ddl::{Ddl, Statement};
use tailrace_model::{Code, Definition, Error, Gtid, GtidSet, Position, Result, Table, TableName};
use tailrace_state::{Checkpoint, DdlSubject, Earlier, Layout, Resume, Was, WayBack};

use super::first::point;
use crate::context::Context;
use crate::emit::{TopicNames, plans};
use crate::hiding::Originals;
use crate::log::{ChangeDecoder, Scan, Transaction, XaFold, first_witness, table_name};
use crate::schemas::earlier::{database, hidden_columns, is_captured};
use crate::settings::Startup;
use crate::source::Source;

#[derive(Clone, Debug)]
pub enum RewindTo {
    /// Microseconds since 1970.
    Time(i64),
    Position(Position),
    /// The first transaction to send again.
    Gtid(Gtid),
    /// The first transaction that is not in the set.
    After(GtidSet),
}

/// A rewound checkpoint, and what consumers will get twice.
pub struct Rewind {
    pub checkpoint: Checkpoint,
    /// The changes of each table, before its rules.
    pub changes: BTreeMap<TableName, u64>,
    /// The transactions that have any of those, or DDL for a captured table.
    pub transactions: u64,
    /// When the first and the last of them committed, in microseconds since 1970.
    pub times: Option<[i64; 2]>,
    /// The captured tables that DDL names on the way.
    pub redefined: BTreeSet<TableName>,
}

fn refusal(cause: impl std::fmt::Display, fix: impl Into<String>) -> Error {
    Error::new(Code::StartPoint, "the checkpoint cannot be rewound to there, and has not been changed")
        .cause(cause)
        .fix(fix)
}

pub fn rewind(source: &mut dyn Source, mut checkpoint: Checkpoint, to: &RewindTo) -> Result<Rewind> {
    let context = source.context().clone();
    let now = settled(&context, &checkpoint)?;
    let mut then = find(source, &now, to).map_err(|error| match error.code() {
        Code::StartPoint | Code::BinlogPurged => refusal(
            error.report(0).cause.unwrap_or_default(),
            "choose a point that the server's binlog has; `tailrace snapshot` sends the rows as they are now",
        ),
        _ => error,
    })?;
    if then.position >= now.position {
        let cause = format!("that point is at {}, and the checkpoint at {}", then.position, now.position);
        return Err(refusal(cause, "choose an earlier one"));
    }
    then.witness = first_witness(source, &then.gtids)?;
    let stretch = [&then.position, &now.position];
    let present = checkpoint.catalog.clone();
    for transaction in ddl_transactions(source, stretch)?.iter().rev() {
        undo(&context, &mut checkpoint, transaction, &present)?;
    }
    let mut rewind = Rewind {
        checkpoint,
        changes: BTreeMap::new(),
        transactions: 0,
        times: None,
        redefined: BTreeSet::new(),
    };
    rehearse(source, stretch, &mut rewind)?;
    let checkpoint = &mut rewind.checkpoint;
    checkpoint.gone.retain(|name, _| !checkpoint.catalog.tables.contains_key(name));
    for (name, layout) in checkpoint.layouts.clone() {
        // A table that the config leaves out would come back from a point that the stream has not reached.
        let is_open = |way: &WayBack| way.missed().is_none();
        let ways_back =
            layout.ways_back.clone().map(|ways| match Vec::from_iter(ways.into_iter().filter(is_open)) {
                ways if ways.is_empty() => vec![WayBack::Compare { then_read: false }, WayBack::Read],
                ways => ways,
            });
        // Where nothing can be read back, a table that is created again must count as new.
        let is_new = !context.can_read_back()
            && present.tables.contains_key(&name)
            && !checkpoint.catalog.tables.contains_key(&name);
        checkpoint.layouts.set(&name, (!is_new).then_some(Layout { ways_back, ..layout }));
    }
    checkpoint.head.resume = Some(then);
    Ok(rewind)
}

/// Where the checkpoint stands, if nothing of it depends on that place.
fn settled(context: &Context, checkpoint: &Checkpoint) -> Result<Resume> {
    let run = "run the pipeline with `--until-caught-up` first";
    let Some(resume) = &checkpoint.head.resume else {
        return Err(refusal("the pipeline has not started", run));
    };
    let mut coming_back = checkpoint.aside.iter().filter(|(_, aside)| !aside.ways_back.is_empty());
    if let Some(name) = checkpoint.snapshots.keys().next().or(coming_back.next().map(|(name, _)| name)) {
        Err(refusal(format_args!("`{name}` is being read or repaired"), run))
    } else if resume.partial.is_some() {
        Err(refusal("it lies inside a transaction", run))
    } else if resume.is_by_gtids() {
        Err(refusal(format_args!("the pipeline has not read from {} yet", context.server.host), run))
    } else if checkpoint.head.filter != context.filter || checkpoint.head.lacks_layouts {
        Err(refusal("the pipeline has not run with this version, or on these tables", run))
    } else {
        Ok(resume.clone())
    }
}

/// A place in this server's files.
fn find(source: &mut dyn Source, now: &Resume, to: &RewindTo) -> Result<Resume> {
    let unusable = |cause: String| Error::new(Code::StartPoint, "").cause(cause);
    let done = match to {
        RewindTo::Time(time) => return point(&Startup::Time(*time), source),
        RewindTo::Position(position) => return point(&Startup::Position(position.clone()), source),
        _ if !source.context().server.has_gtids => {
            return Err(unusable("the server has no GTIDs".to_owned()));
        }
        RewindTo::Gtid(gtid) if !now.gtids.contains(gtid) => {
            return Err(unusable(format!("the pipeline has not passed {gtid}")));
        }
        RewindTo::Gtid(gtid) => source.executed()?.before(gtid),
        RewindTo::After(gtids) if !gtids.minus(&now.gtids).is_empty() => {
            return Err(unusable(format!("the pipeline has not passed {}", gtids.minus(&now.gtids))));
        }
        RewindTo::After(gtids) => gtids.clone(),
    };
    let first = Scan::open(source, DumpFrom::After(&done), &now.position, false)?.next_transaction(source)?;
    point(&Startup::Position(first.map_or(now.position.clone(), |transaction| transaction.start)), source)
}

fn statements(transaction: &Transaction) -> impl Iterator<Item = &Ddl> {
    let statements = transaction.statements.iter();
    statements.filter_map(|logged| if let Statement::Ddl(ddl) = &logged.statement { Some(ddl) } else { None })
}

fn ddl_transactions(source: &mut dyn Source, [from, until]: [&Position; 2]) -> Result<Vec<Transaction>> {
    let mut scan = Scan::open(source, DumpFrom::Position(from), until, false)?;
    let mut found = Vec::new();
    while let Some(transaction) = scan.next_transaction(source)? {
        if statements(&transaction).next().is_some() {
            found.push(transaction);
        }
    }
    Ok(found)
}

/// Gives the catalog what a transaction's DDL has replaced.
fn undo(
    context: &Context,
    checkpoint: &mut Checkpoint,
    transaction: &Transaction,
    present: &Catalog,
) -> Result<()> {
    let first = DdlSubject { transaction: transaction.name(), name: database("") };
    let own = checkpoint
        .earlier
        .range(&first..)
        .take_while(|(subject, _)| subject.transaction == first.transaction);
    // A position can be that of an earlier binlog of the same name.
    let own = own.filter(|(_, earlier)| transaction.gtid.is_some() || earlier.time == transaction.time);
    let mut kept = BTreeMap::from_iter(own.map(|(subject, earlier)| (subject.name.clone(), earlier.clone())));
    for ddl in statements(transaction) {
        for name in ddl.tables().into_iter().cloned().chain(ddl.database().map(database)) {
            let was = match ddl {
                _ if kept.contains_key(&name) => continue,
                Ddl::CreateTable { name: new, if_not_exists: false, .. } if *new == name => Was::Nothing,
                Ddl::CreateDatabase { if_not_exists: false, .. } => Was::Nothing,
                _ if is_captured(context, &name) => {
                    let subject = if name.table.is_empty() { name.db } else { name.to_string() };
                    let cause = format!(
                        "the pipeline has not seen `{subject}` as it was before the DDL at {}",
                        transaction.start
                    );
                    return Err(refusal(
                        cause,
                        format!("choose {} or a later point", transaction.end_position()),
                    ));
                }
                _ if name.table.is_empty() => Was::Database(None),
                _ => Was::Table(Definition::Unknown(
                    "the checkpoint was rewound past DDL that changes it".to_owned(),
                )),
            };
            kept.insert(name, Earlier { time: transaction.time, was, hidden: Vec::new() });
        }
    }
    for (name, Earlier { was, hidden, .. }) in kept {
        if let Was::Table(Definition::Known(table)) = &was
            && context.captures(&name)
        {
            check_hiding(context, table, hidden, present.table(&name).map(|table| &**table))?;
        }
        let Catalog { databases, tables, views } = &mut checkpoint.catalog;
        if name.table.is_empty() {
            databases.set(&name.db, if let Was::Database(collation) = was { Some(collation) } else { None });
            continue;
        }
        views.set(&name, (was == Was::View).then_some(()));
        tables.set(&name, if let Was::Table(definition) = was { Some(definition) } else { None });
        if let Some(revisions) = checkpoint.history.get_mut(&name) {
            std::sync::Arc::make_mut(revisions).retain(|revision| revision.position != transaction.start);
        }
    }
    Ok(())
}

/// Fails if today's rules would show a column of an earlier definition that is hidden under another name, or was until
/// it was dropped. `hidden` are those that the rules hid then.
fn check_hiding(
    context: &Context,
    table: &Table,
    hidden: Vec<String>,
    present: Option<&Table>,
) -> Result<()> {
    let (still_hidden, hidden_today) =
        (hidden_columns(context, table), present.map(|table| hidden_columns(context, table)));
    let must_hide =
        |name: &String| match present.and_then(|table| Some(&table.columns[table.find_column(name)?])) {
            Some(today) => hidden_today.iter().flatten().any(|hidden| *hidden == today.name),
            None => hidden.contains(name),
        };
    let mut names = table.columns.iter().map(|column| &column.name);
    names.find(|name| must_hide(name) && !still_hidden.contains(name)).map_or(Ok(()), |name| {
        Err(refusal(
            format_args!(
                "`{}` had the hidden column `{name}` then, and no rule hides it by that name",
                table.name
            ),
            "hide it in a rule with `optional = true`, and rewind again",
        ))
    })
}

/// Follows the stretch as the stream will, and counts its changes.
fn rehearse(source: &mut dyn Source, [from, until]: [&Position; 2], rewind: &mut Rewind) -> Result<()> {
    let context = source.context().clone();
    let mut catalog = rewind.checkpoint.catalog.clone();
    Originals::default().mark_all(&mut catalog, context.rules());
    let is_published =
        |name: &TableName| context.captures(name) && !rewind.checkpoint.aside.contains_key(name);
    let mut scan = Scan::open(source, DumpFrom::Position(from), until, true)?;
    let mut xa = XaFold::default();
    // Each table's decoder, since DDL last named it.
    let mut decoders = BTreeMap::new();
    while let Some(mut transaction) = scan.next_transaction(source)? {
        xa.resolve(&mut transaction, source)?;
        let mut counts = transaction.names_captured(&context.filter);
        for logged in &transaction.statements {
            for (name, _) in catalog.apply(logged, &context.server.dialect, source)? {
                decoders.remove(&name);
                rewind.redefined.extend(is_published(&name).then_some(name));
            }
        }
        let mut names = BTreeSet::new();
        if !transaction.is_among(&context.settings.skip_transactions) {
            names = transaction.mapped_tables(|map| table_name(map, &context))?;
        }
        for name in names.into_iter().filter(|name| is_published(name)) {
            let unreadable = || {
                let cause = format!(
                    "no definition that the pipeline has seen fits the rows of `{name}` at {}",
                    transaction.start
                );
                refusal(cause, format!("choose {} or a later point", transaction.end_position()))
            };
            if !decoders.contains_key(&name) {
                let table = match catalog.tables.get(&name) {
                    Some(Definition::Known(table)) => table.clone(),
                    Some(Definition::Sequence) => continue,
                    _ => return Err(unreadable()),
                };
                let tables = vec![table];
                if let Some(problem) = plans::problems(source, &mut TopicNames::default(), &tables).first() {
                    let fix = "choose a later point, or give the rule `optional = true`";
                    return Err(refusal(
                        format_args!("at {}, {}", transaction.start, problem.summary()),
                        fix,
                    ));
                }
                decoders.insert(name.clone(), ChangeDecoder::new(tables));
            }
            let Some(decoder) = decoders.get_mut(&name) else { continue };
            let mut changes = 0;
            decoder.is_after_ddl = true;
            decoder.decode(&transaction, source, &mut |_, _, _| {
                changes += 1;
                Ok(())
            })?;
            if !decoder.altered.is_empty() {
                return Err(unreadable());
            } else if changes > 0 {
                *rewind.changes.entry(name).or_default() += changes;
                counts = true;
            }
        }
        if counts {
            rewind.transactions += 1;
            rewind.times.get_or_insert([transaction.time; 2])[1] = transaction.time;
        }
    }
    Ok(())
}
