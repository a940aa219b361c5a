//! Hands credentials to a librdkafka client. Its Rust wrapper asks for a token only while it is polled, which an admin client
//! never is.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rdkafka::ClientContext;
use rdkafka::bindings::*;
use rdkafka::client::Client;

use super::credentials::{Credentials, Proof};

const TICK: Duration = Duration::from_millis(500);

/// It holds for the client's next logins. The error does not quote it.
pub(super) fn give<C: ClientContext>(client: &Client<C>, proof: &Proof) -> Result<(), &'static str> {
    let text = |text: &str| CString::new(text).map_err(|_| "the credentials have a NUL in them");
    let is_taken = match proof {
        Proof::Ticket => true,
        Proof::Password { user, password } => {
            let (user, password) = (text(user)?, text(password.expose())?);
            // SAFETY: the client is alive, both strings are copied, and an error that is returned is ours to free.
            unsafe {
                let error =
                    rd_kafka_sasl_set_credentials(client.native_ptr(), user.as_ptr(), password.as_ptr());
                (!error.is_null()).then(|| rd_kafka_error_destroy(error)).is_none()
            }
        }
        Proof::Bearer { token, extensions } => {
            let words = extensions.iter().flat_map(|(name, value)| [text(name), text(value)]);
            let words: Vec<_> = words.collect::<Result<_, _>>()?;
            let mut pointers = Vec::from_iter(words.iter().map(|word| word.as_ptr()));
            let expires = token.expires.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
            let (token, mut reason) = (text(token.text.expose())?, [0; 256]);
            // SAFETY: the client is alive, the strings are copied, and each length is that of its array.
            let outcome = unsafe {
                rd_kafka_oauthbearer_set_token(
                    client.native_ptr(),
                    token.as_ptr(),
                    expires,
                    c"tailrace".as_ptr(),
                    pointers.as_mut_ptr(),
                    pointers.len(),
                    reason.as_mut_ptr(),
                    reason.len(),
                )
            };
            outcome == rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
        }
    };
    is_taken.then_some(()).ok_or("librdkafka does not take the token, or `sasl.oauthbearer.extensions`")
}

/// Gives a client each new proof for as long as it lives. If none can be had, a broker will refuse the old one in time, and
/// the next client reports why.
pub(super) fn keep_fresh<T: Send + Sync + 'static, C: ClientContext + 'static>(
    owner: &Arc<T>,
    client: fn(&T) -> &Client<C>,
    credentials: Arc<Credentials>,
    mut last: Proof,
) -> std::io::Result<()> {
    let owner = Arc::downgrade(owner);
    let refresh = move || {
        while owner.strong_count() > 0 {
            if let Some(proof) = credentials.proof().ok().filter(|proof| *proof != last)
                && let Some(owner) = owner.upgrade()
            {
                _ = give(client(&owner), &proof);
                last = proof;
            }
            std::thread::sleep(TICK);
        }
    };
    std::thread::Builder::new().name("kafka-login".to_owned()).spawn(refresh).map(drop)
}
