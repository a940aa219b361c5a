//! Makes samples of either program's messages.

use tailrace_consumer::BinaryDecoder;
use tailrace_format::{BinarySchema, Envelope};
use tailrace_model::{Headers, Result};
use tailrace_sink::{RegistryOptions, Unregistered};

use super::sample::Sample;

pub(super) struct Reading {
    pub envelope: Envelope,
    /// For Avro and Protobuf, which are compared as JSON.
    decoder: Option<(BinaryDecoder, Unregistered)>,
}

impl Reading {
    pub fn new(envelope: Envelope, registry: Option<&RegistryOptions>) -> Result<Self> {
        let decoder = |registry: &RegistryOptions| {
            let unregistered = registry.unregistered.clone().unwrap_or_default();
            registry.client().map(|client| (BinaryDecoder::new(client), unregistered))
        };
        Ok(Self { envelope, decoder: registry.filter(|_| envelope.is_binary()).map(decoder).transpose()? })
    }

    pub fn samples(
        &self,
        topic: &str,
        [key, value]: [Option<&[u8]>; 2],
        headers: Headers<'_>,
    ) -> Result<Vec<Sample>> {
        let Some((decoder, unregistered)) = &self.decoder else {
            return Ok(Sample::all(self.envelope, topic, key, value, headers));
        };
        let (own_key, own_value) = (decoder.json(key)?, decoder.json(value)?);
        let mut samples = Sample::all(
            self.envelope,
            topic,
            own_key.as_deref().or(key),
            own_value.as_deref().or(value),
            headers,
        );
        // Partitions and compaction go by a key's bytes, which begin with that id.
        let name =
            |id| if unregistered.schema(id).is_some() { "a new one".to_owned() } else { id.to_string() };
        for sample in &mut samples {
            sample.key_schema = key.and_then(BinarySchema::unframe).map(|(id, _)| name(id));
            sample.sent_key = key.map(hex::encode);
        }
        Ok(samples)
    }
}
