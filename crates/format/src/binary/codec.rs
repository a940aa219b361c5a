//! The bytes of one field, in Avro's binary encoding or in Protobuf's.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Codec {
    Avro,
    Protobuf,
}

/// Protobuf needs a field's number, and Avro whether it is a union with null.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Slot {
    pub number: u32,
    pub optional: bool,
}

impl Slot {
    pub fn required(number: u32) -> Self {
        Self { number, optional: false }
    }

    pub fn optional(number: u32) -> Self {
        Self { number, optional: true }
    }
}

/// Protobuf's wire types.
const VARINT: u64 = 0;
const DELIMITED: u64 = 2;

#[inline]
fn varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

impl Codec {
    #[inline]
    fn open(self, out: &mut Vec<u8>, slot: Slot, wire_type: u64) {
        match self {
            Self::Avro if slot.optional => out.push(2),
            Self::Avro => {}
            Self::Protobuf => varint(out, u64::from(slot.number) << 3 | wire_type),
        }
    }

    #[inline]
    fn number(self, out: &mut Vec<u8>, number: i64) {
        varint(out, if self == Self::Avro { number << 1 ^ number >> 63 } else { number } as u64);
    }

    #[inline]
    pub fn null(self, out: &mut Vec<u8>) {
        if self == Self::Avro {
            out.push(0);
        }
    }

    #[inline]
    pub fn integer(self, out: &mut Vec<u8>, slot: Slot, number: i64) {
        self.open(out, slot, VARINT);
        self.number(out, number);
    }

    pub fn boolean(self, out: &mut Vec<u8>, slot: Slot, value: bool) {
        self.open(out, slot, VARINT);
        out.push(value.into());
    }

    /// A float or a double.
    pub fn fixed<const N: usize>(self, out: &mut Vec<u8>, slot: Slot, bytes: [u8; N]) {
        self.open(out, slot, if N == 4 { 5 } else { 1 });
        out.extend_from_slice(&bytes);
    }

    #[inline]
    pub fn bytes(self, out: &mut Vec<u8>, slot: Slot, bytes: &[u8]) {
        self.open(out, slot, DELIMITED);
        self.number(out, bytes.len() as i64);
        out.extend_from_slice(bytes);
    }

    pub fn optional_integer(self, out: &mut Vec<u8>, number: u32, value: Option<i64>) {
        match value {
            Some(value) => self.integer(out, Slot::optional(number), value),
            None => self.null(out),
        }
    }

    pub fn optional_text(self, out: &mut Vec<u8>, number: u32, text: Option<&str>) {
        match text {
            Some(text) => self.bytes(out, Slot::optional(number), text.as_bytes()),
            None => self.null(out),
        }
    }

    /// Little-endian floats.
    pub fn floats(self, out: &mut Vec<u8>, slot: Slot, bytes: &[u8]) {
        let whole = bytes.as_chunks::<4>().0;
        if self == Self::Protobuf {
            return self.bytes(out, slot, whole.as_flattened());
        }
        self.integer(out, slot, whole.len() as i64);
        out.extend_from_slice(whole.as_flattened());
        if !whole.is_empty() {
            out.push(0);
        }
    }

    #[inline]
    pub fn record<T>(self, out: &mut Vec<u8>, slot: Slot, fields: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.open(out, slot, DELIMITED);
        if self == Self::Avro {
            return fields(out);
        }
        out.push(0);
        let start = out.len();
        let outcome = fields(out);
        let end = out.len();
        if end - start < 0x80 {
            out[start - 1] = (end - start) as u8;
        } else {
            // The length is appended, and then turned to the front.
            varint(out, (end - start) as u64);
            out[start - 1] = out.remove(end);
            let rest = out.len() - end;
            out[start..].rotate_right(rest);
        }
        outcome
    }

    pub fn integers<const N: usize>(self, out: &mut Vec<u8>, slot: Slot, numbers: [i64; N]) {
        self.record(out, slot, |out| {
            (1..).zip(numbers).for_each(|(at, number)| self.integer(out, Slot::required(at), number))
        });
    }
}
