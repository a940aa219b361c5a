//! Where passwords, tokens and client certificates come from. Each is fetched when a connection needs it, so rotating one
//! takes no restart. No error here quotes one.

pub mod aws;
mod aws_keys;
mod https;
mod oidc;
mod pem;
mod secret_source;
mod tokens;
mod unavailable;

pub use https::agent;
pub use oidc::Oidc;
pub use pem::{Identity, read_certificates};
pub use secret_source::SecretSource;
pub use tokens::{Issuer, Token, Tokens};
pub use unavailable::Unavailable;
