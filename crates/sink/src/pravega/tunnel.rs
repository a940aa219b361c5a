//! TLS to a controller or a segment store.
//!
//! The TLS of Pravega's crates is an unmaintained rustls, which panics at a failed handshake and can't verify an IP
//! address. They take no socket either. So they speak plainly to a port on loopback, from which OpenSSL carries each
//! connection on. That port adds no credentials.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};

use openssl::error::ErrorStack;
use openssl::ssl::{SslConnector, SslMethod};
use openssl::x509::X509VerifyResult;
use openssl::x509::store::X509StoreBuilder;
use tailrace_login::read_certificates;
use tokio::net::{TcpListener, TcpStream};
use tokio_openssl::SslStream;

/// Why a tunnel has not carried a connection.
pub(super) enum Failure {
    Unreachable(String),
    Handshake(String),
}

/// Clones share their failures.
#[derive(Clone)]
pub(super) struct Tunnels {
    connector: SslConnector,
    failure: Arc<Mutex<Option<Failure>>>,
}

impl Tunnels {
    /// With no `ca`, the system's authorities are trusted.
    pub fn new(ca: Option<&Path>) -> Result<Self, String> {
        let authorities = ca.map(read_certificates).transpose()?;
        let build = || {
            let mut tls = SslConnector::builder(SslMethod::tls_client())?;
            if let Some(authorities) = authorities {
                tls.set_cert_store(X509StoreBuilder::new()?.build());
                authorities.into_iter().try_for_each(|one| tls.cert_store_mut().add_cert(one))?;
            }
            // The controller needs it, and a segment store passes it over.
            tls.set_alpn_protos(b"\x02h2")?;
            Ok(Self { connector: tls.build(), failure: Arc::default() })
        };
        build().map_err(|error: ErrorStack| error.to_string())
    }

    pub fn take_failure(&self) -> Option<Failure> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// The port that leads to `host:port`, for as long as the runtime lasts.
    pub async fn open(&self, server: &str) -> std::io::Result<SocketAddr> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (entrance, tunnels, server) = (listener.local_addr()?, self.clone(), server.to_owned());
        tokio::spawn(async move {
            while let Ok((plain, _)) = listener.accept().await {
                tokio::spawn(tunnels.clone().carry(plain, server.clone()));
            }
        });
        Ok(entrance)
    }

    async fn carry(self, mut plain: TcpStream, server: String) {
        drop(plain.set_nodelay(true));
        match self.connect(&server).await {
            Ok(mut secured) => drop(tokio::io::copy_bidirectional(&mut plain, &mut secured).await),
            Err(failure) => *self.failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(failure),
        }
    }

    async fn connect(&self, server: &str) -> Result<SslStream<TcpStream>, Failure> {
        let socket =
            TcpStream::connect(server).await.and_then(|socket| socket.set_nodelay(true).map(|()| socket));
        let socket = socket.map_err(|error| Failure::Unreachable(format!("{server}: {error}")))?;
        let host = server.rsplit_once(':').map_or(server, |(host, _)| host);
        let session = self.connector.configure().and_then(|session| session.into_ssl(host));
        let mut secured = session
            .and_then(|session| SslStream::new(session, socket))
            .map_err(|error| Failure::Handshake(error.to_string()))?;
        let Err(error) = Pin::new(&mut secured).connect().await else { return Ok(secured) };
        Err(match secured.ssl().verify_result() {
            X509VerifyResult::OK if error.ssl_error().is_none() => {
                Failure::Unreachable(format!("{server} has ended the TLS handshake: {error}"))
            }
            X509VerifyResult::OK => Failure::Handshake(format!("no TLS with {server}: {error}")),
            refusal => Failure::Handshake(format!("the certificate of {server} is not trusted: {refusal}")),
        })
    }
}
