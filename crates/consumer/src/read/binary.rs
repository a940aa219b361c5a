//! Reads Avro and Protobuf messages back as JSON, under the schemas that they name.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::ControlFlow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tailrace_format::{BinarySchema, Members};
use tailrace_model::{Extent, ReadBack, ReadFrom, Received, Registry, Result, Take};

pub struct BinaryDecoder {
    registry: Box<dyn Registry>,
    schemas: RefCell<HashMap<u32, Option<BinarySchema>>>,
}

impl BinaryDecoder {
    pub fn new(registry: Box<dyn Registry>) -> Self {
        Self { registry, schemas: RefCell::default() }
    }

    /// `None` for bytes that are neither Avro nor Protobuf.
    pub fn json(&self, bytes: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        let Some((id, rest)) = bytes.and_then(BinarySchema::unframe) else { return Ok(None) };
        let mut schemas = self.schemas.borrow_mut();
        let schema = match schemas.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                place.insert(self.registry.schema(id)?.as_deref().and_then(BinarySchema::parse))
            }
        };
        let mut json = Vec::with_capacity(4 * rest.len());
        Ok(schema.as_ref().and_then(|schema| schema.write_json(rest, &mut json)).map(|()| json))
    }
}

/// A message that it can't decode, such as a heartbeat, is handed over as it is.
pub struct BinaryReader {
    inner: Box<dyn ReadBack>,
    decoder: BinaryDecoder,
    /// The sink has each key and value as base64.
    is_text: bool,
    shard_field: String,
}

/// A delete under an old key has today's columns, which may lack one of that key's. This adds those.
fn with_key_columns(value: &[u8], key: &[u8], shard_field: &str) -> Option<Vec<u8>> {
    if value.starts_with(br#"{"before":null"#) {
        return None;
    }
    let rest = value.strip_prefix(br#"{"before":{"#)?;
    let envelope: Members<'_> = serde_json::from_slice(value).ok()?;
    let before: Members<'_> = serde_json::from_str(envelope.get("before", 0)?).ok()?;
    let key: Members<'_> = serde_json::from_slice(key).ok()?;
    let lacking = key.iter().filter(|(name, _)| *name != shard_field && before.get(name, 0).is_none());
    let members: String =
        lacking.map(|(name, json)| format!("{}:{json},", serde_json::Value::from(name))).collect();
    (!members.is_empty()).then(|| [br#"{"before":{"#, members.as_bytes(), rest].concat())
}

impl BinaryReader {
    pub fn new(
        inner: Box<dyn ReadBack>,
        registry: Box<dyn Registry>,
        is_text: bool,
        shard_field: String,
    ) -> Self {
        Self { inner, decoder: BinaryDecoder::new(registry), is_text, shard_field }
    }

    fn hand_over(&self, message: Received<'_>, take: &mut Take<'_>) -> Result<ControlFlow<()>> {
        let decoded =
            |text: Option<&[u8]>| if self.is_text { BASE64_STANDARD.decode(text?).ok() } else { None };
        let [own_key, own_value] = [message.key, message.value].map(decoded);
        let binary_key = own_key.as_deref().or(message.key);
        let key = self.decoder.json(binary_key)?;
        let value = self.decoder.json(own_value.as_deref().or(message.value))?;
        let whole = value
            .as_ref()
            .zip(key.as_ref())
            .and_then(|(value, key)| with_key_columns(value, key, &self.shard_field));
        let value = whole.as_deref().or(value.as_deref()).or(message.value);
        take(Received { key: key.as_deref().or(message.key), value, binary_key, ..message })
    }
}

impl ReadBack for BinaryReader {
    fn extent(&self, topic: &str) -> Result<Extent> {
        self.inner.extent(topic)
    }

    fn read(&self, extent: &Extent, from: ReadFrom, take: &mut Take<'_>) -> Result<ControlFlow<()>> {
        self.inner.read(extent, from, &mut |message| self.hand_over(message, take))
    }

    fn follow(&self, topics: &[String], from: ReadFrom, take: &mut Take<'_>) -> Result<()> {
        self.inner.follow(topics, from, &mut |message| self.hand_over(message, take))
    }
}
