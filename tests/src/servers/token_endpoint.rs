//! An OAuth server on loopback, which gives unsigned tokens for a client's credentials.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::json;

use crate::Result;
use crate::process::free_port;

/// Its one client is `client`.
#[derive(Clone)]
pub struct TokenEndpoint {
    pub url: String,
    pub secret: Arc<Mutex<&'static str>>,
    pub issued: Arc<AtomicU32>,
    seconds: u64,
}

impl TokenEndpoint {
    /// Each token begins so.
    pub const START: &str = "eyJhbGciOiJub25lIn0.";

    /// Its tokens last this long.
    pub fn start(secret: &'static str, seconds: u64) -> Result<Self> {
        let port = free_port();
        let listener = TcpListener::bind(("127.0.0.1", port))?;
        let own = Self {
            url: format!("http://127.0.0.1:{port}/token"),
            secret: Arc::new(secret.into()),
            issued: Arc::default(),
            seconds,
        };
        let server = own.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|socket| drop(server.serve(socket)))
        });
        Ok(own)
    }

    fn serve(&self, socket: TcpStream) -> Result<()> {
        let (mut client, mut head) = (BufReader::new(socket), String::new());
        while client.read_line(&mut head)? > 2 {}
        let mut form = vec![
            0;
            head.lines()
                .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
                .unwrap_or(0)
        ];
        client.read_exact(&mut form)?;
        let account = BASE64_STANDARD.encode(format!("client:{}", self.secret.lock().unwrap()));
        let (status, body) = if head.contains(&format!("Basic {account}\r\n"))
            && form.starts_with(b"grant_type=client_credentials")
        {
            let now = UNIX_EPOCH.elapsed()?.as_secs();
            let claims = json!({"sub": "tailrace", "iat": now, "exp": now + self.seconds, "jti": self.issued.fetch_add(1, Relaxed)});
            let token = format!("{}{}.", Self::START, BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
            (200, json!({"access_token": token, "expires_in": self.seconds}).to_string())
        } else {
            (401, json!({"error": "invalid_client", "error_description": head}).to_string())
        };
        Ok(write!(
            client.get_mut(),
            "HTTP/1.1 {status} Done\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )?)
    }
}
