//! One HTTP request to a helper, on a connection of its own.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use cap_std::fs::FileTypeExt;
use http::{Request, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_util::rt::TokioIo;
use serde::de::IgnoredAny;
use serde_json::Value;
use socket2::{Domain, SockAddr, Socket, Type};

use super::CallError;
use crate::guest::capabilities::files::{FileError, Place};
use crate::model::text::{clipped, one_line};
use crate::model::{Limits, format_size};
use crate::os::sync::block_within;

const MAX_REFUSAL_BYTES: usize = 1024;

/// A connection on which nothing has been sent yet.
pub struct Connection {
    socket: Socket,
    opened: Instant,
    time_limit: Duration,
}

/// Connects to the socket at `place`. The time limit covers the answer too.
pub fn connect(place: &Place, time_limit: Duration) -> Result<Connection, CallError> {
    let opened = Instant::now();
    let handle = place.handle().map_err(|error| match error {
        FileError::NotFound => CallError::Unavailable(
            "the socket does not exist; start the helper, and share its socket's folder with the wasdra pod".into(),
        ),
        error => CallError::Other(error.into()),
    })?;
    if !place
        .metadata()
        .is_ok_and(|found| found.file_type().is_socket())
    {
        return Err(CallError::Unavailable("it is not a socket".into()));
    }
    let connect = || -> io::Result<Socket> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // This bounds the wait for room in the helper's queue. Zero would mean no limit.
        socket.set_write_timeout(Some(time_limit.max(Duration::from_millis(1))))?;
        // By its handle, so that the socket that was judged is the one that is reached.
        socket.connect(&SockAddr::unix(format!(
            "/proc/self/fd/{}",
            handle.as_raw_fd()
        ))?)?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    };
    let socket = connect().map_err(|error| match error.kind() {
        ErrorKind::ConnectionRefused => CallError::Unavailable(error.to_string()),
        ErrorKind::WouldBlock => CallError::Unavailable("its queue stays full".into()),
        _ => CallError::Other(anyhow!(error).context("cannot connect")),
    })?;
    Ok(Connection {
        socket,
        opened,
        time_limit,
    })
}

impl Connection {
    /// Sends the request, and gives the JSON text of a successful answer.
    pub fn post(self, method: &str, request: &Value, limits: &Limits) -> Result<String, CallError> {
        let time_left = self.time_limit.saturating_sub(self.opened.elapsed());
        let answer = block_within(time_left, exchange(self.socket, method, request, limits))?;
        let (status, body) = answer.ok_or(CallError::Timeout(self.time_limit))??;
        if !status.is_success() {
            return Err(CallError::Refused {
                status: status.as_u16(),
                message: refusal(&body),
            });
        }
        if body.is_empty() {
            return Ok("null".into());
        }
        let text = String::from_utf8(body.into()).context("its answer is not UTF-8")?;
        serde_json::from_str::<IgnoredAny>(&text).context("its answer is not JSON")?;
        Ok(text)
    }
}

async fn exchange(
    socket: Socket,
    method: &str,
    request: &Value,
    limits: &Limits,
) -> Result<(StatusCode, Bytes)> {
    let stream = TokioIo::new(tokio::net::UnixStream::from_std(socket.into())?);
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        // Some small servers look for `Content-Length` in just this spelling.
        .title_case_headers(true)
        .handshake(stream)
        .await?;
    let request = Request::post(format!("/{method}"))
        .header(header::HOST, "localhost")
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::CONNECTION, "close")
        .body(Full::new(Bytes::from(request.to_string())))?;
    let mut answer = pin!(async {
        let response = sender.send_request(request).await;
        let (head, body) = response.context("it gave no HTTP answer")?.into_parts();
        match Limited::new(body, limits.answer_size).collect().await {
            Ok(body) => anyhow::Ok((head.status, body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => Err(anyhow!(
                "its answer is larger than the limit of {} ({})",
                format_size(limits.answer_size),
                limits.answer_size_setting()
            )),
            Err(error) => Err(anyhow!("its answer broke off: {error}")),
        }
    });
    tokio::select! {
        answer = &mut answer => answer,
        // An error of the connection reaches the answer too.
        _ = connection => answer.await,
    }
}

/// The reason in a failed answer: its `error` field, or else its text.
fn refusal(body: &[u8]) -> String {
    #[derive(serde::Deserialize)]
    struct Refusal {
        error: String,
    }
    let text = match serde_json::from_slice(body) {
        Ok(Refusal { error }) => error,
        Err(_) => String::from_utf8_lossy(body.trim_ascii()).into_owned(),
    };
    one_line(&clipped(&text, MAX_REFUSAL_BYTES))
}
