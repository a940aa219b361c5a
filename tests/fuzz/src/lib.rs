//! Each function takes any bytes, and must not panic, hang or allocate without bound. It returns whether
//! the input was valid, so that a test can tell that its inputs reach deep.

use std::sync::{Arc, LazyLock};

use tailrace_binlog::catalog::Catalog;
use tailrace_binlog::ddl::{Logged, Mode, parse};
use tailrace_binlog::event::{Event, HEADER_SIZE, Header, Layout, Rows};
use tailrace_binlog::row::{RowDecoder, Scratch, mismatch, table_from_metadata};
use tailrace_binlog::{Dialect, json};
use tailrace_format::{Encoder, Envelope, FormatOptions, Place, Projection, TablePlan, Values};
use tailrace_model::{Change, Collation, Key, Origin, TableName, Zone, write_json_string};

static DIALECTS: LazyLock<[Dialect; 2]> =
    LazyLock::new(|| [Dialect::sample(), Dialect { mariadb: true, version: 101_100, ..Dialect::sample() }]);

fn dialect(selector: u8) -> &'static Dialect {
    &DIALECTS[usize::from(selector & 1)]
}

/// Any event; then a table map's columns and a rows event, decoded and written as a message.
pub fn rows(data: &[u8]) -> bool {
    let [flags, code, length, rest @ ..] = data else { return false };
    let (columns, body) = rest.split_at(usize::from(*length).min(rest.len()));
    let bytes = [&[0; HEADER_SIZE], body].concat();
    let header =
        Header { timestamp: 0, code: *code, server_id: 1, size: bytes.len() as u32, end: 0, flags: 0 };
    let dialect = dialect(*flags);
    let rows = match Event::parse(&header, &bytes) {
        Ok(Event::Rows(rows)) => rows,
        Ok(Event::Query(query)) => return Logged::read(&query, false, dialect, &mut ()).is_ok(),
        _ => return false,
    };
    let decode = || {
        let mut layout = Layout::parse(columns, dialect.mariadb).ok()?;
        for column in &mut layout.columns {
            column.name = column.name.or(Some("c"));
            column.unsigned = column.unsigned.or(Some(flags & 2 != 0));
            column.collation = column.collation.or(Some([255, 63, 54, 33][usize::from(flags >> 2 & 3)]));
            column.labels.get_or_insert_with(|| vec![b"a", b"b"]);
            column.detail = column.detail.or(Some(1));
        }
        let table =
            Arc::new(table_from_metadata(&TableName::new("d", "t"), &layout, dialect, &mut ()).ok()??);
        mismatch(&table, &layout, dialect).is_none().then_some(())?;
        let values = [Values::Plain, Values::Debezium, Values::Text][usize::from(flags >> 4) % 3];
        let envelopes =
            [Envelope::DebeziumJson, Envelope::CanalJson, Envelope::OggJson, Envelope::MaxwellJson];
        let envelope = envelopes[usize::from(flags >> 6)];
        let mut encoder =
            Encoder::new("p", FormatOptions { envelope, values, ..FormatOptions::default() }, Zone::UTC);
        let plan = encoder.plan(Projection::whole(table.clone()), &["p"]).ok()?;
        encoder.begin(&plan, &Origin::default(), 0);
        let decoder = RowDecoder::new(table.clone(), &layout, dialect, &mut ()).ok()?;
        let data = rows.data().ok()?;
        if let Some(json) = plan.json_row() {
            let printer = RowDecoder::new(table.clone(), &layout, dialect, &mut ()).ok()?.printing(json);
            assert_prints_what_is_encoded(&printer, &rows, &data, &plan);
        }
        let (mut cursor, mut images, mut scratch) =
            (decoder.rows(&rows, &data).ok()?, Default::default(), Scratch::default());
        let mut any = None;
        while cursor.next(&mut images, &mut scratch).unwrap_or(false) {
            Key::of(images[0].row(), &[0]).0[0].literal(&table.columns[0]);
            let written =
                encoder.change(&plan, &Change::Insert(images[0].row()), Place::default(), &mut |message| {
                    let value = message.message().value.unwrap_or_default();
                    assert!(
                        serde_json::from_slice::<&serde_json::value::RawValue>(value).is_ok(),
                        "{}",
                        value.escape_ascii()
                    );
                    Ok(())
                });
            any = any.or(written.ok().map(drop));
        }
        any
    };
    decode().is_some()
}

/// A row that is printed in one pass must decode with no note, and encode to the same bytes.
fn assert_prints_what_is_encoded(decoder: &RowDecoder, rows: &Rows<'_>, data: &[u8], plan: &TablePlan) {
    let [Ok(mut printing), Ok(mut decoding)] = [(); 2].map(|()| decoder.rows(rows, data)) else { return };
    let (mut values, mut printed, mut images, mut scratch) = Default::default();
    while !printing.has_ended()
        && let Some(places) = printing.print(&mut values, &mut printed, &mut scratch, &plan.member_writer())
    {
        assert!(decoding.next(&mut images, &mut scratch) == Ok(true) && scratch.notes.is_empty());
        for (place, image) in
            places.into_iter().zip(&images).take(1 + usize::from(rows.kind.has_two_images()))
        {
            let mut encoded = Vec::new();
            assert!(plan.encode_row(image.row(), &mut encoded, &mut Default::default()).is_some());
            assert_eq!(printed[place.bytes].escape_ascii().to_string(), encoded.escape_ascii().to_string());
        }
    }
}

/// A stored document, and then edits to it.
pub fn json(data: &[u8]) -> bool {
    let [length, rest @ ..] = data else { return false };
    let (document, edits) = rest.split_at(usize::from(*length).min(rest.len()));
    let style = json::Style::of(dialect(0));
    let edited = json::print_edited(document, edits, style, &mut Vec::new()).is_ok();
    let (mut text, mut in_one_pass, mut quoted) = Default::default();
    let is_valid = json::print(rest, style, &mut text).is_ok();
    if json::print_as_string(rest, style, &mut in_one_pass).is_ok() {
        write_json_string(&mut quoted, &text);
        assert!(is_valid && in_one_pass == quoted, "{}", in_one_pass.escape_ascii());
    }
    is_valid || edited
}

/// A statement, applied to a catalog that has tables.
pub fn ddl(data: &[u8]) -> bool {
    let text = String::from_utf8_lossy(data);
    let flags = data.last().copied().unwrap_or(0);
    let (dialect, mut catalog) = (dialect(flags), Catalog::default());
    catalog.databases.insert("d".to_owned(), Some(Collation::new("utf8mb4_bin")));
    let base = "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9), e ENUM('a'), b TEXT, UNIQUE k (v(2)), KEY ((id + 1)))";
    let mut has_effect = false;
    for sql in [base, &text] {
        // The modes that change the syntax: REAL_AS_FLOAT, ANSI_QUOTES and NO_BACKSLASH_ESCAPES.
        let sql_mode = u64::from(flags >> 1 & 5) | u64::from(flags & 16) << 16;
        let statement = parse(sql, "d", Mode(sql_mode), dialect);
        let logged = Logged::plain(sql, statement);
        has_effect = catalog.apply(&logged, dialect, &mut ()).is_ok_and(|effects| !effects.is_empty());
    }
    // Defaults are parsed again for the published schema.
    let encoder = Encoder::new("p", FormatOptions { schemas: true, ..FormatOptions::default() }, Zone::UTC);
    catalog
        .tables
        .values()
        .filter_map(|table| table.table())
        .for_each(|table| drop(encoder.plan(Projection::whole(table.clone()), &["p"])));
    has_effect
}

#[cfg(test)]
mod tests {
    /// Mutates a valid input. Some results must still be valid, and some not.
    fn shake(target: fn(&[u8]) -> bool, valid: &[u8]) {
        assert!(target(valid));
        let mut rng = fastrand::Rng::with_seed(1);
        let mutated = |_: &u32| {
            let mut input = valid.to_vec();
            for _ in 0..rng.u8(1..4) {
                let at = rng.usize(..input.len());
                match rng.u8(..4) {
                    0 => drop(input.remove(at)),
                    1 => input.insert(at, valid[rng.usize(..valid.len())]),
                    _ => input[at] = rng.u8(..),
                }
            }
            target(&input)
        };
        assert!((100..4900).contains(&(0..5000).filter(mutated).count()));
    }

    #[test]
    fn rows() {
        let columns = [3, 3, 246, 15, 4, 5, 2, 40, 0, 0];
        let event = [1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 3, 7, 0, 1, 0, 0, 0, 0x80, 1, 2, 2, b'h', b'i'];
        shake(super::rows, &[&[0, 30, columns.len() as u8][..], &columns, &event].concat());
    }

    #[test]
    fn json() {
        shake(super::json, &[0, 0, 1, 0, 19, 0, 11, 0, 1, 0, 2, 12, 0, b'k', 1, 0, 7, 0, 5, 9, 0]);
        // An array of a string that needs escapes, a long one that does not, and a BLOB.
        let entries = [0, 2, 3, 0, 41, 0, 12, 13, 0, 12, 18, 0, 15, 37, 0];
        shake(
            super::json,
            &[&entries[..], b"\x04a\"\\\n", b"\x12abcdefghijklmnopqr", b"\xfc\x02hi"].concat(),
        );
    }

    #[test]
    fn ddl() {
        shake(super::ddl, b"ALTER TABLE t CHANGE v w DECIMAL(9,2) DEFAULT '1.5' AFTER e, DROP KEY k, CONVERT TO CHARSET utf16");
    }
}
