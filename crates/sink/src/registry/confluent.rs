//! Confluent's API.

use std::collections::HashMap;

use serde_json::{Value, json};
use tailrace_model::url::in_url;
use tailrace_model::{Framing, Refusal, Registry, Result};

use super::http::Http;
use super::unregistered::Unregistered;

/// Schemas that refer to each other more deeply are not read.
const REFERENCE_DEPTH: usize = 4;

pub(super) struct Confluent {
    http: Http,
    /// A version never changes.
    known: HashMap<(String, u64), String>,
    unregistered: Option<Unregistered>,
}

impl Confluent {
    pub fn new(http: Http, unregistered: Option<Unregistered>) -> Self {
        Self { http, known: HashMap::new(), unregistered }
    }

    /// The schema in an answer. In Avro, the records that it refers to by name take the places of their names.
    fn whole_text(&self, status: u16, answer: &Value, depth: usize) -> Result<String> {
        let text = answer["schema"].as_str().ok_or_else(|| self.http.unexpected(status, answer))?;
        let references =
            answer["references"].as_array().filter(|all| !all.is_empty() && depth < REFERENCE_DEPTH);
        let (Some(references), Ok(mut schema)) = (references, serde_json::from_str::<Value>(text)) else {
            return Ok(text.to_owned());
        };
        for reference in references {
            let path = versions_path(reference["subject"].as_str().unwrap_or_default());
            let (status, answer) =
                self.http.call(&format!("{path}/{}", reference["version"].as_i64().unwrap_or(1)), None)?;
            let record =
                serde_json::from_str(&self.whole_text(status, &answer, depth + 1)?).unwrap_or_default();
            inline(&mut schema, &reference["name"], &record);
        }
        Ok(schema.to_string())
    }
}

fn inline(schema: &mut Value, name: &Value, record: &Value) {
    match schema {
        _ if schema == name => schema.clone_from(record),
        Value::Array(all) => all.iter_mut().for_each(|one| inline(one, name, record)),
        Value::Object(members) => {
            for (_, inner) in
                members.iter_mut().filter(|(key, _)| ["type", "fields", "items"].contains(&key.as_str()))
            {
                inline(inner, name, record);
            }
        }
        _ => {}
    }
}

fn versions_path(subject: &str) -> String {
    format!("/subjects/{}/versions", in_url(subject))
}

impl Registry for Confluent {
    fn check(&self) -> Result<()> {
        let (status, answer) = self.http.call("/subjects", None)?;
        if answer.is_array() { Ok(()) } else { Err(self.http.unexpected(status, &answer)) }
    }

    fn framing(&self) -> Framing {
        Framing::Confluent
    }

    fn rule(&self, subject: &str) -> Option<String> {
        let level =
            |path: &str| Some(self.http.call(path, None).ok()?.1["compatibilityLevel"].as_str()?.to_owned());
        let own = level(&format!("/config/{}?defaultToGlobal=true", in_url(subject)));
        own.or_else(|| level("/config"))
    }

    fn versions(&mut self, subject: &str) -> Result<Vec<String>> {
        let path = versions_path(subject);
        let mut numbers: Vec<_> = match self.http.call(&path, None)? {
            (404, _) => return Ok(Vec::new()),
            (200, Value::Array(numbers)) => numbers.iter().filter_map(Value::as_u64).collect(),
            (status, answer) => return Err(self.http.unexpected(status, &answer)),
        };
        numbers.sort_unstable();
        let text = |number| {
            let key = (subject.to_owned(), number);
            if !self.known.contains_key(&key) {
                let (status, answer) = self.http.call(&format!("{path}/{number}"), None)?;
                let text = answer["schema"].as_str().ok_or_else(|| self.http.unexpected(status, &answer))?;
                self.known.insert(key.clone(), text.to_owned());
            }
            Ok(self.known[&key].clone())
        };
        numbers.into_iter().map(text).collect()
    }

    fn schema(&self, id: u32) -> Result<Option<String>> {
        if let Some(schema) = self.unregistered.as_ref().and_then(|own| own.schema(id)) {
            return Ok(Some(schema));
        }
        let (status, answer) = self.http.call(&format!("/schemas/ids/{id}"), None)?;
        if status == 404 { Ok(None) } else { self.whole_text(status, &answer, 0).map(Some) }
    }

    fn register(&mut self, subject: &str, kind: &str, schema: &str) -> Result<Result<u32, Refusal>> {
        // Old registries know only Avro, and refuse the member.
        let body = if kind == "AVRO" {
            json!({"schema": schema})
        } else {
            json!({"schema": schema, "schemaType": kind})
        };
        // Without its last part, the same request only looks the schema up.
        let path = versions_path(subject);
        let lookup = path.strip_suffix("/versions").filter(|_| self.unregistered.is_some());
        let (status, answer) = self.http.call(lookup.unwrap_or(&path), Some(&body))?;
        if let (404, Some(unregistered)) = (status, &self.unregistered) {
            return Ok(Ok(unregistered.id(schema)));
        }
        match (status, answer["id"].as_u64().and_then(|id| id.try_into().ok())) {
            (200, Some(id)) => Ok(Ok(id)),
            // Confluent's codes from 42201 on are for an invalid schema, a read-only subject and the like.
            (422, _) if answer["error_code"].as_u64().is_some_and(|code| code > 42200) => {
                Err(self.http.unexpected(status, &answer))
            }
            (409 | 422, _) => {
                let reason = answer["message"].as_str().unwrap_or("it gives no reason");
                Ok(Err(Refusal {
                    rule: self.rule(subject).unwrap_or_else(|| "that the registry has".to_owned()),
                    reason: reason[..reason.floor_char_boundary(400)].to_owned(),
                }))
            }
            _ => Err(self.http.unexpected(status, &answer)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};

    use tailrace_model::Code;

    use super::*;
    use crate::RegistryOptions;

    /// Registers a schema with a server that answers every request with HTTP 422 and this code.
    fn register(error_code: u32) -> Result<Result<u32, Refusal>> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let (mut request, mut head) = (BufReader::new(socket.try_clone().unwrap()), String::new());
                while request.read_line(&mut head).unwrap() > 2 {}
                let body = json!({"error_code": error_code, "message": "no"}).to_string();
                write!(
                    socket,
                    "HTTP/1.1 422 No\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                )
                .unwrap();
                drop(std::io::copy(&mut request, &mut std::io::sink()));
            }
        });
        RegistryOptions { url, ..RegistryOptions::default() }.client()?.register("s", "AVRO", "{}")
    }

    #[test]
    fn a_read_only_subject_is_not_an_incompatible_schema() {
        assert_eq!(register(42205).err().map(|error| error.code()), Some(Code::RegistryRefused));
        assert!(register(422).unwrap().is_err());
    }
}
