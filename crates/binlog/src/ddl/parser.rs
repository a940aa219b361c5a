//! The cursor that the statement parsers share.

use tailrace_model::TableName;
use tailrace_model::sql::{Lexer, Mode, Token};

use super::ast::CharsetSpec;
use crate::Dialect;

/// The error is why the text can't be read.
pub(super) type Parsed<T> = Result<T, String>;

#[derive(Clone)]
pub(super) struct Parser<'a> {
    lexer: Lexer<'a>,
    pub token: Token<'a>,
    pub mode: Mode,
    pub db: &'a str,
    pub dialect: &'a Dialect,
}

impl<'a> Parser<'a> {
    pub fn new(sql: &'a str, db: &'a str, mode: Mode, dialect: &'a Dialect) -> Self {
        let mut lexer = Lexer::new(sql, mode);
        Self { token: lexer.next_token(), lexer, mode, db, dialect }
    }

    pub fn bump(&mut self) -> Token<'a> {
        std::mem::replace(&mut self.token, self.lexer.next_token())
    }

    pub fn unexpected<T>(&self) -> Parsed<T> {
        Err(match &self.token {
            Token::Word(word) => format!("`{word}` was not expected"),
            Token::Symbol(symbol) => format!("`{symbol}` was not expected"),
            Token::End => "it ends too soon".to_owned(),
            _ => "a literal or a quoted name was not expected".to_owned(),
        })
    }

    pub fn at_end(&self) -> bool {
        matches!(self.token, Token::End | Token::Symbol(';'))
    }

    /// Whether the token is one of these keywords.
    pub fn at(&self, keywords: &[&str]) -> bool {
        matches!(self.token, Token::Word(word) if keywords.iter().any(|keyword| keyword.eq_ignore_ascii_case(word)))
    }

    /// Takes the keywords of `phrase` if they all come next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let (first, rest) = phrase.split_once(' ').unwrap_or((phrase, ""));
        if !self.at(&[first]) {
            return false;
        }
        let start = self.clone();
        self.bump();
        let whole = rest.is_empty() || self.eat(rest);
        if !whole {
            *self = start;
        }
        whole
    }

    pub fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Parsed<()> {
        if self.eat(phrase) { Ok(()) } else { self.unexpected() }
    }

    pub fn at_symbol(&self, symbol: char) -> bool {
        self.token == Token::Symbol(symbol)
    }

    pub fn eat_symbol(&mut self, symbol: char) -> bool {
        self.at_symbol(symbol) && self.bump() != Token::End
    }

    pub fn expect_symbol(&mut self, symbol: char) -> Parsed<()> {
        if self.eat_symbol(symbol) { Ok(()) } else { self.unexpected() }
    }

    pub fn name(&mut self) -> Parsed<String> {
        let name = match &self.token {
            Token::Word(word) => (*word).to_owned(),
            Token::Quoted(name) => name.clone(),
            _ => return self.unexpected(),
        };
        self.bump();
        Ok(name)
    }

    /// Older servers let a column's name carry its table's.
    pub fn column_name(&mut self) -> Parsed<String> {
        self.eat_symbol('.');
        let mut name = self.name()?;
        while self.eat_symbol('.') {
            name = self.name()?;
        }
        Ok(name)
    }

    pub fn table_name(&mut self) -> Parsed<TableName> {
        self.eat_symbol('.');
        let first = self.name()?;
        Ok(if self.eat_symbol('.') {
            self.dialect.table_name(&first, &self.name()?)
        } else {
            self.dialect.table_name(self.db, &first)
        })
    }

    pub fn number(&mut self) -> Parsed<u32> {
        let Token::Number(digits) = self.token else { return self.unexpected() };
        let number = digits.split('.').next().and_then(|whole| whole.parse().ok());
        self.bump();
        number.ok_or_else(|| "a length is out of range".to_owned())
    }

    /// `item, item, …`
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_symbol(',') {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `(item, item, …)`
    pub fn group<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect_symbol('(')?;
        let items = self.list(item)?;
        self.expect_symbol(')')?;
        Ok(items)
    }

    /// Skips one token, or a whole group in parentheses.
    pub fn skip(&mut self) -> Parsed<()> {
        let mut depth = 0_usize;
        loop {
            match self.token {
                Token::End => return self.unexpected(),
                Token::Symbol('(') => depth += 1,
                Token::Symbol(')') => depth = depth.saturating_sub(1),
                _ => {}
            }
            self.bump();
            if depth == 0 {
                return Ok(());
            }
        }
    }

    pub fn at_item_end(&self) -> bool {
        self.at_end() || self.at_symbol(',') || self.at_symbol(')')
    }

    /// Skips to the comma or parenthesis that ends a list's item.
    pub fn skip_item(&mut self) -> Parsed<()> {
        while !self.at_item_end() {
            self.skip()?;
        }
        Ok(())
    }

    /// MariaDB's `WAIT n` or `NOWAIT`.
    pub fn skip_wait(&mut self) {
        if self.dialect.mariadb && !self.eat("NOWAIT") && self.eat("WAIT") {
            self.bump();
        }
    }

    /// Takes `CHARACTER SET x` or `COLLATE x` if one comes next.
    pub fn charset_option(&mut self, spec: &mut CharsetSpec) -> Parsed<bool> {
        let slot = if self.eat_any(&["CHARACTER SET", "CHAR SET", "CHARSET"]) {
            &mut spec.charset
        } else if self.eat("COLLATE") {
            &mut spec.collation
        } else {
            return Ok(false);
        };
        self.eat_symbol('=');
        if let Token::Text(name) = &self.token {
            self.token = Token::Quoted(name.clone());
        }
        *slot = Some(self.name()?.to_ascii_lowercase());
        Ok(true)
    }
}
