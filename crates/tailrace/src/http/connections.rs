//! Bounds what clients can hold. The pipeline shares the process's files and memory with them.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_openssl::SslStream;

use super::tls::Certificate;

const MOST: usize = 128;
/// A connection carries one request, and has this long for it and its answer.
const LIFETIME: Duration = Duration::from_secs(10);
/// The request line and the headers.
const HEAD_BYTES: usize = 64 << 10;

pub(super) async fn accept(listener: TcpListener, routes: Router, mut certificate: Option<Certificate>) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        // The oldest makes room, so that idle clients can't lock a probe out.
        if open.len() >= MOST
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            drop(oldest.await);
        }
        let (routes, session) = (routes.clone(), certificate.as_mut().map(Certificate::session));
        let served = async move {
            let Some(session) = session else { return serve(socket, routes).await };
            let mut secured = Box::pin(SslStream::new(session?, socket).ok()?);
            secured.as_mut().accept().await.ok()?;
            serve(secured, routes).await
        };
        open.push_back(tokio::spawn(async { drop(tokio::time::timeout(LIFETIME, served).await) }));
    }
}

async fn serve(socket: impl AsyncRead + AsyncWrite + Unpin, routes: Router) -> Option<()> {
    let service = TowerToHyperService::new(routes);
    http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(HEAD_BYTES)
        .serve_connection(TokioIo::new(socket), service)
        .await
        .ok()
}
