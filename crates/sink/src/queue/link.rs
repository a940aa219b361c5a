//! One blocking connection, with or without TLS, whose frames begin with their length.

use std::error::Error as StdError;
use std::fmt::Display;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use openssl::ssl::{HandshakeError, SslConnector, SslMethod};
use openssl::x509::X509VerifyResult;
use openssl::x509::store::X509StoreBuilder;
use tailrace_login::read_certificates;
use tailrace_model::{Code, Error, Result, Stop};

use crate::socket::{STOP_GRACE, Socket};

/// How long a server may be silent while an answer is due.
const PATIENCE: Duration = Duration::from_secs(30);
const LARGEST_FRAME: u32 = 256 << 20;
/// So many bytes wait to be written together.
const GATHERED: usize = 64 << 10;

/// Where a cluster is first asked, and how each of its servers is trusted.
#[derive(Clone, Debug)]
pub struct Servers {
    /// Each as `host:port`.
    pub addresses: Vec<String>,
    pub has_tls: bool,
    /// The authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
}

/// A kind of server, with the codes of its failures.
pub(crate) struct System {
    pub name: &'static str,
    pub connection: Code,
    pub auth: Code,
    pub refusal: Code,
    /// The config keys of its login.
    pub login: &'static str,
}

impl System {
    pub fn unreachable(&self, address: &str, cause: impl Display) -> Error {
        Error::new(self.connection, format!("{} at {address} does not serve", self.name))
            .cause(cause)
            .fix("it is tried again; check the servers, the addresses that they advertise, and `sink.url` with its scheme")
    }

    pub fn denied(&self, what: &str, cause: impl Display) -> Error {
        Error::new(self.auth, format!("{} does not let this client {what}", self.name))
            .cause(cause)
            .fix(format!("check {}, and that account's rights", self.login))
            .of_login()
    }

    pub fn refused(&self, what: &str, cause: impl Display, fix: &str) -> Error {
        Error::new(self.refusal, format!("{} refuses to {what}", self.name)).cause(cause).fix(fix)
    }

    pub fn untrusted(&self, address: &str, cause: impl Display) -> Error {
        Error::new(self.auth, format!("the certificate of {} at {address} is not trusted", self.name))
            .cause(cause)
            .fix("name its authority in `sink.ca`, and use a host name that the certificate has")
            .of_login()
    }
}

pub(crate) fn unusable_ca(cause: impl Display) -> Error {
    Error::new(Code::Config, "cannot use `sink.ca`").cause(cause).fix("name a file in PEM").of_login()
}

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

fn connector(servers: &Servers) -> Result<SslConnector, Box<dyn StdError>> {
    let mut tls = SslConnector::builder(SslMethod::tls_client())?;
    if let Some(path) = &servers.ca {
        let mut store = X509StoreBuilder::new()?;
        read_certificates(path)?.into_iter().try_for_each(|ca| store.add_cert(ca))?;
        tls.set_cert_store(store.build());
    } else if let Some(path) = openssl_probe::probe().cert_file {
        tls.load_verify_locations(Some(&path), None)?;
    }
    Ok(tls.build())
}

pub(crate) struct Link {
    pub address: String,
    /// When a frame last came.
    pub heard_at: Instant,
    stream: BufReader<Box<dyn Stream>>,
    unwritten: Vec<u8>,
    system: &'static System,
    stop: Stop,
}

impl Link {
    pub fn open(system: &'static System, servers: &Servers, address: &str, stop: &Stop) -> Result<Self> {
        stop.check(STOP_GRACE)?;
        let socket = address.to_socket_addrs().and_then(|found| Socket::connect(found, stop));
        let mut socket = socket.map_err(|error| system.unreachable(address, error))?;
        socket.patience = PATIENCE;
        let stream: Box<dyn Stream> = if servers.has_tls {
            let tls = connector(servers).map_err(unusable_ca)?;
            let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
            Box::new(tls.connect(host, socket).map_err(|error| match error {
                HandshakeError::Failure(half) if half.ssl().verify_result() != X509VerifyResult::OK => {
                    system.untrusted(address, half.ssl().verify_result())
                }
                other => system.unreachable(address, format_args!("TLS has failed: {other}")),
            })?)
        } else {
            Box::new(socket)
        };
        Ok(Self {
            address: address.to_owned(),
            heard_at: Instant::now(),
            stream: BufReader::with_capacity(GATHERED, stream),
            unwritten: Vec::new(),
            system,
            stop: stop.clone(),
        })
    }

    pub fn broken(&self, cause: impl Display) -> Error {
        self.stop.check(STOP_GRACE).err().unwrap_or_else(|| self.system.unreachable(&self.address, cause))
    }

    /// Queues a frame of a head, after its length, and a body. It leaves with the next [`Self::receive`] at the latest.
    pub fn send(&mut self, head: &[u8], body: &[&[u8]]) -> Result<()> {
        let size = 4 + head.len() + body.iter().map(|part| part.len()).sum::<usize>();
        self.unwritten.extend([size as u32, head.len() as u32].map(u32::to_be_bytes).as_flattened());
        self.unwritten.extend_from_slice(head);
        body.iter().for_each(|part| self.unwritten.extend_from_slice(part));
        if self.unwritten.len() >= GATHERED { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.stream.get_mut().write_all(&self.unwritten).map_err(|error| self.broken(error))?;
        self.unwritten.clear();
        self.unwritten.shrink_to(2 * GATHERED);
        Ok(())
    }

    /// The next frame's head and body.
    pub fn receive(&mut self) -> Result<(Vec<u8>, Vec<u8>)> {
        if self.stream.buffer().is_empty() {
            self.flush()?;
        }
        let frame = read_frame(&mut self.stream).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => self.broken("it has closed the connection"),
            _ => self.broken(error),
        })?;
        self.heard_at = Instant::now();
        Ok(frame)
    }
}

fn read_frame(input: &mut impl Read) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let mut sizes = [[0; 4]; 2];
    input.read_exact(sizes.as_flattened_mut())?;
    let [size, head] = sizes.map(u32::from_be_bytes);
    let body = size.checked_sub(4).and_then(|rest| rest.checked_sub(head)).filter(|_| size <= LARGEST_FRAME);
    let body =
        body.ok_or_else(|| io::Error::other("its answer is not in this protocol, or is over 256 MiB"))?;
    let mut part = |size: u32| {
        let mut bytes = vec![0; size as usize];
        input.read_exact(&mut bytes).map(|()| bytes)
    };
    Ok((part(head)?, part(body)?))
}

#[cfg(test)]
mod tests {
    use super::read_frame;

    #[test]
    fn another_protocols_answer_is_no_frame() {
        let read = |mut bytes: &[u8]| read_frame(&mut bytes).ok();
        assert_eq!(read(b"\0\0\0\x07\0\0\0\x01abc"), Some((b"a".to_vec(), b"bc".to_vec())));
        for bytes in [&b"HTTP/1.1 400 Bad Request"[..], b"\0\0\0\x02\0\0\0\0", b"\0\0\0\x07\0\0\0\x01a"] {
            assert_eq!(read(bytes), None);
        }
    }
}
