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

use super::problems::Problems;
use super::{Observed, metrics};
use crate::model::text::{one_line, quoted};
use crate::os::tasks::{self, Task};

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
pub async fn serve(listener: TcpListener, observed: Arc<dyn Observed>, problems: Problems) {
    if let Ok(addr) = listener.local_addr() {
        tracing::info!("probes and metrics are at http://{addr}/");
    }
    let mut open: Vec<Task> = Vec::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                open.retain(|connection| !connection.is_finished());
                // The oldest gives way, so that idle connections cannot starve the kubelet's probes.
                if open.len() == MAX_CONNECTIONS {
                    drop(open.remove(0));
                }
                open.push(answer_one(stream, observed.clone(), problems.clone()));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection on the --listen port: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

fn answer_one(stream: TcpStream, observed: Arc<dyn Observed>, problems: Problems) -> Task {
    let service = service_fn(move |request| {
        let response = answer(
            request.method(),
            request.uri().path(),
            &*observed,
            &problems,
        );
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    tasks::spawn("probe connection", async move {
        // A client that is slow or leaves early is its own problem.
        tokio::time::timeout(CONNECTION_TIME, connection).await.ok();
    })
}

fn answer(
    method: &Method,
    path: &str,
    observed: &dyn Observed,
    problems: &Problems,
) -> Response<String> {
    if method != Method::GET && method != Method::HEAD {
        let refusal = plain(StatusCode::METHOD_NOT_ALLOWED, "this port is read-only");
        return with_header(refusal, ALLOW, "GET, HEAD");
    }
    match path {
        "/healthz" => {
            let dead = tasks::dead().into_iter();
            let dead = dead.map(|task| format!("the background task \"{task}\" died"));
            probe_answer(dead.chain(problems.fatal()).collect())
        }
        "/readyz" => probe_answer(observed.not_ready()),
        "/metrics" => {
            let mut all = observed.node_problems();
            all.push(problems.clone());
            match metrics::render(&observed.drivers(), &all) {
                Ok(text) => with_header(Response::new(text), CONTENT_TYPE, OPEN_METRICS),
                Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
            }
        }
        _ => plain(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics"),
    }
}

/// A probe passes unless there are reasons against it.
fn probe_answer(reasons: Vec<String>) -> Response<String> {
    if reasons.is_empty() {
        return plain(StatusCode::OK, "ok");
    }
    let lines: Vec<_> = reasons.iter().map(|reason| one_line(reason)).collect();
    plain(StatusCode::SERVICE_UNAVAILABLE, &lines.join("\n"))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::DriverGauges;

    struct NoDrivers;

    impl Observed for NoDrivers {
        fn not_ready(&self) -> Vec<String> {
            Vec::new()
        }

        fn drivers(&self) -> Vec<DriverGauges> {
            Vec::new()
        }
    }

    #[tokio::test]
    async fn liveness_fails_for_a_dead_task_and_while_a_fatal_problem_is_open() {
        let problems = Problems::default();
        let healthz = || answer(&Method::GET, "/healthz", &NoDrivers, &problems);
        problems.report("Passing", "", "mends itself");
        problems.report_fatal("Lasting", "", "needs a restart");
        assert!(healthz().body().contains("needs a restart"));
        problems.clear("Lasting", "");

        let doomed = tasks::spawn("doomed", async { panic!("on purpose") });
        doomed.await.unwrap();
        let (head, body) = healthz().into_parts();
        assert_eq!(head.status, StatusCode::SERVICE_UNAVAILABLE);
        assert!(body.contains("doomed") && !body.contains("restart") && !body.contains("mends"));
    }
}
