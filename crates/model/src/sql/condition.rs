//! The condition of a backfill, which the server evaluates.
//!
//! The user's text never reaches the server. It is read into tokens and written anew: a word is a listed keyword, a listed
//! function or else a quoted name, and parentheses are balanced. So it stays one expression over the columns of one row.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::tokens::{Piece, pieces};
use crate::quote_name;

/// Those that are not reserved can still name a column.
const KEYWORDS: &str = "AND OR NOT XOR IN IS NULL TRUE FALSE UNKNOWN BETWEEN LIKE ESCAPE REGEXP RLIKE DIV MOD CASE WHEN \
    THEN ELSE END BINARY COLLATE AS SIGNED UNSIGNED CHAR DECIMAL DATE TIME DATETIME TIMESTAMP INTERVAL MICROSECOND SECOND \
    MINUTE HOUR DAY WEEK MONTH QUARTER YEAR CURRENT_DATE CURRENT_TIMESTAMP UTC_DATE UTC_TIMESTAMP";

/// Each is built into every server, so no stored function can stand for it. None waits, locks or reads anything else.
const FUNCTIONS: &str = "ABS CEIL FLOOR ROUND MOD GREATEST LEAST CRC32 IF IFNULL NULLIF COALESCE ISNULL CAST CONCAT \
    CONCAT_WS LOWER UPPER LEFT RIGHT SUBSTRING SUBSTRING_INDEX TRIM LENGTH CHAR_LENGTH LOCATE INSTR FIND_IN_SET HEX UNHEX \
    NOW CURDATE UTC_DATE UTC_TIMESTAMP DATE TIME YEAR MONTH DAY HOUR DATE_ADD DATE_SUB DATEDIFF TIMESTAMPDIFF DATE_FORMAT \
    CONVERT_TZ UNIX_TIMESTAMP FROM_UNIXTIME JSON_EXTRACT JSON_UNQUOTE JSON_CONTAINS JSON_LENGTH";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Condition {
    sql: String,
    /// Each word that may be a column's name, in lower case.
    names: Vec<String>,
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

impl Condition {
    /// It binds as one only between parentheses.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// A condition that the server must understand as it would this one, and that no row meets.
    #[must_use]
    pub fn for_trial(&self) -> Self {
        Self { sql: format!("FALSE AND ({})", self.sql), names: self.names.clone() }
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pieces = pieces(text)?;
        let mut sql = String::new();
        let mut names = Vec::new();
        for (at, piece) in pieces.iter().enumerate() {
            let is_called = pieces.get(at + 1) == Some(&Piece::Operator("("));
            let name = match piece {
                Piece::Word(word) => Some(*word),
                Piece::Quoted(name) => Some(name.as_str()),
                _ => None,
            };
            names.extend(name.filter(|_| !is_called).map(str::to_lowercase));
            sql += &match piece {
                Piece::Word(word) if is_among("SELECT TABLE WITH EXISTS UNION", word) => {
                    return Err("it has a subquery, and may use only the row's own columns".to_owned());
                }
                Piece::Word(word) if is_called && is_among(FUNCTIONS, word) => word.to_uppercase(),
                Piece::Word(word) if is_among(KEYWORDS, word) => format!("{} ", word.to_uppercase()),
                Piece::Word(_) | Piece::Quoted(_) if is_called => {
                    let (name, known) = (name.unwrap_or_default(), FUNCTIONS.replace(' ', ", "));
                    return Err(format!("it calls `{name}`, and may call only {known}"));
                }
                Piece::Word(_) | Piece::Quoted(_) => format!("{} ", quote_name(name.unwrap_or_default())),
                Piece::Text(text) => format!("'{}' ", text.replace('\\', r"\\").replace('\'', "''")),
                Piece::Number(digits) => format!("{digits} "),
                Piece::Bytes(bytes) => format!("x'{}' ", hex::encode(bytes)),
                Piece::Operator(operator) => format!("{operator} "),
            };
        }
        let sql = sql.trim_end().to_owned();
        // It is stored as it is written anew, and must then still be within the limit.
        super::tokens::pieces(&sql)?;
        Ok(Self { sql, names })
    }
}

impl TryFrom<String> for Condition {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Condition> for String {
    fn from(condition: Condition) -> Self {
        condition.sql
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Condition")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_written_anew_and_reads_back_as_itself() {
        for (text, sql) in [
            ("id>=5 and `a``b`<=>NULL -- note", "`id` >= 5 AND `a``b` <=> NULL"),
            (r#"v in ("it's", 'a\\', 0x0a) /* ) */"#, r"`v` IN ( 'it''s' , 'a\\' , x'0a' )"),
            ("date (day) > now() - interval 1 day", "DATE( DAY ) > NOW( ) - INTERVAL 1 DAY"),
            ("a - -1 / *2 into outfile 'f'", "`a` - - 1 / * 2 `into` `outfile` 'f'"),
            (r"j->>'$.a' like '5\%'", r"`j` ->> '$.a' LIKE '5\\%'"),
        ] {
            let condition: Condition = text.parse().unwrap();
            assert_eq!(condition.sql(), sql);
            assert_eq!(sql.parse(), Ok(condition));
        }
    }

    #[test]
    fn what_is_more_than_one_expression_is_refused() {
        for (text, reason) in [
            ("1; DROP TABLE t", "`;`"),
            ("1) OR (1", "not balanced"),
            ("id IN (SELECT 1)", "subquery"),
            ("/*!50000 id IN (TABLE u) */", "subquery"),
            ("sleep(1)", "calls `sleep`"),
            ("`now`()", "calls `now`"),
            ("d.f(1)", "`.`"),
            ("@a := 1", "`@`"),
            ("v = 'a", "not closed"),
            (r"v = 'a\'", "not closed"),
            ("1 /* a", "not closed"),
            (" # only a note", "empty"),
            (&"(".repeat(100_000), "bytes"),
            (&"(".repeat(1000), "levels"),
        ] {
            let refusal = text.parse::<Condition>().unwrap_err();
            assert!(refusal.contains(reason), "{refusal}");
        }
    }
}
