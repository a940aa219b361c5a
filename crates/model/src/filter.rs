//! Which tables a pipeline captures.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::TableName;

pub fn is_system_database(db: &str) -> bool {
    const NAMES: [&str; 5] =
        ["mysql", "sys", "information_schema", "performance_schema", "mysql_innodb_cluster_metadata"];
    NAMES.iter().any(|name| name.eq_ignore_ascii_case(db))
}

/// If this is the name of a working table of gh-ost or pt-online-schema-change, the table that it serves.
pub fn online_change_target(table: &str) -> Option<&str> {
    let (stem, suffix) = table.strip_prefix('_')?.rsplit_once('_')?;
    let stem = match (suffix, stem.rsplit_once('_')) {
        ("del", Some((stem, time))) if time.len() == 14 && time.bytes().all(|b| b.is_ascii_digit()) => stem,
        ("gho" | "ghc" | "ghk" | "del" | "new" | "old", _) => stem,
        _ => return None,
    };
    (!stem.is_empty()).then_some(stem)
}

/// Lists of [patterns](crate::pattern). An empty list chooses everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableFilter {
    pub databases: Vec<String>,
    pub tables: Vec<String>,
    pub exclude_tables: Vec<String>,
    /// For servers with `lower_case_table_names`.
    pub ignore_case: bool,
}

impl TableFilter {
    /// A system database is chosen only by its full name.
    pub fn captures_database(&self, db: &str) -> bool {
        if is_system_database(db) {
            return self.databases.iter().any(|name| name == db)
                || self.tables.iter().any(|name| name.split_once('.').is_some_and(|(named, _)| named == db));
        }
        self.databases.is_empty() || self.any_matches(&self.databases, db)
    }

    pub fn captures(&self, name: &TableName) -> bool {
        self.selects(name) && !self.is_working_table(name)
    }

    /// Whether the globs choose this table and only its name keeps it out.
    pub fn leaves_out_working_table(&self, name: &TableName) -> bool {
        self.selects(name) && self.is_working_table(name)
    }

    /// Whether it may choose tables in this database that it does not name in full.
    pub fn is_open_ended_in(&self, db: &str) -> bool {
        let reaches = |pattern: &String| {
            let own_db =
                pattern.trim_start_matches('/').split_once('.').map(|(db, _)| db.trim_end_matches('\\'));
            let is_elsewhere = own_db.is_some_and(|own| match crate::pattern::expression(pattern) {
                Some(text) => {
                    !text.contains('|')
                        && own.chars().all(|c| c.is_alphanumeric() || c == '_')
                        && !db.to_lowercase().starts_with(&own.to_lowercase())
                }
                None => !self.matches(own, db),
            });
            crate::pattern::literal(pattern).is_none() && !is_elsewhere
        };
        self.captures_database(db) && (self.tables.is_empty() || self.tables.iter().any(reaches))
    }

    pub fn matches(&self, pattern: &str, text: &str) -> bool {
        crate::pattern::matches(pattern, text, self.ignore_case)
    }

    /// Those of `names` that a user means by `patterns`; with none, all. Fails with a pattern that means none.
    pub fn choose<'p, 'n>(
        &self,
        patterns: &'p [String],
        names: impl Iterator<Item = &'n TableName> + Clone,
    ) -> Result<Vec<TableName>, &'p str> {
        // A table's own name means that table alone, whatever it would match as a pattern.
        let all = BTreeSet::from_iter(names.clone().map(TableName::to_string));
        let means = |pattern: &String, name: &TableName| match all.contains(pattern) {
            true => *pattern == name.to_string(),
            false => self.matches(pattern, &name.to_string()),
        };
        match patterns.iter().find(|pattern| !names.clone().any(|name| means(pattern, name))) {
            Some(idle) => Err(idle),
            None => Ok(names
                .filter(|name| patterns.is_empty() || patterns.iter().any(|pattern| means(pattern, name)))
                .cloned()
                .collect()),
        }
    }

    fn selects(&self, name: &TableName) -> bool {
        let full = name.to_string();
        self.captures_database(&name.db)
            && (self.tables.is_empty() || self.any_matches(&self.tables, &full))
            && !self.any_matches(&self.exclude_tables, &full)
    }

    fn is_working_table(&self, name: &TableName) -> bool {
        let named_in_full = |pattern: &String| {
            pattern.strip_suffix(&name.table).is_some_and(|db| db.ends_with('.'))
                && self.matches(pattern, &name.to_string())
        };
        online_change_target(&name.table).is_some() && !self.tables.iter().any(named_in_full)
    }

    fn any_matches(&self, patterns: &[String], text: &str) -> bool {
        patterns.iter().any(|pattern| self.matches(pattern, text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn captures(databases: &[&str], tables: &[&str], db: &str, table: &str) -> bool {
        let list = |items: &[&str]| items.iter().map(ToString::to_string).collect();
        let filter = TableFilter {
            databases: list(databases),
            tables: list(tables),
            exclude_tables: list(&["*.tmp_*"]),
            ignore_case: false,
        };
        filter.captures(&TableName::new(db, table))
    }

    #[test]
    fn globs_choose_tables() {
        assert!(captures(&[], &[], "shop", "orders"));
        assert!(captures(&["shop_*"], &["*.orders_??"], "shop_1", "orders_07"));
        assert!(!captures(&["shop_*"], &["*.orders_??"], "other", "orders_07"));
        assert!(!captures(&[], &[], "shop", "tmp_1"));
        assert!(!captures(&["*"], &[], "mysql", "user"));
        assert!(captures(&[], &["mysql.user"], "mysql", "user"));
    }

    #[test]
    fn working_tables_need_their_full_name() {
        for table in ["_t_gho", "_t_ghc", "_t_del", "_t_20240301080000_del", "_t_new", "__t_old"] {
            assert!(!captures(&[], &["shop.*"], "shop", table), "{table}");
            assert!(captures(&[], &[&format!("shop.{table}")], "shop", table), "{table}");
        }
        assert!(captures(&[], &[], "shop", "orders_new"));
    }
}
