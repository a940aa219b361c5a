//! `infer --from`: a table that a store has, or that Flink's SQL creates.

use std::path::Path;
use std::process::ExitCode;

use serde_json::{Value, json};
use tailrace_consumer::sql::flink::{DeclaredColumn, DeclaredTable, STARS, literal};
use tailrace_model::{Code, Error, Result, quote_name};

use super::output::{print, table};
use crate::logging::one_line;

#[derive(Clone, Copy)]
pub(super) enum Form<'a> {
    Lines,
    Table,
    Json,
    /// With the name that the table is to have.
    Create(Option<&'a str>),
}

/// Names and types, as lines or as a table.
pub(super) fn listing(fields: impl Iterator<Item = (String, String)>, form: Form<'_>) -> String {
    if let Form::Table = form {
        let header = ("field".to_owned(), "type".to_owned());
        return table(&Vec::from_iter([header].into_iter().chain(fields).map(|(name, ty)| vec![name, ty])));
    }
    let is_bare = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let line = |(name, ty): (String, String)| {
        one_line(&format!("{} {ty}", if is_bare(&name) { name } else { quote_name(&name) })) + "\n"
    };
    fields.map(line).collect()
}

fn json(table: &DeclaredTable) -> Value {
    let field = |DeclaredColumn { name, ty, is_required, expression, metadata }: &DeclaredColumn| {
        let metadata = metadata.as_ref().map(|(key, is_virtual)| json!({"key": key, "virtual": is_virtual}));
        let mut field = json!({"name": name, "type": ty, "nullable": !is_required, "expression": expression, "metadata": metadata});
        field.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
        field
    };
    json!({
        "table": table.path.join("."),
        "fields": Value::from_iter(table.columns.iter().map(field)),
        "primary_key": table.key,
        "watermark": table.watermark.as_ref().map(|(name, rule)| json!({"column": name, "expression": rule})),
        "options": Value::from_iter(table.options.clone()),
    })
}

fn text(table: &DeclaredTable, form: Form<'_>) -> String {
    match form {
        Form::Json => format!("{:#}\n", json(table)),
        Form::Create(name) => {
            let path = name.map_or(table.path.clone(), |name| vec![name.to_owned()]);
            super::ddl::sql_for_output(DeclaredTable { path, ..table.clone() }.statement()) + ";\n"
        }
        Form::Lines | Form::Table => {
            let fields = listing(table.columns.iter().map(|own| (own.name.clone(), own.definition())), form);
            let options =
                table.options.iter().map(|(key, value)| format!("{} = {}", literal(key), literal(value)));
            table
                .constraints()
                .into_iter()
                .chain(options)
                .fold(fields, |text, line| text + &one_line(&line) + "\n")
        }
    }
}

fn in_file(path: &Path, wanted: Option<&str>) -> Result<Vec<DeclaredTable>> {
    let unusable =
        |cause: String| Error::new(Code::Config, format!("cannot describe {}", path.display())).cause(cause);
    let (mut tables, skipped) = DeclaredTable::read_all(&super::schema::read(path)?)
        .map_err(|cause| unusable(cause).fix("correct the SQL"))?;
    let is_wanted = |name: &str| wanted.is_none_or(|own| name == own || name.ends_with(&format!(".{own}")));
    for name in skipped.iter().filter(|name| is_wanted(name)) {
        tracing::warn!(
            "`{}` takes its columns from elsewhere; `SHOW CREATE TABLE` in Flink spells it out",
            one_line(name)
        );
    }
    tables.retain(|table| is_wanted(&table.path.join(".")));
    if tables.is_empty() {
        let cause = wanted.map_or("it has no CREATE TABLE with columns".to_owned(), |name| {
            format!("it has no table `{name}`")
        });
        return Err(unusable(cause).fix("give a file of Flink's SQL, and one of its tables or none"));
    }
    Ok(tables)
}

fn in_store(url: &str, name: Option<&str>, form: Form<'_>) -> Result<DeclaredTable> {
    let store = super::ddl::store(url)?;
    let name =
        name.ok_or_else(|| Error::new(Code::Config, "no table is named").fix("write `--from URL TABLE`"))?;
    let stored = store.look_up(name)?.ok_or_else(|| {
        Error::new(
            Code::Store,
            format!("{} has no table `{name}`, or does not show it to this account", store.name()),
        )
        .fix("check its name, with its database or namespace")
    })?;
    stored.notes.iter().for_each(|note| tracing::warn!("{}", one_line(note)));
    let table = store.declare(name, &stored);
    if !matches!(form, Form::Create(_)) {
        return Ok(DeclaredTable { key: stored.key, options: Vec::new(), ..table });
    } else if table.options.iter().any(|(_, value)| value == STARS) {
        tracing::warn!("secrets are printed as {STARS}; put them back");
    }
    Ok(table)
}

pub(super) fn infer(from: &str, table: Option<&str>, form: Form<'_>) -> Result<ExitCode> {
    // In `--create TABLE`, that is the table.
    let (table, form) = match (table, form) {
        (None, Form::Create(name)) => (name, Form::Create(None)),
        other => other,
    };
    let tables = if from.contains("://") {
        vec![in_store(from, table, form)?]
    } else {
        in_file(Path::new(from), table)?
    };
    print(&match (&tables[..], form) {
        ([only], _) => text(only, form),
        (_, Form::Json) => format!("{:#}", Value::from_iter(tables.iter().map(json))),
        (_, Form::Create(_)) => Vec::from_iter(tables.iter().map(|own| text(own, form))).join("\n"),
        _ => Vec::from_iter(
            tables.iter().map(|own| format!("== {}\n{}", one_line(&own.path.join(".")), text(own, form))),
        )
        .join("\n"),
    })
}
