//! The tokens of an expression that a user has written. No message quotes a string of it, which may be a row's value.

use super::{Lexer, Mode, Token};

const MOST_BYTES: usize = 64 << 10;
const MOST_DEPTH: usize = 32;
/// Longer ones come first.
const OPERATORS: [&str; 26] = [
    "<=>", "->>", "<=", ">=", "<>", "!=", "->", "<<", ">>", "&&", "||", "=", "<", ">", "+", "-", "*", "/",
    "%", "&", "|", "^", "~", "(", ")", ",",
];

/// A [`Token`], with the symbols of one operator joined.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Piece<'a> {
    Word(&'a str),
    Quoted(String),
    Text(String),
    Number(&'a str),
    Bytes(Vec<u8>),
    Operator(&'static str),
}

/// Their parentheses are balanced.
pub(super) fn pieces(text: &str) -> Result<Vec<Piece<'_>>, String> {
    if text.len() > MOST_BYTES {
        return Err(format!("it has more than {MOST_BYTES} bytes"));
    }
    let mut lexer = Lexer::new(text, Mode::default());
    let tokens =
        Vec::from_iter(std::iter::from_fn(|| Some(lexer.next_token()).filter(|token| *token != Token::End)));
    if lexer.is_cut_short() {
        return Err("a quote or a comment in it is not closed".to_owned());
    }
    let mut pieces = Vec::new();
    let mut rest = &tokens[..];
    while let [first, ..] = rest {
        let piece = match first.clone() {
            Token::Word(word) => Piece::Word(word),
            Token::Quoted(name) => Piece::Quoted(name),
            Token::Text(text) => Piece::Text(text),
            Token::Number(digits) => Piece::Number(digits),
            Token::Bytes(bytes) => Piece::Bytes(bytes),
            Token::Symbol(symbol) => Piece::Operator(operator(rest).ok_or_else(|| unknown_symbol(symbol))?),
            Token::End => break,
        };
        rest = &rest[if let Piece::Operator(operator) = piece { operator.len() } else { 1 }..];
        pieces.push(piece);
    }
    check_parentheses(&pieces).map(|()| pieces)
}

fn operator(tokens: &[Token<'_>]) -> Option<&'static str> {
    let begins = |operator: &&str| tokens.starts_with(&Vec::from_iter(operator.chars().map(Token::Symbol)));
    OPERATORS.into_iter().find(begins)
}

fn unknown_symbol(symbol: char) -> String {
    match symbol {
        '.' => "it has a `.`; name each column without its table".to_owned(),
        _ => format!("it has `{}`, which no condition may", symbol.escape_default()),
    }
}

fn check_parentheses(pieces: &[Piece<'_>]) -> Result<(), String> {
    let unbalanced = || "its parentheses are not balanced".to_owned();
    let mut depth = 0_usize;
    for piece in pieces {
        match piece {
            Piece::Operator("(") if depth == MOST_DEPTH => {
                return Err(format!("it has more than {MOST_DEPTH} levels of parentheses"));
            }
            Piece::Operator("(") => depth += 1,
            Piece::Operator(")") => depth = depth.checked_sub(1).ok_or_else(unbalanced)?,
            _ => {}
        }
    }
    match (depth, pieces) {
        (0, []) => Err("it is empty".to_owned()),
        (0, _) => Ok(()),
        _ => Err(unbalanced()),
    }
}
