//! Binlog events, as MySQL 8 writes them. Each is its type and its body.

use tailrace_binlog::event::encode_gtid_set;
use tailrace_model::{ColumnType, GtidSet, Table};
use uuid::Uuid;

use crate::data::{Change, Id, Row};

pub type Event = (u8, Vec<u8>);

/// `source` is `None` if the server has no GTIDs.
pub fn gtid(source: Option<Uuid>, number: u64, time: i64) -> Event {
    let uuid = source.unwrap_or_default();
    let body =
        [&[0][..], uuid.as_bytes(), &number.to_le_bytes(), &[0; 17], &time.to_le_bytes()[..7]].concat();
    (if source.is_some() { 33 } else { 34 }, body)
}

pub fn previous_gtids(set: &GtidSet) -> Event {
    (35, encode_gtid_set(set))
}

pub fn query(sql: &str) -> Event {
    (2, [&[7, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0][..], b"d\0", sql.as_bytes()].concat())
}

pub fn commit(xid: u64) -> Event {
    (16, xid.to_le_bytes().into())
}

/// An XA statement on the transaction of this number.
pub fn xa(verb: &str, number: u32) -> Event {
    query(&format!("XA {verb} X'{number:08x}',X'',1"))
}

pub fn xa_prepare(number: u32) -> Event {
    (38, [&[0, 1, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0][..], &number.to_be_bytes()].concat())
}

fn table_id(table: &Table) -> [u8; 8] {
    u64::from(crc32fast::hash(table.name.table.as_bytes())).to_le_bytes()
}

pub fn table_map(table: &Table) -> Event {
    let mut body = table_id(table).to_vec();
    for name in [&table.name.db, &table.name.table] {
        body.push(name.len() as u8);
        body.extend(name.bytes().chain([0]));
    }
    let mut details = Vec::new();
    let mut nullable = 0;
    body.push(table.columns.len() as u8);
    for (at, column) in table.columns.iter().enumerate() {
        nullable |= u8::from(column.nullable) << at;
        if let ColumnType::VarChar { length } = column.ty {
            details.extend((4 * length as u16).to_le_bytes());
            body.push(15);
        } else {
            body.push(3);
        }
    }
    body.push(details.len() as u8);
    body.extend(details);
    body.push(nullable);
    (19, body)
}

fn write_row(out: &mut Vec<u8>, Row { id, v, note }: &Row) {
    // The fourth column, if there is one, is NULL.
    out.push(1 << 3 | u8::from(v.is_none()) << 1);
    match id {
        Id::Number(number) => out.extend(number.to_le_bytes()),
        Id::Text(text) => out.extend([text.len() as u8].into_iter().chain(text.bytes())),
    }
    out.extend(v.iter().flat_map(|v| v.to_le_bytes()));
    out.extend((note.len() as u16).to_le_bytes().into_iter().chain(note.bytes()));
}

/// The changes must be of one kind, and all cascade or none.
pub fn rows(table: &Table, changes: &[Change]) -> Event {
    let mut body = table_id(table).to_vec();
    body[6] = if changes[0].cascades { 0 } else { 2 };
    body.extend([2, 0, table.columns.len() as u8, 0xff]);
    let code = match (&changes[0].before, &changes[0].after) {
        (None, _) => 30,
        (Some(_), Some(_)) => 31,
        (Some(_), None) => 32,
    };
    if code == 31 {
        body.push(0xff);
    }
    for row in changes.iter().flat_map(|change| change.before.iter().chain(&change.after)) {
        write_row(&mut body, row);
    }
    (code, body)
}
