//! HTTP, and the mishaps that a test has arranged.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;

use super::routes::{self, Answer};
use super::{Seen, Shared};

pub fn spawn(state: Shared, stop: CancellationToken) -> SocketAddr {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().unwrap();
        runtime.block_on(stop.run_until_cancelled(accept(listener, state)));
    });
    address
}

async fn accept(listener: TcpListener, state: Shared) {
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    for connection in 0.. {
        let Ok((stream, _)) = listener.accept().await else {
            continue;
        };
        stream.set_nodelay(true).ok();
        let (online, state) = (state.lock().online.clone(), state.clone());
        let service = service_fn(move |request| respond(state.clone(), connection, request));
        let serving = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        let serving = serving.with_upgrades();
        tokio::spawn(online.run_until_cancelled_owned(serving));
    }
}

async fn respond(
    state: Shared,
    connection: usize,
    request: Request<Incoming>,
) -> hyper::Result<Response<BoxBody<Bytes, Infallible>>> {
    if request.uri().path().ends_with("/exec") {
        return Ok(super::exec::respond(&state, request));
    }
    let (head, body) = request.into_parts();
    let body = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
    let seen = Seen {
        method: head.method.to_string(),
        path: head.uri.path().into(),
        query: head.uri.query().unwrap_or_default().into(),
        connection,
    };
    let (delay, answer) = {
        let mut state = state.lock();
        state.seen.push(seen.clone());
        let mut mishaps = state.mishaps.iter_mut();
        let mishap = mishaps.find(|m| m.times > 0 && seen.matches(&m.method, &m.part));
        let (delay, status) = mishap.map_or((Duration::ZERO, None), |mishap| {
            mishap.times -= 1;
            (mishap.delay, mishap.status)
        });
        match status {
            Some(code) => (delay, routes::failure(code, "Injected", "injected failure")),
            None => (delay, routes::answer(&mut state, &seen, body)),
        }
    };
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let response = Response::builder().header("content-type", "application/json");
    let response = match answer {
        Answer::Json(code, json) => response
            .status(code)
            .body(Full::from(json.to_string()).boxed()),
        Answer::Watch(events) => {
            let lines = UnboundedReceiverStream::new(events)
                .map(|event| Ok(Frame::data(Bytes::from(format!("{event}\n")))));
            response.body(StreamBody::new(lines).boxed())
        }
    };
    Ok(response.unwrap())
}
