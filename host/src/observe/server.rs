//! The HTTP side of `--listen`. It has no authentication, so it only reads.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use super::{Observed, metrics};
use crate::model::text::{one_line, quoted};

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const CONNECTION_TIME: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Opens the port. `:PORT` means every address, IPv6 too where the machine has it.
pub async fn bind(addr: &str) -> Result<TcpListener> {
    let bound = match addr.strip_prefix(':').and_then(|port| port.parse().ok()) {
        Some(port) => {
            let everywhere: [SocketAddr; 2] = [
                (Ipv6Addr::UNSPECIFIED, port).into(),
                (Ipv4Addr::UNSPECIFIED, port).into(),
            ];
            TcpListener::bind(everywhere.as_slice()).await
        }
        None => TcpListener::bind(addr).await,
    };
    bound.with_context(|| {
        format!(
            "cannot listen on {} (--listen takes a free address such as :8080 or 127.0.0.1:8080)",
            quoted(addr)
        )
    })
}

/// Answers on `listener` until the future is dropped.
pub async fn serve(listener: TcpListener, observed: Arc<dyn Observed>) {
    if let Ok(addr) = listener.local_addr() {
        tracing::info!("probes and metrics are at http://{addr}/");
    }
    let mut open: Vec<AbortOnDropHandle<()>> = Vec::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                open.retain(|connection| !connection.is_finished());
                // The oldest gives way, so that idle connections cannot starve the kubelet's probes.
                if open.len() == MAX_CONNECTIONS {
                    drop(open.remove(0));
                }
                open.push(AbortOnDropHandle::new(answer_one(stream, observed.clone())));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection on the --listen port: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

fn answer_one(stream: TcpStream, observed: Arc<dyn Observed>) -> JoinHandle<()> {
    let service = service_fn(move |request| {
        let response = answer(request.method(), request.uri().path(), &*observed);
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    tokio::spawn(async move {
        // A client that is slow or leaves early is its own problem.
        tokio::time::timeout(CONNECTION_TIME, connection).await.ok();
    })
}

fn answer(method: &Method, path: &str, observed: &dyn Observed) -> Response<String> {
    if method != Method::GET && method != Method::HEAD {
        let refusal = plain(StatusCode::METHOD_NOT_ALLOWED, "this port is read-only");
        return with_header(refusal, ALLOW, "GET, HEAD");
    }
    match path {
        "/healthz" => plain(StatusCode::OK, "ok"),
        "/readyz" => match observed.not_ready().as_slice() {
            [] => plain(StatusCode::OK, "ok"),
            reasons => {
                let reasons: Vec<_> = reasons.iter().map(|reason| one_line(reason)).collect();
                plain(StatusCode::SERVICE_UNAVAILABLE, &reasons.join("\n"))
            }
        },
        "/metrics" => match metrics::render(&observed.drivers()) {
            Ok(text) => with_header(Response::new(text), CONTENT_TYPE, OPEN_METRICS),
            Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        },
        _ => plain(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics"),
    }
}

fn plain(status: StatusCode, text: &str) -> Response<String> {
    let mut response = Response::new(format!("{text}\n"));
    *response.status_mut() = status;
    with_header(response, CONTENT_TYPE, "text/plain; charset=utf-8")
}

fn with_header(
    mut response: Response<String>,
    name: http::HeaderName,
    value: &'static str,
) -> Response<String> {
    let value = HeaderValue::from_static(value);
    response.headers_mut().insert(name, value);
    response
}
