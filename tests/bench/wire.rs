//! Kafka's requests and answers, on a plain socket.

use std::io::Read;
use std::net::TcpStream;

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::{Decodable, Encodable, Request};
use kafka_protocol::records::{Record, TimestampType};

/// A whole request, of a version with no tagged fields.
pub fn framed<R: Request>(request: &R, version: i16) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .encode(&mut body, 1)?;
    request.encode(&mut body, version)?;
    Ok([&(body.len() as u32).to_be_bytes(), &body[..]].concat())
}

pub fn answer<R: Request>(broker: &mut TcpStream, version: i16) -> Result<R::Response> {
    let mut size = [0; 4];
    broker.read_exact(&mut size)?;
    let mut answer = vec![0; u32::from_be_bytes(size) as usize];
    broker.read_exact(&mut answer)?;
    R::Response::decode(&mut Bytes::from(answer).slice(4..), version)
}

/// A record of a producer with no id, at this place in its batch.
pub fn record(key: Bytes, value: Bytes, offset: i32) -> Record {
    Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: offset.into(),
        sequence: offset - 1,
        timestamp: std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64),
        key: Some(key),
        value: Some(value),
        headers: Default::default(),
    }
}
