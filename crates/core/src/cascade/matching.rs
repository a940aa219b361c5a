//! The bytes by which a foreign key's values are matched. They are equal if the server takes the values for equal.

use tailrace_model::{Key, Result, Row, Table, Value};

use crate::collator::Collator;
use crate::row_bytes::{write_bytes, write_key_part};
use crate::source::Source;

#[derive(Default)]
pub(super) struct Matcher(Collator);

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
                    write_bytes(&mut out, &self.0.weigh(text, collation, source)?)
                }
                (.., part) => write_key_part(&mut out, &part),
            }
        }
        Ok(Some(out))
    }
}
