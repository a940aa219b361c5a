//! The cost of one row of the benchmark's base table, with no I/O.

use std::hint::black_box;
use std::sync::Arc;

use divan::Bencher;
use tailrace_binlog::Dialect;
use tailrace_binlog::catalog::Catalog;
use tailrace_binlog::ddl::{Logged, Mode, parse};
use tailrace_binlog::event::{Event, HEADER_SIZE, Header, Layout};
use tailrace_binlog::row::{RowCursor, RowDecoder, Scratch};
use tailrace_format::{Encoder, FormatOptions, Place, Projection, Values};
use tailrace_model::{Change, Origin, Position, RowBuf, Table, TableName, Zone};

fn table() -> Arc<Table> {
    let sql = "CREATE TABLE t (id INT PRIMARY KEY, k INT, c CHAR(120), pad CHAR(60), at DATETIME(3), \
               amount DECIMAL(12,2)) CHARSET utf8mb4";
    let (dialect, mut catalog) = (Dialect::sample(), Catalog::default());
    let statement = parse(sql, "b", Mode::default(), &dialect);
    let logged = Logged::plain(sql, statement);
    catalog.apply(&logged, &dialect, &mut ()).unwrap();
    catalog.table(&TableName::new("b", "t")).unwrap().clone()
}

fn row_decoder() -> RowDecoder {
    let columns = [6, 3, 3, 254, 254, 18, 246, 7, 0xee, 0xe0, 0xfe, 0xf0, 3, 12, 2, 0x3e];
    RowDecoder::new(table(), &Layout::parse(&columns, false).unwrap(), &Dialect::sample(), &mut ()).unwrap()
}

/// Returns a function that hands `read` a cursor before an insert of one row.
fn reader<T>(decoder: RowDecoder, read: impl Fn(RowCursor<'_>, &mut Scratch, &mut T)) -> impl FnMut(&mut T) {
    let parts: [&[u8]; 9] = [
        &[0; HEADER_SIZE],
        &[1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 6, 0x3f],
        &[0, 0x40, 0xe2, 1, 0, 0x15, 0xcd, 0x5b, 7],
        &[120, 0],
        &[b'c'; 120],
        &[60],
        &[b'p'; 60],
        &[0x99, 0xb2, 0xc2, 0x80, 0, 4, 0xce],
        &[0x80, 7, 0x5b, 0xcd, 0x15, 42],
    ];
    let (bytes, mut scratch) = (parts.concat(), Scratch::default());
    let header = Header { timestamp: 0, code: 30, server_id: 1, size: bytes.len() as u32, end: 0, flags: 0 };
    move |out| {
        let Ok(Event::Rows(rows)) = Event::parse(&header, black_box(&bytes)) else {
            panic!("not a rows event")
        };
        read(decoder.rows(&rows, &rows.data().unwrap()).unwrap(), &mut scratch, out);
    }
}

fn decoder() -> impl FnMut(&mut [RowBuf; 2]) {
    reader(row_decoder(), |mut cursor, scratch, images| assert!(cursor.next(images, scratch).unwrap()))
}

/// Decoding, and the row's part of debezium-json, in one pass.
#[divan::bench]
fn print(bencher: Bencher<'_, '_>) {
    let encoder = Encoder::new("p", FormatOptions::default(), Zone::Fixed(8 * 3600));
    let plan = encoder.plan(Projection::whole(table()), &["p"]).unwrap();
    let decoder = row_decoder().printing(plan.json_row().unwrap());
    let mut print = reader(decoder, |mut cursor, scratch, (values, out): &mut (RowBuf, Vec<u8>)| {
        values.clear();
        out.clear();
        cursor.print(values, out, scratch, &plan.member_writer()).unwrap();
    });
    let mut buffers = Default::default();
    bencher.bench_local(|| print(&mut buffers));
}

#[divan::bench]
fn decode(bencher: Bencher<'_, '_>) {
    let (mut decode, mut images) = (decoder(), Default::default());
    bencher.bench_local(|| decode(&mut images));
}

fn encode(bencher: Bencher<'_, '_>, options: FormatOptions) {
    let (mut images, mut encoder) = (Default::default(), Encoder::new("p", options, Zone::Fixed(8 * 3600)));
    decoder()(&mut images);
    let plan = encoder.plan(Projection::whole(table()), &["p"]).unwrap();
    encoder.begin(&plan, &Origin::read(&Position::start_of("binlog.000001"), 1 << 50), 1 << 60);
    let change = Change::Insert(images[0].row());
    bencher.bench_local(|| {
        let written = encoder.change(&plan, black_box(&change), Place::default(), &mut |message| {
            black_box(message);
            Ok(())
        });
        written.unwrap();
    });
}

#[divan::bench(args = ["debezium-json", "changelog-json", "maxwell-json", "canal-json", "ogg-json", "flat-json", "avro", "protobuf"])]
fn envelope(bencher: Bencher<'_, '_>, name: &str) {
    encode(bencher, FormatOptions { envelope: name.parse().unwrap(), ..FormatOptions::default() });
}

#[divan::bench(args = [Values::Debezium, Values::Text])]
fn values(bencher: Bencher<'_, '_>, values: Values) {
    encode(bencher, FormatOptions { values, ..FormatOptions::default() });
}

fn main() {
    divan::main();
}
