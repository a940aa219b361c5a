//! Confluent's API.

use std::collections::HashMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tailrace_model::{Framing, Refusal, Registry, Result};

use super::http::Http;

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub(super) struct Confluent {
    http: Http,
    /// A version never changes.
    known: HashMap<(String, u64), String>,
}

impl Confluent {
    pub fn new(http: Http) -> Self {
        Self { http, known: HashMap::new() }
    }
}

fn versions_path(subject: &str) -> String {
    format!("/subjects/{}/versions", utf8_percent_encode(subject, IN_PATH))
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
        let own = level(&format!("/config/{}?defaultToGlobal=true", utf8_percent_encode(subject, IN_PATH)));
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
        let (status, answer) = self.http.call(&format!("/schemas/ids/{id}"), None)?;
        match answer["schema"].as_str() {
            None if status != 404 => Err(self.http.unexpected(status, &answer)),
            text => Ok(text.map(str::to_owned)),
        }
    }

    fn register(&mut self, subject: &str, kind: &str, schema: &str) -> Result<Result<u32, Refusal>> {
        // Old registries know only Avro, and refuse the member.
        let body = if kind == "AVRO" {
            json!({"schema": schema})
        } else {
            json!({"schema": schema, "schemaType": kind})
        };
        let (status, answer) = self.http.call(&versions_path(subject), Some(&body))?;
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
