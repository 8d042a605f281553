//! Reaches a pod of release 0.1.0, which has no `relay`. Each request becomes the command of that
//! release that makes it, and the command's output becomes the reply.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::admin::client::MAX_REPLY_BYTES;
use crate::admin::{Hello, ModuleSource, Request, Upload};
use crate::calls::CallFilter;
use crate::cluster::{Cluster, ExecFailure, HostPod};
use crate::model::document::flag_for;

const POLL_PERIOD: Duration = Duration::from_secs(1);
/// The exit code for a command or a flag that the binary does not know.
pub const BAD_USAGE: u8 = 2;

/// A pod of release 0.1.0.
pub struct OldPod<'a> {
    pub cluster: &'a Cluster,
    pub pod: &'a HostPod,
}

impl OldPod<'_> {
    /// The reply's JSON.
    pub async fn ask(&self, request: &Request, attachments: &[Bytes]) -> Result<Vec<u8>> {
        let words = arguments(request, attachments).ok_or_else(unsupported)?;
        let module = attachments.get(1).cloned().unwrap_or_default();
        let output = self.run(&words, &module).await?;
        let text = String::from_utf8_lossy(&output);
        let reply = match request {
            Request::AddFault(_) => json!(text.trim_end()),
            Request::Release { .. } => text.lines().collect(),
            Request::Reregister(_) => (text.lines())
                .filter_map(|line| line.split(' ').nth_back(1))
                .collect(),
            _ if output.is_empty() => Value::Null,
            _ => return Ok(output),
        };
        Ok(serde_json::to_vec(&reply)?)
    }

    /// Hands `each` a list of the calls that are new or have changed, again and again. It polls,
    /// because that release's `calls --follow` would outlive the exec.
    pub async fn follow(
        &self,
        filter: &CallFilter,
        mut each: impl AsyncFnMut(Vec<u8>),
    ) -> Result<()> {
        let mut known = BTreeMap::new();
        loop {
            let journal = self.ask(&Request::Calls(filter.clone()), &[]).await?;
            let journal: Value = Hello::first_release().decode(&journal)?;
            let before = std::mem::take(&mut known);
            let mut changed = Vec::new();
            for call in journal["calls"].as_array().into_iter().flatten() {
                let id = call["id"].as_u64();
                let state = [call["outcome"].clone(), call["faults"].clone()];
                if before.get(&id) != Some(&state) {
                    changed.push(call);
                }
                known.insert(id, state);
            }
            each(serde_json::to_vec(&changed)?).await;
            tokio::time::sleep(POLL_PERIOD).await;
        }
    }

    async fn run(&self, words: &[String], input: &[u8]) -> Result<Vec<u8>> {
        let mut exec = self.cluster.exec(self.pod, words).await?;
        let mut output = Vec::new();
        let (stdin, stdout) = exec.streams();
        let write = async {
            if !input.is_empty() && stdin.write_all(input).await.is_ok() {
                stdin.shutdown().await.ok();
            }
            std::future::pending().await
        };
        let mut stdout = stdout.take(MAX_REPLY_BYTES);
        tokio::select! {
            read = stdout.read_to_end(&mut output) => read?,
            never = write => never,
        };
        match exec.finish().await {
            Ok(()) => Ok(output),
            Err(failure) if failure.exit_code == Some(BAD_USAGE) => Err(unsupported()),
            Err(ExecFailure { message, .. }) => Err(anyhow!(message)),
        }
    }
}

fn unsupported() -> anyhow::Error {
    Hello::first_release().mismatch("the wasdra process does not support this request")
}

fn arguments(request: &Request, attachments: &[Bytes]) -> Option<Vec<String>> {
    let mut operands = Vec::new();
    let (command, flags) = match request {
        Request::Status { driver, topology } => (
            "status -ojson",
            json!({"driver": driver, "topology": topology}),
        ),
        Request::Calls(filter) => ("calls -ojson", json!(filter)),
        Request::AddFault(rule) => {
            let mut rule = rule.clone();
            operands.push(rule.remove("point")?.as_str()?.to_owned());
            ("fault add", rule.into())
        }
        Request::ListFaults => ("fault list -ojson", json!({})),
        Request::RemoveFaults(ids) => {
            operands.clone_from(ids);
            ("fault remove", json!({}))
        }
        Request::ClearFaults => ("fault clear", json!({})),
        Request::LoadPolicy(upload) => {
            operands.push(module_argument(upload));
            ("policy load -ojson", upload_flags(upload, attachments)?)
        }
        Request::ClearPolicy => ("policy clear", json!({})),
        Request::Swap { driver, upload } => {
            operands.push(module_argument(upload));
            let mut flags = upload_flags(upload, attachments)?;
            flags["driver"] = json!(driver);
            ("swap -ojson", flags)
        }
        Request::Release {
            claim,
            driver,
            force,
        } => {
            operands.push(claim.clone());
            ("release", json!({"driver": driver, "force": force}))
        }
        Request::Reregister(driver) => ("reregister", json!({"driver": driver})),
        _ => return None,
    };
    let mut words: Vec<_> = command.split(' ').map(str::to_owned).collect();
    words.extend((flags.as_object()?.iter()).flat_map(|(key, value)| as_flags(key, value)));
    if !operands.is_empty() {
        words.push("--".into());
    }
    Some([words, operands].concat())
}

/// `rpcError: x` becomes `--rpc-error=x`.
fn as_flags(key: &str, value: &Value) -> Vec<String> {
    let flag = flag_for(key);
    match value {
        Value::Null | Value::Bool(false) => Vec::new(),
        Value::Bool(true) => vec![flag],
        Value::String(text) => vec![format!("{flag}={text}")],
        Value::Array(items) => items.iter().flat_map(|one| as_flags(key, one)).collect(),
        other => vec![format!("{flag}={other}")],
    }
}

fn module_argument(upload: &Upload) -> String {
    match &upload.module {
        ModuleSource::Builtin(name) => format!("builtin:{name}"),
        ModuleSource::Oci(name) => format!("oci://{name}"),
        ModuleSource::Attached(_) => "-".into(),
    }
}

fn upload_flags(upload: &Upload, attachments: &[Bytes]) -> Option<Value> {
    let settings = match upload.settings {
        Some(_) => Some(str::from_utf8(attachments.first()?).ok()?),
        None => None,
    };
    Some(json!({"sha256": upload.sha256, "settingsJson": settings}))
}
