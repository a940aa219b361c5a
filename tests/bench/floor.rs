//! What MySQL and the broker alone allow: it reads the binlog and drops it, and meanwhile sends ready-made batches.

mod commits;
mod wire;

use std::io::Write;
use std::net::TcpStream;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, TopicName};
use kafka_protocol::records::{Compression, RecordBatchEncoder, RecordEncodeOptions};
use lz4::{BlockMode, BlockSize, ContentChecksum, EncoderBuilder};
use tailrace_binlog::DumpFrom;
use tailrace_model::{Position, Stop};
use tailrace_mysql::{Dump, Endpoint, Server};

const VERSION: i16 = 8;
const IN_FLIGHT: usize = 5;
/// A request has this many bytes of records, before compression.
const REQUEST_BYTES: usize = 1_000_000;
/// All partitions' batches together, which is what Tailrace may hold.
const HELD_BYTES: usize = 32 << 20;

/// Verifies the checksums, too.
fn read(url: &str, from: &Position, to: &Position) -> Result<()> {
    let endpoint = Endpoint::parse(url).map_err(anyhow::Error::msg)?;
    let (server, _) = Server::connect(&endpoint, &endpoint.hosts[0], &Stop::default())?;
    let mut dump = Dump::open(&server, DumpFrom::Position(from), &std::env::temp_dir())?;
    loop {
        let batch = dump.next_batch()?;
        if batch.end >= *to {
            return Ok(());
        }
        dump.reuse(batch);
    }
}

/// Each line is a key, a tab and a value.
fn batch(lines: &[&str]) -> Result<Bytes> {
    let record = |(line, offset): (&&str, i32)| {
        let (key, value) = line.split_once('\t')?;
        Some(wire::record(key.to_owned().into(), value.to_owned().into(), offset))
    };
    let records: Vec<_> =
        lines.iter().zip(0..).map(record).collect::<Option<_>>().context("a line has no tab")?;
    let compress = |records: &mut BytesMut, out: &mut BytesMut, _| {
        let mut encoder = EncoderBuilder::new()
            .block_size(BlockSize::Max64KB)
            .block_mode(BlockMode::Independent)
            .block_checksum(lz4::liblz4::BlockChecksum::NoBlockChecksum)
            .checksum(ContentChecksum::NoChecksum)
            .build(Vec::new())?;
        encoder.write_all(records)?;
        let (frame, outcome) = encoder.finish();
        out.extend_from_slice(&frame);
        Ok(outcome?)
    };
    let (mut out, options) =
        (BytesMut::new(), RecordEncodeOptions { version: 2, compression: Compression::Lz4 });
    RecordBatchEncoder::encode_with_custom_compression(&mut out, &records, &options, Some(compress))?;
    Ok(out.freeze())
}

/// A whole request that gives the batch to each of these partitions.
fn request(partitions: &[(&str, i32)], batch: &Bytes) -> Result<Vec<u8>> {
    let topic = |partitions: &[(&str, i32)]| {
        let data = |(_, index): &(_, i32)| {
            PartitionProduceData::default().with_index(*index).with_records(Some(batch.clone()))
        };
        TopicProduceData::default()
            .with_name(TopicName(partitions[0].0.to_owned().into()))
            .with_partition_data(partitions.iter().map(data).collect())
    };
    let topics = partitions.chunk_by(|a, b| a.0 == b.0).map(topic).collect();
    wire::framed(
        &ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(topics),
        VERSION,
    )
}

fn await_answer(broker: &mut TcpStream) -> Result<()> {
    let answer = wire::answer::<ProduceRequest>(broker, VERSION)?;
    let mut results = answer.responses.iter().flat_map(|topic| &topic.partition_responses);
    ensure!(results.all(|result| result.error_code == 0), "{answer:?}");
    Ok(())
}

/// With no transactions, and so no markers.
fn send(broker: &str, sample: &str, rows: usize, partitions: &[(&str, i32)]) -> Result<()> {
    let lines: Vec<_> = sample.lines().collect();
    let batch_bytes = REQUEST_BYTES.min(HELD_BYTES / partitions.len());
    let batch_rows = (batch_bytes * lines.len() / sample.len()).clamp(1, lines.len());
    let batch = batch(&lines[..batch_rows])?;
    let groups = partitions.chunks(REQUEST_BYTES / batch_bytes);
    let requests: Vec<_> =
        groups.map(|group| Ok((request(group, &batch)?, group.len() * batch_rows))).collect::<Result<_>>()?;
    let (mut broker, mut sent, mut unanswered) = (TcpStream::connect(broker)?, 0, 0);
    broker.set_nodelay(true)?;
    for (request, count) in requests.iter().cycle() {
        broker.write_all(request)?;
        (sent, unanswered) = (sent + count, unanswered + 1);
        while unanswered >= if sent < rows { IN_FLIGHT } else { 1 } {
            await_answer(&mut broker)?;
            unanswered -= 1;
        }
        if sent >= rows {
            break;
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    if let ["commits", url, broker, rows, partitions, ref topics @ ..] = arguments[..] {
        return commits::follow(url, broker, rows.parse()?, partitions.parse()?, topics);
    }
    let [url, file, offset, end_file, end, ref kafka @ ..] = arguments[..] else {
        bail!(
            "usage: floor URL FILE OFFSET FILE OFFSET [BROKER SAMPLE ROWS PARTITIONS TOPIC...]\n       \
               floor commits URL BROKER ROWS PARTITIONS TOPIC..."
        )
    };
    let (from, to) = (Position::new(file, offset.parse()?), Position::new(end_file, end.parse()?));
    let [broker, sample, rows, count, topics @ ..] = kafka else { return read(url, &from, &to) };
    let count: i32 = count.parse()?;
    let partitions: Vec<_> =
        topics.iter().flat_map(|&topic| (0..count).map(move |index| (topic, index))).collect();
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| read(url, &from, &to));
        send(broker, &std::fs::read_to_string(sample)?, rows.parse()?, &partitions)?;
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
