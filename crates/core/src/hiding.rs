//! What hiding takes beyond one table: finding the copies of a table, and rules that miss their table.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tailrace_binlog::catalog::Catalog;
use tailrace_format::{Rule, Rules};
use tailrace_model::{Code, Column, Definition, Error, Table, TableName, pattern};

/// The key that MySQL can add to a table, and that `SELECT *` leaves out.
const GENERATED_KEY: &str = "my_row_id";
/// With fewer, two tables begin alike by chance.
const OLDER_COPY_COLUMNS: usize = 3;

/// The tables with hidden columns. Of those that are alike, such as shards, one stands for all.
#[derive(Default)]
pub struct Originals {
    by_hidden_column: HashMap<String, Vec<Arc<Table>>>,
    kinds: HashSet<Vec<(String, &'static str, bool)>>,
}

fn has_all(table: &Table, of: &Table) -> bool {
    let has = |column: &Column| {
        table.column_index(&column.name).is_some_and(|at| table.columns[at].type_name() == column.type_name())
    };
    of.columns.iter().all(|column| has(column) || column.reads.is_some() || column.name == GENERATED_KEY)
}

/// Whether the table has the columns that the original began with, its hidden ones among them, as an older copy does.
fn is_older_copy(table: &Table, original: &Table, rules: Rules<'_>) -> bool {
    let count = table.columns.len();
    let shown = rules.hiding(original).shown();
    let is_same = |(a, b): (&Column, &Column)| a.is_named(&b.name) && a.type_name() == b.type_name();
    (OLDER_COPY_COLUMNS..original.columns.len()).contains(&count)
        && table.columns.iter().zip(&original.columns).all(is_same)
        && original
            .columns
            .iter()
            .zip(shown)
            .skip(count)
            .all(|(column, is_shown)| is_shown || column.reads.is_some())
}

impl Originals {
    /// Marks every copy in the catalog, and returns their names.
    pub fn mark_all(&mut self, catalog: &mut Catalog, rules: Rules<'_>) -> Vec<TableName> {
        if !rules.all.iter().any(Rule::hides) {
            return Vec::new();
        }
        catalog.tables.values().filter_map(Definition::table).for_each(|table| self.add(table, rules));
        let names = Vec::from_iter(catalog.tables.keys().cloned());
        names.into_iter().filter(|name| self.mark(catalog, name, rules, false)).collect()
    }

    fn add(&mut self, table: &Arc<Table>, rules: Rules<'_>) {
        let hiding = rules.hiding(table);
        if hiding.is_empty() {
            return;
        }
        let columns = table.columns.iter().zip(hiding.shown());
        let kind: Vec<_> = columns
            .map(|(column, is_shown)| (column.name.to_lowercase(), column.type_name(), is_shown))
            .collect();
        if self.kinds.insert(kind.clone()) {
            for (name, ..) in kind.into_iter().filter(|(.., is_shown)| !is_shown) {
                self.by_hidden_column.entry(name).or_default().push(table.clone());
            }
        }
    }

    /// Gives a table the rules of each original whose columns it has, where that hides more. One that `is_selected`
    /// was filled by a query, and need have only some. Returns whether the table has changed.
    pub fn mark(
        &mut self,
        catalog: &mut Catalog,
        name: &TableName,
        rules: Rules<'_>,
        is_selected: bool,
    ) -> bool {
        let Some(mut table) = catalog.table(name).cloned() else { return false };
        let namesakes =
            table.columns.iter().filter_map(|column| self.by_hidden_column.get(&column.name.to_lowercase()));
        let mut originals: Vec<_> =
            namesakes.flatten().filter(|original| original.name != *name).cloned().collect();
        originals.dedup_by(|a, b| Arc::ptr_eq(a, b));
        originals.retain(|original| {
            has_all(&table, original)
                || is_older_copy(&table, original, rules)
                || is_selected && has_all(original, &table)
        });
        let mut has_changed = false;
        for original in originals {
            let copy = as_copy(&table, &original);
            if rules.hiding(&copy).shown() != rules.hiding(&table).shown() {
                table = Arc::new(copy);
                catalog.tables.insert(name.clone(), Definition::Known(table.clone()));
                has_changed = true;
            }
        }
        self.add(&table, rules);
        has_changed
    }
}

fn as_copy(table: &Table, original: &Table) -> Table {
    let mut copy = table.clone();
    copy.former.add_original(&original.name, &original.former);
    // A query stores what a generated column computes in a plain one.
    for column in copy.columns.iter_mut().filter(|column| column.reads.is_none()) {
        column.reads = original.column_index(&column.name).and_then(|at| original.columns[at].reads.clone());
    }
    copy
}

/// The table patterns of hiding rules that match no table, each with its rule's index. A misspelt one leaves its
/// table in the open.
#[derive(Default)]
pub struct IdleRules(Vec<(usize, String)>);

impl IdleRules {
    pub fn of(rules: &[Rule]) -> Self {
        let strict = rules.iter().enumerate().filter(|(_, rule)| rule.hides() && !rule.optional);
        Self(
            strict
                .flat_map(|(at, rule)| rule.tables.iter().map(move |pattern| (at, pattern.clone())))
                .collect(),
        )
    }

    /// Strikes off those that match one of these names.
    pub fn strike<'a>(&mut self, names: impl IntoIterator<Item = &'a TableName>) {
        for name in names {
            if self.0.is_empty() {
                break;
            }
            let full = name.to_string();
            self.0.retain(|(_, idle)| !pattern::matches(idle, &full, true));
        }
    }

    /// Strikes off those that match a name which a table has or has had.
    pub fn strike_catalog(&mut self, catalog: &Catalog) {
        let pasts = catalog.tables.values().filter_map(Definition::table).map(|table| &table.former);
        self.strike(
            catalog.tables.keys().chain(pasts.flat_map(|past| past.names.iter().chain(&past.originals))),
        );
    }

    /// The error for a table that shows a column which an idle rule would hide.
    pub fn refusal(&self, table: &Table, rules: Rules<'_>) -> Option<Error> {
        let (pattern, column) = self
            .0
            .iter()
            .find_map(|(at, pattern)| Some((pattern, rules.hiding(table).shown_despite(&rules.all[*at])?)))?;
        let error = Error::new(
            Code::Config,
            format!("a rule hides columns of `{pattern}`, which matches no table"),
        )
        .cause(format_args!("`{}` has the column `{column}`, and would publish it", table.name))
        .fix("correct `tables` in that rule; if its table is still to come, set `optional = true` in it");
        Some(error.of_table(&table.name))
    }
}

#[cfg(test)]
mod tests {
    use tailrace_model::{ColumnType, TableFilter};

    use super::*;

    fn catalog(tables: &[(&str, &str)]) -> Catalog {
        let table = |(name, columns): &(&str, &str)| {
            let columns = columns.split(' ').map(|name| Column::new(name, ColumnType::Json)).collect();
            let table = Table::new(TableName::new("d", *name), columns, None);
            (table.name.clone(), Definition::Known(Arc::new(table)))
        };
        Catalog { tables: tables.iter().map(table).collect(), ..Catalog::default() }
    }

    fn rule(table: &str) -> [Rule; 1] {
        [Rule { tables: vec![table.to_owned()], exclude_columns: vec!["ssn".to_owned()], ..Rule::default() }]
    }

    #[test]
    fn a_copy_has_all_of_the_columns_or_was_selected_from_them() {
        let tables = [
            ("users", "id name ssn age"),
            ("backup", "ssn id name age at"),
            ("older", "id name ssn"),
            ("part", "id ssn"),
            ("other", "id x"),
        ];
        let (mut catalog, all, filter) = (catalog(&tables), rule("d.users"), TableFilter::default());
        let (mut originals, rules) = (Originals::default(), Rules { all: &all, filter: &filter });
        assert_eq!(
            originals.mark_all(&mut catalog, rules),
            ["backup", "older"].map(|name| TableName::new("d", name))
        );
        assert!(originals.mark_all(&mut catalog, rules).is_empty());
        assert!(originals.mark(&mut catalog, &TableName::new("d", "part"), rules, true));
    }

    #[test]
    fn a_rule_that_misses_is_refused_only_for_a_table_with_its_column() {
        let catalog = catalog(&[("users", "id ssn"), ("other", "id x")]);
        let refused = |pattern: &str| {
            let (all, filter) = (rule(pattern), TableFilter::default());
            let mut idle = IdleRules::of(&all);
            idle.strike_catalog(&catalog);
            let tables = catalog.tables.values().filter_map(Definition::table);
            tables.filter(|table| idle.refusal(table, Rules { all: &all, filter: &filter }).is_some()).count()
        };
        assert_eq!(["d.user", "d.USERS", "d.other"].map(refused), [1, 0, 0]);
    }
}
