use std::process::Command;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use nix::sys::signal::Signal;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use openssl::x509::X509;

use super::jvm::{java, stays_on_loopback, write_lines};
use super::{Certificates, Record, class_path};
use crate::http::Http;
use crate::pipeline::parse_line;
use crate::process::{Folder, Process, free_port, output};
use crate::{Result, ensure};

const OPENED: &str = "java.base/java.io java.base/java.nio java.base/java.lang java.base/java.util.zip java.base/sun.net \
    java.base/jdk.internal.misc java.base/jdk.internal.platform java.management/sun.management \
    jdk.management/com.sun.management.internal";
const SECRET: &[u8] = b"the key that signs the tokens of one test";

/// Pulsar's standalone server, with its defaults: it neither deduplicates nor retains.
pub struct Pulsar {
    pub port: u16,
    pub admin_port: u16,
    /// Those two with TLS.
    pub tls_ports: [u16; 2],
    pub certificates: Certificates,
    process: Option<Process>,
    folder: Folder,
}

impl Pulsar {
    /// A JSON Web Token. The role `admin` may do anything.
    pub fn token(role: &str) -> Result<String> {
        let parts = [r#"{"alg":"HS256"}"#, &format!(r#"{{"sub":"{role}"}}"#)]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
        let signed = Signer::new(MessageDigest::sha256(), &*PKey::hmac(SECRET)?)?
            .sign_oneshot_to_vec(parts.join(".").as_bytes())?;
        Ok(format!("{}.{}", parts.join("."), BASE64_URL_SAFE_NO_PAD.encode(signed)))
    }

    pub fn start() -> Result<Self> {
        Self::start_with("")
    }

    pub fn start_with_tokens() -> Result<Self> {
        Self::start_with(&format!(
            "authenticationEnabled=true
            authorizationEnabled=true
            authenticationProviders=org.apache.pulsar.broker.authentication.AuthenticationProviderToken
            tokenSecretKey=data:;base64,{}
            superUserRoles=admin
            brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken
            brokerClientAuthenticationParameters=token:{}",
            BASE64_STANDARD.encode(SECRET),
            Self::token("admin")?
        ))
    }

    /// `more` are further settings.
    pub fn start_with(more: &str) -> Result<Self> {
        let (folder, [port, admin_port, tls, admin_tls]) = (Folder::new()?, [(); 4].map(|()| free_port()));
        let settings = format!(
            "clusterName=standalone
            bindAddress=127.0.0.1
            advertisedAddress=127.0.0.1
            listeningInterface=lo
            allowLoopback=true
            brokerServicePort={port}
            webServicePort={admin_port}
            brokerServicePortTls={tls}
            webServicePortTls={admin_tls}
            tlsCertificateFilePath=chain.pem
            tlsKeyFilePath=server.pem
            managedLedgerDefaultEnsembleSize=1
            managedLedgerDefaultWriteQuorum=1
            managedLedgerDefaultAckQuorum=1
            loadManagerClassName=org.apache.pulsar.broker.loadbalance.NoopLoadManager
            journalSyncData=false
            diskUsageThreshold=0.999
            diskUsageWarnThreshold=0.99
            dbStorage_writeCacheMaxSizeMb=16
            dbStorage_readAheadCacheMaxSizeMb=16
            {more}"
        );
        write_lines(&folder, "standalone.conf", &settings)?;
        let certificates = Certificates::write(&folder.path)?;
        std::fs::write(
            folder.path.join("chain.pem"),
            X509::from_pem(&std::fs::read(&certificates.server)?)?.to_pem()?,
        )?;
        let mut server =
            Self { port, admin_port, tls_ports: [tls, admin_tls], certificates, process: None, folder };
        server.restart().map(|()| server)
    }

    fn java(&self) -> Result<Command> {
        Ok(java(&self.folder, &class_path("pulsar", "PulsarPeer")?, OPENED))
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.process.iter_mut().try_for_each(|process| process.signal(signal))
    }

    /// `kill -9`, and a start on the same data.
    pub fn restart(&mut self) -> Result<()> {
        self.process = None;
        let mut java = self.java()?;
        java.args(["org.apache.pulsar.PulsarStandaloneStarter", "--config", "standalone.conf"]);
        java.args(["--no-functions-worker", "--no-stream-storage"]);
        let mut process = Process::spawn(&mut java, &self.folder.path.join("log"), None)?;
        process.wait_until("its namespace", |_| {
            Ok(self.admin("GET namespaces/public", "").is_ok_and(|all| all.contains("public/default")))
        })?;
        stays_on_loopback(self.process.insert(process))
    }

    /// `request` is a method, and a path in the admin API.
    pub fn admin(&self, request: &str, body: &str) -> Result<String> {
        let login = format!("Bearer {}", Self::token("admin")?);
        let headers = [("authorization", &*login), ("content-type", "application/json")];
        let (status, answer) =
            Http(self.admin_port).call(&request.replacen(' ', " /admin/v2/", 1), &headers, body)?;
        ensure!(status < 300, "{request}: {status} {answer}");
        Ok(answer)
    }

    /// A pipeline's keys for it.
    pub fn keys(&self) -> String {
        format!(
            "sink.kind = 'pulsar'; sink.url = 'pulsar://127.0.0.1:{}'; sink.admin_url = 'http://127.0.0.1:{}'",
            self.port, self.admin_port
        )
    }

    /// Runs `PulsarPeer` with these arguments after the service's URL.
    pub fn client(&self, arguments: &[&str]) -> Result<String> {
        output(
            self.java()?.args(["PulsarPeer", &format!("pulsar://127.0.0.1:{}", self.port)]).args(arguments),
        )
    }

    /// Every message in the topics whose names begin so, as Pulsar's own client reads them.
    pub fn read(&self, prefix: &str) -> Result<Vec<Record>> {
        let all: Vec<String> = serde_json::from_str(&self.admin("GET persistent/public/default", "")?)?;
        let own = all.iter().map(String::as_str).filter(|name| name.contains(&format!("/{prefix}")));
        let lines = self.client(&Vec::from_iter(["read"].into_iter().chain(own)))?;
        lines.lines().filter(|line| line.starts_with('{')).map(parse_line).collect()
    }
}
