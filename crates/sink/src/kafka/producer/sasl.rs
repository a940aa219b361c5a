//! The client's side of SASL: PLAIN (RFC 4616), SCRAM (RFC 5802) and OAUTHBEARER (RFC 7628). Kafka hashes a password as it is,
//! without the normalisation that general SASL libraries apply.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use openssl::error::ErrorStack;
use openssl::hash::{MessageDigest, hash};
use openssl::pkey::PKey;
use openssl::sign::Signer;

use crate::kafka::credentials::Proof;

/// Kafka stores no password with fewer. With more, a login would take seconds.
const ITERATIONS: std::ops::RangeInclusive<usize> = 4096..=1_000_000;

/// Why a login has failed: in the exchange, or by what the broker has sent.
pub(super) enum Refusal<E> {
    Exchange(E),
    Broker(String),
}

impl<E> From<ErrorStack> for Refusal<E> {
    fn from(error: ErrorStack) -> Self {
        Self::Broker(error.to_string())
    }
}

/// Sends a message, and returns the broker's.
pub(super) type Exchange<'a, E> = dyn FnMut(&[u8]) -> Result<Vec<u8>, E> + 'a;

/// `broker` is its Kerberos service and its host.
pub(super) fn log_in<E>(
    mechanism: &str,
    proof: &Proof,
    broker: [&str; 2],
    exchange: &mut Exchange<'_, E>,
) -> Result<(), Refusal<E>> {
    let mut say = |message: String| {
        let answer = exchange(message.as_bytes()).map_err(Refusal::Exchange)?;
        Ok(String::from_utf8_lossy(&answer).into_owned())
    };
    match (proof, mechanism) {
        (Proof::Password { user, password }, "PLAIN") => {
            say(format!("\0{user}\0{}", password.expose())).map(drop)
        }
        (Proof::Password { user, password }, _) => {
            let digest =
                if mechanism.ends_with("256") { MessageDigest::sha256() } else { MessageDigest::sha512() };
            scram(digest, [user, password.expose()], &uuid::Uuid::new_v4().simple().to_string(), say)
        }
        (Proof::Bearer { token, extensions }, _) => {
            let extensions =
                String::from_iter(extensions.iter().map(|(name, value)| format!("{name}={value}\x01")));
            // A broker answers only to refuse, and ends the login once that is acknowledged.
            match say(format!("n,,\x01auth=Bearer {}\x01{extensions}\x01", token.text.expose()))? {
                refusal if refusal.is_empty() => Ok(()),
                refusal => say("\x01".to_owned()).and(Err(Refusal::Broker(refusal))),
            }
        }
        #[cfg(feature = "kerberos")]
        (Proof::Ticket, _) => {
            super::gssapi::log_in(broker, exchange).map_err(Refusal::Exchange)?.map_err(Refusal::Broker)
        }
        #[cfg(not(feature = "kerberos"))]
        (Proof::Ticket, _) => {
            Err(Refusal::Broker(format!("this build has no Kerberos for {}", broker.join("/"))))
        }
    }
}

/// `nonce` is random, and has no comma.
fn scram<E>(
    digest: MessageDigest,
    [user, password]: [&str; 2],
    nonce: &str,
    mut exchange: impl FnMut(String) -> Result<String, Refusal<E>>,
) -> Result<(), Refusal<E>> {
    let first = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
    let challenge = exchange(format!("n,,{first}"))?;
    let (nonces, salt, iterations) = read_challenge(&challenge, nonce)
        .ok_or_else(|| Refusal::Broker("the broker's SCRAM challenge is not valid".to_owned()))?;
    let mut salted = vec![0; digest.size()];
    openssl::pkcs5::pbkdf2_hmac(password.as_bytes(), &salt, iterations, digest, &mut salted)?;
    let hmac = |key: &[u8], text: &str| {
        Signer::new(digest, &*PKey::hmac(key)?)?.sign_oneshot_to_vec(text.as_bytes())
    };
    let last = format!("c=biws,r={nonces}");
    let signed = format!("{first},{challenge},{last}");
    let key = hmac(&salted, "Client Key")?;
    let signature = hmac(&hash(digest, &key)?, &signed)?;
    let proof = Vec::from_iter(key.iter().zip(signature).map(|(a, b)| a ^ b));
    let answer = exchange(format!("{last},p={}", BASE64.encode(proof)))?;
    if attribute(&answer, "v=") != Some(&BASE64.encode(hmac(&hmac(&salted, "Server Key")?, &signed)?)) {
        return Err(Refusal::Broker("the broker has not shown that it knows the password".to_owned()));
    }
    Ok(())
}

fn attribute<'a>(message: &'a str, prefix: &str) -> Option<&'a str> {
    message.split(',').find_map(|part| part.strip_prefix(prefix))
}

/// Both nonces as one, the salt, and the number of iterations.
fn read_challenge<'a>(challenge: &'a str, nonce: &str) -> Option<(&'a str, Vec<u8>, usize)> {
    Some((
        attribute(challenge, "r=").filter(|nonces| nonces.starts_with(nonce))?,
        BASE64.decode(attribute(challenge, "s=")?).ok()?,
        attribute(challenge, "i=")?.parse().ok().filter(|count| ITERATIONS.contains(count))?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of RFC 7677's example.
    #[test]
    fn scram_gives_the_right_proof_and_wants_the_brokers() {
        let run = |nonces: &str, signature: &str| {
            let mut answers =
                vec![format!("v={signature}"), format!("r={nonces},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096")];
            let mut last = String::new();
            let outcome =
                scram(MessageDigest::sha256(), ["user", "pencil"], "rOprNGfwEbeRWgbNEkqO", |message| {
                    last = message;
                    answers.pop().ok_or(Refusal::Exchange(()))
                });
            outcome.ok().map(|()| last)
        };
        let nonces = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let signature = "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";
        assert!(run(nonces, signature).unwrap().ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        assert_eq!([run(nonces, "AAAA"), run("another", signature)], [None, None]);
    }
}
