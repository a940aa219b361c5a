//! The two things that any pipeline must do, each alone.

use std::error::Error;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use tailrace_binlog::DumpFrom;
use tailrace_model::{Position, Stop};
use tailrace_mysql::{Dump, Endpoint, Server};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Reads the binlog, verifies its checksums, and drops it.
fn read(url: &str, from: &Position, to: &Position) -> Result<()> {
    let endpoint = Endpoint::parse(url)?;
    let (server, _) = Server::connect(&endpoint, &endpoint.hosts[0], &Stop::default())?;
    let mut dump = Dump::open(&server, DumpFrom::Position(from), &std::env::temp_dir())?;
    while dump.next_batch()?.end < *to {}
    Ok(())
}

/// Sends the sample's lines over and over, with Tailrace's settings and a commit each half second.
#[allow(unsafe_code)]
fn send(brokers: &str, topic: &str, count: usize, sample: &str) -> Result<()> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("transactional.id", topic).set("compression.type", "lz4");
    config.set("linger.ms", "1000").set("queue.buffering.max.kbytes", "8192").set("retry.backoff.ms", "10");
    let producer: ThreadedProducer<DefaultProducerContext> =
        config.set("partitioner", "murmur2_random").create()?;
    let average = sample.len() / sample.lines().count().max(1);
    let commit = || {
        // A flush makes librdkafka spin while full batches wait, and the crate's own sleeps for 100 ms.
        while producer.in_flight_count() as usize * average > 2_000_000 {
            std::thread::sleep(Duration::from_millis(1));
        }
        // SAFETY: the handle lives as long as the producer.
        unsafe {
            rdkafka::bindings::rd_kafka_flush(producer.client().native_ptr(), TIMEOUT.as_millis() as i32)
        };
        producer.commit_transaction(TIMEOUT)
    };
    producer.client().fetch_metadata(Some(topic), TIMEOUT)?;
    producer.init_transactions(TIMEOUT)?;
    producer.begin_transaction()?;
    let messages: Vec<_> = sample.lines().filter_map(|line| line.split_once('\t')).collect();
    let mut began = Instant::now();
    for (at, (key, value)) in messages.iter().cycle().take(count).enumerate() {
        while let Err((error, _)) = producer.send(BaseRecord::to(topic).key(*key).payload(*value)) {
            if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        if at % 1000 == 0 && began.elapsed() > Duration::from_millis(500) {
            commit()?;
            producer.begin_transaction()?;
            began = Instant::now();
        }
    }
    Ok(commit()?)
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["read", url, file, offset, end_file, end] => {
            read(url, &Position::new(file, offset.parse()?), &Position::new(end_file, end.parse()?))
        }
        ["send", brokers, topic, count, sample] => {
            send(brokers, topic, count.parse()?, &std::fs::read_to_string(sample)?)
        }
        _ => Err("usage: floor read URL FILE OFFSET FILE OFFSET | send BROKERS TOPIC COUNT SAMPLE".into()),
    }
}
