//! Keeps a key that a rule hides out of the checkpoint, where it would say how far a snapshot has got.

use openssl::sha::sha256;
use openssl::symm::{Cipher, decrypt_aead, encrypt_aead};
use tailrace_model::{Code, Error, Key, Result, Secret};

const NONCE: usize = 12;
const TAG: usize = 16;

fn cipher_key(secret: &Secret) -> [u8; 32] {
    sha256(format!("tailrace snapshot progress {}", secret.expose()).as_bytes())
}

/// AES-256-GCM: the nonce, the tag, and the key's JSON.
pub(super) fn encrypt_progress(key: &Key, secret: &Secret) -> Result<Vec<u8>> {
    let mut nonce = [0; NONCE];
    let mut tag = [0; TAG];
    let text = serde_json::to_vec(key).unwrap_or_default();
    openssl::rand::rand_bytes(&mut nonce)
        .and_then(|()| {
            encrypt_aead(Cipher::aes_256_gcm(), &cipher_key(secret), Some(&nonce), &[], &text, &mut tag)
        })
        .map(|body| [&nonce[..], &tag, &body].concat())
        .map_err(|error| Error::new(Code::Internal, "cannot encrypt a snapshot's progress").cause(error))
}

pub(super) fn decrypt_progress(stored: &[u8], secret: &Secret) -> Option<Key> {
    let (nonce, rest) = stored.split_at_checked(NONCE)?;
    let (tag, body) = rest.split_at_checked(TAG)?;
    let text = decrypt_aead(Cipher::aes_256_gcm(), &cipher_key(secret), Some(nonce), &[], body, tag).ok()?;
    serde_json::from_slice(&text).ok()
}
