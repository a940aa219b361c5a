//! The certificate that `--listen` presents.

use std::path::PathBuf;

use openssl::ssl::{Ssl, SslAcceptor, SslMethod};
use tailrace_login::Identity;
use tailrace_model::{Code, Error, Result};

pub(crate) struct Certificate {
    files: (PathBuf, Option<PathBuf>),
    /// It serves while the two files are being replaced.
    last: SslAcceptor,
}

fn read((certificate, key): &(PathBuf, Option<PathBuf>)) -> Result<SslAcceptor, String> {
    let identity = Identity::read(certificate, key.as_deref())?;
    let acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server());
    let acceptor =
        acceptor.and_then(|mut acceptor| identity.present(&mut acceptor).map(|()| acceptor.build()));
    acceptor.map_err(|error| error.to_string())
}

impl Certificate {
    pub fn new(certificate: PathBuf, key: Option<PathBuf>) -> Result<Self> {
        let files = (certificate, key);
        let last = read(&files).map_err(|cause| {
            Error::new(Code::Config, "the HTTP certificate cannot be used")
                .cause(cause)
                .fix("give `--tls-cert` and `--tls-key` files in PEM")
        })?;
        Ok(Self { files, last })
    }

    /// With the certificate that the files have now.
    pub(super) fn session(&mut self) -> Option<Ssl> {
        if let Ok(now) = read(&self.files) {
            self.last = now;
        }
        Ssl::new(self.last.context()).ok()
    }
}
