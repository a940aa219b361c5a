//! Bearer tokens, each kept for most of its life.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use tailrace_model::Secret;

use crate::{Oidc, SecretSource, Unavailable, aws};

/// For a token that does not say, and the most that one is kept.
const USUAL_LIFE: Duration = Duration::from_secs(300);
const LONGEST_LIFE: Duration = Duration::from_secs(86_400);
/// How long a token stays in use after a failure to renew it, before the next try.
const REST: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub enum Issuer {
    Oidc(Oidc),
    /// Another program keeps a token in it.
    File(PathBuf),
    /// Amazon MSK's IAM login, in this region.
    Msk(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub text: Secret,
    pub expires: SystemTime,
}

/// Clones share their token.
#[derive(Clone, Debug)]
pub struct Tokens {
    issuer: Issuer,
    /// With the time at which it is to be renewed.
    kept: Arc<Mutex<Option<(Token, SystemTime)>>>,
}

/// What is left of a JSON Web Token's life.
fn claimed_life(token: &Secret) -> Option<Duration> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.expose().split('.').nth(1)?).ok()?;
    let seconds = serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_f64()?;
    Some(Duration::try_from_secs_f64(seconds).ok()?.saturating_sub(UNIX_EPOCH.elapsed().ok()?))
}

impl Issuer {
    /// A token, and when to ask for the next.
    fn issue(&self) -> Result<(Token, SystemTime), Unavailable> {
        let now = SystemTime::now();
        let (text, stated) = match self {
            Self::Oidc(oidc) => oidc.fetch()?,
            Self::File(path) => (Secret::new(SecretSource::File(path.clone()).read()?.expose().trim()), None),
            Self::Msk(region) => aws::msk_token(region).map(|(token, life)| (token, Some(life)))?,
        };
        // It goes into a header, or between SASL's separators.
        if text.expose().is_empty() || !text.expose().bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Unavailable::Refused(
                "the token is empty, or has characters that no token has".to_owned(),
            ));
        }
        let life =
            stated.into_iter().chain(claimed_life(&text)).min().unwrap_or(USUAL_LIFE).min(LONGEST_LIFE);
        if life.is_zero() {
            return Err(Unavailable::Refused("the token has expired".to_owned()));
        }
        let kept_for = if matches!(self, Self::File(_)) { Duration::ZERO } else { life / 2 };
        Ok((Token { text, expires: now + life }, now + kept_for))
    }
}

impl Tokens {
    pub fn new(issuer: Issuer) -> Self {
        Self { issuer, kept: Arc::default() }
    }

    /// While no new one can be had, the last serves until it expires.
    pub fn get(&self) -> Result<Token, Unavailable> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let renewed = match &*kept {
            Some((token, renewal)) if SystemTime::now() < *renewal => return Ok(token.clone()),
            _ => self.issuer.issue(),
        };
        let next = renewed.or_else(|reason| {
            match kept.take().filter(|(token, _)| token.expires > SystemTime::now()) {
                Some((token, _)) => {
                    tracing::warn!("going on with the last token: {reason}");
                    let renewal = token.expires.min(SystemTime::now() + REST);
                    Ok((token, renewal))
                }
                None => Err(reason),
            }
        })?;
        Ok(kept.insert(next).0.clone())
    }

    /// Call it when a server has refused the token.
    pub fn forget(&self) {
        *self.kept.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
