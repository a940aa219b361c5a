//! Certificates and keys in PEM files.

use std::path::Path;

use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::ssl::SslContextBuilder;
use openssl::x509::X509;
use tailrace_model::text::{self, limit};

fn read(path: &Path) -> Result<String, String> {
    text::read(path, limit::SETTINGS).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

/// There is at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<X509>, String> {
    let found = X509::stack_from_pem(read(path)?.as_bytes()).ok().filter(|all| !all.is_empty());
    found.ok_or_else(|| format!("{} has no certificate in PEM", path.display()))
}

/// A certificate, its issuers, and its key.
pub struct Identity {
    pub(crate) chain: Vec<X509>,
    pub(crate) key: PKey<Private>,
}

impl Identity {
    /// The key may be in PKCS #8, PKCS #1 or SEC 1. With no file of its own, it is in the certificate's.
    pub fn read(certificate: &Path, key: Option<&Path>) -> Result<Self, String> {
        let chain = read_certificates(certificate)?;
        let path = key.unwrap_or(certificate);
        // With no passphrase at all, OpenSSL would ask for one on the terminal.
        let key = PKey::private_key_from_pem_passphrase(read(path)?.as_bytes(), b"").map_err(|_| {
            format!(
                "{} has no private key in PEM, or an encrypted one, which `openssl pkey` decrypts",
                path.display()
            )
        })?;
        if !chain[0].public_key().is_ok_and(|public| public.public_eq(&key)) {
            return Err(format!(
                "the key in {} is not that of the first certificate in {}",
                path.display(),
                certificate.display()
            ));
        }
        Ok(Self { chain, key })
    }

    pub fn present(self, context: &mut SslContextBuilder) -> Result<(), ErrorStack> {
        context.set_certificate(&self.chain[0])?;
        self.chain.into_iter().skip(1).try_for_each(|issuer| context.add_extra_chain_cert(issuer))?;
        context.set_private_key(&self.key)
    }
}
