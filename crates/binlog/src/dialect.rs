//! What must be known of a server to read its log.

use std::collections::HashMap;

use tailrace_model::{Collation, Table, TableName};

#[derive(Clone, Debug)]
pub struct CharsetInfo {
    pub default_collation: Collation,
    pub max_bytes: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Dialect {
    pub mariadb: bool,
    /// 8.4.2 is 80402.
    pub version: u32,
    pub lower_case_names: bool,
    /// The global `explicit_defaults_for_timestamp`, for statements that don't carry their own.
    pub explicit_timestamps: bool,
    /// Alibaba's RDS adds a hidden BIGINT to each table that has no key.
    pub has_implicit_row_ids: bool,
    pub collations: HashMap<u32, Collation>,
    pub charsets: HashMap<String, CharsetInfo>,
}

impl Dialect {
    /// A database's or table's name as the catalog keys it.
    pub fn fold(&self, name: &str) -> String {
        if self.lower_case_names {
            // The server lowers each character alone, with none of Unicode's special cases.
            name.chars().map(|c| c.to_lowercase().next().unwrap_or(c)).collect()
        } else {
            name.to_owned()
        }
    }

    pub fn table_name(&self, db: &str, table: &str) -> TableName {
        TableName::new(self.fold(db), self.fold(table))
    }

    pub fn max_bytes(&self, collation: &Collation) -> u32 {
        self.charsets.get(collation.charset()).map_or(1, |info| info.max_bytes.max(1))
    }

    /// The most columns that a table map may list after the table's own. MySQL adds one for each
    /// expression in an index, MariaDB for each unique key too long for the engine.
    pub fn hidden_columns(&self, table: &Table) -> usize {
        if self.mariadb {
            return table
                .indexes
                .iter()
                .filter(|index| index.kind == tailrace_model::IndexKind::Unique)
                .count();
        }
        let parts = table.indexes.iter().flat_map(|index| &index.parts);
        let row_id = self.has_implicit_row_ids && table.key().is_empty();
        parts.filter(|part| part.column().is_none()).count() + usize::from(row_id)
    }

    /// MySQL 8.4 with four character sets, for tests that need no server.
    pub fn sample() -> Self {
        let mut dialect = Self { version: 80402, explicit_timestamps: true, ..Self::default() };
        for (id, name, max_bytes) in [
            (255, "utf8mb4_0900_ai_ci", 4),
            (33, "utf8mb3_general_ci", 3),
            (54, "utf16_general_ci", 4),
            (63, "binary", 1),
        ] {
            let collation = Collation::new(name);
            dialect.collations.insert(id, collation.clone());
            dialect.charsets.insert(
                collation.charset().to_owned(),
                CharsetInfo { default_collation: collation, max_bytes },
            );
        }
        dialect
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_with_implicit_row_ids_may_log_one() {
        let keyless = Table::new(TableName::new("d", "t"), Vec::new(), None);
        let hidden = |has_implicit_row_ids| {
            Dialect { has_implicit_row_ids, ..Dialect::default() }.hidden_columns(&keyless)
        };
        assert_eq!([hidden(false), hidden(true)], [0, 1]);
    }
}
