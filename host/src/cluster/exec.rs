//! Runs `wasdra` in a host's pod, as `kubectl exec` would.

use anyhow::Context;
use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, AttachParams, AttachedProcess};
use serde_json::Value;
use tokio::io::{
    AsyncBufRead, AsyncReadExt, AsyncWrite, BufReader, ReadHalf, SimplexStream, WriteHalf,
};

use super::api::ApiError;
use super::lookup::from_kube;
use super::{Cluster, HostPod, items, text};
use crate::model::text::clipped;

const PIPE_BYTES: usize = 32 << 10;

/// The pod was deleted after it was found.
#[derive(Debug, thiserror::Error)]
#[error("the pod has gone")]
pub struct PodGone;

/// A command in a pod. Dropping it closes the connection.
pub struct Exec {
    stdin: WriteHalf<SimplexStream>,
    stdout: BufReader<ReadHalf<SimplexStream>>,
    stderr: ReadHalf<SimplexStream>,
    status: BoxFuture<'static, Option<Value>>,
    _connection: AttachedProcess,
}

/// How a command failed.
pub struct ExecFailure {
    /// Absent if the command did not start, or the connection broke.
    pub exit_code: Option<u8>,
    pub message: String,
}

impl Cluster {
    /// Starts `wasdra` with these arguments, aimed at the pod's own admin socket.
    pub async fn exec(&self, pod: &HostPod, arguments: &[String]) -> anyhow::Result<Exec> {
        let mut command = [&["wasdra".to_owned()], arguments].concat();
        if let Some(socket) = &pod.admin_socket {
            command.insert(2, format!("--admin-socket={socket}"));
        }
        let streams = AttachParams::default()
            .container(pod.container.as_str())
            .stdin(true)
            .max_stdin_buf_size(PIPE_BYTES)
            .max_stdout_buf_size(PIPE_BYTES)
            .max_stderr_buf_size(PIPE_BYTES);
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        let started = pods.exec(&pod.name, command, &streams).await;
        let process = started.map_err(|error| match from_kube(error) {
            ApiError::NotFound(_) => anyhow::Error::new(PodGone),
            error => anyhow::Error::new(error).context("cannot exec into the pod"),
        })?;
        Exec::new(process).context("the exec lacks one of its streams")
    }
}

impl Exec {
    fn new(mut process: AttachedProcess) -> Option<Self> {
        let status = process.take_status()?;
        Some(Self {
            stdin: process.stdin()?,
            stdout: BufReader::new(process.stdout()?),
            stderr: process.stderr()?,
            status: (status.map(|status| serde_json::to_value(status?).ok())).boxed(),
            _connection: process,
        })
    }

    /// The command's standard input and output.
    pub fn streams(
        &mut self,
    ) -> (
        &mut (impl AsyncWrite + Unpin),
        &mut (impl AsyncBufRead + Unpin),
    ) {
        (&mut self.stdin, &mut self.stdout)
    }

    /// Waits for the command's end. Read its output to the end first.
    pub async fn finish(self) -> Result<(), ExecFailure> {
        let mut stderr = Vec::new();
        let read = (self.stderr.take(PIPE_BYTES as u64))
            .read_to_end(&mut stderr)
            .await;
        let Some(status) = self.status.await.filter(|_| read.is_ok()) else {
            return Err(ExecFailure {
                exit_code: None,
                message: "the connection to the pod broke".into(),
            });
        };
        if status["status"] == "Success" {
            return Ok(());
        }
        let causes = items(&status["details"]["causes"]);
        let exit_code = (causes.iter().find(|cause| cause["reason"] == "ExitCode"))
            .and_then(|cause| text(&cause["message"]).parse().ok());
        let stderr = String::from_utf8_lossy(stderr.trim_ascii());
        let message = match stderr.strip_prefix("error: ").unwrap_or(&stderr) {
            "" => text(&status["message"]),
            said => said,
        };
        Err(ExecFailure {
            exit_code,
            message: clipped(message, 4000),
        })
    }
}
