//! Connects, secures and authenticates, for queries and for the binlog alike.

use std::collections::VecDeque;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Instant;

use mysql_common::constants::CapabilityFlags as Flags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest};
use mysql_common::proto::MySerialize;
use mysql_common::scramble::{scramble_native, scramble_sha256};
use openssl::error::ErrorStack;
use openssl::rsa::{Padding, Rsa};
use openssl::ssl::{HandshakeError, Ssl, SslContext, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::X509;
use tailrace_model::{Result, Stop};

use crate::endpoint::read_ca;
use crate::wire::{PATIENCE, Records, STOP_GRACE, Wire, is_timeout};
use crate::{Endpoint, Host, TlsMode, failure};

const MAX_EVENT: u32 = 1 << 30;
const UTF8MB4: u8 = 45;

/// Tries each of the host's addresses in turn, in short attempts, so that a stop need not wait.
fn connect(host: &Host, stop: &Stop) -> Result<TcpStream> {
    let began = Instant::now();
    let addresses = (host.name.as_str(), host.port).to_socket_addrs();
    let mut addresses = VecDeque::from_iter(addresses.map_err(|error| failure::lost(host, error))?);
    let mut cause = std::io::Error::other("the name has no address");
    while let Some(address) = addresses.pop_front() {
        match TcpStream::connect_timeout(&address, STOP_GRACE) {
            Ok(socket) => return Ok(socket),
            Err(error) => cause = error,
        }
        if is_timeout(&cause) && began.elapsed() < PATIENCE {
            stop.check(STOP_GRACE)?;
            addresses.push_back(address);
        }
    }
    Err(failure::lost(host, cause))
}

/// OpenSSL's ready-made connector would parse all the system's certificates for each connection.
fn secure(endpoint: &Endpoint, wire: &mut Wire) -> Result<()> {
    let mode = endpoint.tls.mode();
    let host = &wire.host;
    let ca = read_ca(endpoint)?;
    let configure = || {
        let mut context = SslContext::builder(SslMethod::tls_client())?;
        context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
        if mode >= TlsMode::VerifyCa {
            context.set_verify(SslVerifyMode::PEER);
            match &ca {
                Some(pem) => X509::stack_from_pem(pem)?
                    .into_iter()
                    .try_for_each(|one| context.cert_store_mut().add_cert(one))?,
                None => context.set_default_verify_paths()?,
            }
        }
        let mut session = Ssl::new(&context.build())?;
        match (host.name.parse(), mode == TlsMode::VerifyIdentity) {
            (Ok(address), true) => session.param_mut().set_ip(address)?,
            (Ok(_), false) => {}
            (Err(_), checks_name) => {
                session.set_hostname(&host.name)?;
                if checks_name {
                    session.param_mut().set_host(&host.name)?;
                }
            }
        }
        Ok(session)
    };
    let session = configure().map_err(|error: ErrorStack| failure::tls(host, error))?;
    let began = Instant::now();
    let mut handshake =
        session.connect(Records::new(wire.tcp.try_clone().map_err(|error| wire.lost(error))?));
    wire.socket = loop {
        handshake = match handshake {
            Ok(secured) => break Box::new(secured),
            Err(HandshakeError::WouldBlock(_)) if began.elapsed() > PATIENCE => return Err(wire.silent()),
            Err(HandshakeError::WouldBlock(unfinished)) => {
                wire.stop.check(STOP_GRACE).map(|()| unfinished.handshake())?
            }
            Err(error) => return Err(failure::tls(host, error)),
        };
    };
    Ok(())
}

fn serialized(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}

pub(crate) fn log_in(endpoint: &Endpoint, host: &Host, stop: &Stop) -> Result<Wire> {
    let mut wire = Wire::new(host, connect(host, stop)?, stop).map_err(|error| failure::lost(host, error))?;
    let greeting = wire.reply()?;
    let greeting: HandshakePacket<'_> = ParseBuf(&greeting).parse(()).map_err(|error| wire.lost(error))?;

    wire.id = greeting.connection_id();

    let mut flags = Flags::CLIENT_PROTOCOL_41
        | Flags::CLIENT_SECURE_CONNECTION
        | Flags::CLIENT_LONG_PASSWORD
        | Flags::CLIENT_PLUGIN_AUTH;
    let mode = endpoint.tls.mode();
    let secured = mode != TlsMode::Disabled && greeting.capabilities().contains(Flags::CLIENT_SSL);
    if secured {
        flags |= Flags::CLIENT_SSL;
        wire.write(&serialized(&SslRequest::new(flags, MAX_EVENT, UTF8MB4)))?;
        secure(endpoint, &mut wire)?;
    } else if mode > TlsMode::Preferred {
        return Err(failure::no_tls(host));
    }

    let password = endpoint.password.expose().as_bytes();
    let scramble = |plugin: &AuthPlugin<'_>, nonce: &[u8]| match plugin {
        AuthPlugin::MysqlNativePassword => Ok(scramble_native(nonce, password).map_or(Vec::new(), Vec::from)),
        AuthPlugin::CachingSha2Password => Ok(scramble_sha256(nonce, password).map_or(Vec::new(), Vec::from)),
        other => Err(failure::auth(host, format_args!("it asks for {}", other.as_bytes().escape_ascii()))),
    };
    let mut nonce = greeting.nonce();
    let plugin = greeting.auth_plugin().filter(|plugin| *plugin == AuthPlugin::CachingSha2Password);
    let plugin = plugin.unwrap_or(AuthPlugin::MysqlNativePassword);
    let answer = scramble(&plugin, &nonce)?;
    let user = endpoint.user.as_bytes();
    let response = HandshakeResponse::new(
        Some(answer),
        (8, 0, 0),
        Some(user),
        None::<&[u8]>,
        Some(plugin),
        flags,
        None,
        MAX_EVENT,
    );
    wire.write(&serialized(&response))?;
    let terminated = [password, &[0]].concat();
    loop {
        let packet = wire.reply()?;
        match &packet[..] {
            [0, ..] => return Ok(wire),
            [0xfe, ..] => {
                let switch: AuthSwitchRequest<'_> =
                    ParseBuf(&packet).parse(()).map_err(|error| wire.lost(error))?;
                nonce = switch.plugin_data().iter().take(20).copied().collect();
                wire.write(&scramble(&switch.auth_plugin(), &nonce)?)?;
            }
            // caching_sha2_password knows the account, or else needs the password itself.
            [1, 3] => {}
            [1, 4] if secured => wire.write(&terminated)?,
            [1, 4] => wire.write(&[2])?,
            [1, key @ ..] => {
                let sealed = seal(&terminated, &nonce, key).map_err(|error| failure::auth(host, error))?;
                wire.write(&sealed)?;
            }
            _ => return Err(failure::lost(host, "the server's answer to the login cannot be read")),
        }
    }
}

fn seal(password: &[u8], nonce: &[u8], key: &[u8]) -> Result<Vec<u8>, ErrorStack> {
    let masked: Vec<_> = password.iter().zip(nonce.iter().cycle()).map(|(a, b)| a ^ b).collect();
    let key = Rsa::public_key_from_pem(key)?;
    let mut sealed = vec![0; key.size() as usize];
    key.public_encrypt(&masked, &mut sealed, Padding::PKCS1_OAEP)?;
    Ok(sealed)
}
