//! OAuth's grant of a token for a client's credentials (RFC 6749, section 4.4).

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tailrace_model::Secret;

use crate::{SecretSource, Unavailable, agent};

#[derive(Clone, Debug)]
pub struct Oidc {
    pub token_url: String,
    pub client_id: String,
    pub client_secret: SecretSource,
    pub scope: Option<String>,
    pub ca: Option<PathBuf>,
}

impl Oidc {
    /// A token, and how long it lasts if the answer says that.
    pub(crate) fn fetch(&self) -> Result<(Secret, Option<Duration>), Unavailable> {
        let url = self.token_url.parse::<ureq::http::Uri>().ok();
        let host = url
            .as_ref()
            .filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
            .and_then(|url| url.host());
        let host = host.ok_or_else(|| {
            Unavailable::Refused("the token endpoint's URL is not http:// or https://".to_owned())
        })?;
        let say = |what: &dyn std::fmt::Display| format!("the token endpoint at {host}: {what}");

        // Kafka's clients send both as they are, with no form encoding.
        let account =
            BASE64_STANDARD.encode(format!("{}:{}", self.client_id, self.client_secret.read()?.expose()));
        let form = [("grant_type", "client_credentials")]
            .into_iter()
            .chain(self.scope.as_deref().map(|scope| ("scope", scope)));
        let request = agent(self.ca.as_deref(), None).map_err(Unavailable::Refused)?.post(&self.token_url);
        let answer = request.header("Authorization", format!("Basic {account}")).send_form(form);
        let answer =
            answer.and_then(|mut answer| Ok((answer.status().as_u16(), answer.body_mut().read_to_vec()?)));
        let (status, body) = answer.map_err(|error| match say(&error) {
            reason if reason.contains("certificate") => Unavailable::Refused(reason),
            reason => Unavailable::Outage(reason),
        })?;

        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        match (status, body["access_token"].as_str()) {
            (200, Some(token)) => {
                let seconds =
                    body["expires_in"].as_u64().or_else(|| body["expires_in"].as_str()?.parse().ok());
                Ok((Secret::new(token), seconds.map(Duration::from_secs)))
            }
            (200, None) => Err(Unavailable::Refused(say(&"its answer has no `access_token`"))),
            (408 | 429 | 500.., _) => Err(Unavailable::Outage(say(&format_args!("HTTP {status}")))),
            _ => {
                // The rest of the answer may quote the request.
                let is_code = |code: &&str| {
                    code.len() < 40 && code.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'))
                };
                let code = body["error"].as_str().filter(is_code).unwrap_or_default();
                Err(Unavailable::Refused(say(&format!("HTTP {status} {code}").trim_end())))
            }
        }
    }
}
