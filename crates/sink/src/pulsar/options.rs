//! How a pipeline uses Pulsar.

use std::path::PathBuf;

use tailrace_login::SecretSource;
use tailrace_model::{Code, Result, Secret};

use crate::kafka::Delivery;
use crate::queue::{Servers, System};

pub(super) const SIZE_FIX: &str = "raise the topic's or the brokers' maxMessageSize";

pub(super) static PULSAR: System = System {
    name: "Pulsar",
    connection: Code::PulsarConnection,
    auth: Code::PulsarAuth,
    refusal: Code::PulsarRefused,
    login: "`sink.token`",
};

#[derive(Clone, Debug)]
pub struct PulsarOptions {
    pub servers: Servers,
    /// With no slash at its end.
    pub admin_url: String,
    /// `tenant/namespace`.
    pub namespace: String,
    pub token: Option<SecretSource>,
    pub delivery: Delivery,
    /// Of the topics that it creates.
    pub partitions: u16,
    pub retention_ms: Option<i64>,
    /// Where a checkpoint's messages are kept until the brokers have them.
    pub folder: PathBuf,
}

impl PulsarOptions {
    pub fn full_name(&self, topic: &str) -> String {
        format!("persistent://{}/{topic}", self.namespace)
    }

    pub fn service_url(&self) -> String {
        let scheme = if self.servers.has_tls { "pulsar+ssl" } else { "pulsar" };
        format!("{scheme}://{}", self.servers.addresses.join(","))
    }

    pub(super) fn is_exact(&self) -> bool {
        self.delivery == Delivery::ExactlyOnce
    }

    /// The token as it is now.
    pub(super) fn token(&self) -> Result<Option<Secret>> {
        let read = self.token.as_ref().map(SecretSource::read).transpose();
        let token = read.map_err(|reason| PULSAR.denied("log in", reason))?;
        Ok(token.map(|token| Secret::new(token.expose().trim())))
    }
}
