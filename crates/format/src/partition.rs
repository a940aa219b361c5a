//! Chooses a row's partition as Kafka's Java client, Maxwell or Canal would.

use tailrace_model::{Route, Row, Value, Zone};

use crate::value::Textual;
use crate::{Envelope, KeyFormat, PartitionBy, PartitionHash, Projection};

const MAXWELL_SEED: u32 = 25342;

#[derive(Debug)]
pub(crate) enum Partitioner {
    Fixed(Route),
    Columns { columns: Vec<Textual>, hash: PartitionHash, database: i32 },
}

/// Java's `String.hashCode`.
pub(crate) fn java_hash(text: &[u8]) -> i32 {
    String::from_utf8_lossy(text)
        .encode_utf16()
        .fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

impl PartitionHash {
    fn of(self, mut text: &[u8]) -> i32 {
        match self {
            Self::Murmur2 => (murmur2::murmur2(text, murmur2::KAFKA_SEED) & 0x7fff_ffff) as i32,
            Self::MaxwellMurmur3 => murmur3::murmur3_32(&mut text, MAXWELL_SEED).unwrap_or(0) as i32,
            Self::Maxwell | Self::Canal => java_hash(text),
        }
    }
}

impl Projection {
    /// What the rules choose, or else the envelope's original.
    pub(crate) fn partitioning(&self, envelope: Envelope) -> (PartitionBy, PartitionHash) {
        let (by, hash) = match envelope {
            _ if self.is_outbox() => (PartitionBy::Key, PartitionHash::Murmur2),
            Envelope::MaxwellJson => (PartitionBy::Database, PartitionHash::Maxwell),
            Envelope::CanalJson => (PartitionBy::Table, PartitionHash::Canal),
            _ => (PartitionBy::Key, PartitionHash::Murmur2),
        };
        (self.partition_by.unwrap_or(by), self.partition_hash.unwrap_or(hash))
    }
}

impl Partitioner {
    pub fn new(projection: &Projection, envelope: Envelope, zone: Zone) -> Self {
        let (by, hash) = projection.partitioning(envelope);
        let name = &projection.table.name;
        let fixed = |text: &str| Self::Fixed(Route::Hash(hash.of(text.as_bytes())));
        // Canal has no keys, and Maxwell gives each row of a keyless table a random one.
        let has_keys = (envelope != Envelope::CanalJson || projection.key_format() != KeyFormat::Envelope)
            && !(envelope == Envelope::MaxwellJson && projection.key.is_empty());
        let columns = match by {
            PartitionBy::Nothing => return Self::Fixed(Route::Hash(0)),
            PartitionBy::Database => return fixed(&name.db),
            PartitionBy::Table => return fixed(&name.table),
            PartitionBy::Key if hash == PartitionHash::Murmur2 && has_keys => {
                return Self::Fixed(Route::ByKey);
            }
            PartitionBy::Key if projection.key.is_empty() && hash != PartitionHash::Canal => {
                return fixed(&format!("{}{}", name.db, name.table));
            }
            PartitionBy::Key => &projection.key,
            // Canal hashes an absent column as empty text, and Maxwell falls back on the database.
            PartitionBy::Columns if projection.partition_columns.is_empty() => return fixed(&name.db),
            PartitionBy::Columns => &projection.partition_columns,
        };
        let like = if hash == PartitionHash::Canal { Envelope::CanalJson } else { Envelope::OggJson };
        let columns =
            columns.iter().map(|&at| Textual::like(like, &projection.table.columns, at, zone)).collect();
        Self::Columns { columns, hash, database: java_hash(name.db.as_bytes()) }
    }

    /// Where a message about the whole table goes, to stand in order with all its rows.
    pub fn of_table(&self) -> Route {
        match self {
            Self::Fixed(route @ Route::Hash(_)) => *route,
            _ => Route::EveryPartition,
        }
    }

    #[inline(always)]
    pub fn route(&self, row: Row<'_>, scratch: &mut Vec<u8>) -> Route {
        match self {
            Self::Fixed(route) => *route,
            Self::Columns { columns, hash, database } => {
                Self::by_columns(columns, *hash, *database, row, scratch)
            }
        }
    }

    fn by_columns(
        columns: &[Textual],
        hash: PartitionHash,
        database: i32,
        row: Row<'_>,
        scratch: &mut Vec<u8>,
    ) -> Route {
        if hash == PartitionHash::Canal {
            return Route::Hash(columns.iter().fold(database, |sum, column| {
                scratch.clear();
                column.write(row, scratch);
                sum ^ java_hash(scratch)
            }));
        }
        scratch.clear();
        for column in columns.iter() {
            column.write(row, scratch);
        }
        let is_null = columns.iter().all(|column| row.get(column.column) == Value::Null);
        Route::Hash(hash.of(if is_null { b"None" } else { scratch }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_are_those_of_the_originals() {
        assert_eq!(
            ["shop", "orders", "1001"].map(|text| java_hash(text.as_bytes())),
            [3_529_462, -1_008_770_331, 1_507_424]
        );
        assert_eq!(java_hash("😀".as_bytes()), 0xd83d * 31 + 0xde00);
        assert_eq!(
            [r#"{"id":1}"#, r#"{"id":1001}"#, "abc"]
                .map(|key| PartitionHash::Murmur2.of(key.as_bytes()) % 12),
            [0, 2, 3]
        );
    }
}
