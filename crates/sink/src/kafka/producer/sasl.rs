//! The client's side of SASL: PLAIN (RFC 4616) and SCRAM (RFC 5802). Kafka hashes a password as it is, without the
//! normalisation that general SASL libraries apply.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use openssl::error::ErrorStack;
use openssl::hash::{MessageDigest, hash};
use openssl::pkey::PKey;
use openssl::sign::Signer;
use tailrace_model::Secret;

use super::properties::{Properties, unusable};

/// Kafka stores no password with fewer. With more, a login would take seconds.
const ITERATIONS: std::ops::RangeInclusive<usize> = 4096..=1_000_000;

pub(super) struct Login {
    pub mechanism: String,
    /// `None` for PLAIN.
    digest: Option<MessageDigest>,
    user: String,
    password: Secret,
}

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

impl Login {
    pub fn new(properties: &Properties) -> tailrace_model::Result<Self> {
        let text = |key| properties.get(key).unwrap_or_default();
        let mechanism = text("sasl.mechanisms");
        let digest = match mechanism.as_str() {
            "PLAIN" => None,
            "SCRAM-SHA-256" => Some(MessageDigest::sha256()),
            "SCRAM-SHA-512" => Some(MessageDigest::sha512()),
            _ => return Err(unusable("`sasl.mechanism` must be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")),
        };
        Ok(Self {
            mechanism,
            digest,
            user: text("sasl.username"),
            password: Secret::new(text("sasl.password")),
        })
    }

    /// `exchange` sends a message, and returns the broker's. `nonce` is random, and has no comma.
    pub fn run<E>(
        &self,
        nonce: &str,
        mut exchange: impl FnMut(String) -> Result<String, E>,
    ) -> Result<(), Refusal<E>> {
        let mut exchange = |message| exchange(message).map_err(Refusal::Exchange);
        let password = self.password.expose();
        let Some(digest) = self.digest else {
            return exchange(format!("\0{}\0{password}", self.user)).map(drop);
        };
        let first = format!("n={},r={nonce}", self.user.replace('=', "=3D").replace(',', "=2C"));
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
        let (digest, password) = (Some(MessageDigest::sha256()), Secret::new("pencil".to_owned()));
        let login = Login { mechanism: String::new(), digest, user: "user".to_owned(), password };
        let run = |nonces: &str, signature: &str| {
            let mut answers =
                vec![format!("v={signature}"), format!("r={nonces},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096")];
            let mut last = String::new();
            let outcome = login.run("rOprNGfwEbeRWgbNEkqO", |message| {
                last = message;
                answers.pop().ok_or(())
            });
            outcome.ok().map(|()| last)
        };
        let nonces = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let signature = "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";
        assert!(run(nonces, signature).unwrap().ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        assert_eq!([run(nonces, "AAAA"), run("another", signature)], [None, None]);
    }
}
