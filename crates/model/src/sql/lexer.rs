//! SQL text to tokens, one at a time, so that the unread rest of a statement can't matter.

/// The parts of `sql_mode` that change how text is read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mode(pub u64);

impl Mode {
    const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

    pub fn real_as_float(self) -> bool {
        self.0 & 1 != 0
    }

    fn ansi_quotes(self) -> bool {
        self.0 & 1 << 2 != 0
    }

    /// ORACLE and MAXDB, under which some type names mean other types.
    pub fn renames_types(self) -> bool {
        self.0 & (1 << 9 | 1 << 12) != 0
    }

    fn backslash_escapes(self) -> bool {
        self.0 & Self::NO_BACKSLASH_ESCAPES == 0
    }

    /// The server escapes with backslashes in statements that it writes itself, whatever the mode.
    #[must_use]
    pub fn for_generated_text(self) -> Self {
        Self(self.0 & !Self::NO_BACKSLASH_ESCAPES)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    /// A keyword or a bare name.
    Word(&'a str),
    Quoted(String),
    Text(String),
    Number(&'a str),
    /// A hex or bit literal.
    Bytes(Vec<u8>),
    Symbol(char),
    End,
}

#[derive(Clone)]
pub struct Lexer<'a> {
    rest: &'a str,
    mode: Mode,
    in_versioned_comment: bool,
    /// After `name.`, digits begin a name and not a number.
    after_name: bool,
    after_dot: bool,
    is_cut_short: bool,
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii()
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a str, mode: Mode) -> Self {
        Self {
            rest: sql,
            mode,
            in_versioned_comment: false,
            after_name: false,
            after_dot: false,
            is_cut_short: false,
        }
    }

    /// Whether the text has ended inside a quote or a comment.
    pub fn is_cut_short(&self) -> bool {
        self.is_cut_short || self.in_versioned_comment && self.rest.is_empty()
    }

    pub fn next_token(&mut self) -> Token<'a> {
        let before = self.rest.len();
        self.skip_blanks();
        let joined = self.after_name && self.rest.len() == before;
        let token = self.token(joined);
        self.after_dot = token == Token::Symbol('.');
        self.after_name = matches!(token, Token::Word(_) | Token::Quoted(_));
        token
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        taken
    }

    fn skip_past(&mut self, end: &str) {
        self.rest = self.rest.split_once(end).map_or("", |(_, rest)| rest);
    }

    /// Versioned comments are always read: the server blanks the `!` of those that it skipped before it
    /// logs a statement.
    fn skip_blanks(&mut self) {
        loop {
            self.rest = self.rest.trim_start_matches(|c: char| c.is_ascii_whitespace() || c == '\x0b');
            match self.rest.as_bytes() {
                [b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ', ..] => self.skip_past("\n"),
                [b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..] => {
                    self.skip_past("!");
                    let digits = self.rest.bytes().take_while(u8::is_ascii_digit).count();
                    self.advance(if digits >= 5 { digits.min(6) } else { 0 });
                    self.in_versioned_comment = true;
                }
                [b'/', b'*', ..] => {
                    self.advance(2);
                    self.is_cut_short |= !self.rest.contains("*/");
                    self.skip_past("*/");
                }
                [b'*', b'/', ..] if self.in_versioned_comment => {
                    self.advance(2);
                    self.in_versioned_comment = false;
                }
                _ => return,
            }
        }
    }

    fn token(&mut self, joined_to_name: bool) -> Token<'a> {
        let Some(first) = self.rest.chars().next() else { return Token::End };
        match self.rest.as_bytes() {
            [b'`', ..] => Token::Quoted(self.quoted('`', false)),
            [b'"', ..] if self.mode.ansi_quotes() => Token::Quoted(self.quoted('"', false)),
            [b'"' | b'\'', ..] => Token::Text(self.quoted(first, self.mode.backslash_escapes())),
            [b'n' | b'N', b'\'', ..] => {
                self.advance(1);
                Token::Text(self.quoted('\'', self.mode.backslash_escapes()))
            }
            [radix @ (b'x' | b'X' | b'b' | b'B'), b'\'', ..] => {
                self.advance(1);
                let digits = self.quoted('\'', false);
                literal_bytes(radix.to_ascii_lowercase(), &digits).map_or(Token::Symbol('\''), Token::Bytes)
            }
            [b'0'..=b'9', ..] if !self.after_dot => self.number_or_word(),
            [b'.', b'0'..=b'9', ..] if !joined_to_name => self.number_or_word(),
            _ if is_word(first) => Token::Word(self.advance(self.word_length())),
            _ => {
                self.advance(first.len_utf8());
                Token::Symbol(first)
            }
        }
    }

    fn word_length(&self) -> usize {
        self.rest.find(|c| !is_word(c)).unwrap_or(self.rest.len())
    }

    /// A name may begin with digits: `2024_sales`.
    fn number_or_word(&mut self) -> Token<'a> {
        let bytes = self.rest.as_bytes();
        let digits_from =
            |at: usize| at + bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let whole = digits_from(0);
        let mut end = if bytes.get(whole) == Some(&b'.') { digits_from(whole + 1) } else { whole };
        match bytes[end..] {
            [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => {
                end = digits_from(end + 2)
            }
            _ => {}
        }
        if end > whole || self.word_length() == whole {
            return Token::Number(self.advance(end));
        }
        let word = self.advance(self.word_length());
        match word.as_bytes() {
            [b'0', radix @ (b'x' | b'b'), _, ..] => {
                literal_bytes(*radix, &word[2..]).map_or(Token::Word(word), Token::Bytes)
            }
            _ => Token::Word(word),
        }
    }

    fn quoted(&mut self, quote: char, escapes: bool) -> String {
        let mut chars = self.rest[1..].chars();
        let mut text = String::new();
        self.is_cut_short = true;
        while let Some(c) = chars.next() {
            if c == quote {
                if !chars.as_str().starts_with(quote) {
                    self.is_cut_short = false;
                    break;
                }
                chars.next();
            } else if c == '\\' && escapes {
                match chars.next() {
                    Some('0') => text.push('\0'),
                    Some('b') => text.push('\x08'),
                    Some('n') => text.push('\n'),
                    Some('r') => text.push('\r'),
                    Some('t') => text.push('\t'),
                    Some('Z') => text.push('\x1a'),
                    Some(wildcard @ ('%' | '_')) => text.extend(['\\', wildcard]),
                    other => text.extend(other),
                }
                continue;
            }
            text.push(c);
        }
        self.rest = chars.as_str();
        text
    }
}

fn literal_bytes(radix: u8, digits: &str) -> Option<Vec<u8>> {
    let (base, per_byte) = if radix == b'x' { (16, 2) } else { (2, 8) };
    let byte =
        |digits: &[u8]| digits.iter().try_fold(0, |sum, &d| Some(sum * base + char::from(d).to_digit(base)?));
    digits.as_bytes().rchunks(per_byte).rev().map(|digits| byte(digits).map(|byte| byte as u8)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(sql: &str, mode: u64) -> Vec<Token<'_>> {
        let mut lexer = Lexer::new(sql, Mode(mode));
        std::iter::from_fn(|| Some(lexer.next_token()).filter(|token| *token != Token::End)).collect()
    }

    #[test]
    fn quotes_follow_the_mode() {
        assert_eq!(tokens(r#""a\"b""#, 0), [Token::Text("a\"b".into())]);
        assert_eq!(
            tokens(r#""a""b" 'c\'"#, 4 | 1 << 20),
            [Token::Quoted("a\"b".into()), Token::Text("c\\".into())]
        );
    }

    #[test]
    fn names_may_begin_with_digits() {
        use Token::{Bytes, Number, Symbol, Word};
        assert_eq!(
            tokens("db.1e5 2024_q1 1.5e-3 0x0a1 /*!80023 x*/ /* no */ -- no", 0),
            [
                Word("db"),
                Symbol('.'),
                Word("1e5"),
                Word("2024_q1"),
                Number("1.5e-3"),
                Bytes(vec![0, 0xa1]),
                Word("x")
            ]
        );
    }
}
