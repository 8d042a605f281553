//! The webhook's HTTPS port. It has no authentication, since it only gives opinions.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::review::Review;
use super::{Certificate, Validators};
use crate::model::text::one_line;
use crate::os::sync::blocking;
use crate::os::tasks::{self, Task};

const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 16 << 10;
/// A review holds an object and its old version, of up to 3 MiB each.
const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_REVIEWS_AT_ONCE: usize = 32;
/// For the TLS handshake, for a request's body, and for the reviews in flight at a shutdown.
const PATIENCE: Duration = Duration::from_secs(10);

struct Webhook {
    validators: watch::Receiver<Arc<Validators>>,
    reviews: Semaphore,
    stop: CancellationToken,
}

/// Answers on `listener` until `stop`, and then finishes the reviews in flight.
pub async fn serve(
    listener: TcpListener,
    certificate: &Certificate,
    validators: watch::Receiver<Arc<Validators>>,
    stop: &CancellationToken,
) {
    let webhook = Arc::new(Webhook {
        validators,
        reviews: Semaphore::new(MAX_REVIEWS_AT_ONCE),
        stop: stop.clone(),
    });
    let mut open: Vec<Task> = Vec::new();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => {
                open.retain(|connection| !connection.is_finished());
                // The oldest gives way, so that idle connections cannot shut the API server out.
                if open.len() == MAX_CONNECTIONS {
                    drop(open.remove(0));
                }
                let connection = webhook.clone().converse(certificate.acceptor(), stream);
                open.push(tasks::spawn("webhook connection", connection));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
    drop(listener);
    timeout(PATIENCE, join_all(open)).await.ok();
}

impl Webhook {
    /// A client that is slow, leaves early or speaks no TLS is its own problem.
    async fn converse(self: Arc<Self>, tls: TlsAcceptor, stream: TcpStream) {
        stream.set_nodelay(true).ok();
        let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await else {
            return;
        };
        let stop = self.stop.clone();
        let service = service_fn(move |request| {
            let webhook = self.clone();
            async move { Ok::<_, Infallible>(webhook.answer(request).await) }
        });
        let connection = http1::Builder::new()
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = pin!(connection);
        if stop
            .run_until_cancelled(connection.as_mut())
            .await
            .is_none()
        {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<String> {
        let (head, body) = request.into_parts();
        match (head.method, head.uri.path()) {
            (Method::POST, "/validate") => self.review(body).await,
            (Method::GET, "/healthz" | "/readyz") => plain(StatusCode::OK, "ok"),
            _ => plain(StatusCode::NOT_FOUND, "try POST /validate or GET /healthz"),
        }
    }

    async fn review(&self, body: Incoming) -> Response<String> {
        let _turn = self.reviews.acquire().await;
        let review = match read(body).await {
            Ok(review) => review,
            Err(error) => return plain(StatusCode::BAD_REQUEST, &format!("{error:#}")),
        };
        let validators = self.validators.borrow().clone();
        match review.answer(&validators).await {
            Ok(answer) => typed(answer.to_string(), "application/json"),
            Err(error) => {
                tracing::warn!("cannot judge {error:#}");
                plain(StatusCode::INTERNAL_SERVER_ERROR, &format!("{error:#}"))
            }
        }
    }
}

async fn read(body: Incoming) -> Result<Review> {
    let body = timeout(PATIENCE, Limited::new(body, MAX_BODY_BYTES).collect()).await;
    let body = (body.context("the body did not arrive in time")?)
        .map_err(|error| anyhow!("cannot read a body of at most 8 MiB: {error}"))?;
    blocking(move || Review::parse(&body.to_bytes())).await
}

fn plain(status: StatusCode, text: &str) -> Response<String> {
    let mut response = typed(one_line(text) + "\n", "text/plain; charset=utf-8");
    *response.status_mut() = status;
    response
}

fn typed(body: String, kind: &'static str) -> Response<String> {
    let mut response = Response::new(body);
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
