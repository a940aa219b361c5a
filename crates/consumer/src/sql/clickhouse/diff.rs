//! Brings the tables of an earlier [`super::script`] up to date.

use super::dates::create_nearest_dates;
use super::intake::intake_names;
use super::quoting::{literal, quote, quoted};
use super::target::Target;
use crate::sql::lexer::{self, Cursor, Token, are_alike, complaint, source};
use crate::sql::schema::PublishedSchema;
use crate::sql::script::{Drift, Script};

pub(crate) fn is_its_dialect(text: &str) -> bool {
    let has_engine = |pair: &[Token]| pair[0].is("ENGINE") && pair[1].is("=");
    lexer::tokens(text, true).is_ok_and(|tokens| tokens.windows(2).any(has_engine))
}

struct Table<'a> {
    columns: Vec<(&'a str, &'a [Token])>,
    key: Vec<&'a str>,
}

/// `rest` follows the table's name.
fn parse(mut rest: Cursor<'_>) -> Option<Table<'_>> {
    let column = |item| {
        let mut rest = Cursor(item);
        Some((rest.name()?, rest.until(&["DEFAULT", "COMMENT", "CODEC", "TTL", "MATERIALIZED", "ALIAS"])))
    };
    let is_column =
        |item: &&[Token]| !["INDEX", "PROJECTION", "CONSTRAINT"].iter().any(|word| item[0].is(word));
    let columns = rest.list()?.into_iter().filter(is_column).map(column).collect::<Option<_>>()?;
    rest.until(&["ORDER"]);
    rest.eat("ORDER BY").then_some(())?;
    let key = rest
        .until(&["SETTINGS", "PARTITION", "PRIMARY", "TTL", "COMMENT"])
        .iter()
        .filter(|token| token.is_name());
    Some(Table { columns, key: key.map(|token| &*token.value).collect() })
}

/// Returns the findings, and the clauses of the ALTERs.
fn compare(text: &str, old: &Table<'_>, target: &Target<'_>) -> Result<(Vec<String>, Vec<String>), String> {
    let mut findings = Vec::new();
    let mut clauses = Vec::new();
    let mut kept = Vec::new();
    let mut place = "FIRST".to_owned();
    let table = &target.table.table;
    let is_current = |name: &str| target.columns.iter().any(|(other, _)| other == name);
    for (name, ty) in &target.columns {
        let formers =
            table.column_index(name).into_iter().flat_map(|at| table.former.names_of(&table.columns[at]));
        let mut names = [name.as_str()].into_iter().chain(formers.filter(|former| !is_current(former)));
        match names.find_map(|name| old.columns.iter().find(|(other, _)| *other == name)) {
            None => {
                findings.push(format!("it lacks the column `{name}` {ty}"));
                clauses.push(format!("ADD COLUMN {} {ty} {place}", quote(name)));
            }
            Some((former, declared)) => {
                kept.push((*former, name.as_str()));
                if former != name {
                    findings.push(format!("`{former}` is now `{name}`"));
                    clauses.push(format!("RENAME COLUMN {} TO {}", quote(former), quote(name)));
                }
                if !are_alike(declared, &lexer::tokens(ty, true)?) {
                    findings.push(format!("`{name}` is {}, and must be {ty}", source(text, declared)));
                    // ClickHouse asks what becomes of NULL.
                    let loses_null = declared.first().is_some_and(|token| token.is("Nullable"))
                        && !ty.starts_with("Nullable");
                    let default = if loses_null {
                        format!(" DEFAULT defaultValueOfTypeName({})", literal(ty))
                    } else {
                        String::new()
                    };
                    clauses.push(format!("MODIFY COLUMN {} {ty}{default}", quote(name)));
                }
            }
        }
        place = format!("AFTER {}", quote(name));
    }
    let gone: Vec<_> = old
        .columns
        .iter()
        .map(|(name, _)| name)
        .filter(|name| !kept.iter().any(|(former, _)| former == *name))
        .collect();
    findings.extend(gone.iter().map(|name| format!("the messages have no column `{name}`")));
    clauses.extend(gone.iter().map(|name| format!("DROP COLUMN {}", quote(name))));
    Ok((findings, clauses))
}

/// ClickHouse can neither rename nor convert a column of the sorting key.
fn keeps_key(old: &Table<'_>, target: &Target<'_>) -> bool {
    let keeps_type = |name: &&str| {
        let new = target
            .columns
            .iter()
            .find(|(other, _)| other == name)
            .and_then(|(_, ty)| lexer::tokens(ty, true).ok());
        old.columns
            .iter()
            .find(|(other, _)| other == name)
            .zip(new)
            .is_some_and(|((_, old), new)| are_alike(old, &new))
    };
    old.key == target.table.key() && old.key.iter().chain([&target.version.as_str()]).all(keeps_type)
}

fn rebuild(target: &Target<'_>, script: &mut Script) {
    let name = target.table.name();
    let [table, view] = target.statements();
    let old = tailrace_model::TableName::new(&name.db, format!("{}_old", name.table));
    script.statements.extend([
        format!("DROP VIEW {}", quoted(&target.view)),
        format!("RENAME TABLE {} TO {}", quoted(name), quoted(&old)),
        table,
        view,
    ]);
    script.warn(format!("`{name}` starts empty, with its rows in `{old}`; fill it with `tailrace snapshot`"));
}

pub(crate) fn diff(schema: &PublishedSchema, text: &str) -> Result<Drift, String> {
    let tokens = lexer::tokens(text, true)?;
    let topics = schema.topics(&|_| true);
    let mut drift = Drift::default();
    let (statements, mut queues): (Vec<_>, Vec<String>) =
        (tokens.split(|token| token.is(";")).collect(), Vec::new());
    for statement in statements
        .iter()
        .filter(|statement| statement.iter().any(|token| token.value.ends_with("ReplacingMergeTree")))
    {
        let mut rest = Cursor(statement);
        let Some(path) = rest.creation("TABLE") else { continue };
        let old = parse(rest).ok_or_else(|| {
            complaint(text, statement[0].start, "this is not a table that `tailrace ddl clickhouse` wrote")
        })?;
        let mut all = topics.iter().flat_map(|topic| topic.tables.iter().map(move |table| (topic, *table)));
        drift.compared += 1;
        let Some((topic, table)) =
            all.find(|(_, table)| path == [&table.name().db, &table.name().table] && !table.key().is_empty())
        else {
            drift.findings.push(format!("`{}`: no captured table with a key has this name", path.join(".")));
            continue;
        };
        let target = Target::new(schema, topic, table);
        let name = quoted(table.name());
        let (mut findings, clauses) = compare(text, &old, &target)?;
        let select = statements.iter().find_map(|statement| {
            let mut rest = Cursor(statement);
            rest.creation("MATERIALIZED VIEW")
                .filter(|path| *path == [&target.view.db, &target.view.table])?;
            rest.until(&["SELECT"]);
            Some(rest.0)
        });
        let right = lexer::tokens(&target.select, true)?;
        let keeps_key = keeps_key(&old, &target);
        findings.extend(
            (!keeps_key).then(|| "its key or its version has changed, so it must be made anew".to_owned()),
        );
        if findings.is_empty() && select.is_some_and(|select| !are_alike(select, &right)) {
            findings.push("its view no longer fits the messages".to_owned());
        }
        if findings.is_empty() {
            continue;
        }
        drift.findings.extend(findings.iter().map(|what| format!("`{}`: {what}", table.name())));
        drift.correction.once(create_nearest_dates(schema));
        let [queue, ..] = intake_names(schema, topic.name);
        if !queues.contains(&queue) {
            drift.correction.statements.push(format!("DETACH TABLE {queue} SYNC"));
            queues.push(queue);
        }
        if !keeps_key {
            rebuild(&target, &mut drift.correction);
            continue;
        }
        let alter = |clause: &String| format!("ALTER TABLE {name} {clause}");
        let [_, view] = target.statements();
        let steps =
            [format!("DROP VIEW {}", quoted(&target.view))].into_iter().chain(clauses.iter().map(alter));
        drift.correction.statements.extend(steps.chain([view]));
    }
    drift.correction.statements.extend(queues.iter().map(|queue| format!("ATTACH TABLE {queue}")));
    Ok(drift)
}
