//! What `--listen` serves.

mod api;
mod commands;
mod connections;
mod guard;
mod metrics;
mod refusal;
mod tls;
mod verify;

use std::net::SocketAddr;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Router, middleware};
use tailrace_model::{Code, Error, Result};
use tailrace_runtime::{Phase, Status};

use crate::handle::{PipelineHandle, Pipelines};

pub(crate) use guard::Token;
pub(crate) use tls::Certificate;

/// A file of the page: its path, its type and its text.
macro_rules! page_file {
    ($name:literal, $kind:expr) => {
        (concat!("/", $name), $kind, include_str!(concat!("page/", $name)))
    };
}

const SCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE: [(&str, &str, &str); 12] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    page_file!("style.css", "text/css; charset=utf-8"),
    page_file!("icon.svg", "image/svg+xml"),
    page_file!("api.js", SCRIPT),
    page_file!("app.js", SCRIPT),
    page_file!("commands.js", SCRIPT),
    page_file!("draw.js", SCRIPT),
    page_file!("notices.js", SCRIPT),
    page_file!("overview.js", SCRIPT),
    page_file!("tables.js", SCRIPT),
    page_file!("token.js", SCRIPT),
    page_file!("verify.js", SCRIPT),
];

/// Binds the address, and serves it for as long as the runtime lasts.
pub(crate) async fn serve(
    address: SocketAddr,
    token: Token,
    certificate: Option<Certificate>,
    pipelines: Pipelines,
) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(address).await.map_err(|error| {
        Error::new(Code::Config, format!("cannot listen on {address}"))
            .cause(error)
            .fix("give `--listen` a free port")
    })?;
    let scheme = if certificate.is_some() { "https" } else { "http" };
    tracing::info!("serving {scheme}://{}", listener.local_addr().unwrap_or(address));
    let guard = guard::Guard { token, is_loopback: address.ip().is_loopback() };
    let metrics = async |State(pipelines): State<Pipelines>| {
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics::render(&pipelines))
    };
    let api = api::routes().merge(commands::routes()).merge(verify::routes());
    let routes = Router::new()
        .nest("/api/v1", api.layer(middleware::from_fn_with_state(guard, guard::admit)))
        .route("/livez", get(liveness))
        .route("/metrics", get(metrics))
        .route("/healthz", get(|pipelines| probe(pipelines, Status::is_healthy)))
        .route(
            "/readyz",
            get(|pipelines| {
                probe(pipelines, |status| status.is_healthy() && status.phase != Phase::Starting)
            }),
        );
    let routes = PAGE.into_iter().fold(routes, |routes, (path, kind, text)| {
        routes.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    });
    let routes = routes.layer(middleware::map_response(guard::confine)).with_state(pipelines);
    tokio::spawn(connections::accept(listener, routes, certificate));
    Ok(())
}

async fn probe(State(pipelines): State<Pipelines>, passes: fn(&Status) -> bool) -> (StatusCode, String) {
    let complaint = |PipelineHandle { name, monitor, .. }: &PipelineHandle| {
        let status = Some(monitor.status()).filter(|status| !passes(status))?;
        let state = if status.stalled { "stalled".to_owned() } else { status.phase.as_str().to_owned() };
        Some(format!("{name}: {state}\n"))
    };
    match pipelines.iter().filter_map(complaint).collect::<String>() {
        complaints if complaints.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
        complaints => (StatusCode::SERVICE_UNAVAILABLE, complaints),
    }
}

/// Fails once a restart can cost nothing and may help: a pipeline has failed for good, and this process runs no other.
async fn liveness(State(pipelines): State<Pipelines>) -> (StatusCode, String) {
    let is_idle = |handle: &PipelineHandle| {
        handle
            .monitor
            .with_status(|status| matches!(status.phase, Phase::Failed | Phase::Standby | Phase::Stopped))
    };
    match pipelines.iter().all(is_idle) {
        true => probe(State(pipelines), |status| status.phase != Phase::Failed).await,
        false => probe(State(pipelines), |_| true).await,
    }
}
