//! A column's definition: its type, then its attributes.

use tailrace_model::sql::Token;
use tailrace_model::{Column, ColumnDefault, ColumnType, GeometryKind, IndexKind, IndexPart, Labels};

use super::ast::{CharsetSpec, Clause, ColumnSpec, IndexSpec, Label, Place};
use super::parser::{Parsed, Parser};

const NOW: [&str; 4] = ["CURRENT_TIMESTAMP", "NOW", "LOCALTIME", "LOCALTIMESTAMP"];

impl Parser<'_> {
    /// Reads what follows a column's name. Keys declared on the column go to `keys`.
    pub(super) fn column_definition(&mut self, name: String, keys: &mut Vec<Clause>) -> Parsed<ColumnSpec> {
        if self.mode.renames_types() {
            return Err("sql_mode has ORACLE or MAXDB, which change what type names mean".to_owned());
        }
        let mut spec = ColumnSpec {
            column: Column::new(name, ColumnType::Json),
            charset: CharsetSpec::default(),
            text_length: None,
            labels: Vec::new(),
            says_null: false,
            place: None,
        };
        let mut declared = Declared::default();
        spec.column.ty = self.column_type(&mut spec, &mut declared)?;
        while !self.at_item_end() && !self.at(&["PARTITION", "REMOVE"]) {
            self.column_attribute(&mut spec, &mut declared, keys)?;
        }
        if declared.serial {
            spec.column.auto_increment = true;
            declared.unique = true;
        }
        // MariaDB makes one key of a column that is declared both.
        declared.unique &= !(declared.primary && self.dialect.mariadb);
        for (kind, wanted) in [(IndexKind::Primary, declared.primary), (IndexKind::Unique, declared.unique)] {
            let parts = vec![(IndexPart::Column(spec.column.name.clone()), None)];
            keys.extend(wanted.then_some(Clause::AddIndex(IndexSpec {
                name: None,
                kind,
                parts,
                if_not_exists: false,
            })));
        }
        Ok(spec)
    }

    fn column_type(&mut self, spec: &mut ColumnSpec, declared: &mut Declared) -> Parsed<ColumnType> {
        use ColumnType as T;
        let national = self.eat("NATIONAL") || self.at(&["NCHAR", "NVARCHAR"]);
        let mut word = self.name()?.to_ascii_lowercase();
        match word.as_str() {
            "char" | "character" | "nchar" if self.eat_any(&["VARYING", "VARCHAR"]) => {
                word = "varchar".to_owned()
            }
            "long" if self.eat("VARBINARY") => word = "mediumblob".to_owned(),
            "long" => drop(self.eat_any(&["VARCHAR", "CHAR VARYING", "CHARACTER VARYING"])),
            "double" => drop(self.eat("PRECISION")),
            "enum" | "set" => spec.labels = self.group(Self::label)?,
            _ => {}
        }
        let sizes = if self.at_symbol('(') { self.group(Self::number)? } else { Vec::new() };
        let size = |at: usize, default: u32| sizes.get(at).copied().unwrap_or(default);
        let small = |at: usize, default: u32| u8::try_from(size(at, default)).unwrap_or(u8::MAX);
        let digits = (sizes.len() == 2).then(|| (small(0, 0), small(1, 0)));
        spec.column.is_boolean =
            word.starts_with("bool") || matches!(&*word, "tinyint" | "int1") && sizes == [1];
        let int = |bytes| T::Int { bytes, unsigned: false };
        if national {
            spec.charset.charset = Some("utf8mb3".to_owned());
        } else if word.ends_with("blob") || word.ends_with("binary") {
            spec.charset.charset = Some("binary".to_owned());
        }
        Ok(match word.as_str() {
            "tinyint" | "int1" | "bool" | "boolean" => int(1),
            "smallint" | "int2" => int(2),
            "mediumint" | "middleint" | "int3" => int(3),
            "int" | "integer" | "int4" => int(4),
            "bigint" | "int8" => int(8),
            "serial" => {
                declared.serial = true;
                spec.column.nullable = false;
                T::Int { bytes: 8, unsigned: true }
            }
            "float" | "float4" if sizes.len() == 1 && size(0, 0) > 24 => T::Double { digits },
            "float" | "float4" => T::Float { digits },
            "real" if self.mode.real_as_float() => T::Float { digits },
            "double" | "float8" | "real" => T::Double { digits },
            "decimal" | "dec" | "numeric" | "fixed" => {
                T::Decimal { precision: if size(0, 0) == 0 { 10 } else { small(0, 0) }, scale: small(1, 0) }
            }
            "bit" => T::Bit { bits: small(0, 1).max(1) },
            "year" | "sql_tsi_year" if size(0, 4) != 2 => T::Year,
            "date" => T::Date,
            "time" => T::Time { fraction: small(0, 0) },
            "datetime" => T::DateTime { fraction: small(0, 0) },
            "timestamp" => T::Timestamp { fraction: small(0, 0) },
            "char" | "character" | "nchar" | "binary" => T::Char { length: size(0, 1) },
            "varchar" | "varcharacter" | "nvarchar" | "varbinary" => T::VarChar { length: size(0, 0) },
            "tinytext" | "tinyblob" => T::Text { length_bytes: 1 },
            "text" | "blob" => {
                spec.text_length = Some(size(0, 0)).filter(|&length| length > 0);
                T::Text { length_bytes: 2 }
            }
            "mediumtext" | "mediumblob" | "long" => T::Text { length_bytes: 3 },
            "longtext" | "longblob" => T::Text { length_bytes: 4 },
            "enum" => T::Enum(Labels::default()),
            "set" => T::Set(Labels::default()),
            "json" if self.dialect.mariadb => {
                spec.charset.collation = Some("utf8mb4_bin".to_owned());
                T::Text { length_bytes: 4 }
            }
            "json" => T::Json,
            "vector" => T::Vector { dimensions: size(0, 2048) },
            "uuid" => T::Uuid,
            "inet4" => T::Inet4,
            "inet6" => T::Inet6,
            "geomcollection" => T::Spatial(GeometryKind::Collection),
            other => match GeometryKind::ALL.iter().find(|(_, name)| *name == other) {
                Some((shape, _)) => T::Spatial(*shape),
                None => return Err(format!("the column type `{other}` is not supported")),
            },
        })
    }

    fn label(&mut self) -> Parsed<Label> {
        match self.bump() {
            Token::Text(text) => Ok(Label::Text(text)),
            Token::Bytes(bytes) => Ok(Label::Stored(bytes)),
            _ => Err("a label was expected".to_owned()),
        }
    }

    fn column_attribute(
        &mut self,
        spec: &mut ColumnSpec,
        declared: &mut Declared,
        keys: &mut Vec<Clause>,
    ) -> Parsed<()> {
        let column = &mut spec.column;
        if self.charset_option(&mut spec.charset)? {
        } else if self.eat("NOT NULL") {
            column.nullable = false;
            spec.says_null = false;
            self.eat("ENABLE");
        } else if self.eat("NULL") {
            column.nullable = true;
            spec.says_null = true;
        } else if self.eat("DEFAULT") {
            column.default = self.default_value()?;
        } else if self.eat_any(&["UNSIGNED", "ZEROFILL"]) {
            if let ColumnType::Int { unsigned, .. } = &mut column.ty {
                *unsigned = true;
            }
            // MySQL 8 forgets the width of such a column.
            column.is_boolean = false;
        } else if self.eat("AUTO_INCREMENT") {
            column.auto_increment = true;
            column.nullable = false;
        } else if self.eat("SERIAL DEFAULT VALUE") {
            declared.serial = true;
            column.nullable = false;
        } else if self.eat_any(&["PRIMARY KEY", "KEY"]) {
            declared.primary = true;
            column.nullable = false;
        } else if self.eat_any(&["UNIQUE KEY", "UNIQUE"]) {
            declared.unique = true;
        } else if self.eat("BINARY") {
            spec.charset.binary = true;
        } else if let Some((_, charset)) = [("ASCII", "latin1"), ("UNICODE", "ucs2"), ("BYTE", "binary")]
            .iter()
            .find(|(word, _)| self.eat(word))
        {
            spec.charset.charset = Some((*charset).to_owned());
        } else if self.eat_any(&["GENERATED ALWAYS AS", "AS"]) {
            column.generated = true;
            if !self.at_symbol('(') {
                return self.unexpected();
            }
            column.reads = Some(self.names_in_group()?);
        } else if self.eat("ON UPDATE") {
            self.default_value()?;
        } else if self.eat("REFERENCES") {
            let foreign_key = self.references(None, vec![column.name.clone()])?;
            // Before 9.0, MySQL reads a reference on a column and ignores it.
            if self.dialect.mariadb || self.dialect.version >= 90000 {
                let parts = vec![(IndexPart::Column(column.name.clone()), None)];
                keys.push(Clause::AddIndex(IndexSpec {
                    name: None,
                    kind: IndexKind::Implicit,
                    parts,
                    if_not_exists: false,
                }));
                keys.push(foreign_key);
            }
        } else if self.eat("FIRST") {
            spec.place = Some(Place::First);
        } else if self.eat("AFTER") {
            spec.place = Some(Place::After(self.name()?));
        } else {
            self.inert_attribute()?;
        }
        Ok(())
    }

    /// Takes an expression in parentheses, and returns each word in it that may name a column.
    fn names_in_group(&mut self) -> Parsed<Vec<String>> {
        let mut names = Vec::new();
        let mut depth = 0_usize;
        loop {
            match self.bump() {
                Token::End => return self.unexpected(),
                Token::Symbol('(') => depth += 1,
                Token::Symbol(')') if depth <= 1 => return Ok(names),
                Token::Symbol(')') => depth -= 1,
                Token::Word(name) if !self.at_symbol('(') => names.push(name.to_owned()),
                Token::Quoted(name) => names.push(name),
                _ => {}
            }
        }
    }

    /// An attribute that changes neither the stored value nor the key.
    fn inert_attribute(&mut self) -> Parsed<()> {
        const ALONE: [&str; 10] = [
            "SIGNED",
            "VIRTUAL",
            "STORED",
            "PERSISTENT",
            "VISIBLE",
            "INVISIBLE",
            "NOT SECONDARY",
            "ENFORCED",
            "NOT ENFORCED",
            "WITHOUT SYSTEM VERSIONING",
        ];
        const WITH_VALUE: [&str; 8] = [
            "COMMENT",
            "COLUMN_FORMAT",
            "STORAGE",
            "SRID",
            "CHECK",
            "REF_SYSTEM_ID",
            "ENGINE_ATTRIBUTE",
            "SECONDARY_ENGINE_ATTRIBUTE",
        ];
        if self.eat_any(&ALONE) {
            Ok(())
        } else if self.eat_any(&WITH_VALUE) {
            self.eat_symbol('=');
            self.skip()
        } else if self.eat("COMPRESSED") {
            if self.eat_symbol('=') { self.skip() } else { Ok(()) }
        } else if self.eat("CONSTRAINT") {
            if self.at(&["CHECK", "REFERENCES"]) { Ok(()) } else { self.skip() }
        } else {
            self.unexpected()
        }
    }

    /// `None` is NULL.
    pub(super) fn default_value(&mut self) -> Parsed<Option<ColumnDefault>> {
        if self.at_symbol('(') {
            return self.skip().map(|()| Some(ColumnDefault::Expression));
        }
        if self.eat_any(&["NEXT VALUE FOR", "PREVIOUS VALUE FOR"]) {
            return self.table_name().map(|_| Some(ColumnDefault::Expression));
        }
        let sign = if self.eat_symbol('-') { "-" } else { "" };
        self.eat_symbol('+');
        if let Token::Word(word) = self.token {
            let now = self.at(&NOW);
            self.bump();
            // A word before a literal is its character set or its type.
            if !matches!(self.token, Token::Text(_) | Token::Bytes(_)) {
                if self.at_symbol('(') {
                    self.skip()?;
                }
                return Ok(match word.to_ascii_uppercase().as_str() {
                    "NULL" => None,
                    "TRUE" => Some(ColumnDefault::Text("1".to_owned())),
                    "FALSE" => Some(ColumnDefault::Text("0".to_owned())),
                    _ => Some(if now { ColumnDefault::Now } else { ColumnDefault::Expression }),
                });
            }
        }
        Ok(Some(match self.bump() {
            Token::Number(digits) => ColumnDefault::Text(format!("{sign}{digits}")),
            Token::Bytes(bytes) => ColumnDefault::Bytes(bytes),
            Token::Quoted(_) => ColumnDefault::Expression,
            Token::Text(mut text) => {
                while let Token::Text(more) = &self.token {
                    text.push_str(more);
                    self.bump();
                }
                ColumnDefault::Text(text)
            }
            _ => return Err("a default value was expected".to_owned()),
        }))
    }
}

/// The keys that a column's own definition asks for.
#[derive(Default)]
struct Declared {
    primary: bool,
    unique: bool,
    serial: bool,
}
