//! The event that names the table of the row events after it, and says how its columns are stored.

use crate::reader::{Malformed, Parsed, Reader, utf8};

const MAX_COLUMNS: usize = 4096;

#[derive(Debug)]
pub struct TableMap<'a> {
    pub table_id: u64,
    pub db: &'a [u8],
    pub table: &'a [u8],
    /// Both names as they are logged: a key for caches.
    pub names: &'a [u8],
    /// Everything after the names. Equal bytes mean an equal [`Layout`].
    pub columns: &'a [u8],
}

/// How a column is stored in a row image. A `u8` field is a length's width in bytes, or a time's digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    Int(u8),
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit {
        bits: u8,
    },
    Year,
    Date,
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    /// The formats before MySQL 5.6, and MariaDB 5.3's, which adds a fraction that no table map shows.
    OldTime,
    OldDateTime,
    OldTimestamp,
    Char {
        max_bytes: u32,
    },
    VarChar {
        max_bytes: u32,
        compressed: bool,
    },
    Blob {
        width: u8,
        compressed: bool,
    },
    Enum(u8),
    Set(u8),
    Json(u8),
    Spatial(u8),
    Vector(u8),
}

/// A column's storage, and whatever the optional metadata says of it.
#[derive(Clone, Debug)]
pub struct WireColumn<'a> {
    pub wire: Wire,
    pub nullable: bool,
    pub unsigned: Option<bool>,
    pub collation: Option<u32>,
    pub name: Option<&'a str>,
    /// In the column's character set.
    pub labels: Option<Vec<&'a [u8]>>,
    /// A spatial column's WKB code, or a vector's dimensions.
    pub detail: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Layout<'a> {
    pub columns: Vec<WireColumn<'a>>,
    /// Logged with full metadata only.
    pub primary_key: Vec<usize>,
}

impl<'a> TableMap<'a> {
    #[inline]
    pub(super) fn parse(mut body: Reader<'a>) -> Parsed<Self> {
        let table_id = body.le(6)?;
        body.take(2)?;
        let names = body.0;
        let db = body.prefixed(1)?;
        body.take(1)?;
        let table = body.prefixed(1)?;
        body.take(1)?;
        Ok(Self { table_id, db, table, names: &names[..names.len() - body.0.len()], columns: body.0 })
    }
}

impl<'a> Layout<'a> {
    /// Reads [`TableMap::columns`].
    pub fn parse(bytes: &'a [u8], mariadb: bool) -> Parsed<Self> {
        let mut reader = Reader(bytes);
        let types = reader.packed_bytes()?;
        if types.is_empty() || types.len() > MAX_COLUMNS {
            return Err(Malformed("its table has no columns, or too many"));
        }
        let mut details = Reader(reader.packed_bytes()?);
        let nulls = reader.take(types.len().div_ceil(8))?;
        let mut layout = Self { columns: Vec::with_capacity(types.len()), primary_key: Vec::new() };
        for (at, &code) in types.iter().enumerate() {
            layout.columns.push(WireColumn {
                wire: wire(code, &mut details)?,
                nullable: nulls[at / 8] >> (at % 8) & 1 != 0,
                unsigned: None,
                collation: None,
                name: None,
                labels: None,
                detail: None,
            });
        }
        while !reader.is_empty() {
            let field = reader.u8()?;
            layout.read_metadata(field, Reader(reader.packed_bytes()?), mariadb)?;
        }
        Ok(layout)
    }

    /// Each field lists only the columns that it can apply to.
    fn read_metadata(&mut self, field: u8, mut value: Reader<'a>, mariadb: bool) -> Parsed<()> {
        let applies = |wire: Wire| match (field, wire) {
            (1, Wire::Int(_) | Wire::Float | Wire::Double | Wire::Decimal { .. } | Wire::Year)
            | (2 | 3, Wire::Char { .. } | Wire::VarChar { .. } | Wire::Blob { .. } | Wire::Vector(_))
            | (4, _)
            | (5 | 10 | 11, Wire::Set(_))
            | (6 | 10 | 11, Wire::Enum(_))
            | (7, Wire::Spatial(_))
            | (13, Wire::Vector(_)) => true,
            (2 | 3, Wire::Spatial(_)) => mariadb,
            _ => false,
        };
        let mut columns: Vec<_> = self.columns.iter_mut().filter(|column| applies(column.wire)).collect();
        match field {
            1 => {
                for (at, column) in columns.into_iter().enumerate() {
                    column.unsigned = value.0.get(at / 8).map(|byte| byte << (at % 8) & 0x80 != 0);
                }
            }
            2 | 10 => {
                let default = value.packed()? as u32;
                columns.iter_mut().for_each(|column| column.collation = Some(default));
                while !value.is_empty() {
                    let column = columns.get_mut(value.packed()? as usize);
                    column.ok_or(Malformed("its metadata names no column"))?.collation =
                        Some(value.packed()? as u32);
                }
            }
            8 | 9 => {
                while !value.is_empty() {
                    self.primary_key.push(value.packed()? as usize);
                    if field == 9 {
                        value.packed()?;
                    }
                }
            }
            _ => {
                for column in columns {
                    match field {
                        3 | 11 => column.collation = Some(value.packed()? as u32),
                        4 => column.name = Some(utf8(value.packed_bytes()?)?),
                        5 | 6 => {
                            let labels = (0..value.packed()?).map(|_| value.packed_bytes());
                            column.labels = Some(labels.collect::<Parsed<_>>()?);
                        }
                        _ => column.detail = Some(value.packed()? as u32),
                    }
                }
            }
        }
        Ok(())
    }
}

fn wire(code: u8, details: &mut Reader<'_>) -> Parsed<Wire> {
    const BAD: Malformed = Malformed("its table map has an impossible column");
    let within =
        |number: u8, least: u8, most: u8| (least..=most).contains(&number).then_some(number).ok_or(BAD);
    Ok(match code {
        1 => Wire::Int(1),
        2 => Wire::Int(2),
        9 => Wire::Int(3),
        3 => Wire::Int(4),
        8 => Wire::Int(8),
        4 => details.u8().map(|_| Wire::Float)?,
        5 => details.u8().map(|_| Wire::Double)?,
        13 => Wire::Year,
        10 | 14 => Wire::Date,
        7 => Wire::OldTimestamp,
        11 => Wire::OldTime,
        12 => Wire::OldDateTime,
        17 => Wire::Timestamp(within(details.u8()?, 0, 6)?),
        18 => Wire::DateTime(within(details.u8()?, 0, 6)?),
        19 => Wire::Time(within(details.u8()?, 0, 6)?),
        15 | 141 => Wire::VarChar { max_bytes: details.le(2)? as u32, compressed: code == 141 },
        252 | 140 => Wire::Blob { width: within(details.u8()?, 1, 4)?, compressed: code == 140 },
        242 => Wire::Vector(within(details.u8()?, 1, 4)?),
        245 => Wire::Json(within(details.u8()?, 1, 4)?),
        255 => Wire::Spatial(within(details.u8()?, 1, 4)?),
        16 => {
            let bits = within(details.u8()?, 0, 7)?;
            let bytes = within(details.u8()?, 0, 8)?;
            Wire::Bit { bits: within(bytes * 8 + bits, 1, 64)? }
        }
        246 => {
            let precision = within(details.u8()?, 1, 65)?;
            Wire::Decimal { precision, scale: within(details.u8()?, 0, precision)? }
        }
        254 => match details.array()? {
            [247, width] => Wire::Enum(within(width, 1, 2)?),
            [248, width] => Wire::Set(within(width, 1, 8)?),
            // The length's ninth and tenth bits are stored inverted in the type byte.
            [real, low] => Wire::Char { max_bytes: u32::from(real & 0x30 ^ 0x30) << 4 | u32::from(low) },
        },
        // The hidden column of a multi-valued index: a JSON array, after its element's type.
        20 => {
            let element = details.u8()?;
            details.take(match element {
                15 => 3,
                246 => 2,
                17..=19 => 1,
                _ => 0,
            })?;
            Wire::Json(4)
        }
        _ => return Err(Malformed("its table has a column type that this version of Tailrace doesn't know")),
    })
}
