//! Fits a condition to a table's columns. What the server would compare only by a lossy conversion is refused.

use std::collections::HashSet;

use tailrace_format::{missing_column, wrong_rule};
use tailrace_model::sql::{Comparison, Operand, Predicate, Test};
use tailrace_model::{Column, ColumnType, DateTime, Error, Result, Table, parse_time};

use super::datum::{Datum, Kind, Reading, order_exactly};
use super::node::{Node, Other};
use crate::collator::Collator;
use crate::source::Source;

pub(super) struct Binder<'a> {
    pub table: &'a Table,
    pub collator: &'a mut Collator,
    pub source: &'a mut dyn Source,
}

pub(super) fn labels(column: &Column) -> Option<&Vec<String>> {
    if let ColumnType::Enum(labels) | ColumnType::Set(labels) = &column.ty {
        Some(&labels.names)
    } else {
        None
    }
}

/// `None` for a type that can be tested only for NULL.
fn kind(column: &Column) -> Option<Kind> {
    use ColumnType as T;
    Some(match (&column.ty, &column.collation) {
        (T::Int { .. } | T::Decimal { .. } | T::Bit { .. } | T::Year, _) => Kind::Exact,
        // The server compares FLOAT(M, D) with a tolerance.
        (T::Float { digits: None } | T::Double { digits: None }, _) => Kind::Float,
        (T::Date | T::DateTime { .. }, _) => Kind::Wall,
        (T::Time { .. }, _) => Kind::Time,
        (T::Timestamp { .. }, _) => Kind::Instant,
        (ty, Some(collation)) if ty.has_collation() && collation.is_binary() => Kind::Bytes,
        (ty, Some(collation)) if ty.has_collation() => Kind::Text(collation.clone()),
        _ => return None,
    })
}

fn is_exact(digits: &str) -> bool {
    let digits = digits.strip_prefix('-').unwrap_or(digits).replacen('.', "", 1);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

/// The same comparison, with its sides exchanged.
fn mirrored(comparison: Comparison) -> Comparison {
    match comparison {
        Comparison::Less => Comparison::Greater,
        Comparison::AtMost => Comparison::AtLeast,
        Comparison::Greater => Comparison::Less,
        Comparison::AtLeast => Comparison::AtMost,
        other => other,
    }
}

impl Binder<'_> {
    pub fn node(&mut self, predicate: &Predicate) -> Result<Node> {
        let mut all = |parts: &[Predicate]| parts.iter().map(|part| self.node(part)).collect::<Result<_>>();
        Ok(match predicate {
            Predicate::All(parts) => Node::All(all(parts)?),
            Predicate::Any(parts) => Node::Any(all(parts)?),
            Predicate::Not(inner) => Node::Not(Box::new(self.node(inner)?)),
            Predicate::Is(inner, truth) => Node::Is(Box::new(self.node(inner)?), *truth),
            Predicate::Test(Test { left, comparison, right }) => {
                let mut parts = Vec::new();
                for right in right {
                    match (self.pair(left, *comparison, right)?, parts.last_mut()) {
                        (Node::Among(reading, one), Some(Node::Among(same, all))) if reading == *same => {
                            all.extend(one)
                        }
                        (node, _) => parts.push(node),
                    }
                }
                Node::Any(parts)
            }
        })
    }

    fn column(&self, name: &str) -> Result<usize> {
        self.table.find_column(name).ok_or_else(|| missing_column(self.table, name))
    }

    fn refusal(&self, at: usize, what: &str, fix: &str) -> Error {
        let column = &self.table.columns[at];
        wrong_rule(self.table, format!("compares the {} `{}` {what}", column.sized_type(), column.name), fix)
    }

    fn is_null(&self, operand: &Operand) -> Result<Node> {
        Ok(match operand {
            Operand::Column(name) => Node::IsNull(self.column(name)?),
            other => Node::Constant(Some(*other == Operand::Null)),
        })
    }

    fn pair(&mut self, left: &Operand, comparison: Comparison, right: &Operand) -> Result<Node> {
        Ok(match (left, comparison, right) {
            (_, Comparison::Unequal, _) => Node::Not(Box::new(self.pair(left, Comparison::Equal, right)?)),
            (_, Comparison::Same, _) => {
                let equal = Node::Is(Box::new(self.pair(left, Comparison::Equal, right)?), Some(true));
                Node::Any(vec![Node::All(vec![self.is_null(left)?, self.is_null(right)?]), equal])
            }
            (Operand::Null, _, other) | (other, _, Operand::Null) => {
                self.is_null(other).map(|_| Node::Constant(None))?
            }
            (Operand::Column(left), _, Operand::Column(right)) => {
                let (left, right) = self.two_columns(self.column(left)?, self.column(right)?)?;
                Node::Compare(left, comparison, Other::Column(right))
            }
            (Operand::Column(name), _, constant) => {
                let column = self.column(name)?;
                let (kind, datum) = self.constant(column, constant)?;
                let reading = Reading { column, kind };
                if comparison.needs_order() {
                    return Ok(Node::Compare(reading, comparison, Other::Constant(datum)));
                }
                let identity = reading.identity(&datum, self.collator, self.source)?;
                Node::Among(reading, HashSet::from([identity]))
            }
            (_, _, Operand::Column(_)) => self.pair(right, mirrored(comparison), left)?,
            (Operand::Number(a), _, Operand::Number(b)) if is_exact(a) && is_exact(b) => {
                Node::Constant(Some(comparison.holds(order_exactly(a, b))))
            }
            _ => {
                let fix = "name a column, with no quotes or between backticks";
                return Err(wrong_rule(self.table, "compares two values in its `where`", fix));
            }
        })
    }

    fn kind(&self, at: usize) -> Result<Kind> {
        let fix = "test it only with IS NULL, or compare a generated column of another type";
        kind(&self.table.columns[at]).ok_or_else(|| self.refusal(at, "in its `where`", fix))
    }

    fn two_columns(&self, left: usize, right: usize) -> Result<(Reading, Reading)> {
        let kind = match (self.kind(left)?, self.kind(right)?) {
            (own, other) if own == other => own,
            (Kind::Exact | Kind::Float, Kind::Exact | Kind::Float) => Kind::Float,
            _ => {
                let what = format!("with `{}`", self.table.columns[right].name);
                return Err(self.refusal(left, &what, "compare columns of one type and one collation"));
            }
        };
        Ok((Reading { column: left, kind: kind.clone() }, Reading { column: right, kind }))
    }

    /// A constant as it compares with a column, and how that column is then read.
    fn constant(&mut self, at: usize, constant: &Operand) -> Result<(Kind, Datum<'static>)> {
        let column = &self.table.columns[at];
        let kind = self.kind(at)?;
        let number = |digits: &str| match digits.parse::<f64>().ok().filter(|number| number.is_finite())? {
            // The server takes such a number for a year of two digits.
            1.0..100.0 if column.ty == ColumnType::Year => None,
            _ if kind != Kind::Float && is_exact(digits) => {
                Some((Kind::Exact, Datum::Exact(digits.to_owned().into())))
            }
            number => Some((Kind::Float, Datum::Float(number))),
        };
        let wall = |text: &str| {
            let is_possible = |wall: &DateTime| {
                let is_on_calendar = wall.date.epoch_days().is_some() || wall.date == Default::default();
                is_on_calendar && (0..86_400_000_000).contains(&wall.time)
            };
            DateTime::parse(text.as_bytes()).filter(is_possible)
        };
        let own = |datum| (kind.clone(), datum);
        let (found, fix) = match (&kind, constant) {
            (Kind::Exact | Kind::Float, Operand::Number(digits) | Operand::Text(digits)) => {
                (number(digits), "write a number, and a year with four digits")
            }
            (Kind::Exact, Operand::Bytes(bytes)) if bytes.len() <= 8 => {
                (number(&bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)).to_string()), "")
            }
            (Kind::Exact | Kind::Float, _) => (None, "write a number"),
            (_, Operand::Number(digits)) if labels(column).is_some() => (number(digits), "write a label"),
            (Kind::Wall, Operand::Text(text)) => (wall(text).map(Datum::wall).map(own), DATE_FORM),
            (Kind::Instant, Operand::Text(text)) => {
                let zone =
                    self.source.context().settings.zone.map_or_else(|| self.source.server_zone(), Ok)?;
                let instant = |wall| Datum::Moment(zone.instant(wall).unwrap_or(0).into());
                (wall(text).map(instant).map(own), DATE_FORM)
            }
            (Kind::Wall | Kind::Instant, _) => (None, DATE_FORM),
            (Kind::Time, Operand::Text(text)) => {
                (parse_time(text.as_bytes()).map(|micros| own(Datum::Moment(micros.into()))), TIME_FORM)
            }
            (Kind::Time, _) => (None, TIME_FORM),
            (Kind::Text(collation), Operand::Text(text)) => {
                // The server converts a character that the column's set lacks to `?`.
                let mut weigh = |text: &str| self.collator.weigh(text, collation, self.source);
                let (mark, mut is_lacking) = (weigh("?")?, false);
                for character in
                    text.chars().filter(|c| !c.is_ascii() && !collation.charset().starts_with("utf"))
                {
                    is_lacking |= weigh(&character.to_string())? == mark;
                }
                let found = (!is_lacking).then(|| own(Datum::Text(text.clone().into())));
                (found, "use only characters that its character set has")
            }
            (Kind::Bytes, Operand::Text(text)) => {
                (Some(own(Datum::Bytes(text.clone().into_bytes().into()))), "")
            }
            (Kind::Bytes, Operand::Bytes(bytes)) => (Some(own(Datum::Bytes(bytes.clone().into()))), ""),
            (Kind::Text(_) | Kind::Bytes, _) => (None, "compare it with text in quotes"),
        };
        found.ok_or_else(|| self.refusal(at, "with a value of another kind", fix))
    }
}

const DATE_FORM: &str = "write a date as '2024-03-01' or '2024-03-01 08:00:00'";
const TIME_FORM: &str = "write a time as '08:00:00'";
