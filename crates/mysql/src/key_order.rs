//! The order in which a table's keys are read: the server's, along the key's index.

use std::cmp::Ordering;

use tailrace_model::{Code, Column, ColumnType, Error, Key, KeyPart, MICROS, Result, Table, quote_name};

use crate::Connection;
use crate::connection::literal;

const DAY: i128 = 86_400;

#[derive(Clone, Debug)]
pub struct KeyOrder {
    /// Each column of the key, and whether it is read from the highest value down.
    parts: Vec<(Column, bool)>,
}

impl KeyOrder {
    /// `descending` is what [`Self::directions`] gave.
    pub fn new(table: &Table, descending: &[bool]) -> Self {
        let part = |(n, at): (usize, usize)| (table.columns[at].clone(), descending.get(n) == Some(&true));
        Self { parts: table.key().into_iter().enumerate().map(part).collect() }
    }

    /// Which parts of the key are DESC in its index. Empty if all have one direction, since an index can be read
    /// from either end. Reading a mixed one in any other order would sort the rest of the table for each chunk.
    pub fn directions(connection: &mut Connection, table: &Table) -> Result<Vec<bool>> {
        let key = table.key();
        let index =
            table.indexes.iter().find(|index| table.identifying_columns(index).as_ref() == Some(&key));
        let (Some(index), 2..) = (index, key.len()) else { return Ok(Vec::new()) };
        let rows = connection.query(&format!(
            "SELECT COLLATION FROM information_schema.STATISTICS \
             WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {} AND INDEX_NAME = {} ORDER BY SEQ_IN_INDEX",
            literal(&table.name.db),
            literal(&table.name.table),
            literal(&index.name)
        ))?;
        let descending: Vec<_> = rows.iter().map(|row| row.text(0) == "D").collect();
        let is_mixed =
            descending.len() == key.len() && descending.contains(&true) && descending.contains(&false);
        Ok(if is_mixed { descending } else { Vec::new() })
    }

    /// How each of `keys` compares with `bound`. It asks the server only about collated strings.
    pub fn compare(&self, connection: &mut Connection, keys: &[&Key], bound: &Key) -> Result<Vec<Ordering>> {
        let local = |key: &Key| {
            let mut orders = self.pairs(key, bound).map(|(a, b, column)| a.compare(b, column));
            orders.find(|order| *order != Some(Ordering::Equal)).unwrap_or(Some(Ordering::Equal))
        };
        let mut orders: Vec<_> = keys.iter().map(|key| local(key)).collect();
        let open: Vec<_> = (0..keys.len()).filter(|&at| orders[at].is_none()).collect();
        for group in open.chunks(200) {
            let expression = |&at: &usize| {
                let parts = self.pairs(keys[at], bound).map(|(a, b, column)| match a.compare(b, column) {
                    Some(order) => format!("NULLIF({}, 0)", order as i8),
                    None => {
                        let a = a.literal(column);
                        let b = b.literal(column);
                        format!("CASE WHEN {a} < {b} THEN -1 WHEN {a} > {b} THEN 1 END")
                    }
                });
                format!("COALESCE({}, 0) AS o", parts.collect::<Vec<_>>().join(", "))
            };
            let row = connection
                .first(&format!("SELECT {}", group.iter().map(expression).collect::<Vec<_>>().join(", ")))?;
            for (n, &at) in group.iter().enumerate() {
                orders[at] = row.number::<i8>(n).map(|sign| sign.cmp(&0));
            }
        }
        let orders: Option<_> = orders.into_iter().collect();
        orders.ok_or_else(|| Error::new(Code::MysqlQuery, "the server could not compare two keys"))
    }

    /// The parts of two keys side by side, changing places where the order descends.
    fn pairs<'a>(
        &'a self,
        a: &'a Key,
        b: &'a Key,
    ) -> impl Iterator<Item = (&'a KeyPart, &'a KeyPart, &'a Column)> {
        let parts = a.0.iter().zip(&b.0).zip(&self.parts);
        parts.map(|((a, b), (column, descends))| if *descends { (b, a, column) } else { (a, b, column) })
    }

    /// The clauses that select the keys after `lower` and through `upper`, in order. `in_utc` says whether that is
    /// the session's zone. `also` is a further condition.
    pub(crate) fn range(
        &self,
        lower: Option<&Key>,
        upper: Option<&Key>,
        in_utc: bool,
        also: Option<String>,
    ) -> String {
        let bounds =
            [lower.map(|key| self.bound(key, true, in_utc)), upper.map(|key| self.bound(key, false, in_utc))];
        let bounds: Vec<_> = bounds.into_iter().flatten().chain(also).collect();
        let condition = if bounds.is_empty() { "TRUE".to_owned() } else { bounds.join(" AND ") };
        let sorted = |(column, descends): &(Column, bool)| {
            format!("{}{}", quote_name(&column.name), if *descends { " DESC" } else { "" })
        };
        format!("WHERE {condition} ORDER BY {}", self.parts.iter().map(sorted).collect::<Vec<_>>().join(", "))
    }

    /// Spelled out with OR, since `(a, b) > (x, y)` scans the whole index.
    fn bound(&self, key: &Key, is_lower: bool, in_utc: bool) -> String {
        let mut condition = String::new();
        for (part, (column, descends)) in key.0.iter().zip(&self.parts).rev() {
            let strict = if is_lower == *descends { "<" } else { ">" };
            let compared = |operator: &str| comparison(column, operator, part, in_utc);
            condition = match (condition.is_empty(), is_lower) {
                (true, true) => compared(strict),
                (true, false) => compared(&format!("{strict}=")),
                (false, _) => format!("({} OR {} AND {condition})", compared(strict), compared("=")),
            };
        }
        condition
    }
}

fn comparison(column: &Column, operator: &str, part: &KeyPart, in_utc: bool) -> String {
    let name = quote_name(&column.name);
    match (&column.ty, part) {
        // An index on labels misreads a number in a range, and a SET compares as a float.
        (ColumnType::Enum(_) | ColumnType::Set(_), _) => {
            format!("CAST({name} AS UNSIGNED) {operator} {}", part.literal(column))
        }
        // A wall clock can name two instants. So the instant decides, and a range of two days serves the index.
        (ColumnType::Timestamp { .. }, KeyPart::Number(micros)) if !in_utc => {
            let seconds = micros / i128::from(MICROS);
            let fraction = micros % i128::from(MICROS);
            let mut condition = format!("UNIX_TIMESTAMP({name}) {operator} {seconds}.{fraction:06}");
            if !operator.starts_with('<') && seconds > 2 * DAY {
                condition += &format!(" AND {name} > FROM_UNIXTIME({})", seconds - DAY);
            }
            if !operator.starts_with('>') && seconds < i128::from(i32::MAX) - 2 * DAY {
                condition += &format!(" AND {name} < FROM_UNIXTIME({})", seconds + 2 * DAY);
            }
            condition
        }
        _ => format!("{name} {operator} {}", part.literal(column)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_descending_part_turns_its_comparisons_round() {
        let column = |name| Column::new(name, ColumnType::Int { bytes: 4, unsigned: false });
        let order = KeyOrder { parts: vec![(column("a"), false), (column("b"), true)] };
        let key = |a, b| Key(vec![KeyPart::Number(a), KeyPart::Number(b)]);
        assert_eq!(
            order.range(Some(&key(1, 9)), Some(&key(2, 5)), true, None),
            "WHERE (`a` > 1 OR `a` = 1 AND `b` < 9) AND (`a` < 2 OR `a` = 2 AND `b` >= 5) ORDER BY `a`, `b` DESC"
        );
    }
}
