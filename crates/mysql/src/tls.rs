//! Secures a connection, with the certificates as their files have them now.

use std::time::Instant;

use openssl::error::ErrorStack;
use openssl::ssl::{HandshakeError, Ssl, SslContext, SslMethod, SslVerifyMode, SslVersion};
use tailrace_login::{Identity, read_certificates};
use tailrace_model::Result;

use crate::wire::{PATIENCE, Records, STOP_GRACE, Wire};
use crate::{TlsMode, TlsOptions, failure};

/// OpenSSL's ready-made connector would parse all the system's certificates for each connection.
pub(crate) fn secure(tls: &TlsOptions, wire: &mut Wire) -> Result<()> {
    let mode = tls.mode();
    let host = &wire.host;
    let ca = tls
        .ca
        .as_deref()
        .map(read_certificates)
        .transpose()
        .map_err(|cause| failure::pem("`source.tls.ca`", cause))?;
    let identity = tls.cert.as_deref().map(|cert| Identity::read(cert, tls.key.as_deref())).transpose();
    let identity = identity.map_err(|cause| failure::pem("`source.tls.cert` and `source.tls.key`", cause))?;
    let configure = || {
        let mut context = SslContext::builder(SslMethod::tls_client())?;
        context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
        if mode >= TlsMode::VerifyCa {
            context.set_verify(SslVerifyMode::PEER);
            match ca {
                Some(all) => all.into_iter().try_for_each(|one| context.cert_store_mut().add_cert(one))?,
                None => context.set_default_verify_paths()?,
            }
        }
        identity.map_or(Ok(()), |identity| identity.present(&mut context))?;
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
        session.connect(Records::new(wire.stream.try_clone().map_err(|error| wire.lost(error))?));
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
