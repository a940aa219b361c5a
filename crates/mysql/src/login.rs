//! Connects, secures and authenticates, for queries and for the binlog alike.

use std::collections::VecDeque;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use mysql_common::constants::CapabilityFlags as Flags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest};
use mysql_common::proto::MySerialize;
use mysql_common::scramble::{scramble_native, scramble_sha256};
use openssl::error::ErrorStack;
use openssl::rsa::{Padding, Rsa};
use tailrace_login::aws;
use tailrace_model::{Result, Secret, Stop};

use crate::stream::Stream;
use crate::wire::{PATIENCE, STOP_GRACE, Wire, is_timeout};
use crate::{Endpoint, Host, Password, TlsMode, failure, tls};

const MAX_EVENT: u32 = 1 << 30;
const UTF8MB4: u8 = 45;

/// Tries each of the host's addresses in turn, in short attempts, so that a stop need not wait.
fn connect(host: &Host, stop: &Stop) -> Result<Stream> {
    if let Some(path) = &host.socket {
        return UnixStream::connect(path).map(Stream::Unix).map_err(|error| failure::lost(host, error));
    }
    let began = Instant::now();
    let addresses = (host.name.as_str(), host.port).to_socket_addrs();
    let mut addresses = VecDeque::from_iter(addresses.map_err(|error| failure::lost(host, error))?);
    let mut cause = std::io::Error::other("the name has no address");
    while let Some(address) = addresses.pop_front() {
        match TcpStream::connect_timeout(&address, STOP_GRACE)
            .and_then(|own| own.set_nodelay(true).map(|()| own))
        {
            Ok(socket) => return Ok(Stream::Tcp(socket)),
            Err(error) => cause = error,
        }
        if is_timeout(&cause) && began.elapsed() < PATIENCE {
            stop.check(STOP_GRACE)?;
            addresses.push_back(address);
        }
    }
    Err(failure::lost(host, cause))
}

fn serialized(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}

/// The password as it is now.
fn password(endpoint: &Endpoint, host: &Host, stop: &Stop) -> Result<Secret> {
    let found = match &endpoint.password {
        Password::AwsIam(region) => aws::rds_token(&host.to_string(), &endpoint.user, region),
        Password::Secret(source) => {
            let port = host.port.to_string();
            source.read_for(
                &[("TAILRACE_HOST", &host.name), ("TAILRACE_PORT", &port), ("TAILRACE_USER", &endpoint.user)],
                stop,
            )
        }
    };
    stop.check(STOP_GRACE)?;
    found.map_err(|cause| failure::no_password(host, cause))
}

/// The client's side of the authentication plugins.
struct Exchange<'a> {
    host: &'a Host,
    password: &'a [u8],
    nonce: Vec<u8>,
    has_tls: bool,
    /// The server has shown a certificate from a trusted CA.
    is_verified: bool,
}

impl Exchange<'_> {
    fn terminated(&self) -> Vec<u8> {
        [self.password, &[0]].concat()
    }

    /// The first answer to a plugin.
    fn begin(&self, plugin: &AuthPlugin<'_>) -> Result<Vec<u8>> {
        Ok(match plugin.as_bytes() {
            b"mysql_native_password" => {
                scramble_native(&self.nonce, self.password).map_or(Vec::new(), Vec::from)
            }
            b"caching_sha2_password" => {
                scramble_sha256(&self.nonce, self.password).map_or(Vec::new(), Vec::from)
            }
            b"sha256_password" if self.has_tls || self.password.is_empty() => self.terminated(),
            // It asks for the server's key.
            b"sha256_password" => vec![1],
            b"mysql_clear_password" if self.is_verified => self.terminated(),
            b"mysql_clear_password" => return Err(failure::cleartext(self.host)),
            other => {
                return Err(failure::auth(self.host, format_args!("it asks for {}", other.escape_ascii())));
            }
        })
    }

    fn finish(mut self, wire: &mut Wire) -> Result<()> {
        loop {
            let packet = wire.reply()?;
            let answer = match &packet[..] {
                [0, ..] => return Ok(()),
                [0xfe, ..] => {
                    let switch: AuthSwitchRequest<'_> =
                        ParseBuf(&packet).parse(()).map_err(|error| wire.lost(error))?;
                    self.nonce = switch.plugin_data().iter().take(20).copied().collect();
                    self.begin(&switch.auth_plugin())?
                }
                // caching_sha2_password knows the account, or else needs the password itself.
                [1, 3] => continue,
                [1, 4] if self.has_tls || self.host.socket.is_some() => self.terminated(),
                [1, 4] => vec![2],
                [1, key @ ..] => seal(&self.terminated(), &self.nonce, key)
                    .map_err(|error| failure::auth(self.host, error))?,
                _ => return Err(failure::lost(self.host, "the server's answer to the login cannot be read")),
            };
            wire.write(&answer)?;
        }
    }
}

pub(crate) fn log_in(endpoint: &Endpoint, host: &Host, stop: &Stop) -> Result<Wire> {
    // A command can take longer than the server waits for a login.
    let password = password(endpoint, host, stop)?;
    let mut wire = Wire::new(host, connect(host, stop)?, stop).map_err(|error| failure::lost(host, error))?;
    let greeting = wire.reply()?;
    let greeting: HandshakePacket<'_> = ParseBuf(&greeting).parse(()).map_err(|error| wire.lost(error))?;
    wire.id = greeting.connection_id();
    let mut flags = Flags::CLIENT_PROTOCOL_41
        | Flags::CLIENT_SECURE_CONNECTION
        | Flags::CLIENT_LONG_PASSWORD
        | Flags::CLIENT_PLUGIN_AUTH;

    let mode = endpoint.tls.mode();
    let wants_tls = mode > TlsMode::Preferred || mode == TlsMode::Preferred && host.socket.is_none();
    let has_tls = wants_tls && greeting.capabilities().contains(Flags::CLIENT_SSL);
    if has_tls {
        flags |= Flags::CLIENT_SSL;
        wire.write(&serialized(&SslRequest::new(flags, MAX_EVENT, UTF8MB4)))?;
        tls::secure(&endpoint.tls, &mut wire)?;
    } else if mode > TlsMode::Preferred {
        return Err(failure::no_tls(host));
    }

    let is_verified = has_tls && mode >= TlsMode::VerifyCa;
    let exchange = Exchange {
        host,
        password: password.expose().as_bytes(),
        nonce: greeting.nonce(),
        has_tls,
        is_verified,
    };
    let plugin = greeting.auth_plugin().filter(|plugin| *plugin == AuthPlugin::CachingSha2Password);
    let plugin = plugin.unwrap_or(AuthPlugin::MysqlNativePassword);
    let response = HandshakeResponse::new(
        Some(exchange.begin(&plugin)?),
        (8, 0, 0),
        Some(endpoint.user.as_bytes()),
        None::<&[u8]>,
        Some(plugin),
        flags,
        None,
        MAX_EVENT,
    );
    // A server that has hung up may have said why.
    wire.write(&serialized(&response)).or_else(|error| wire.reply().and(Err(error)))?;
    exchange.finish(&mut wire).map(|()| wire)
}

fn seal(password: &[u8], nonce: &[u8], key: &[u8]) -> Result<Vec<u8>, ErrorStack> {
    let masked: Vec<_> = password.iter().zip(nonce.iter().cycle()).map(|(a, b)| a ^ b).collect();
    let key = Rsa::public_key_from_pem(key)?;
    let mut sealed = vec![0; key.size() as usize];
    key.public_encrypt(&masked, &mut sealed, Padding::PKCS1_OAEP)?;
    Ok(sealed)
}
