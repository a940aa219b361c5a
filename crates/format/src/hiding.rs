//! Which of a table's columns the rules hide. Where that is in doubt, the column is hidden or the rule is refused.
//!
//! A rule follows a table and a column through renames, and reaches a table's copies. A generated column that reads
//! a hidden one is left out.

use tailrace_model::sql::Predicate;
use tailrace_model::{Code, Column, ColumnType, Error, Result, Secret, Table, TableName, pattern};

use crate::{Mask, Rule, Rules};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fate<'a> {
    Shown,
    LeftOut,
    /// By this rule.
    Masked(&'a Mask, &'a Rule),
}

impl Fate<'_> {
    pub fn is_shown(self) -> bool {
        matches!(self, Self::Shown)
    }
}

/// The hiding rules of one table.
pub struct Hiding<'a> {
    table: &'a Table,
    /// Those for its name, or for one that it has had.
    own: Vec<&'a Rule>,
    /// The tables that it is a copy of, and those of their rules that are not its own.
    originals: &'a [TableName],
    inherited: Vec<&'a Rule>,
}

/// The error for a rule that cannot work on a table.
pub fn wrong(table: &Table, what: impl std::fmt::Display, fix: &str) -> Error {
    Error::new(Code::Config, format!("a rule for `{}` {what}", table.name)).fix(fix)
}

pub fn missing(table: &Table, name: &str) -> Error {
    let names: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
    let what = match pattern::is_wide(name) {
        true => format!("has the pattern `{name}`, which matches no column"),
        false => format!("names the column `{name}`, which does not exist"),
    };
    wrong(
        table,
        what,
        "correct it in `[[rules]]`; if the column may be absent, set `optional = true` in the rule",
    )
    .cause(format_args!("its columns are {}", names.join(", ")))
}

/// What Debezium's masks take for text. Its truncation also cuts bytes.
fn is_text(column: &Column, mask: &Mask) -> bool {
    match column.ty {
        // Kafka Connect's takes any type.
        _ if matches!(mask, Mask::Replace(_)) => true,
        ColumnType::Enum(_) | ColumnType::Set(_) => true,
        ColumnType::Char { .. } | ColumnType::VarChar { .. } | ColumnType::Text { .. } => {
            !column.is_binary() || matches!(mask, Mask::Truncate(_))
        }
        _ => false,
    }
}

impl<'a> Rules<'a> {
    pub fn hiding(self, table: &'a Table) -> Hiding<'a> {
        let is_own = |rule: &&Rule| {
            rule.hides_in(&table.name) || table.former.names.iter().any(|name| rule.hides_in(name))
        };
        let inherits = !table.former.originals.is_empty()
            && self.of(&table.name).rev().find_map(|rule| rule.inherit).unwrap_or(true);
        let originals = if inherits { &table.former.originals[..] } else { &[] };
        let is_inherited = |rule: &&Rule| !is_own(rule) && originals.iter().any(|name| rule.hides_in(name));
        Hiding {
            table,
            own: self.all.iter().filter(is_own).collect(),
            originals,
            inherited: self.all.iter().filter(is_inherited).collect(),
        }
    }
}

impl Rules<'_> {
    /// For each column, whether it is a generated one that no message depends on.
    pub fn unused_generated(self, table: &Table) -> Vec<bool> {
        let is_in_rule = |rule: &Rule, column: &Column| {
            let mut names =
                rule.key_columns.iter().chain(&rule.partition_columns).flatten().chain(rule.headers.values());
            let is_filtered =
                |filter: &Predicate| filter.canonical().to_lowercase().contains(&column.name.to_lowercase());
            rule.outbox.is_some()
                || names.any(|name| column.is_named(name))
                || rule.filter.as_ref().is_some_and(is_filtered)
        };
        let is_unused = |(at, (column, fate)): (usize, (&Column, Fate<'_>))| {
            column.generated
                && matches!(fate, Fate::LeftOut)
                && !table.key().contains(&at)
                && !table.foreign_keys.iter().flat_map(|key| &key.columns).any(|name| column.is_named(name))
                && !self.of(&table.name).any(|rule| is_in_rule(rule, column))
        };
        table.columns.iter().zip(self.hiding(table).fates()).enumerate().map(is_unused).collect()
    }
}

impl<'a> Hiding<'a> {
    /// Whether no hiding rule applies.
    pub fn is_empty(&self) -> bool {
        self.own.is_empty() && self.inherited.is_empty()
    }

    /// For each column, whether it is published as it is.
    pub fn shown(&self) -> Vec<bool> {
        self.fates().into_iter().map(Fate::is_shown).collect()
    }

    fn rules(&self) -> impl DoubleEndedIterator<Item = &'a Rule> {
        self.inherited.iter().chain(&self.own).copied()
    }

    pub(crate) fn secret(&self) -> Option<Secret> {
        self.own.iter().chain(&self.inherited).find_map(|rule| rule.hash_key.clone())
    }

    /// Whether a hidden column of the key stays in the message's key.
    pub(crate) fn spares_key(&self) -> bool {
        !self.is_empty() && self.rules().all(|rule| rule.as_debezium)
    }

    /// Whether a rule's pattern means a column of this name. Under `as_debezium` that depends on the table's name
    /// too, and `originals` are further names to try.
    fn means(&self, rule: &Rule, pattern: &str, column: &str, originals: &[TableName]) -> bool {
        if !rule.as_debezium {
            return pattern::matches(pattern, column, true);
        }
        let mut tables = std::iter::once(&self.table.name).chain(&self.table.former.names).chain(originals);
        tables.any(|table| pattern::matches(pattern, &format!("{table}.{column}"), true))
    }

    fn names(&self, rule: &Rule, pattern: &str, column: &Column, originals: &[TableName]) -> bool {
        self.table.former.names_of(column).any(|name| self.means(rule, pattern, name, originals))
    }

    /// The lists that a column must be in: the table's own last one, and each that it inherits.
    fn include_lists(&self) -> impl Iterator<Item = (&'a Rule, &'a [String], &'a [TableName])> {
        let list = |rule: &'a Rule, originals: &'a [TableName]| {
            Some((rule, rule.include_columns.as_deref()?, originals))
        };
        let own = self.own.iter().rev().find_map(|rule| list(rule, &[]));
        own.into_iter().chain(self.inherited.iter().filter_map(move |rule| list(rule, self.originals)))
    }

    /// What the rules say of the column itself.
    fn stated_fate(&self, column: &Column) -> Fate<'a> {
        let is_included = self.include_lists().all(|(rule, patterns, originals)| {
            patterns.iter().any(|pattern| self.names(rule, pattern, column, originals))
        });
        let is_named = |rule, pattern: &String| self.names(rule, pattern, column, self.originals);
        if !is_included
            || self.rules().any(|rule| rule.exclude_columns.iter().any(|pattern| is_named(rule, pattern)))
        {
            return Fate::LeftOut;
        }
        let masked = self.rules().rev().find_map(|rule| {
            let fits = |mask| !rule.as_debezium || is_text(column, mask);
            let masks = rule.mask.iter().filter(|(pattern, mask)| fits(mask) && is_named(rule, pattern));
            // A name wins over a glob.
            let (_, mask) = masks.min_by_key(|(pattern, _)| pattern::is_wide(pattern))?;
            Some(Fate::Masked(mask, rule))
        });
        masked.unwrap_or(Fate::Shown)
    }

    /// What becomes of each column.
    pub(crate) fn fates(&self) -> Vec<Fate<'a>> {
        let columns = &self.table.columns;
        let mut fates: Vec<_> = columns.iter().map(|column| self.stated_fate(column)).collect();
        // A generated column can read only those generated columns that stand before it.
        for (at, column) in
            columns.iter().enumerate().filter(|(_, column)| column.generated || column.reads.is_some())
        {
            let reads_hidden = match &column.reads {
                Some(names) => names
                    .iter()
                    .filter_map(|name| self.table.column_index(name))
                    .any(|at| !fates[at].is_shown()),
                None => fates.iter().any(|fate| !fate.is_shown()),
            };
            let is_asked_for =
                || self.include_lists().any(|(_, names, _)| names.iter().any(|name| column.is_named(name)));
            if fates[at].is_shown() && reads_hidden && !is_asked_for() {
                fates[at] = Fate::LeftOut;
            }
        }
        fates
    }

    /// Fails on a name that the table never had, and, in a rule that names the table in full, on a pattern that
    /// matches nothing. `later` excuses a column that is only added after this version.
    pub(crate) fn check_names(&self, later: Option<&Table>) -> Result<()> {
        let table = self.table;
        let later = later
            .filter(|later| table.columns.iter().all(|column| later.column_index(&column.name).is_some()));
        let still_counts =
            |now: &Option<String>| now.as_ref().is_none_or(|now| table.column_index(now).is_some());
        let former =
            table.former.columns.iter().filter(|(_, now)| still_counts(now)).map(|(former, _)| former);
        let names: Vec<_> =
            later.unwrap_or(table).columns.iter().map(|column| &column.name).chain(former).collect();
        let full = table.name.to_string();
        for rule in self.own.iter().filter(|rule| !rule.optional && rule.hides_in(&table.name)) {
            let is_in_full =
                rule.tables.iter().any(|name| !pattern::is_wide(name) && pattern::matches(name, &full, true));
            let patterns =
                rule.include_columns.iter().flatten().chain(&rule.exclude_columns).chain(rule.mask.keys());
            for pattern in patterns.filter(|pattern| is_in_full || !pattern::is_wide(pattern)) {
                if !names.iter().any(|name| self.means(rule, pattern, name, &[])) {
                    return Err(missing(table, pattern));
                }
            }
        }
        Ok(())
    }

    /// A column that is published as it is, and that `rule` would hide if it were meant for this table.
    pub fn shown_despite(&self, rule: &Rule) -> Option<&'a str> {
        let columns = &self.table.columns;
        let is_named = |pattern: &String, column| self.names(rule, pattern, column, &[]);
        // A list of columns is taken to be for a table that has them all.
        let fits = |list: &&Vec<String>| {
            list.iter().all(|pattern| columns.iter().any(|column| is_named(pattern, column)))
        };
        let included = rule.include_columns.as_ref().filter(fits);
        let would_hide = |column| {
            rule.exclude_columns.iter().chain(rule.mask.keys()).any(|pattern| is_named(pattern, column))
                || included.is_some_and(|list| !list.iter().any(|pattern| is_named(pattern, column)))
        };
        let mut shown = columns.iter().zip(self.shown()).filter(|(_, is_shown)| *is_shown);
        shown.find(|(column, _)| would_hide(column)).map(|(column, _)| column.name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use tailrace_model::TableFilter;

    use super::*;

    fn table(name: &str, columns: &str) -> Table {
        let column = |text: &str| match text.split_once('=') {
            Some((name, reads)) => Column {
                generated: true,
                reads: Some(vec![reads.to_owned()]),
                ..Column::new(name, ColumnType::Json)
            },
            None => Column::new(text, ColumnType::Json),
        };
        Table::new(TableName::new("d", name), columns.split(' ').map(column).collect(), None)
    }

    fn with_rules<T>(rules: &str, table: &Table, look: impl FnOnce(Hiding<'_>) -> T) -> T {
        let all: Vec<Rule> = serde_json::from_str(&rules.replace('\'', "\"")).unwrap();
        look(Rules { all: &all, filter: &TableFilter::default() }.hiding(table))
    }

    fn shown(rules: &str, table: &Table) -> String {
        let shown = table.columns.iter().zip(with_rules(rules, table, |hiding| hiding.shown()));
        shown.filter(|(_, is)| *is).map(|(column, _)| &*column.name).collect::<Vec<_>>().join(" ")
    }

    const SSN: &str = "{'tables':['d.Users'],'exclude_columns':['SSN']}";

    #[test]
    fn case_does_not_count_and_what_reads_a_hidden_column_is_left_out() {
        let mut users = table("users", "id ssn last4=ssn first=last4 twice=id");
        assert_eq!(shown(&format!("[{SSN}]"), &users), "id twice");
        assert_eq!(
            shown("[{'tables':['d.*'],'include_columns':['id','last4','fi*']}]", &users),
            "id last4 first"
        );
        users.columns[4].reads = None;
        assert_eq!(shown(&format!("[{SSN}]"), &users), "id");
    }

    #[test]
    fn a_copy_takes_the_rules_of_its_original_unless_a_rule_says_not() {
        let mut copy = table("backup", "id ssn note");
        copy.former.add_original(&TableName::new("d", "users"), &Default::default());
        assert_eq!(shown(&format!("[{SSN}]"), &copy), "id note");
        assert_eq!(
            shown(&format!("[{SSN},{{'tables':['d.backup'],'inherit':false}}]"), &copy),
            "id ssn note"
        );
        let lists = "[{'tables':['d.backup'],'include_columns':['id','note']},{'tables':['d.users'],'include_columns':['id','ssn']}]";
        assert_eq!(shown(lists, &copy), "id");
    }

    #[test]
    fn a_pattern_must_match_only_in_a_table_that_is_named_in_full() {
        let passes = |tables: &str, rest: &str| {
            let rules = format!("[{{'tables':['{tables}'],'exclude_columns':['taxid*']{rest}}}]");
            with_rules(&rules, &table("users", "id tax_id"), |hiding| hiding.check_names(None).is_ok())
        };
        assert_eq!(
            [passes("d.users", ""), passes("d.*", ""), passes("d.users", ",'optional':true")],
            [false, true, true]
        );
    }

    #[test]
    fn debeziums_list_is_one_for_all_tables() {
        let rules = "[{'tables':['*.*'],'as_debezium':true,'include_columns':['/d.*.id/','/d.a.total/']}]";
        assert_eq!(
            [shown(rules, &table("a", "id total x")), shown(rules, &table("b", "id total"))],
            ["id total", "id"]
        );
    }
}
