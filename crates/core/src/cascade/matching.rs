//! The bytes by which a foreign key's values are matched. They are equal if the server takes the values for equal.

use std::collections::{BTreeSet, HashMap};

use tailrace_model::{Collation, Key, Result, Row, Table, Value};

use crate::row_bytes::{write_bytes, write_key_part};
use crate::source::Source;

/// How many characters' weights are asked for at once.
const BATCH: usize = 256;

/// Learns the weights of characters from the server as they come.
#[derive(Default)]
pub(super) struct Matcher {
    weights: HashMap<String, HashMap<char, Vec<u8>>>,
}

impl Matcher {
    /// `None` if a value is NULL, which matches nothing.
    pub fn bytes(
        &mut self,
        table: &Table,
        columns: &[usize],
        row: Row<'_>,
        source: &mut dyn Source,
    ) -> Result<Option<Vec<u8>>> {
        let mut out = Vec::new();
        for (&at, part) in columns.iter().zip(Key::of(row, columns).0) {
            match (row.get(at), &table.columns[at].collation, part) {
                (Value::Null, ..) => return Ok(None),
                (Value::Text { text, .. }, Some(collation), _) => {
                    write_bytes(&mut out, &self.weigh(text, collation, source)?)
                }
                (.., part) => write_key_part(&mut out, &part),
            }
        }
        Ok(Some(out))
    }

    fn weigh(&mut self, text: &str, collation: &Collation, source: &mut dyn Source) -> Result<Vec<u8>> {
        let name = collation.name();
        let text = if name.contains("_0900_") || name.contains("_nopad") {
            text
        } else {
            text.trim_end_matches(' ')
        };
        if name.ends_with("_bin") {
            return Ok(text.into());
        }
        let known = self.weights.entry(name.to_owned()).or_default();
        let unknown = Vec::from_iter(
            text.chars().filter(|character| !known.contains_key(character)).collect::<BTreeSet<_>>(),
        );
        for characters in unknown.chunks(BATCH) {
            known.extend(characters.iter().copied().zip(source.weights(collation, characters)?));
        }
        Ok(text.chars().flat_map(|character| known.get(&character)).flatten().copied().collect())
    }
}
