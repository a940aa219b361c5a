//! A row as bytes, for temporary files.

use tailrace_model::{Date, DateTime, KeyPart, Row, RowBuf, Value};

pub(crate) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

pub(crate) fn write_row(out: &mut Vec<u8>, row: Row<'_>) {
    let day = |date: Date| u64::from(date.year) << 16 | u64::from(date.month) << 8 | u64::from(date.day);
    for value in row.values() {
        let mut put = |tag: u8, numbers: &[u64], parts: &[&[u8]]| {
            out.push(tag);
            for number in numbers.iter() {
                out.extend_from_slice(&number.to_le_bytes());
            }
            for part in parts.iter() {
                write_bytes(out, part);
            }
        };
        match value {
            Value::Null => put(1, &[], &[]),
            Value::Int(number) => put(2, &[number as u64], &[]),
            Value::UInt(number) => put(3, &[number], &[]),
            Value::Float(number) => put(4, &[number.to_bits().into()], &[]),
            Value::Double(number) => put(5, &[number.to_bits()], &[]),
            Value::Decimal(text) => put(6, &[], &[text.as_bytes()]),
            Value::Text { text, stored } if text.as_bytes() == stored => put(7, &[], &[stored]),
            Value::Text { text, stored } => put(8, &[], &[text.as_bytes(), stored]),
            Value::Bytes(bytes) => put(9, &[], &[bytes]),
            Value::Label { text, number } => put(10, &[number], &[text.as_bytes()]),
            Value::Date(date) => put(11, &[day(date)], &[]),
            Value::Time(micros) => put(12, &[micros as u64], &[]),
            Value::DateTime(wall) => put(13, &[day(wall.date), wall.time as u64], &[]),
            Value::Timestamp(micros) => put(14, &[micros as u64], &[]),
        }
    }
    out.push(0);
}

pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    pub fn tag(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn number(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.array()?);
        self.0.split_off(..length as usize)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        std::str::from_utf8(self.bytes()?).ok()
    }

    pub fn date(&mut self) -> Option<Date> {
        self.number().map(|day| Date { year: (day >> 16) as u16, month: (day >> 8) as u8, day: day as u8 })
    }

    pub fn row(&mut self, out: &mut RowBuf) -> Option<()> {
        out.clear();
        loop {
            out.push(match self.tag()? {
                0 => return Some(()),
                1 => Value::Null,
                2 => Value::Int(self.number()? as i64),
                3 => Value::UInt(self.number()?),
                4 => Value::Float(f32::from_bits(self.number()? as u32)),
                5 => Value::Double(f64::from_bits(self.number()?)),
                6 => Value::Decimal(self.text()?),
                7 => Value::text(self.text()?),
                8 => Value::Text { text: self.text()?, stored: self.bytes()? },
                9 => Value::Bytes(self.bytes()?),
                10 => Value::Label { number: self.number()?, text: self.text()? },
                11 => Value::Date(self.date()?),
                12 => Value::Time(self.number()? as i64),
                13 => Value::DateTime(DateTime { date: self.date()?, time: self.number()? as i64 }),
                14 => Value::Timestamp(self.number()? as i64),
                _ => return None,
            });
        }
    }
}

/// Numbers keep their order, so that the rows of a table go to a store in theirs.
pub(crate) fn write_key_part(out: &mut Vec<u8>, part: &KeyPart) {
    match part {
        KeyPart::Number(number) => {
            let bytes = (number.cast_unsigned() ^ 1 << 127).to_be_bytes();
            let zeros = if *number < 0 { 0 } else { (number.leading_zeros() as usize / 8).min(15) };
            out.push(if *number < 0 { 0 } else { 17 - zeros as u8 });
            out.extend_from_slice(&bytes[zeros..]);
        }
        KeyPart::Decimal(text) => write_bytes(out, text.as_bytes()),
        KeyPart::Bytes(bytes) => write_bytes(out, bytes),
    }
}
