//! The latency that MySQL and the broker alone allow a program that is exactly once. For each commit in the binlog it
//! sends ready-made rows in a Kafka transaction, and it begins each transaction as soon as the broker lets it.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::net::TcpStream;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::BytesMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest, ProduceRequest,
    TopicName, TransactionalId,
};
use kafka_protocol::protocol::Request;
use kafka_protocol::records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions};
use tailrace_binlog::DumpFrom;
use tailrace_binlog::event::Event;
use tailrace_model::Stop;
use tailrace_mysql::{Dump, Endpoint, Server};

use crate::wire::{answer, framed, record};

/// About the size of a row of the base table in debezium-json.
const VALUE: [u8; 720] = [b'x'; 720];

struct Producer {
    broker: TcpStream,
    name: TransactionalId,
    id: i64,
    epoch: i16,
    sequences: HashMap<(TopicName, i32), i32>,
}

fn call<R: Request>(broker: &mut TcpStream, request: &R, version: i16) -> Result<R::Response> {
    broker.write_all(&framed(request, version)?)?;
    answer::<R>(broker, version)
}

impl Producer {
    fn start(broker: &str, name: &str) -> Result<Self> {
        let (mut broker, name) = (TcpStream::connect(broker)?, TransactionalId(name.to_owned().into()));
        broker.set_nodelay(true)?;
        let find = FindCoordinatorRequest::default().with_key(name.0.clone()).with_key_type(1);
        let init = InitProducerIdRequest::default()
            .with_transactional_id(Some(name.clone()))
            .with_transaction_timeout_ms(60_000);
        loop {
            call(&mut broker, &find, 1)?;
            let given = call(&mut broker, &init, 1)?;
            let Some(error) = ResponseError::try_from_code(given.error_code) else {
                let (id, epoch) = (given.producer_id.0, given.producer_epoch);
                return Ok(Self { broker, name, id, epoch, sequences: HashMap::new() });
            };
            ensure!(error.is_retriable(), error);
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// `rows` has the ids for each partition of each topic.
    fn commit(&mut self, rows: &BTreeMap<TopicName, BTreeMap<i32, Vec<u64>>>) -> Result<()> {
        let topics = rows.iter().map(|(name, partitions)| {
            let indexes = partitions.keys().copied().collect();
            AddPartitionsToTxnTopic::default().with_name(name.clone()).with_partitions(indexes)
        });
        let add = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.name.clone())
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(topics.collect());
        loop {
            let added = call(&mut self.broker, &add, 1)?.results_by_topic_v3_and_below;
            match ResponseError::try_from_code(added[0].results_by_partition[0].partition_error_code) {
                None => break,
                Some(ResponseError::ConcurrentTransactions) => std::thread::sleep(Duration::from_millis(1)),
                Some(error) => return Err(error.into()),
            }
        }
        let mut topics = Vec::new();
        for (name, partitions) in rows {
            let data = partitions.iter().map(|(&index, ids)| self.batch(name, index, ids));
            let data = data.collect::<Result<_>>()?;
            topics.push(TopicProduceData::default().with_name(name.clone()).with_partition_data(data));
        }
        let produce = ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(topics);
        let sent = call(&mut self.broker, &produce.with_transactional_id(Some(self.name.clone())), 8)?;
        let mut results = sent.responses.iter().flat_map(|topic| &topic.partition_responses);
        ensure!(results.all(|result| result.error_code == 0), "{sent:?}");
        let end = EndTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(true);
        let ended = call(&mut self.broker, &end, 1)?;
        ensure!(ended.error_code == 0, "{ended:?}");
        Ok(())
    }

    fn batch(&mut self, topic: &TopicName, index: i32, ids: &[u64]) -> Result<PartitionProduceData> {
        let first = self.sequences.entry((topic.clone(), index)).or_default();
        let records = Vec::from_iter(ids.iter().zip(0..).map(|(id, offset)| Record {
            transactional: true,
            producer_id: self.id,
            producer_epoch: self.epoch,
            sequence: *first + offset,
            ..record(format!(r#"{{"id":{id}}}"#).into(), VALUE[..].into(), offset)
        }));
        *first += ids.len() as i32;
        let mut bytes = BytesMut::new();
        let options = RecordEncodeOptions { version: 2, compression: Compression::None };
        RecordBatchEncoder::encode(&mut bytes, &records, &options)?;
        Ok(PartitionProduceData::default().with_index(index).with_records(Some(bytes.freeze())))
    }
}

/// Each commit stands for `rows` rows, whose ids count from 0. They go two to a topic, as in the workload.
pub fn follow(url: &str, broker: &str, rows: u64, partitions: i32, topics: &[&str]) -> Result<()> {
    let endpoint = Endpoint::parse(url).map_err(anyhow::Error::msg)?;
    let (server, mut connection) = Server::connect(&endpoint, &endpoint.hosts[0], &Stop::default())?;
    let mut dump =
        Dump::open(&server, DumpFrom::Position(&server.head(&mut connection)?), &std::env::temp_dir())?;
    let mut producer = Producer::start(broker, topics[0])?;
    let (committed, commits) = mpsc::channel();
    std::thread::spawn(move || {
        while let Ok(batch) = dump.next_batch() {
            let events = batch.frames.iter().map(|frame| Event::parse(&frame.header, batch.event(frame)));
            _ = committed.send(events.filter(|event| matches!(event, Ok(Event::Commit(_)))).count() as u64);
        }
    });
    println!("following");
    let (mut random, mut next) = (fastrand::Rng::with_seed(1), 0);
    loop {
        let ids = next..next + rows * (commits.recv()? + commits.try_iter().sum::<u64>());
        next = ids.end;
        let mut placed = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for id in ids {
            let topic = topics[fastrand::Rng::with_seed(id / 2).usize(..topics.len())];
            let topic = placed.entry(TopicName(topic.to_owned().into())).or_default();
            topic.entry(random.i32(0..partitions)).or_default().push(id);
        }
        if !placed.is_empty() {
            producer.commit(&placed)?;
        }
    }
}
