//! What `--listen` serves.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tailrace_engine::{Monitor, Phase};
use tailrace_model::{Code, Error, Result};

type Pipelines = Arc<[(String, Monitor)]>;

/// Binds the address, and serves it for as long as the runtime lasts.
pub(crate) async fn serve(address: SocketAddr, pipelines: Pipelines) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(address).await.map_err(|error| {
        Error::new(Code::Config, format!("cannot listen on {address}"))
            .cause(error)
            .fix("give `--listen` a free port")
    })?;
    tracing::info!("serving http://{}", listener.local_addr().unwrap_or(address));
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(|pipelines| probe(pipelines, &[Phase::Retrying, Phase::Failed])))
        .route(
            "/readyz",
            get(|pipelines| probe(pipelines, &[Phase::Starting, Phase::Retrying, Phase::Failed])),
        );
    tokio::spawn(axum::serve(listener, routes.with_state(pipelines)).into_future());
    Ok(())
}

async fn metrics(State(pipelines): State<Pipelines>) -> impl IntoResponse {
    let statuses: Vec<_> =
        pipelines.iter().map(|(name, monitor)| (name.as_str(), monitor.status())).collect();
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], crate::metrics::render(&statuses))
}

async fn probe(State(pipelines): State<Pipelines>, bad: &[Phase]) -> (StatusCode, String) {
    match pipelines.iter().find(|(_, monitor)| bad.contains(&monitor.status().phase)) {
        Some((name, _)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{name} is not publishing\n")),
        None => (StatusCode::OK, "ok\n".to_owned()),
    }
}
