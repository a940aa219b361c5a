//! Pravega's Schema Registry, in which a stream is a group. A subject here is `TOPIC/TYPE`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use protox::file::{File, FileResolver};
use protox::prost_reflect::{DescriptorPool, Kind};
use serde_json::{Value, json};
use tailrace_model::url::in_url;
use tailrace_model::{Code, Error, Framing, Refusal, Registry, Result};

use super::{GroupOptions, stream_name};
use crate::registry::http::Http;

struct Source(String);

impl FileResolver for Source {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        File::from_source(name, &self.0)
    }
}

/// A `FileDescriptorSet`, which is what the registry takes.
fn compile(text: &str) -> Result<Vec<u8>> {
    let mut compiler = protox::Compiler::with_file_resolver(Source(text.to_owned()));
    compiler.open_file("tailrace.proto").map_err(|error| {
        Error::new(Code::Internal, "a table's Protobuf schema does not compile")
            .cause(error)
            .fix("report this with the table's definition")
    })?;
    Ok(compiler.encode_file_descriptor_set())
}

/// Enough of a registered schema's text to show its columns' numbers.
fn outline(descriptors: &[u8], name: &str) -> Option<String> {
    let row = DescriptorPool::decode(descriptors).ok()?.get_message_by_name(&format!("{name}.Value"))?;
    let reserved =
        row.reserved_ranges().flat_map(|range| range.take(1)).map(|number| format!("reserved {number};"));
    let fields = row.fields().map(|field| {
        let ty = match field.kind() {
            Kind::Message(message) => message.name().to_owned(),
            plain => format!("{plain:?}"),
        };
        format!("{ty} {} = {};", field.name(), field.number())
    });
    Some(format!("message Value {{ {} }}", String::from_iter(reserved.chain(fields))))
}

pub(crate) struct Groups(pub Http, pub GroupOptions);

impl Groups {
    fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<(u16, Value)> {
        let joint = if path.contains('?') { '&' } else { '?' };
        self.0.send(method, &format!("/v1/groups{path}{joint}namespace={}", self.1.namespace), body)
    }
}

impl Registry for Groups {
    fn schema(&self, _: u32) -> Result<Option<String>> {
        Err(Error::new(Code::Config, "Avro and Protobuf cannot be read back from Pravega")
            .fix("read the stream with Pravega's own client, or choose a JSON envelope"))
    }

    fn framing(&self) -> Framing {
        Framing::Pravega { header: self.1.header }
    }

    fn rule(&self, _: &str) -> Option<String> {
        None
    }

    fn check(&self) -> Result<()> {
        let (status, answer) = self.call("GET", "?limit=1", None)?;
        if answer["groups"].is_object() { Ok(()) } else { Err(self.0.unexpected(status, &answer)) }
    }

    fn versions(&mut self, subject: &str) -> Result<Vec<String>> {
        let (topic, name) = subject.split_once('/').unwrap_or_default();
        let path = format!("/{}/schemas/versions?type={}", stream_name(topic), in_url(name));
        let answer = match self.call("GET", &path, None)? {
            (404, _) => return Ok(Vec::new()),
            (200, answer) => answer,
            (status, answer) => return Err(self.0.unexpected(status, &answer)),
        };
        let text = |version: &Value| {
            let data = BASE64_STANDARD.decode(version["schemaInfo"]["schemaData"].as_str()?).ok()?;
            outline(&data, name).or_else(|| String::from_utf8(data).ok())
        };
        Ok(answer["schemas"].as_array().into_iter().flatten().filter_map(text).collect())
    }

    /// Returns the encoding id. The group is created if it is missing, and otherwise keeps its policy.
    fn register(&mut self, subject: &str, kind: &str, schema: &str) -> Result<Result<u32, Refusal>> {
        let (topic, name) = subject.split_once('/').unwrap_or_default();
        let group = stream_name(topic);
        let unexpected = |(status, answer): (u16, Value)| self.0.unexpected(status, &answer);
        let (format, data) = match kind {
            "AVRO" => ("Avro", schema.into()),
            "PROTOBUF" => ("Protobuf", compile(schema)?),
            _ => ("Json", schema.into()),
        };
        let format = json!({"serializationFormat": format});
        // Tables that share a stream are types of one group.
        let properties = json!({
            "serializationFormat": format, "compatibility": {"policy": self.1.policy.api_name()},
            "allowMultipleTypes": true, "properties": {},
        });
        match self.call("POST", "", Some(&json!({"groupName": group, "groupProperties": properties})))? {
            (201 | 409, _) => {}
            other => return Err(unexpected(other)),
        }
        let info = json!({"type": name, "serializationFormat": format, "schemaData": BASE64_STANDARD.encode(data), "properties": {}});
        let version = match self.call("POST", &format!("/{group}/schemas"), Some(&info))? {
            (200 | 201, version) => version,
            (status @ (409 | 417), _) => {
                let policy =
                    self.call("GET", &format!("/{group}"), None)?.1["compatibility"]["policy"].take();
                let reason = if status == 409 {
                    "it does not fit the earlier versions"
                } else {
                    "the group has another format"
                };
                return Ok(Err(Refusal {
                    rule: policy.as_str().unwrap_or("that the group has").to_owned(),
                    reason: reason.to_owned(),
                }));
            }
            other => return Err(unexpected(other)),
        };
        let answer = self.call(
            "PUT",
            &format!("/{group}/encodings"),
            Some(&json!({"versionInfo": version, "codecType": ""})),
        )?;
        answer.1["encodingId"]
            .as_u64()
            .and_then(|id| id.try_into().ok())
            .map(Ok)
            .ok_or_else(|| unexpected(answer))
    }
}
