//! A pod's `exec`, over a WebSocket. The command runs on this machine: the pod's annotations name
//! the `program` that stands for `wasdra`, and the admin `socket` that it finds.

use std::convert::Infallible;
use std::process::Stdio;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use http::{Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_util::io::ReaderStream;

use super::Shared;
use super::routes::decoded;
use super::store::text;

/// The first byte of a message names its stream.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;

pub fn respond(
    state: &Shared,
    mut request: Request<Incoming>,
) -> Response<BoxBody<Bytes, Infallible>> {
    let path: Vec<_> = request.uri().path().split('/').collect();
    let pod = state
        .lock()
        .store
        .get("pods", path[4], path[6])
        .cloned()
        .unwrap_or_default();
    let annotations = &pod["metadata"]["annotations"];
    if annotations["program"].is_null() {
        let status = json!({"kind": "Status", "code": 403, "message": "exec is forbidden"});
        let body = Full::from(status.to_string()).boxed();
        return Response::builder().status(403).body(body).unwrap();
    }
    let query = request.uri().query().unwrap_or_default().split('&');
    let words = query.filter_map(|pair| pair.strip_prefix("command="));
    let mut command = Command::new(text(&annotations["program"]));
    command.args(words.skip(1).map(decoded));
    command.env("WASDRA_ADMIN_SOCKET", text(&annotations["socket"]));
    let accept = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
    tokio::spawn(run(command, hyper::upgrade::on(&mut request)));
    Response::builder()
        .status(101)
        .header("connection", "Upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-accept", accept)
        .header("sec-websocket-protocol", "v5.channel.k8s.io")
        .body(Full::default().boxed())
        .unwrap()
}

/// When the client leaves, the command only loses its input, as under containerd.
async fn run(mut command: Command, upgrade: OnUpgrade) -> anyhow::Result<()> {
    let socket = TokioIo::new(upgrade.await?);
    let (mut to_client, mut from_client) =
        (WebSocketStream::from_raw_socket(socket, Role::Server, None).await).split();
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn()?;
    let mut stdin = child.stdin.take().unwrap();
    tokio::spawn(async move {
        while let Some(Ok(Message::Binary(bytes))) = from_client.next().await {
            if bytes[0] != STDIN || stdin.write_all(&bytes[1..]).await.is_err() {
                break;
            }
        }
    });
    let stdout = ReaderStream::new(child.stdout.take().unwrap()).map(|read| (STDOUT, read));
    let stderr = ReaderStream::new(child.stderr.take().unwrap()).map(|read| (STDERR, read));
    let mut output = futures::stream::select(stdout, stderr);
    let message = |stream: u8, bytes: &[u8]| Message::binary([&[stream], bytes].concat());
    while let Some((stream, read)) = output.next().await {
        to_client.send(message(stream, &read?)).await?;
    }
    let status: Value = match child.wait().await?.code().unwrap_or(137) {
        0 => json!({"status": "Success"}),
        code => json!({"status": "Failure", "message": "command terminated", "details": {
            "causes": [{"reason": "ExitCode", "message": code.to_string()}],
        }}),
    };
    Ok(to_client
        .send(message(STATUS, status.to_string().as_bytes()))
        .await?)
}
