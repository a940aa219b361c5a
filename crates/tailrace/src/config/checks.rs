//! Checks that several sections of a config share.

use tailrace_model::{Result, pattern};

use super::document::Document;

pub(super) fn expression(document: &Document<'_>, key: &str, text: &str) -> Result<regex::Regex> {
    pattern::whole(text).map_err(|reason| {
        let error = document.error(key, format_args!("has `{text}`, which is not a regular expression"));
        error.cause(reason).fix("correct it; it can't look around, or refer back to a group")
    })
}

pub(super) fn check_expressions<'a>(
    document: &Document<'_>,
    key: &str,
    patterns: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    patterns
        .into_iter()
        .filter_map(|text| pattern::expression(text))
        .try_for_each(|text| expression(document, key, text).map(drop))
}

pub(super) fn check_globs(document: &Document<'_>, key: &str, patterns: &[String]) -> Result<()> {
    check_expressions(document, key, patterns)?;
    patterns.iter().find(|text| !text.contains(['.', '*']) && pattern::expression(text).is_none()).map_or(
        Ok(()),
        |pattern| {
            Err(document
                .error(key, format_args!("has `{pattern}`, which names no database"))
                .fix(format!("write `db.{pattern}` or `*.{pattern}`")))
        },
    )
}

/// Refuses the first setting whose conflict holds.
pub(super) fn refuse(document: &Document<'_>, prefix: &str, conflicts: &[(bool, &str, &str)]) -> Result<()> {
    conflicts.iter().find(|(holds, ..)| *holds).map_or(Ok(()), |(_, key, what)| {
        Err(document.error(&format!("{prefix}{key}"), what).fix("remove it, or change the other setting"))
    })
}
