//! Cuts a consumer's SQL into statements, lists and words, and keeps each piece's text.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Word,
    Name,
    Text,
    Sign,
}

#[derive(Clone, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    /// Without quotes and escapes.
    pub value: String,
    pub start: usize,
    pub end: usize,
}

impl Token {
    /// Whether it is this keyword or sign.
    pub fn is(&self, word: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Sign) && self.value.eq_ignore_ascii_case(word)
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::Name)
    }
}

pub(super) fn complaint(text: &str, at: usize, what: &str) -> String {
    format!("line {}: {what}", 1 + text[..at].matches('\n').count())
}

/// With `has_escapes`, a backslash escapes the next character, as in ClickHouse.
pub(super) fn tokens(text: &str, has_escapes: bool) -> Result<Vec<Token>, String> {
    let mut tokens = Vec::new();
    let mut start = 0;
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
        let kind = if first == '`' { Kind::Name } else { Kind::Text };
        let mut value = String::new();
        let (kind, length) = match first {
            _ if first.is_whitespace() => (None, first.len_utf8()),
            _ if rest.starts_with("--") || rest.starts_with("//") => {
                (None, rest.find(['\r', '\n']).unwrap_or(rest.len()))
            }
            _ if rest.starts_with("/*") => (
                None,
                4 + rest[2..].find("*/").ok_or_else(|| complaint(text, start, "a comment does not end"))?,
            ),
            '`' | '\'' => {
                let mut chars = rest.char_indices().skip(1).peekable();
                loop {
                    match chars.next().ok_or_else(|| complaint(text, start, "a quote does not end"))? {
                        (_, '\\') if has_escapes => value.extend(chars.next().map(|(_, c)| c)),
                        (at, c) if c == first && chars.next_if(|(_, next)| *next == first).is_none() => {
                            break (Some(kind), at + 1);
                        }
                        (_, c) => value.push(c),
                    }
                }
            }
            _ if is_word(first) => (Some(Kind::Word), rest.find(|c| !is_word(c)).unwrap_or(rest.len())),
            _ => (Some(Kind::Sign), first.len_utf8()),
        };
        if matches!(kind, Some(Kind::Word | Kind::Sign)) {
            value = rest[..length].to_owned();
        }
        tokens.extend(kind.map(|kind| Token { kind, value, start, end: start + length }));
        start += length;
    }
    Ok(tokens)
}

/// The text that these tokens were cut from.
pub(super) fn source<'a>(text: &'a str, tokens: &[Token]) -> &'a str {
    tokens.first().zip(tokens.last()).map_or("", |(first, last)| &text[first.start..last.end])
}

/// Whether two texts differ only in spaces, comments, the case of words and the quoting of names.
pub(super) fn are_alike(a: &[Token], b: &[Token]) -> bool {
    let is_same = |(a, b): (&Token, &Token)| a.value == b.value || a.kind == Kind::Word && b.is(&a.value);
    a.len() == b.len() && a.iter().zip(b).all(is_same)
}

/// What is left of a statement.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a [Token]);

impl<'a> Cursor<'a> {
    /// Moves past these words, if they come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let count = words.split(' ').count();
        let matches =
            self.0.len() >= count && words.split(' ').zip(self.0).all(|(word, token)| token.is(word));
        self.0 = &self.0[if matches { count } else { 0 }..];
        matches
    }

    pub fn name(&mut self) -> Option<&'a str> {
        self.0.first().filter(|token| token.is_name())?;
        self.0.split_off_first().map(|token| &*token.value)
    }

    /// Names between points.
    pub fn path(&mut self) -> Option<Vec<&'a str>> {
        let mut names = vec![self.name()?];
        while self.eat(".") {
            names.push(self.name()?);
        }
        Some(names)
    }

    /// Moves past `CREATE`, `kind` and the words around it, and returns the object's name.
    pub fn creation(&mut self, kind: &str) -> Option<Vec<&'a str>> {
        let mut rest = *self;
        rest.eat("CREATE").then_some(())?;
        let _ = (rest.eat("OR REPLACE"), rest.eat("TEMPORARY"));
        rest.eat(kind).then_some(())?;
        rest.eat("IF NOT EXISTS");
        let path = rest.path()?;
        *self = rest;
        Some(path)
    }

    /// Moves up to the first of these words outside any bracket, and returns what it has passed.
    pub fn until(&mut self, words: &[&str]) -> &'a [Token] {
        // In an expression `<` compares, so it opens a bracket only after the name of a type.
        let mut depth = 0_usize;
        let mut angles = 0_usize;
        let all = self.0;
        let end = all.iter().enumerate().position(|(at, token)| {
            let is_found = depth + angles == 0 && words.iter().any(|word| token.is(word));
            let opens_type =
                || at > 0 && ["ROW", "ARRAY", "MAP", "MULTISET"].iter().any(|name| all[at - 1].is(name));
            depth = (depth + usize::from(token.is("(") || token.is("[")))
                .saturating_sub(usize::from(token.is(")") || token.is("]")));
            angles = (angles + usize::from(token.is("<") && opens_type()))
                .saturating_sub(usize::from(token.is(">")));
            is_found
        });
        let (passed, rest) = all.split_at(end.unwrap_or(all.len()));
        self.0 = rest;
        passed
    }

    /// The items of a list in parentheses.
    pub fn list(&mut self) -> Option<Vec<&'a [Token]>> {
        self.eat("(").then_some(())?;
        let mut items = vec![self.until(&[",", ")"])];
        while self.eat(",") {
            items.push(self.until(&[",", ")"]));
        }
        items.retain(|item| !item.is_empty());
        self.eat(")").then_some(items)
    }
}
