//! Which records one of Kafka Connect's predicates lets a transform see.

use tailrace_model::pattern;

use super::draft::Draft;
use super::keys::Keys;

#[derive(Clone, PartialEq)]
pub(super) enum Scope {
    /// Those of every captured table.
    All,
    /// Those of the tables that this pattern means.
    Tables(String),
    NoTombstones,
    Unknown,
}

impl Scope {
    /// For a rule.
    pub fn tables(&self) -> Option<toml::Value> {
        match self {
            Self::All => Some(vec!["*.*"].into()),
            Self::Tables(pattern) => Some(vec![pattern.as_str()].into()),
            _ => None,
        }
    }
}

/// Takes the predicate out of a transform's settings. `all` has the connector's predicates.
pub(super) fn scope(draft: &Draft, own: &mut Keys, all: &Keys) -> Scope {
    let is_negated = own.flag("negate") == Some(true);
    let Some(name) = own.take("predicate") else { return Scope::All };
    let get = |key| all.get(&format!("{name}.{key}"));
    match (get("type").and_then(|class| class.rsplit('.').next()), get("pattern")) {
        (Some("RecordIsTombstone"), _) if is_negated => Scope::NoTombstones,
        (Some("TopicNameMatches"), Some(expression)) => of_topics(draft, expression, is_negated),
        _ => Scope::Unknown,
    }
}

/// The records whose topics match an expression, or with `is_negated` the others.
pub(super) fn of_topics(draft: &Draft, expression: &str, is_negated: bool) -> Scope {
    let is_usual = !draft.has("renames")
        && draft.get("sink", "topic").is_some_and(|own| own.as_str() == Some("{name}.{db}.{table}"));
    let Some(regex) = pattern::whole(expression).ok().filter(|_| is_usual) else { return Scope::Unknown };
    let prefix = draft.name();
    // With no list of tables, two unlike names stand for any.
    let named = draft.named("tables");
    let databases = draft.named("databases").unwrap_or(vec!["Any_db".to_owned(), "z".to_owned()]);
    let any = databases.iter().flat_map(|db| ["9 table", "y"].map(|table| format!("{db}.{table}")));
    let tables = named.clone().unwrap_or(any.collect());
    let is_for_notices =
        ["heartbeat", "transaction"].iter().any(|word| expression.contains(word)) || regex.is_match(prefix);
    if tables.iter().all(|table| regex.is_match(&format!("{prefix}.{table}")) != is_negated)
        && (!is_negated || named.is_some() || is_for_notices)
    {
        return Scope::All;
    }
    let expression = expression.trim_start_matches('^').trim_end_matches('$');
    let starts = [format!(r"{}\.", regex::escape(prefix)), format!(r"{prefix}\."), format!("{prefix}.")];
    let rest = starts
        .iter()
        .find_map(|start| expression.strip_prefix(start))
        .filter(|rest| !rest.starts_with(['*', '+']));
    let rest = rest
        .map(str::to_owned)
        .or_else(|| expression.strip_prefix(r".*\.").map(|rest| format!(r"(?:.*\.)?{rest}")));
    let rest = rest.or_else(|| expression.starts_with(".*").then(|| expression.to_owned()));
    // An alternative outside parentheses would have lost its own prefix.
    let is_one = |rest: &String| {
        pattern::whole(rest).is_ok() && !rest.contains(prefix) && (!rest.contains('|') || rest.contains('('))
    };
    rest.filter(|rest| is_one(rest) && !is_negated)
        .map_or(Scope::Unknown, |rest| Scope::Tables(format!("/{rest}/")))
}
