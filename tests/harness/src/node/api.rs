//! Reaches the API server from outside its network namespace, through `kubectl proxy` on a unix
//! socket. Polling with kubectl itself would cost more CPU than the cluster does.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub struct Api {
    pub socket: PathBuf,
}

impl Api {
    /// The status code and the body. A `PATCH` is a JSON merge patch.
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<(u16, String)> {
        let body = body.map(Value::to_string).unwrap_or_default();
        let format = if method == "PATCH" {
            "merge-patch+json"
        } else {
            "json"
        };
        // HTTP/1.0, so that the answer is not chunked and ends with the connection.
        let request = format!(
            "{method} {path} HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/{format}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let exchange = || -> Result<(u16, String)> {
            let mut stream = UnixStream::connect(&self.socket)?;
            stream.set_read_timeout(Some(Duration::from_secs(90)))?;
            stream.write_all(request.as_bytes())?;
            let mut answer = Vec::new();
            stream.read_to_end(&mut answer)?;
            let answer = String::from_utf8_lossy(&answer);
            let (head, body) = answer
                .split_once("\r\n\r\n")
                .context("the answer has no body")?;
            Ok((
                head.split(' ')
                    .nth(1)
                    .context("the answer has no status")?
                    .parse()?,
                body.to_owned(),
            ))
        };
        exchange().with_context(|| format!("{method} {path}"))
    }

    /// The body of a successful answer.
    pub fn text(&self, method: &str, path: &str, body: Option<&Value>) -> Result<String> {
        let (status, answer) = self.request(method, path, body)?;
        ensure!(status < 300, "{method} {path}: {status} {answer}");
        Ok(answer)
    }

    pub fn json(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value> {
        Ok(serde_json::from_str(&self.text(method, path, body)?)?)
    }

    /// `None` if there is no such object.
    pub fn find(&self, path: &str) -> Result<Option<Value>> {
        match self.request("GET", path, None)? {
            (404, _) => Ok(None),
            (200, answer) => Ok(Some(serde_json::from_str(&answer)?)),
            (status, answer) => anyhow::bail!("GET {path}: {status} {answer}"),
        }
    }

    pub fn answers(&self, path: &str) -> bool {
        self.text("GET", path, None).is_ok()
    }
}
