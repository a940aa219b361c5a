//! An HTTP client that is safe to give credentials to.

use std::path::Path;
use std::time::Duration;

use openssl::x509::X509;
use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig, TlsProvider};

use crate::{Identity, read_certificates};

const TIMEOUT: Duration = Duration::from_secs(10);

fn converted(certificates: &[X509]) -> Vec<Certificate<'static>> {
    certificates
        .iter()
        .flat_map(|one| one.to_der())
        .map(|der| Certificate::from_der(&der).to_owned())
        .collect()
}

/// It trusts `ca` in place of the system's CAs. Any status is an answer.
pub fn agent(ca: Option<&Path>, identity: Option<Identity>) -> Result<Agent, String> {
    let roots = ca.map(read_certificates).transpose()?;
    let present = |Identity { chain, key }| {
        // ureq takes every key for PKCS #8.
        let pem = key.private_key_to_pem_pkcs8().map_err(|error| error.to_string())?;
        let key = PrivateKey::from_pem(&pem).map_err(|error| error.to_string())?;
        Ok::<_, String>(ClientCert::new_with_certs(&converted(&chain), key))
    };
    let tls = TlsConfig::builder()
        .provider(TlsProvider::NativeTls)
        .root_certs(
            roots.map_or(RootCerts::PlatformVerifier, |roots| RootCerts::new_with_certs(&converted(&roots))),
        )
        .client_cert(identity.map(present).transpose()?);
    // A redirect or a proxy would take the credentials to a host that the config does not name.
    let config = Agent::config_builder().tls_config(tls.build()).max_redirects(0).proxy(None);
    Ok(config.http_status_as_error(false).timeout_global(Some(TIMEOUT)).build().into())
}
