//! The SQL for a connector that has no formats, as RocketMQ's. Its table has each message's bytes. A view keeps each key's
//! last message, which also drops what was sent twice, and takes the columns out of that.

use tailrace_format::{DateTimeForm, Envelope, Extra, Form, PublishedTable};
use tailrace_model::quote_name;

use super::clauses::{UTC, create_table, literal};
use super::connector;
use super::options::FlinkOptions;
use super::table::table_name;
use super::types::{IT, Reading, reading};
use crate::sql::schema::{PublishedSchema, Topic};
use crate::sql::script::{Script, list};

/// Where a message has what. Each is a JSON path, without its `$`.
struct Paths {
    /// The row as it becomes.
    new: String,
    /// What an update has changed, if its key can be among that.
    old: Option<String>,
    /// The row that a delete takes away.
    deleted: String,
    /// The member that tells a delete, and its value then.
    kind: (String, &'static str),
    /// The members that name the table, and their values.
    marks: Vec<(String, String)>,
}

fn member(name: &str) -> String {
    format!("['{}']", name.replace('\\', r"\\").replace('\'', r"\'"))
}

fn value(path: &str) -> String {
    format!("JSON_VALUE(`text`, {})", literal(&format!("${path}")))
}

impl Paths {
    fn of(schema: &PublishedSchema, table: &PublishedTable) -> Self {
        let (options, name) = (&schema.options, table.name());
        let at = |path: &str| [if options.schemas { ".payload" } else { "" }, path].concat();
        let named = |db: &str, table: &str| vec![(at(db), name.db.clone()), (at(table), name.table.clone())];
        let (new, old, deleted, kind, marks) = match options.envelope {
            Envelope::MaxwellJson => {
                (".data", Some(".old"), ".data", (".type", "delete"), named(".database", ".table"))
            }
            Envelope::CanalJson => {
                (".data[0]", Some(".old[0]"), ".data[0]", (".type", "DELETE"), named(".database", ".table"))
            }
            Envelope::OggJson => (
                ".after",
                Some(".before"),
                ".before",
                (".op_type", "D"),
                vec![(at(".table"), name.to_string())],
            ),
            Envelope::FlatJson => ("", None, "", (".__deleted", "true"), named(".__db", ".__table")),
            Envelope::ChangelogJson => {
                let [db, table] =
                    [&options.db_field, &options.table_field].map(|name| format!(".*{}", member(name)));
                (".after", None, ".before", (".op", "d"), named(&db, &table))
            }
            _ => (".after", None, ".before", (".op", "d"), named(".source.db", ".source.table")),
        };
        Self { new: at(new), old: old.map(at), deleted: at(deleted), kind: (at(kind.0), kind.1), marks }
    }

    /// A member of the row that a message is about.
    fn of_row(&self, path: &str) -> String {
        match self.new == self.deleted {
            true => value(&format!("{}{path}", self.new)),
            false => format!(
                "COALESCE({}, {})",
                value(&[&self.new, path].concat()),
                value(&[&self.deleted, path].concat())
            ),
        }
    }
}

/// One row for each message, and one more that takes the old key away if it changes the key.
fn changes(schema: &PublishedSchema, topic: &Topic<'_>, table: &PublishedTable, paths: &Paths) -> String {
    let key = Vec::from_iter(table.key().into_iter().map(member));
    let mut conditions = vec![format!("{} IS NOT NULL", value(&paths.kind.0))];
    conditions.push(format!(
        "({})",
        Vec::from_iter(key.iter().map(|name| format!("{} IS NOT NULL", paths.of_row(name)))).join(" OR ")
    ));
    for (path, wanted) in paths.marks.iter().filter(|_| topic.is_shared()) {
        let found = path.strip_prefix(".*").map_or_else(|| value(path), |name| paths.of_row(name));
        conditions.push(format!("{found} = {}", literal(wanted)));
    }
    let mut is_gone = format!("{} = {}", value(&paths.kind.0), literal(paths.kind.1));
    let mut parts = Vec::from_iter(key.iter().map(|name| paths.of_row(name)));
    // Flink would join with a constant array, and then order by the clock's milliseconds, in which messages tie.
    let sides = paths.old.as_ref().map_or("", |_| ", ARRAY[`body` IS NOT NULL, FALSE] AS `both`");
    let mut from = format!(
        "(SELECT DECODE(`body`, 'UTF-8') AS `text`, `arrived`{sides} FROM {})",
        table_name(schema, topic).quoted()
    );
    if let Some(old) = &paths.old {
        let olds = Vec::from_iter(key.iter().map(|name| value(&[&**old, name].concat())));
        let moves = Vec::from_iter(olds.iter().zip(&parts).map(|(old, new)| format!("{old} <> {new}")));
        conditions.push(format!("(NOT `is_old` OR {})", moves.join(" OR ")));
        is_gone = format!("(`is_old` OR {is_gone})");
        for (part, old) in parts.iter_mut().zip(olds) {
            *part = format!("CASE WHEN `is_old` AND {old} IS NOT NULL THEN {old} ELSE {part} END");
        }
        from.push_str(" CROSS JOIN UNNEST(`both`) AS `sides`(`is_old`)");
    }
    format!(
        "SELECT `text`, {is_gone} AS `is_gone`,\n    ROW_NUMBER() OVER (PARTITION BY {} ORDER BY `arrived` DESC) AS `age`\n  \
         FROM {from}\n  WHERE {}",
        parts.join(", "),
        conditions.join("\n    AND ")
    )
}

/// Why a table's rows can't be told from the messages' bodies alone.
fn obstacle(schema: &PublishedSchema, topic: &Topic<'_>, table: &PublishedTable) -> Option<&'static str> {
    let options = &schema.options;
    let is_flat = options.envelope == Envelope::FlatJson;
    if table.key().is_empty() {
        Some("it has no key; give its rule `key_columns`")
    } else if is_flat && !options.deletes.rewrites() {
        Some("a tombstone has no row; set `format.deletes = \"rewrite\"`")
    } else if is_flat
        && topic.is_shared()
        && ![Extra::Db, Extra::Table].iter().all(|own| options.fields.contains(own))
    {
        Some("its rows do not name their table; add `db` and `table` to `format.fields`")
    } else {
        None
    }
}

pub(super) fn table(schema: &PublishedSchema, topic: &Topic<'_>, flink: &FlinkOptions) -> String {
    let lines = ["`body` BYTES", "`arrived` AS PROCTIME()"].map(str::to_owned);
    create_table(
        &table_name(schema, topic).quoted(),
        &lines,
        &connector::options(schema, topic.name, flink, None),
    )
}

/// The view, and its columns' types. `None`, with a warning, if there can be none.
pub(super) fn view(
    schema: &PublishedSchema,
    topic: &Topic<'_>,
    table: &PublishedTable,
    script: &mut Script,
) -> Option<(String, Vec<String>)> {
    let name = table.name();
    if let Some(obstacle) = obstacle(schema, topic, table) {
        script.warn(format!("`{name}` gets no view: {obstacle}"));
        return None;
    }
    let paths = Paths::of(schema, table);
    let (mut columns, mut types) = (Vec::new(), Vec::new());
    for (column, field) in table.plan.fields() {
        let own = reading(column, field, schema.options.datetime() == DateTimeForm::WallClock);
        let path = format!("{}{}", paths.new, member(&column.name));
        let query = |ending: &str| format!("JSON_QUERY(`text`, {}{ending})", literal(&format!("${path}")));
        let (text, own) = match field.form {
            Form::Spatial { .. } => (value(&format!("{path}.wkb")), Reading::of("BYTES").through_text()),
            Form::List | Form::Vector => {
                (format!("CAST({} AS {})", query(" RETURNING ARRAY<STRING>"), own.declared), own)
            }
            Form::Document => (format!("COALESCE({}, {})", query(""), value(&path)), own),
            _ => (value(&path), own.through_text()),
        };
        if own.needs_utc {
            script.once(UTC.to_owned());
        }
        script.warnings.extend(own.warning.map(|text| format!("`{name}.{}`: {text}", column.name)));
        let expression =
            own.computed.as_ref().map_or(text.clone(), |(_, expression, _)| expression.replace(IT, &text));
        columns.push(format!("{expression} AS {}", quote_name(&column.name)));
        types.push(own.final_type().to_owned());
    }
    let changes = changes(schema, topic, table, &paths);
    let view = format!(
        "CREATE VIEW {} AS SELECT\n{}\nFROM (\n  {changes}\n)\nWHERE `age` = 1 AND NOT `is_gone`",
        name.quoted(),
        list(&columns)
    );
    Some((view, types))
}
