//! How an envelope writes a table's rows, for a decoder that prints them as it reads them.

use crate::{Label, Unit, Zone};

/// A JSON object with a member for each of the table's columns, in their order.
#[derive(Debug)]
pub struct JsonRow {
    pub open: Vec<u8>,
    pub members: Vec<(Label, MemberForm)>,
    pub close: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemberForm {
    /// An integer is a number. Text, a decimal and a JSON document are strings.
    Plain,
    /// A DATETIME is a count since 1970.
    Count { zone: Zone, unit: Unit },
    /// The envelope needs the value itself: it has another form, or it also keys or routes the message.
    Value,
}
