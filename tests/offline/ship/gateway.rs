//! Stands before the reference registry, and demands logins as hosted registries do.
//!
//! Each team has the password `TEAM-password`, and may use the repositories under `TEAM/`. Anyone
//! may pull from `public/`.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::registry::Registry;
use crate::support::host::block_on;

type Answer = Response<Full<Bytes>>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scheme {
    Basic,
    Bearer,
}

/// Where the challenge comes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Challenges {
    Everywhere,
    /// `/v2/` answers 200.
    OnlyForRepositories,
}

pub struct Gateway {
    /// `127.0.0.1:PORT`.
    pub host: String,
    state: Arc<State>,
    _serving: AbortOnDropHandle<()>,
}

struct State {
    host: String,
    upstream: String,
    scheme: Scheme,
    challenges: Challenges,
    users: Mutex<Vec<String>>,
    /// A part of a path, with the status and the body that it gets.
    canned: Mutex<Option<(String, u16, String)>>,
}

impl Gateway {
    pub fn before(registry: &Registry, scheme: Scheme, challenges: Challenges) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let state = Arc::new(State {
            host: host.clone(),
            upstream: registry.host.clone(),
            scheme,
            challenges,
            users: Mutex::default(),
            canned: Mutex::default(),
        });
        let serve = state.clone().serve(listener);
        let [serving] = block_on(async { [tokio::spawn(serve)] });
        Self {
            host,
            state,
            _serving: AbortOnDropHandle::new(serving),
        }
    }

    /// The users whose passwords have arrived since the last call, in order.
    pub fn take_users(&self) -> Vec<String> {
        let mut users = std::mem::take(&mut *self.state.users.lock().unwrap());
        users.dedup();
        users
    }

    /// Answers so from now on, wherever the path holds `part`.
    pub fn answer(&self, part: &str, status: u16, body: &str) {
        *self.state.canned.lock().unwrap() = Some((part.into(), status, body.into()));
    }
}

impl State {
    async fn serve(self: Arc<Self>, listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            let state = self.clone();
            let service = service_fn(move |request| {
                let state = state.clone();
                async move { Ok::<_, Infallible>(state.respond(request).await) }
            });
            let server = hyper::server::conn::http1::Builder::new();
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
        }
    }

    async fn respond(&self, request: Request<Incoming>) -> Answer {
        let path = request.uri().path();
        let header = request.headers().get(AUTHORIZATION);
        let header = header.map_or("", |value| value.to_str().unwrap());
        let user = self.log_in(header);
        let canned = self.canned.lock().unwrap().clone();
        if let Some((_, status, body)) = canned.filter(|(part, ..)| path.contains(part)) {
            return reply(status, body);
        }
        if path == "/token" {
            let query = request.uri().query().unwrap_or_default();
            assert!(query.contains("service=gateway"), "{query}");
            let action = if query.contains("push") {
                "push"
            } else {
                "pull"
            };
            let token = |holder: &str| json!({"token": format!("{holder}-may-{action}")});
            return match user {
                Some(user) => reply(200, token(&user).to_string()),
                None if header.is_empty() => reply(200, token("public").to_string()),
                None => reply(401, String::new()),
            };
        }
        if path == "/v2/" && self.challenges == Challenges::OnlyForRepositories {
            return reply(200, "{}".into());
        }
        let team = path.split('/').nth(2).unwrap_or_default();
        let reads = matches!(*request.method(), Method::GET | Method::HEAD);
        let may = |action| header == format!("Bearer {team}-may-{action}");
        let is_allowed = match self.scheme {
            Scheme::Basic => user.as_deref() == Some(team),
            Scheme::Bearer => may("push") || reads && may("pull"),
        };
        if is_allowed {
            return self.forward(request).await;
        }
        let challenge = match self.scheme {
            Scheme::Basic => r#"Basic realm="gateway""#.into(),
            Scheme::Bearer => format!(
                r#"Bearer realm="http://{}/token",service="gateway""#,
                self.host
            ),
        };
        let mut refusal = reply(401, String::new());
        (refusal.headers_mut()).insert(WWW_AUTHENTICATE, challenge.parse().unwrap());
        refusal
    }

    /// The user, if the header has the right password.
    fn log_in(&self, header: &str) -> Option<String> {
        let pair = BASE64_STANDARD.decode(header.strip_prefix("Basic ")?);
        let pair = String::from_utf8(pair.unwrap()).unwrap();
        let (user, password) = pair.split_once(':').unwrap();
        self.users.lock().unwrap().push(user.into());
        (password == format!("{user}-password")).then(|| user.into())
    }

    async fn forward(&self, request: Request<Incoming>) -> Answer {
        let stream = TokioIo::new(TcpStream::connect(&self.upstream).await.unwrap());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await.unwrap().into_parts();
        Response::from_parts(head, body.collect().await.unwrap().to_bytes().into())
    }
}

fn reply(status: u16, body: String) -> Answer {
    let response = Response::builder().status(status);
    response.body(body.into()).unwrap()
}
