//! Reads a user's CREATE TABLE.

use crate::sql::lexer::{Cursor, Kind, Token, complaint};

pub(super) enum Element<'a> {
    Column {
        name: &'a str,
        ty: &'a [Token],
    },
    /// With the name that it defines, unless it is a watermark.
    Derived {
        name: Option<&'a str>,
        expression: &'a [Token],
    },
    Metadata,
    Key,
}

pub(super) struct Table<'a> {
    pub path: Vec<&'a str>,
    /// Up to the columns, and between them and the options.
    pub head: &'a [Token],
    pub middle: &'a [Token],
    pub elements: Vec<(Element<'a>, &'a [Token])>,
    pub key: Vec<String>,
    pub options: Vec<(String, String)>,
}

/// Takes a column's type. `NOT NULL` before `ARRAY` is said of the elements.
pub(super) fn take_type<'a>(rest: &mut Cursor<'a>) -> &'a [Token] {
    let all = rest.0;
    loop {
        rest.until(&["METADATA", "NOT", "NULL", "CONSTRAINT", "PRIMARY", "COMMENT"]);
        let mut after = *rest;
        if !((after.eat("NOT NULL") || after.eat("NULL")) && (after.eat("ARRAY") || after.eat("MULTISET"))) {
            return &all[..all.len() - rest.0.len()];
        }
        *rest = after;
    }
}

fn element<'a>(tokens: &'a [Token], key: &mut Vec<String>) -> Option<Element<'a>> {
    let mut rest = Cursor(tokens);
    if rest.eat("WATERMARK FOR") {
        return Some(Element::Derived { name: None, expression: rest.0 });
    }
    if rest.eat("CONSTRAINT") {
        rest.name()?;
    }
    if rest.eat("PRIMARY KEY") {
        *key = rest
            .list()?
            .into_iter()
            .map(|name| Cursor(name).name().map(str::to_owned))
            .collect::<Option<_>>()?;
        return Some(Element::Key);
    }
    let name = rest.name()?;
    if rest.eat("AS") {
        return Some(Element::Derived { name: Some(name), expression: rest.0 });
    }
    let ty = Some(take_type(&mut rest)).filter(|ty| !ty.is_empty())?;
    key.extend(rest.0.iter().any(|token| token.is("PRIMARY")).then(|| name.to_owned()));
    Some(if rest.0.iter().any(|token| token.is("METADATA")) {
        Element::Metadata
    } else {
        Element::Column { name, ty }
    })
}

/// `None` for any other statement, and for a table that takes its columns from elsewhere.
pub(super) fn parse<'a>(text: &str, statement: &'a [Token]) -> Result<Option<Table<'a>>, String> {
    let mut rest = Cursor(statement);
    let Some(path) = rest.creation("TABLE") else { return Ok(None) };
    if !rest.0.first().is_some_and(|token| token.is("(")) {
        return Ok(None);
    }
    let head = &statement[..statement.len() - rest.0.len()];
    let mut key = Vec::new();
    let wrong = |tokens: &[Token], what| complaint(text, tokens.first().map_or(0, |token| token.start), what);
    let items = rest.list().ok_or_else(|| wrong(statement, "its list of columns does not end"))?.into_iter();
    let elements = items.map(|item| {
        Ok((
            element(item, &mut key)
                .ok_or_else(|| wrong(item, "this is not a column, a key or a watermark"))?,
            item,
        ))
    });
    let elements = elements.collect::<Result<_, String>>()?;
    let middle = rest.until(&["WITH", "AS"]);
    let items = if rest.eat("WITH") {
        rest.list().ok_or_else(|| wrong(statement, "its options do not end"))?
    } else {
        Vec::new()
    };
    let option = |item: &[Token]| match item {
        [key, sign, value] if sign.is("=") && key.kind == Kind::Text => {
            Ok((key.value.clone(), value.value.clone()))
        }
        _ => Err(wrong(item, "this is not 'key' = 'value'")),
    };
    let options = items.into_iter().map(option).collect::<Result<_, _>>()?;
    Ok(rest.0.is_empty().then_some(Table { path, head, middle, elements, key, options }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::lexer;

    #[test]
    fn no_cut_or_garbled_statement_panics() {
        let text = "CREATE TEMPORARY TABLE c.`d``b`.t (a ROW<x INT, y MAP<STRING, INT>> COMMENT 'it''s', /* é */ b AS a.x < 1, -- c\n\
            m STRING METADATA, WATERMARK FOR b AS b, CONSTRAINT k PRIMARY KEY (a, b) NOT ENFORCED) COMMENT 'x' WITH ('k' = 'v')";
        let tokens = lexer::tokens(text, false).unwrap();
        let table = parse(text, &tokens).unwrap().unwrap();
        assert_eq!((table.path, table.elements.len(), table.key.len()), (vec!["c", "d`b", "t"], 5, 2));
        for (at, c) in text.char_indices() {
            for text in [text[..at].to_owned(), format!("{}{}", &text[..at], &text[at + c.len_utf8()..])] {
                drop(lexer::tokens(&text, false).map(|tokens| parse(&text, &tokens).map(drop)));
            }
        }
    }
}
