//! TLS to a broker, by librdkafka's `ssl.*` properties.

use std::error::Error;
use std::path::Path;

use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::ssl::{
    ConnectConfiguration, SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslVerifyMode,
};
use openssl::x509::X509;
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;

use super::properties::{Properties, unusable};

type Applied = Result<(), Box<dyn Error>>;

/// Does what one property's value asks.
type Apply = fn(&mut SslConnectorBuilder, &str, &Properties) -> Applied;

/// A certificate comes before its key.
const PROPERTIES: [(&str, Apply); 12] = [
    ("ssl.ca.location", |tls, path, _| trust(tls, path)),
    ("ssl.ca.pem", |tls, pem, _| {
        let certificates = X509::stack_from_pem(pem.as_bytes())?;
        Ok(certificates.into_iter().try_for_each(|ca| tls.cert_store_mut().add_cert(ca))?)
    }),
    ("ssl.crl.location", |tls, path, _| {
        tls.cert_store_mut().add_lookup(X509Lookup::file())?.load_crl_file(path, SslFiletype::PEM)?;
        Ok(tls.cert_store_mut().set_flags(X509VerifyFlags::CRL_CHECK)?)
    }),
    ("ssl.cipher.suites", |tls, list, _| Ok(tls.set_cipher_list(list)?)),
    ("ssl.curves.list", |tls, list, _| Ok(tls.set_groups_list(list)?)),
    ("ssl.sigalgs.list", |tls, list, _| Ok(tls.set_sigalgs_list(list)?)),
    ("ssl.certificate.location", |tls, path, _| Ok(tls.set_certificate_chain_file(path)?)),
    ("ssl.certificate.pem", |tls, pem, _| present(tls, X509::stack_from_pem(pem.as_bytes())?)),
    ("ssl.key.location", |tls, path, properties| sign_with(tls, &std::fs::read(path)?, properties)),
    ("ssl.key.pem", |tls, pem, properties| sign_with(tls, pem.as_bytes(), properties)),
    ("ssl.keystore.location", |tls, path, properties| {
        let password = properties.get("ssl.keystore.password").unwrap_or_default();
        let store = Pkcs12::from_der(&std::fs::read(path)?)?.parse2(&password)?;
        present(tls, store.cert.into_iter().chain(store.ca.into_iter().flatten()))?;
        Ok(tls.set_private_key(&*store.pkey.ok_or("it has no private key")?)?)
    }),
    ("ssl.engine.location", |_, _, _| Err("name a provider in `ssl.providers` in its place".into())),
];

/// `path` is a file, a folder, or `probe` for the system's CAs.
fn trust(tls: &mut SslConnectorBuilder, path: &str) -> Applied {
    if path == "probe" {
        let found = openssl_probe::probe();
        let mut paths = found.cert_file.iter().chain(&found.cert_dir);
        return paths.try_for_each(|path| trust(tls, &path.to_string_lossy()));
    }
    let path = Path::new(path);
    Ok(tls.load_verify_locations((!path.is_dir()).then_some(path), path.is_dir().then_some(path))?)
}

fn present(tls: &mut SslConnectorBuilder, chain: impl IntoIterator<Item = X509>) -> Applied {
    let mut chain = chain.into_iter();
    tls.set_certificate(&*chain.next().ok_or("it has no certificate")?)?;
    Ok(chain.try_for_each(|issuer| tls.add_extra_chain_cert(issuer))?)
}

fn sign_with(tls: &mut SslConnectorBuilder, pem: &[u8], properties: &Properties) -> Applied {
    let password = properties.get("ssl.key.password").unwrap_or_default();
    Ok(tls.set_private_key(&*PKey::private_key_from_pem_passphrase(pem, password.as_bytes())?)?)
}

pub(super) struct Tls {
    connector: SslConnector,
    pub is_verified: bool,
    checks_host: bool,
}

impl Tls {
    pub fn new(properties: &Properties) -> tailrace_model::Result<Self> {
        let failed = |key: &str, error: &dyn Error| unusable(format!("cannot use `{key}`")).cause(error);
        let mut tls = SslConnector::builder(SslMethod::tls_client())
            .map_err(|error| failed("security.protocol", &error))?;
        let cas = if ["ssl.ca.location", "ssl.ca.pem"].iter().any(|key| properties.get(key).is_some()) {
            // Then the system's CAs are not trusted.
            X509StoreBuilder::new().map(|store| tls.set_cert_store(store.build())).map_err(Box::from)
        } else {
            trust(&mut tls, "probe")
        };
        cas.map_err(|error| failed("ssl.ca.location", &*error))?;
        for (key, apply) in PROPERTIES {
            if let Some(value) = properties.get(key) {
                apply(&mut tls, &value, properties).map_err(|error| failed(key, &*error))?;
            }
        }
        let is_verified = !properties.is("enable.ssl.certificate.verification", "false");
        if !is_verified {
            tls.set_verify(SslVerifyMode::NONE);
        }
        let checks_host = !properties.is("ssl.endpoint.identification.algorithm", "none");
        Ok(Self { connector: tls.build(), is_verified, checks_host })
    }

    pub fn session(&self) -> Result<ConnectConfiguration, openssl::error::ErrorStack> {
        Ok(self.connector.configure()?.verify_hostname(self.checks_host))
    }
}
