//! The clauses of ALTER TABLE.

use super::ast::{CharsetSpec, Clause};
use tailrace_model::sql::Token;

use super::parser::{Parsed, Parser};

/// Each stands alone, may end in a list of names, and leaves columns and rows as they are.
const MAINTENANCE: [&str; 11] = [
    "ADD PARTITION",
    "COALESCE PARTITION",
    "ANALYZE PARTITION",
    "CHECK PARTITION",
    "OPTIMIZE PARTITION",
    "REBUILD PARTITION",
    "REPAIR PARTITION",
    "REMOVE PARTITIONING",
    "UPGRADE PARTITIONING",
    "SECONDARY_LOAD",
    "SECONDARY_UNLOAD",
];

const ROW_MOVES: [&str; 7] = [
    "REORGANIZE PARTITION",
    "DROP PARTITION",
    "TRUNCATE PARTITION",
    "DISCARD PARTITION",
    "IMPORT PARTITION",
    "DISCARD TABLESPACE",
    "IMPORT TABLESPACE",
];

impl Parser<'_> {
    pub(super) fn alter_clauses(&mut self, clauses: &mut Vec<Clause>) -> Parsed<()> {
        while !self.at_end() {
            if self.eat_any(&MAINTENANCE) {
                return Ok(());
            }
            if let Some(how) = ROW_MOVES.iter().find(|phrase| self.eat(phrase)) {
                clauses.push(Clause::MovesRows { how, other: None });
                return Ok(());
            }
            if let Some(how) = ["EXCHANGE PARTITION", "CONVERT PARTITION", "CONVERT TABLE"]
                .iter()
                .find(|phrase| self.eat(phrase))
            {
                while *how != "CONVERT TABLE" && !self.eat("TABLE") {
                    self.skip()?;
                }
                clauses.push(Clause::MovesRows { how, other: Some(self.table_name()?) });
                return Ok(());
            }
            self.alter_clause(clauses)?;
            // Partitioning follows the last clause with no comma.
            if self.at(&["PARTITION", "REMOVE"]) {
                return Ok(());
            }
            if !self.at_end() {
                self.expect_symbol(',')?;
            }
        }
        Ok(())
    }

    fn alter_clause(&mut self, clauses: &mut Vec<Clause>) -> Parsed<()> {
        if self.eat_any(&["ADD SYSTEM VERSIONING", "DROP SYSTEM VERSIONING"]) {
            return Err("system versioning is not supported".to_owned());
        }
        if self.eat("ADD") {
            self.eat("COLUMN");
            let if_not_exists = self.eat("IF NOT EXISTS");
            if self.at_symbol('(') {
                self.group(|parser| parser.table_element(if_not_exists, clauses))?;
            } else {
                self.table_element(if_not_exists, clauses)?;
            }
        } else if self.at(&["CHANGE", "MODIFY"]) {
            let renames = self.at(&["CHANGE"]);
            self.bump();
            self.eat("COLUMN");
            let if_exists = self.eat("IF EXISTS");
            let old = self.column_name()?;
            let new = if renames { self.column_name()? } else { old.clone() };
            let spec = self.column_definition(new, clauses)?;
            clauses.push(Clause::ChangeColumn { old, spec, if_exists });
        } else if self.eat("DROP") {
            clauses.extend(self.drop_clause()?);
        } else if self.eat("RENAME") {
            clauses.push(self.rename_clause()?);
        } else if self.eat("ALTER") {
            if !self.at(&["INDEX", "KEY", "CHECK", "CONSTRAINT"]) {
                self.eat("COLUMN");
                self.eat("IF EXISTS");
                let column = self.column_name()?;
                if self.eat("SET DEFAULT") {
                    clauses.push(Clause::SetDefault { column, default: self.default_value()? });
                } else if self.eat("DROP DEFAULT") {
                    clauses.push(Clause::SetDefault { column, default: None });
                }
            }
            self.skip_item()?;
        } else if self.eat("CONVERT TO") {
            let mut charset = CharsetSpec::default();
            while self.charset_option(&mut charset)? {}
            clauses.push(Clause::ConvertCharset(charset));
        } else if self.eat("ORDER BY") {
            // Its commas are its own, so it always comes last.
            while !self.at_end() {
                self.skip()?;
            }
        } else if matches!(self.token, Token::Word(_) | Token::Quoted(_)) {
            self.table_options(clauses)?;
        } else {
            return self.unexpected();
        }
        Ok(())
    }

    fn drop_clause(&mut self) -> Parsed<Option<Clause>> {
        if self.eat("PRIMARY KEY") {
            return Ok(Some(Clause::DropIndex { name: "PRIMARY".to_owned(), certain: true }));
        }
        if self.eat("FOREIGN KEY") {
            self.eat("IF EXISTS");
            return Ok(Some(Clause::DropForeignKey(self.column_name()?)));
        }
        if self.eat_any(&["CHECK", "PERIOD FOR", "PERIOD IF"]) {
            return self.skip_item().map(|()| None);
        }
        let constraint = self.eat("CONSTRAINT");
        let index = constraint || self.eat_any(&["INDEX", "KEY"]);
        self.eat("COLUMN");
        let if_exists = self.eat("IF EXISTS");
        let name = self.column_name()?;
        self.eat_any(&["RESTRICT", "CASCADE"]);
        Ok(Some(if constraint {
            Clause::DropConstraint(name)
        } else if index {
            Clause::DropIndex { name, certain: !if_exists }
        } else {
            Clause::DropColumn { name, if_exists }
        }))
    }

    fn rename_clause(&mut self) -> Parsed<Clause> {
        let column = self.eat("COLUMN");
        if !column && !self.eat_any(&["INDEX", "KEY"]) {
            let _ = self.eat_any(&["TO", "AS"]) || self.eat_symbol('=');
            return Ok(Clause::RenameTo(self.table_name()?));
        }
        self.eat("IF EXISTS");
        let old = self.name()?;
        self.expect("TO")?;
        let new = self.name()?;
        Ok(if column { Clause::RenameColumn { old, new } } else { Clause::RenameIndex { old, new } })
    }
}
