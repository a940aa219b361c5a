//! How an envelope writes a table's rows, for a decoder that prints them as it reads them.

use crate::{Label, Unit, Zone};

/// A JSON object with a member for each of the table's columns, in their order.
#[derive(Debug)]
pub struct JsonRow {
    /// The first label opens the object.
    pub members: Vec<(Label, MemberForm)>,
    pub close: Label,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemberForm {
    /// An integer is a number. Text, a decimal and a JSON document are strings.
    Plain,
    /// The same, and the envelope needs the value too, since it keys or routes the message.
    Key,
    /// A DATETIME is a count since 1970.
    Count { zone: Zone, unit: Unit },
    /// The envelope needs the value, and writes it.
    Value,
}
