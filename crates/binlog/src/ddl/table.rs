//! CREATE TABLE, CREATE INDEX, and the keys and options that ALTER TABLE shares with them.

use tailrace_model::{ForeignKey, IndexKind, IndexPart, Reaction};

use super::ast::{CharsetSpec, Clause, Ddl, IndexSpec, TableBody};
use super::parser::{Parsed, Parser};

fn column_names(parts: &[(IndexPart, Option<u32>)]) -> Vec<String> {
    parts.iter().filter_map(|(part, _)| part.column()).map(str::to_owned).collect()
}

impl Parser<'_> {
    pub(super) fn table_body(&mut self) -> TableBody {
        let mut ahead = self.clone();
        ahead.eat_symbol('(');
        if ahead.eat("LIKE")
            && let Ok(source) = ahead.table_name()
        {
            return TableBody::Like(source);
        }
        if self.clone().has_select() {
            return TableBody::Select;
        }
        TableBody::Clauses(self.clauses(|parser, clauses| {
            parser.group(|parser| parser.table_element(false, clauses))?;
            while !parser.at_end() {
                parser.table_options(clauses)?;
                if !parser.at_end() && !parser.eat_symbol(',') {
                    return parser.unexpected();
                }
            }
            Ok(())
        }))
    }

    /// No expression in a definition may hold a query, so `SELECT` anywhere is the table's source.
    fn has_select(&mut self) -> bool {
        while !self.at_end() && !self.at(&["SELECT", "TABLE"]) && !self.eat("VALUES ROW") {
            if self.eat_symbol('.') {
                self.name().ok();
            } else {
                self.bump();
            }
        }
        !self.at_end()
    }

    /// Whether a key or a constraint comes next, and not a column.
    pub(super) fn at_constraint(&self) -> bool {
        self.at(&[
            "CONSTRAINT",
            "PRIMARY",
            "UNIQUE",
            "FOREIGN",
            "CHECK",
            "INDEX",
            "KEY",
            "FULLTEXT",
            "SPATIAL",
        ]) || self.clone().eat_any(&["PERIOD FOR", "PERIOD IF", "VECTOR INDEX", "VECTOR KEY"])
    }

    /// A column, a key or a constraint.
    pub(super) fn table_element(&mut self, if_not_exists: bool, clauses: &mut Vec<Clause>) -> Parsed<()> {
        if self.at_constraint() {
            self.constraint(clauses)?;
            return self.skip_item();
        }
        let name = self.column_name()?;
        let spec = self.column_definition(name, clauses)?;
        clauses.push(Clause::AddColumn { spec, if_not_exists });
        Ok(())
    }

    fn constraint(&mut self, clauses: &mut Vec<Clause>) -> Parsed<()> {
        let mut symbol = None;
        if self.eat("CONSTRAINT") {
            self.eat("IF NOT EXISTS");
            if !self.at(&["PRIMARY", "UNIQUE", "FOREIGN", "CHECK"]) {
                symbol = Some(self.name()?);
            }
        }
        if self.at(&["CHECK", "PERIOD"]) {
            return Ok(());
        }
        let mut spec = self.index_head()?;
        spec.parts = self.index_parts()?;
        if spec.kind == IndexKind::Implicit {
            self.expect("REFERENCES")?;
            // Only MariaDB names a foreign key after its index.
            let name = symbol.clone().or(if self.dialect.mariadb { spec.name.clone() } else { None });
            clauses.push(self.references(name, column_names(&spec.parts))?);
            spec.name = symbol.or(spec.name);
        } else {
            spec.name = spec.name.or(symbol);
        }
        clauses.push(Clause::AddIndex(spec));
        Ok(())
    }

    /// An index's kind and name.
    fn index_head(&mut self) -> Parsed<IndexSpec> {
        let kinds = [
            ("PRIMARY", IndexKind::Primary),
            ("UNIQUE", IndexKind::Unique),
            ("FOREIGN", IndexKind::Implicit),
        ];
        let kind = kinds.iter().find(|(word, _)| self.eat(word)).map_or(IndexKind::Plain, |(_, kind)| *kind);
        self.eat_any(&["FULLTEXT", "SPATIAL"]);
        self.eat_any(&["INDEX", "KEY", "VECTOR INDEX", "VECTOR KEY"]);
        let if_not_exists = self.eat("IF NOT EXISTS");
        let name = if self.at_symbol('(') || self.at(&["USING"]) { None } else { Some(self.column_name()?) };
        if self.eat_any(&["USING", "TYPE"]) {
            self.skip()?;
        }
        Ok(IndexSpec { name, kind, parts: Vec::new(), if_not_exists })
    }

    fn index_parts(&mut self) -> Parsed<Vec<(IndexPart, Option<u32>)>> {
        self.group(|parser| {
            let part = if parser.at_symbol('(') {
                parser.skip()?;
                (IndexPart::Expression, None)
            } else {
                let name = parser.name()?;
                let length = if parser.at_symbol('(') { parser.group(Self::number)?.pop() } else { None };
                (IndexPart::Column(name), length)
            };
            parser.eat_any(&["ASC", "DESC"]);
            Ok(part)
        })
    }

    /// Reads what follows `REFERENCES`.
    pub(super) fn references(&mut self, name: Option<String>, columns: Vec<String>) -> Parsed<Clause> {
        let mut ahead = self.clone();
        let is_qualified = ahead.name().is_ok() && ahead.at_symbol('.');
        let mut parent = self.table_name()?;
        if !is_qualified {
            parent.db.clear();
        }
        let parent_columns =
            if self.at_symbol('(') { column_names(&self.index_parts()?) } else { Vec::new() };
        self.eat_any(&["MATCH FULL", "MATCH PARTIAL", "MATCH SIMPLE"]);
        let mut key = ForeignKey {
            name: name.unwrap_or_default(),
            columns,
            parent,
            parent_columns,
            on_delete: Reaction::Refuse,
            on_update: Reaction::Refuse,
        };
        loop {
            let reaction = if self.eat("ON DELETE") {
                &mut key.on_delete
            } else if self.eat("ON UPDATE") {
                &mut key.on_update
            } else {
                return Ok(Clause::AddForeignKey(key));
            };
            if self.eat("CASCADE") {
                *reaction = Reaction::Cascade;
            } else if self.eat("SET NULL") {
                *reaction = Reaction::SetNull;
            } else if !self.eat_any(&["RESTRICT", "NO ACTION", "SET DEFAULT"]) {
                return self.unexpected();
            }
        }
    }

    pub(super) fn create_index(&mut self, or_replace: bool) -> Parsed<Ddl> {
        let mut spec = self.index_head()?;
        self.expect("ON")?;
        let name = self.table_name()?;
        let clauses = self.clauses(|parser, clauses| {
            spec.parts = parser.index_parts()?;
            let replaced = if or_replace { spec.name.clone() } else { None };
            clauses.extend(replaced.map(|name| Clause::DropIndex { name, certain: false }));
            clauses.push(Clause::AddIndex(spec));
            Ok(())
        });
        Ok(Ddl::AlterTable { name, clauses })
    }

    /// Table options and partitioning, up to the next comma. Only the character set matters.
    pub(super) fn table_options(&mut self, clauses: &mut Vec<Clause>) -> Parsed<()> {
        let mut charset = CharsetSpec::default();
        while !self.at_item_end() {
            if self.eat_any(&["WITH SYSTEM VERSIONING", "SEQUENCE"]) {
                return Err("system versioning and sequence tables are not supported".to_owned());
            }
            if !self.charset_option(&mut charset)? {
                self.skip()?;
            }
        }
        if charset != CharsetSpec::default() {
            clauses.push(Clause::DefaultCharset(charset));
        }
        Ok(())
    }
}
