//! A throw-away authority, and a certificate that it signs for 127.0.0.1.

use std::path::{Path, PathBuf};

use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509NameBuilder};

use crate::Result;

pub struct Certificates {
    pub ca: PathBuf,
    /// The server's key and certificate.
    pub server: PathBuf,
}

fn issue(name: &str, issuer: Option<&(X509, PKey<Private>)>) -> Result<(X509, PKey<Private>)> {
    let key = PKey::from_rsa(Rsa::generate(2048)?)?;
    let mut subject = X509NameBuilder::new()?;
    subject.append_entry_by_text("CN", name)?;
    let (subject, mut builder) = (subject.build(), X509::builder()?);
    builder.set_version(2)?;
    builder.set_serial_number(&*BigNum::from_u32(fastrand::u32(1..))?.to_asn1_integer()?)?;
    builder.set_subject_name(&subject)?;
    builder.set_issuer_name(issuer.map_or(&subject, |(issuer, _)| issuer.subject_name()))?;
    builder.set_not_before(&*Asn1Time::from_unix(0)?)?;
    builder.set_not_after(&*Asn1Time::days_from_now(30)?)?;
    builder.set_pubkey(&key)?;
    builder.append_extension(match issuer {
        Some(_) => {
            SubjectAlternativeName::new().ip("127.0.0.1").build(&builder.x509v3_context(None, None))?
        }
        None => BasicConstraints::new().critical().ca().build()?,
    })?;
    builder.sign(issuer.map_or(&key, |(_, key)| key), MessageDigest::sha256())?;
    Ok((builder.build(), key))
}

impl Certificates {
    pub fn write(folder: &Path) -> Result<Self> {
        let authority = issue("test authority", None)?;
        let (certificate, key) = issue("test server", Some(&authority))?;
        let paths = Self { ca: folder.join("ca.pem"), server: folder.join("server.pem") };
        std::fs::write(&paths.ca, authority.0.to_pem()?)?;
        std::fs::write(&paths.server, [key.private_key_to_pem_pkcs8()?, certificate.to_pem()?].concat())?;
        Ok(paths)
    }
}
