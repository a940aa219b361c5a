//! A Flink table by its parts: one that a store has, or that a user's SQL creates.

use tailrace_model::quote_name;

use super::clauses::{create_table, key_clause, literal, with_suffix};
use super::parse::{Element, parse, take_type};
use super::secrets::star_secrets;
use crate::sql::lexer::{self, Cursor, Token, source};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeclaredColumn {
    pub name: String,
    /// A computed column has none.
    pub ty: Option<String>,
    pub is_required: bool,
    /// What it is computed as.
    pub expression: Option<String>,
    /// The key of its metadata, and whether that is only read.
    pub metadata: Option<(String, bool)>,
}

impl DeclaredColumn {
    /// All that follows its name.
    pub fn definition(&self) -> String {
        let Some(ty) = &self.ty else {
            return format!("AS {}", self.expression.as_deref().unwrap_or_default());
        };
        let metadata = self.metadata.as_ref().map(|(key, is_virtual)| {
            format!(" METADATA FROM {}{}", literal(key), if *is_virtual { " VIRTUAL" } else { "" })
        });
        format!("{ty}{}{}", if self.is_required { " NOT NULL" } else { "" }, metadata.unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeclaredTable {
    pub path: Vec<String>,
    pub columns: Vec<DeclaredColumn>,
    pub key: Vec<String>,
    /// Its column and its expression.
    pub watermark: Option<(String, String)>,
    /// What follows DISTRIBUTED.
    pub distribution: Option<String>,
    pub partitioned_by: Vec<String>,
    pub options: Vec<(String, String)>,
}

/// The text of these tokens, on one line and with no comments.
fn text_of(text: &str, tokens: &[Token]) -> String {
    let piece = |(at, token): (usize, &Token)| {
        let gap = if at > 0 && tokens[at - 1].end < token.start { " " } else { "" };
        [gap, source(text, std::slice::from_ref(token))].concat()
    };
    tokens.iter().enumerate().map(piece).collect()
}

/// A column that has a type, whether it is physical or metadata.
fn typed(text: &str, tokens: &[Token]) -> Option<DeclaredColumn> {
    let mut rest = Cursor(tokens);
    let name = rest.name()?.to_owned();
    let ty = text_of(text, take_type(&mut rest));
    let is_required = rest.eat("NOT NULL");
    rest.until(&["METADATA"]);
    let metadata = rest.eat("METADATA").then(|| {
        let key = rest.eat("FROM").then(|| rest.0.split_off_first()).flatten();
        (key.map_or(name.clone(), |key| key.value.clone()), rest.eat("VIRTUAL"))
    });
    Some(DeclaredColumn { name, ty: Some(ty), is_required, expression: None, metadata })
}

impl DeclaredTable {
    /// Each CREATE TABLE that lists its columns, with its secrets starred, and the names of those that take them from
    /// elsewhere. Fails with why the text can't be read.
    pub fn read_all(text: &str) -> Result<(Vec<Self>, Vec<String>), String> {
        let tokens = lexer::tokens(text, false)?;
        let (mut tables, mut skipped) = (Vec::new(), Vec::new());
        for statement in tokens.split(|token| token.is(";")) {
            let found =
                parse(text, statement)?.filter(|table| !table.middle.iter().any(|token| token.is("LIKE")));
            let Some(found) = found else {
                skipped.extend(Cursor(statement).creation("TABLE").map(|path| path.join(".")));
                continue;
            };
            let path = found.path.iter().map(|name| (*name).to_owned()).collect();
            let mut table = Self { path, key: found.key, options: found.options, ..Self::default() };
            star_secrets(&mut table.options);
            let mut middle = Cursor(found.middle);
            middle.until(&["DISTRIBUTED", "PARTITIONED"]);
            table.distribution =
                middle.eat("DISTRIBUTED").then(|| text_of(text, middle.until(&["PARTITIONED"])));
            let parts = middle.eat("PARTITIONED BY").then(|| middle.list()).flatten().unwrap_or_default();
            table
                .partitioned_by
                .extend(parts.into_iter().filter_map(|part| Cursor(part).name().map(str::to_owned)));
            for (element, tokens) in found.elements {
                match element {
                    Element::Column { .. } | Element::Metadata => table.columns.extend(typed(text, tokens)),
                    Element::Derived { name: Some(name), expression } => {
                        let expression = Some(text_of(text, Cursor(expression).until(&["COMMENT"])));
                        table.columns.push(DeclaredColumn {
                            name: name.to_owned(),
                            expression,
                            ..Default::default()
                        });
                    }
                    Element::Derived { name: None, expression } => {
                        let mut rest = Cursor(expression);
                        let column = rest.path().filter(|_| rest.eat("AS"));
                        table.watermark = column.map(|path| (path.join("."), text_of(text, rest.0)));
                    }
                    Element::Key => {}
                }
            }
            tables.push(table);
        }
        Ok((tables, skipped))
    }

    pub fn quoted(&self) -> String {
        Vec::from_iter(self.path.iter().map(|name| quote_name(name))).join(".")
    }

    /// Its watermark and its key, as the lines that follow the columns.
    pub fn constraints(&self) -> Vec<String> {
        let watermark =
            self.watermark.iter().map(|(name, rule)| format!("WATERMARK FOR {} AS {rule}", quote_name(name)));
        watermark.chain(key_clause(&self.key)).collect()
    }

    pub fn statement(&self) -> String {
        let columns =
            self.columns.iter().map(|column| format!("{} {}", quote_name(&column.name), column.definition()));
        let statement = create_table(&self.quoted(), &Vec::from_iter(columns.chain(self.constraints())), &[]);
        let parts = Vec::from_iter(self.partitioned_by.iter().map(|name| quote_name(name)));
        let partitions =
            if parts.is_empty() { String::new() } else { format!(" PARTITIONED BY ({})", parts.join(", ")) };
        let buckets = self.distribution.as_ref().map(|own| format!(" DISTRIBUTED {own}")).unwrap_or_default();
        format!("{statement}{buckets}{partitions}{}", with_suffix(&self.options))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_comes_back_whole_but_for_its_secrets() {
        let text = "SET 'a' = 'b'; create table if not exists d.t (\r\n id bigint not null primary key not enforced comment 'x',\n\
            r ROW<a INT NOT NULL, /* why */ b ARRAY<STRING>>, at TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' VIRTUAL,\n\
            topic STRING METADATA, twice AS id * 2 COMMENT 'y', WATERMARK FOR at AS at - INTERVAL '5' SECOND\n\
            ) PARTITIONED BY (id) WITH ('key.format' = 'json', 'Password' = 'hunter2', 's3.secret-key' = 'hunter2',\n\
            'url' = 'jdbc:mysql://u:hunter2@h/d?a=1&password=hunter2', 'pulsar.client.authParams' = 'hunter2');\n\
            CREATE TABLE u (x INT) LIKE d.t";
        let (tables, skipped) = DeclaredTable::read_all(text).unwrap();
        let expected = "CREATE TABLE `d`.`t` ( `id` bigint NOT NULL, `r` ROW<a INT NOT NULL, b ARRAY<STRING>>, \
            `at` TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' VIRTUAL, `topic` STRING METADATA FROM 'topic', \
            `twice` AS id * 2, WATERMARK FOR `at` AS at - INTERVAL '5' SECOND, PRIMARY KEY (`id`) NOT ENFORCED ) \
            PARTITIONED BY (`id`) WITH ( 'key.format' = 'json', 'Password' = '******', 's3.secret-key' = '******', \
            'url' = 'jdbc:mysql://u:******@h/d?a=1&password=******', 'pulsar.client.authParams' = '******' )";
        assert_eq!(Vec::from_iter(tables[0].statement().split_whitespace()).join(" "), expected);
        assert_eq!(DeclaredTable::read_all(&tables[0].statement()).unwrap().0, tables);
        assert_eq!(skipped, ["u"]);
    }

    #[test]
    fn rarer_forms_are_kept_or_named_as_skipped() {
        let text = "// it's\nCREATE TABLE a (x INT NOT NULL ARRAY NOT NULL, y STRING NULL MULTISET) \
            DISTRIBUTED BY HASH(x) INTO 4 BUCKETS PARTITIONED BY (y); CREATE TABLE b (x INT) COMMENT 'c' AS SELECT y FROM a";
        let (tables, skipped) = DeclaredTable::read_all(text).unwrap();
        let expected = "CREATE TABLE `a` ( `x` INT NOT NULL ARRAY NOT NULL, `y` STRING NULL MULTISET ) \
            DISTRIBUTED BY HASH(x) INTO 4 BUCKETS PARTITIONED BY (`y`)";
        assert_eq!(Vec::from_iter(tables[0].statement().split_whitespace()).join(" "), expected);
        assert_eq!((tables.len(), skipped), (1, vec!["b".to_owned()]));
    }
}
