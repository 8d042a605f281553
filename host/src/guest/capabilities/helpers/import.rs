//! The `calls` import: decides whether a call may be made, and makes or replays it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::bindings::wasdra::helper::calls as wit;
use super::{Access, CallError, access, exchange, remove_methods};
use crate::guest::capabilities::Call;
use crate::guest::capabilities::files::{FileError, Files, Place};
use crate::guest::capabilities::mounts::containers_can_write;
use crate::guest::capabilities::paths::join_path;
use crate::guest::runtime::instance::InstanceState;
use crate::model::format_size;
use crate::model::text::quoted;

const MAX_REQUEST_BYTES: usize = 1 << 20;
/// The rest of the guest's time lets it say which helper kept it waiting.
const SHARE_OF_TIME_LEFT: f64 = 0.9;

impl wit::Host for InstanceState {
    fn call(
        &mut self,
        socket: String,
        method: String,
        request: String,
        timeout_ms: Option<u32>,
    ) -> Result<String, wit::CallError> {
        let asked = timeout_ms.map_or(Duration::MAX, |ms| Duration::from_millis(ms.into()));
        let time_limit = asked.min(self.clock.left().mul_f64(SHARE_OF_TIME_LEFT));
        let result = match &self.call {
            Some(call) => call_helper(call, &socket, &method, &request, time_limit),
            None => Err(CallError::Denied(
                "no helper is reachable during describe or validate".into(),
            )),
        };
        result.map_err(|error| {
            let (kind, status) = match error {
                CallError::Denied(_) => ("denied", None),
                CallError::Unavailable(_) => ("unavailable", None),
                CallError::Timeout(_) => ("timeout", None),
                CallError::Refused { status, .. } => ("refused", Some(status)),
                CallError::Other(_) => ("other", None),
            };
            wit::CallError {
                kind: kind.into(),
                status,
                message: format!(
                    "cannot call {} on {}: {error}",
                    quoted(&method),
                    quoted(&socket)
                ),
            }
        })
    }
}

fn call_helper(
    call: &Call,
    socket: &str,
    method: &str,
    request: &str,
    time_limit: Duration,
) -> Result<String, CallError> {
    let is_change = check_granted(call, socket, method)? == Access::Change;
    let place = resolve(call, socket)?;
    let request = parse_request(request)?;
    call.mark_used(|grants| remove_methods(grants, |on, name, _| on == socket && name == method));

    let before_sending = || match is_change {
        true => call.before_change(),
        false => call.check_time(),
    };
    let sockets = &call.environment.backends.helpers;
    let result = match &sockets.replay {
        Some(recording) => before_sending()
            .map_err(CallError::Other)
            .and_then(|()| recording.answer(socket, method, &request)),
        None if is_change && sockets.recorder.is_some() => Err(CallError::Denied(
            "`capture` calls no method under `changes`".into(),
        )),
        // Connecting comes first, so that a helper that is down leaves nothing to undo.
        None => exchange::connect(&place, time_limit).and_then(|connection| {
            before_sending()?;
            connection.post(method, &request, &call.limits)
        }),
    };
    if let Some(recorder) = &sockets.recorder {
        recorder.note(socket, method, request, &result)?;
    }
    result
}

fn check_granted(call: &Call, socket: &str, method: &str) -> Result<Access, CallError> {
    match access(&call.grants.helpers.0, socket, method) {
        None => Err(CallError::Denied(
            "no `helpers` grant has this socket with this method under `reads` or `changes`".into(),
        )),
        Some(Access::Change) if !call.may_change => Err(CallError::Denied(
            "the method is under `changes`, and this call may not change the node".into(),
        )),
        // The host could not keep such a change away from a device that a claim holds.
        Some(Access::Change) if call.is_setup => Err(CallError::Denied(
            "the method is under `changes`, which setup may not call".into(),
        )),
        Some(access) => Ok(access),
    }
}

/// Finds the socket as any granted path is found, so that it is none of the host's own files.
fn resolve(call: &Call, socket: &str) -> Result<Place, CallError> {
    let is_granted = |path: &[String]| join_path(path) == socket;
    let place = Files::on_original(call)
        .and_then(|files| files.resolve_granted(socket, true, "`helpers`", is_granted))
        .map_err(|error| match error {
            FileError::Denied(reason) => CallError::Denied(reason),
            error => CallError::Other(error.into()),
        })?;
    match containers_can_write(&place.path, call) {
        true => Err(CallError::Denied(
            "it lies in a writable mount, where a container could pose as the helper".into(),
        )),
        false => Ok(place),
    }
}

fn parse_request(request: &str) -> Result<Value> {
    ensure!(
        request.len() <= MAX_REQUEST_BYTES,
        "the request is larger than the limit of {}",
        format_size(MAX_REQUEST_BYTES)
    );
    serde_json::from_str(request).context("the request is not JSON")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_one_json_value() {
        assert!(parse_request("{}").is_ok());
        for bad in ["", "{}\r\n\r\nPOST /other HTTP/1.1", &"[".repeat(100_000)] {
            assert!(parse_request(bad).is_err());
        }
    }
}
