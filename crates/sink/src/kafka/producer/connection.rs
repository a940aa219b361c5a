//! One logged-in connection to one broker. It answers requests in their order.

use std::collections::HashMap;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use openssl::ssl::{HandshakeError, SslStream};
use openssl::x509::X509VerifyResult;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Kind};

use super::retry::{Attempt, Failure};
use super::sasl::{self, Refusal};
use super::settings::{Address, Settings};
use super::tls::Tls;
use crate::kafka::client::{KafkaContext, PATIENCE};
use crate::kafka::credentials::Proof;
use crate::socket::Socket;

const PARTING_PATIENCE: Duration = Duration::from_secs(2);
/// Brokers and load balancers drop idle connections, some of them in silence, and the quickest after four minutes.
const LONGEST_IDLE: Duration = Duration::from_secs(180);
const LARGEST_ANSWER: usize = 100 << 20;
const WRITE_BUFFER: usize = 120 << 10;

trait Stream: Read + Write + Send {
    fn socket(&mut self) -> &mut Socket;
}

impl Stream for Socket {
    fn socket(&mut self) -> &mut Socket {
        self
    }
}

impl Stream for SslStream<Socket> {
    fn socket(&mut self) -> &mut Socket {
        self.get_mut()
    }
}

fn broken(address: &Address, reason: impl std::fmt::Display) -> Failure {
    Failure::Passing(format!("{address}: {reason}"))
}

fn secure(socket: Socket, tls: &Tls, address: &Address, kafka: &KafkaContext) -> Attempt<SslStream<Socket>> {
    let session = tls.session().map_err(|error| broken(address, error))?;
    session.connect(&address.host, socket).map_err(|error| match error {
        HandshakeError::SetupFailure(error) => broken(address, error),
        HandshakeError::Failure(stream) | HandshakeError::WouldBlock(stream) => match stream
            .ssl()
            .verify_result()
        {
            verdict if verdict == X509VerifyResult::OK || !tls.is_verified => broken(address, stream.error()),
            verdict => Failure::Lasting(
                kafka.refused_login(format_args!("{address}: certificate verify failed: {verdict}")),
            ),
        },
    })
}

/// After a failure of any call it must be dropped.
pub(super) struct Connection {
    stream: Box<dyn Stream>,
    address: Address,
    kafka: KafkaContext,
    client_id: StrBytes,
    /// The versions that the broker takes of each request.
    versions: HashMap<i16, RangeInclusive<i16>>,
    /// The correlation ids of the next request, and of the next answer.
    sent: i32,
    received: i32,
    used_at: Instant,
    /// A broker can limit how long a login lasts.
    expires_at: Option<Instant>,
}

impl Connection {
    pub fn open(address: &Address, settings: &Settings, kafka: &KafkaContext) -> Attempt<Self> {
        let login = kafka.login().map_err(Failure::Lasting)?;
        let is_allowed = |found: &SocketAddr| settings.is_ipv4.is_none_or(|wanted| wanted == found.is_ipv4());
        let found = (address.host.as_str(), address.port).to_socket_addrs();
        let mut found = found.map_err(|error| broken(address, error))?.filter(is_allowed).peekable();
        if found.peek().is_none() {
            return Err(broken(address, "it has no address of the family `broker.address.family`"));
        }
        let socket = Socket::connect(found, &kafka.stop).map_err(|error| broken(address, error))?;
        let mut connection = Self {
            stream: match &settings.tls {
                Some(tls) => Box::new(secure(socket, tls, address, kafka)?),
                None => Box::new(socket),
            },
            address: address.clone(),
            kafka: kafka.clone(),
            client_id: settings.client_id.clone(),
            versions: HashMap::from([(ApiVersionsRequest::KEY, 0..=0)]),
            sent: 0,
            received: 0,
            used_at: Instant::now(),
            expires_at: None,
        };
        let offered = connection.call(&ApiVersionsRequest::default(), 0..=0)?.api_keys;
        connection.versions =
            offered.iter().map(|it| (it.api_key, it.min_version..=it.max_version)).collect();
        if let Some((credentials, proof)) = login {
            connection.log_in(credentials.mechanism(), &proof, &settings.service)?;
        }
        connection.stream.socket().patience = PATIENCE;
        Ok(connection)
    }

    fn log_in(&mut self, mechanism: &'static str, proof: &Proof, service: &str) -> Attempt<()> {
        let kafka = self.kafka.clone();
        let address = self.address.clone();
        let refused =
            |reason: &str| Failure::Lasting(kafka.refused_login(format_args!("{address}: {reason}")));
        let handshake = SaslHandshakeRequest::default().with_mechanism(StrBytes::from_static_str(mechanism));
        let offer = self.call(&handshake, 1..=1)?;
        if offer.error_code != 0 {
            let offered = Vec::from_iter(offer.mechanisms.iter().map(StrBytes::as_str));
            return Err(refused(&format!("the broker's SASL mechanisms are [{}]", offered.join(", "))));
        }
        let outcome = sasl::log_in(mechanism, proof, [service, &address.host], &mut |message| {
            let answer = self
                .call(&SaslAuthenticateRequest::default().with_auth_bytes(message.to_vec().into()), 0..=2)?;
            if let Some(error) = ResponseError::try_from_code(answer.error_code) {
                return Err(refused(
                    &answer.error_message.map_or(error.to_string(), |text| text.to_string()),
                ));
            }
            let lifetime = u64::try_from(answer.session_lifetime_ms).ok().filter(|&time| time > 0);
            self.expires_at =
                lifetime.and_then(|time| Instant::now().checked_add(Duration::from_millis(time / 2)));
            Ok(answer.auth_bytes.into())
        });
        outcome.map_err(|refusal| match refusal {
            Refusal::Exchange(failure) => failure,
            Refusal::Broker(reason) => refused(&reason),
        })
    }

    /// Whether the other side may be about to drop it.
    pub fn is_stale(&self) -> bool {
        self.used_at.elapsed() > LONGEST_IDLE || self.expires_at.is_some_and(|at| at < Instant::now())
    }

    /// From now on it waits only briefly.
    pub fn hurry(&mut self) {
        self.stream.socket().patience = PARTING_PATIENCE;
    }

    /// The newest of these versions that the broker takes.
    pub fn version(&self, key: i16, known: RangeInclusive<i16>) -> Attempt<i16> {
        let offered = self.versions.get(&key);
        known.rev().find(|version| offered.is_some_and(|offered| offered.contains(version))).ok_or_else(
            || {
                let what =
                    ApiKey::try_from(key).map_or(String::new(), |name| format!("take a {name:?} request"));
                Failure::Lasting(self.kafka.failed(&what, &KafkaError::Global(Kind::UnsupportedVersion)))
            },
        )
    }

    pub fn call<R: Request>(&mut self, request: &R, versions: RangeInclusive<i16>) -> Attempt<R::Response> {
        let version = self.version(R::KEY, versions)?;
        let mut body = Vec::new();
        request.encode(&mut body, version).map_err(|error| broken(&self.address, error))?;
        self.send::<R>(version, &[&body])?;
        self.receive::<R>(version)
    }

    /// Sends a request whose body is these parts.
    pub fn send<R: Request>(&mut self, version: i16, body: &[&[u8]]) -> Attempt<()> {
        let mut header = Vec::new();
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.sent)
            .with_client_id(Some(self.client_id.clone()))
            .encode(&mut header, R::header_version(version))
            .map_err(|error| broken(&self.address, error))?;
        self.sent = self.sent.wrapping_add(1);
        let size = header.len() + body.iter().map(|part| part.len()).sum::<usize>();
        let mut out = BufWriter::with_capacity(WRITE_BUFFER.min(size + 5), &mut self.stream);
        let outcome = [&(size as u32).to_be_bytes()[..], &header]
            .iter()
            .chain(body)
            .try_for_each(|part| out.write_all(part))
            .and_then(|()| out.flush());
        // Dropped as it is, it would wait for a broken socket once more.
        drop(out.into_parts());
        outcome.map_err(|error| broken(&self.address, error))
    }

    /// The answer to the oldest request that has had none.
    pub fn receive<R: Request>(&mut self, version: i16) -> Attempt<R::Response> {
        let mut answer = self.read_frame().map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => broken(&self.address, "the broker has closed the connection"),
            _ => broken(&self.address, error),
        })?;
        let header = ResponseHeader::decode(&mut answer, R::Response::header_version(version));
        if !header.is_ok_and(|header| header.correlation_id == self.received) {
            return Err(broken(&self.address, "the answer is not to this request"));
        }
        self.received = self.received.wrapping_add(1);
        self.used_at = Instant::now();
        R::Response::decode(&mut answer, version).map_err(|error| broken(&self.address, error))
    }

    fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut size = [0; 4];
        self.stream.read_exact(&mut size)?;
        let size = u32::from_be_bytes(size) as usize;
        if size > LARGEST_ANSWER {
            return Err(io::Error::other("the answer is not Kafka's; does this port want TLS?"));
        }
        let mut frame = vec![0; size];
        self.stream.read_exact(&mut frame)?;
        Ok(frame.into())
    }
}
