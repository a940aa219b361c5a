//! Finds AWS credentials where AWS's own tools look: the environment, profiles, a web identity, a container's or an instance's role.

use std::process::Command;
use std::sync::{Mutex, PoisonError};

use aws_credential_types::Credentials;
use bytes::Bytes;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use reqsign_aws_core::{Credential, DefaultCredentialProvider};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, ProvideCredential, Result,
    SigningCredential,
};
use tailrace_model::Stop;
use ureq::http::{Request, Response};

use crate::{Unavailable, agent, secret_source};

/// A role's, which take a request to get. Keys that don't expire are looked up each time.
static TEMPORARY: Mutex<Option<Credential>> = Mutex::new(None);

pub(crate) fn find() -> std::result::Result<Credentials, Unavailable> {
    let mut kept = TEMPORARY.lock().unwrap_or_else(PoisonError::into_inner);
    let found = kept.take().filter(Credential::is_valid).map_or_else(look_up, Ok)?;
    *kept = found.expires_in.map(|_| found.clone());
    let expiry = found.expires_in.map(|time| time.as_system_time());
    Ok(Credentials::new(found.access_key_id, found.secret_access_key, found.session_token, expiry, "found"))
}

fn look_up() -> std::result::Result<Credential, Unavailable> {
    let context = Context::new().with_env(OsEnv).with_file_read(Blocking).with_http_send(Blocking);
    let context = context.with_command_execute(Blocking).with_crypto(Blocking);
    match futures_executor::block_on(DefaultCredentialProvider::new().provide_credential(&context)) {
        Ok(Some(found)) => Ok(found),
        Ok(None) => Err("there are none in the environment, in a profile, or for a role".to_owned()),
        // Its context may quote an answer.
        Err(error) => Err(format!("`aws sts get-caller-identity` may show why ({:?})", error.kind())),
    }
    .map_err(|reason| Unavailable::Refused(format!("no AWS credentials are found: {reason}")))
}

/// What the search needs of the system.
#[derive(Debug)]
struct Blocking;

fn failed(error: impl ToString) -> Error {
    Error::unexpected(error.to_string())
}

impl FileRead for Blocking {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        std::fs::read(path).map_err(|error| Error::unexpected("cannot read a file").with_source(error))
    }
}

impl HttpSend for Blocking {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let answer = agent(None, None).map_err(failed)?.run(request.map(Vec::from)).map_err(failed)?;
        let (head, mut body) = answer.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec().map_err(failed)?.into()))
    }
}

impl CommandExecute for Blocking {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        arguments: &'a [&'a str],
    ) -> Result<CommandOutput> {
        let text =
            secret_source::output(Command::new(program).args(arguments), &Stop::default()).map_err(failed)?;
        Ok(CommandOutput { status: 0, stdout: text.into(), stderr: Vec::new() })
    }
}

fn hmac<const N: usize>(digest: MessageDigest, key: &[u8], input: &[u8]) -> Result<[u8; N]> {
    let mut code = [0; N];
    let signed = PKey::hmac(key).and_then(|key| Signer::new(digest, &key)?.sign_oneshot(&mut code, input));
    signed.map(|_| code).map_err(failed)
}

impl CryptoProvider for Blocking {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        Ok(openssl::sha::sha1(input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        Ok(openssl::sha::sha256(input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        hmac(MessageDigest::sha1(), key, input)
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        hmac(MessageDigest::sha256(), key, input)
    }
}
