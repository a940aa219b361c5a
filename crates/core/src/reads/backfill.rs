//! Which conditions a table can be backfilled by.

use std::sync::Arc;

use tailrace_model::sql::Condition;
use tailrace_model::{Code, Error, Result, Table};

use crate::source::{Page, Source, TableRead};

/// Fails unless the server takes the condition for this table. It reads no row.
pub fn check_condition(source: &mut dyn Source, table: &Arc<Table>, condition: &Condition) -> Result<()> {
    let refusal = |cause: String, fix: &str| {
        Error::new(Code::RequestRefused, format!("the condition cannot be used for `{}`", table.name))
            .cause(cause)
            .fix(fix)
    };
    // Which rows come again would show the value, and the checkpoint keeps the condition.
    let shown = source.context().rules().hiding(table).shown();
    let is_hidden = |name: &&String| table.column_index(name).is_some_and(|at| !shown[at]);
    if let Some(name) = condition.names().iter().find(is_hidden) {
        return Err(refusal(format!("a rule hides `{name}`"), "choose the rows by other columns"));
    }
    let read =
        TableRead { condition: Some(condition.for_trial()), ..TableRead::new(table.clone(), Vec::new()) };
    match source.select(&read, None, &mut |cursor| cursor.fill(&mut Page::default(), 1, 0).map(drop)) {
        Err(error) if error.code() == Code::MysqlQuery => {
            let cause = error.report(0).cause.unwrap_or("the server cannot read it".to_owned());
            Err(refusal(cause, "correct it; it must be one expression, as it would stand after WHERE"))
        }
        other => other,
    }
}
