//! A rule's `where`. Tailrace evaluates it, since the binlog's rows are no longer on the server.

use std::cmp::Ordering;
use std::iter::Peekable;
use std::str::FromStr;

use serde::Deserialize;

use super::tokens::{Piece, pieces};

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Column(String),
    Null,
    /// As it is written, with its sign. TRUE and FALSE are 1 and 0.
    Number(String),
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Equal,
    Unequal,
    /// `<=>`.
    Same,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    pub fn needs_order(self) -> bool {
        !matches!(self, Self::Equal | Self::Unequal | Self::Same)
    }

    pub fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal | Self::Same => order.is_eq(),
            Self::Unequal => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Test {
    pub left: Operand,
    pub comparison: Comparison,
    /// It holds if it does for any of these. Only IN has more than one.
    pub right: Vec<Operand>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Predicate {
    Test(Test),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
    /// IS TRUE, IS FALSE, or with `None` IS UNKNOWN.
    Is(Box<Self>, Option<bool>),
}

impl Predicate {
    fn compare(left: &Operand, comparison: Comparison, right: Operand) -> Self {
        Self::Test(Test { left: left.clone(), comparison, right: vec![right] })
    }

    fn not_if(self, is_negated: bool) -> Self {
        if is_negated { Self::Not(Box::new(self)) } else { self }
    }

    /// Text that differs between any two of them, and does not depend on how one was typed. Checkpoints store its hash.
    pub fn canonical(&self) -> String {
        let list = |all: &[Self]| Vec::from_iter(all.iter().map(Self::canonical)).join(" ");
        let operand = |operand: &Operand| match operand {
            Operand::Column(name) => format!("c{}", hex::encode(name.to_lowercase())),
            Operand::Null => "null".to_owned(),
            Operand::Number(digits) => digits.clone(),
            Operand::Text(text) => format!("t{}", hex::encode(text)),
            Operand::Bytes(bytes) => format!("x{}", hex::encode(bytes)),
        };
        match self {
            Self::Test(Test { left, comparison, right }) => {
                let operands = Vec::from_iter([left].into_iter().chain(right).map(operand));
                format!("({} {})", *comparison as u8, operands.join(" "))
            }
            Self::Not(inner) => format!("(not {})", inner.canonical()),
            Self::All(all) => format!("(and {})", list(all)),
            Self::Any(any) => format!("(or {})", list(any)),
            Self::Is(inner, truth) => format!("(is {} {})", truth.map_or(2, u8::from), inner.canonical()),
        }
    }

    /// The names of its columns.
    pub fn columns(&self) -> Vec<&str> {
        match self {
            Self::Test(Test { left, right, .. }) => {
                let operands = [left].into_iter().chain(right);
                operands
                    .filter_map(
                        |operand| if let Operand::Column(name) = operand { Some(&**name) } else { None },
                    )
                    .collect()
            }
            Self::Not(inner) | Self::Is(inner, _) => inner.columns(),
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
        }
    }
}

impl FromStr for Predicate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parser = Parser(pieces(text)?.into_iter().peekable());
        let predicate = parser.any()?;
        parser.0.next().map_or(Ok(predicate), |piece| Err(unexpected(Some(piece), "AND, OR or its end")))
    }
}

impl TryFrom<String> for Predicate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

fn unexpected(piece: Option<Piece<'_>>, wanted: &str) -> String {
    let found = match piece {
        Some(Piece::Word(text) | Piece::Operator(text)) => format!("has `{text}`"),
        Some(Piece::Quoted(name)) => format!("has `{name}`"),
        Some(_) => "has a value".to_owned(),
        None => "ends".to_owned(),
    };
    format!(
        "it {found} in the place of {wanted}; a rule's `where` takes comparisons, IN, BETWEEN, IS NULL, AND, OR and NOT"
    )
}

/// It recurses only at parentheses, whose depth has a limit.
struct Parser<'a>(Peekable<std::vec::IntoIter<Piece<'a>>>);

impl Parser<'_> {
    fn eat(&mut self, wanted: &str) -> bool {
        let is_it = |piece: &Piece<'_>| matches!(piece, Piece::Word(text) | Piece::Operator(text) if text.eq_ignore_ascii_case(wanted));
        self.0.next_if(is_it).is_some()
    }

    fn require(&mut self, wanted: &str) -> Result<(), String> {
        if self.eat(wanted) { Ok(()) } else { Err(unexpected(self.0.next(), &format!("`{wanted}`"))) }
    }

    fn list<T>(&mut self, between: &str, item: fn(&mut Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        let mut items = vec![item(self)?];
        while self.eat(between) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn any(&mut self) -> Result<Predicate, String> {
        let mut parts = self.list("OR", Self::all)?;
        Ok(if parts.len() == 1 { parts.remove(0) } else { Predicate::Any(parts) })
    }

    fn all(&mut self) -> Result<Predicate, String> {
        let mut parts = self.list("AND", Self::negation)?;
        Ok(if parts.len() == 1 { parts.remove(0) } else { Predicate::All(parts) })
    }

    fn negation(&mut self) -> Result<Predicate, String> {
        let mut is_negated = false;
        while self.eat("NOT") {
            is_negated ^= true;
        }
        if !self.eat("(") {
            return Ok(self.test()?.not_if(is_negated));
        }
        let inner = self.any()?;
        self.require(")")?;
        Ok(if self.eat("IS") { self.truth(inner, None)? } else { inner }.not_if(is_negated))
    }

    /// What follows IS. An `operand` of any type can be tested for NULL.
    fn truth(&mut self, inner: Predicate, operand: Option<&Operand>) -> Result<Predicate, String> {
        let is_negated = self.eat("NOT");
        let words = [("NULL", None), ("UNKNOWN", None), ("TRUE", Some(true)), ("FALSE", Some(false))];
        let predicate = match (words.into_iter().find(|(word, _)| self.eat(word)), operand) {
            (Some((_, None)), Some(operand)) => Predicate::compare(operand, Comparison::Same, Operand::Null),
            (Some((_, truth)), _) => Predicate::Is(Box::new(inner), truth),
            (None, _) => return Err(unexpected(self.0.next(), "NULL, TRUE or FALSE")),
        };
        Ok(predicate.not_if(is_negated))
    }

    fn test(&mut self) -> Result<Predicate, String> {
        use Comparison::*;
        let left = self.operand()?;
        let signs = [
            ("=", Equal),
            ("<>", Unequal),
            ("!=", Unequal),
            ("<=>", Same),
            ("<", Less),
            ("<=", AtMost),
            (">", Greater),
            (">=", AtLeast),
        ];
        if let Some((_, comparison)) = signs.into_iter().find(|(sign, _)| self.eat(sign)) {
            return Ok(Predicate::compare(&left, comparison, self.operand()?));
        }
        let alone = Predicate::compare(&left, Unequal, Operand::Number("0".to_owned()));
        if self.eat("IS") {
            return self.truth(alone, Some(&left));
        }
        let is_negated = self.eat("NOT");
        let predicate = if self.eat("IN") {
            self.require("(")?;
            let right = self.list(",", Self::operand)?;
            self.require(")")?;
            Predicate::Test(Test { left, comparison: Equal, right })
        } else if self.eat("BETWEEN") {
            let lower = Predicate::compare(&left, AtLeast, self.operand()?);
            self.require("AND")?;
            Predicate::All(vec![lower, Predicate::compare(&left, AtMost, self.operand()?)])
        } else if is_negated {
            return Err(unexpected(self.0.next(), "IN or BETWEEN"));
        } else {
            alone
        };
        Ok(predicate.not_if(is_negated))
    }

    fn operand(&mut self) -> Result<Operand, String> {
        for (word, digits) in [("TRUE", "1"), ("FALSE", "0")] {
            if self.eat(word) {
                return Ok(Operand::Number(digits.to_owned()));
            }
        }
        if self.eat("NULL") {
            return Ok(Operand::Null);
        }
        let sign = if self.eat("-") { "-" } else { "" };
        let piece = self.0.next();
        let is_called = self.0.peek() == Some(&Piece::Operator("("));
        Ok(match piece {
            Some(Piece::Number(digits)) => Operand::Number(format!("{sign}{digits}")),
            piece if is_called || !sign.is_empty() => return Err(unexpected(piece, "a column or a value")),
            Some(Piece::Word(name)) => Operand::Column(name.to_owned()),
            Some(Piece::Quoted(name)) => Operand::Column(name),
            Some(Piece::Text(text)) => Operand::Text(text),
            Some(Piece::Bytes(bytes)) => Operand::Bytes(bytes),
            piece => return Err(unexpected(piece, "a column or a value")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> String {
        text.parse::<Predicate>().unwrap().canonical()
    }

    #[test]
    fn it_binds_as_sql_does_however_it_is_typed() {
        assert_eq!(
            canonical("a or not b = -1 and c not in ('x', NULL)"),
            "(or (1 c61 0) (and (not (0 c62 -1)) (not (0 c63 t78 null))))"
        );
        assert_eq!(
            canonical("A between 1 and 2 AND\r\n`b` is not null"),
            canonical("(a>=1 AND a<=2) and not b<=>null")
        );
        assert_eq!(canonical(&format!("{}a", "NOT ".repeat(10_000))), canonical("a <> FALSE"));
    }

    #[test]
    fn what_it_cannot_evaluate_is_named() {
        for (text, part) in
            [("v LIKE 'a%'", "`LIKE`"), ("lower(v) = 'a'", "`lower`"), ("a + 1 = 2", "`+`"), ("a =", "ends")]
        {
            let refusal = text.parse::<Predicate>().unwrap_err();
            assert!(refusal.contains(part), "{refusal}");
        }
    }
}
