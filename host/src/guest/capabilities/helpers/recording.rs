//! Recorded calls, which stand in for helpers. `capture` writes them, and an author may too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::CallError;
use crate::model::Limits;
use crate::model::document::Document;
use crate::model::text::{clipped, one_line};
use crate::os::sync::lock;

/// The file at the top of a made-up tree that holds the calls.
pub const RECORDING_FILE: &str = ".wasdra-helpers.json";
const MAX_CAPTURED_CALLS: usize = 10_000;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RecordedCall {
    socket: String,
    method: String,
    /// The fields that a request must have. Without it, any request fits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    request: Option<Value>,
    #[serde(
        default,
        deserialize_with = "present",
        skip_serializing_if = "Option::is_none"
    )]
    answer: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    refusal: Option<Refusal>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Refusal {
    status: u16,
    error: String,
}

/// Tells an answer of `null` from none.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

/// It keeps no state, so calls may come in any order and any number.
#[derive(Default)]
pub struct Recording(Vec<RecordedCall>);

impl Recording {
    /// The recording of the tree at `root`, if it has one.
    pub fn read(root: &Path, limits: &Limits) -> Result<Option<Self>> {
        let path = root.join(RECORDING_FILE);
        if !path
            .try_exists()
            .with_context(|| format!("cannot look for {}", path.display()))?
        {
            return Ok(None);
        }
        let document = Document::read(&path, limits)?;
        let calls: Vec<RecordedCall> = document.deserialize()?;
        for (index, call) in calls.iter().enumerate() {
            ensure!(
                call.answer.is_none() || call.refusal.is_none(),
                document.explain(
                    Some(&format!("[{index}]")),
                    "give `answer` or `refusal`, not both"
                )
            );
        }
        Ok(Some(Self(calls)))
    }

    /// What the first call that fits was answered.
    pub fn answer(&self, socket: &str, method: &str, request: &Value) -> Result<String, CallError> {
        let fits = |call: &&RecordedCall| {
            (call.socket == socket && call.method == method)
                && (call.request.iter()).all(|wanted| has_fields(request, wanted))
        };
        let call = self.0.iter().find(fits).with_context(|| {
            format!(
                "no recorded call fits the request {}; add one to {RECORDING_FILE} at the top of \
                 --host-root, or record it with `wasdra capture --grants FILE`",
                one_line(&clipped(&request.to_string(), 300))
            )
        })?;
        match (&call.answer, &call.refusal) {
            (Some(answer), _) => Ok(answer.to_string()),
            (_, Some(Refusal { status, error })) => Err(CallError::Refused { status: *status, message: one_line(error) }),
            _ => Err(anyhow!("its entry in {RECORDING_FILE} has no `answer`; write there what the helper would say").into()),
        }
    }
}

fn has_fields(value: &Value, wanted: &Value) -> bool {
    match wanted.as_object().filter(|_| value.is_object()) {
        Some(fields) => (fields.iter()).all(|(key, field)| has_fields(&value[key], field)),
        None => value == wanted,
    }
}

/// Collects the calls of a capture, by socket and method.
pub struct Recorder {
    path: PathBuf,
    calls: Mutex<BTreeMap<(String, String), Vec<RecordedCall>>>,
}

impl Recorder {
    pub fn new(folder: &Path) -> Self {
        Self {
            path: folder.join(RECORDING_FILE),
            calls: Mutex::default(),
        }
    }

    /// A call that the helper did not answer is noted too, for the author to complete.
    pub fn note(
        &self,
        socket: &str,
        method: &str,
        request: Value,
        result: &Result<String, CallError>,
    ) -> Result<()> {
        let mut call = RecordedCall {
            socket: socket.into(),
            method: method.into(),
            request: Some(request),
            answer: None,
            refusal: None,
        };
        match result {
            Ok(answer) => call.answer = Some(serde_json::from_str(answer)?),
            Err(CallError::Refused { status, message }) => {
                call.refusal = Some(Refusal {
                    status: *status,
                    error: message.clone(),
                });
            }
            Err(_) => {}
        }
        let mut calls = lock(&self.calls);
        ensure!(
            calls.values().map(Vec::len).sum::<usize>() < MAX_CAPTURED_CALLS,
            "a capture holds at most {MAX_CAPTURED_CALLS} calls"
        );
        let earlier = calls.entry((socket.into(), method.into())).or_default();
        if !earlier.iter().any(|other| other.request == call.request) {
            earlier.push(call);
        }
        Ok(())
    }

    /// Writes the file, if there are calls. A capture of a tree that has a recording keeps that one.
    pub fn save(&self, replayed: Option<&Recording>) -> Result<()> {
        let calls: Vec<_> = match replayed.filter(|recording| !recording.0.is_empty()) {
            Some(recording) => recording.0.clone(),
            None => lock(&self.calls)
                .values()
                .flat_map(|calls| generalized(calls))
                .collect(),
        };
        if calls.is_empty() {
            return Ok(());
        }
        Ok(std::fs::write(
            &self.path,
            serde_json::to_string_pretty(&calls)? + "\n",
        )?)
    }
}

/// One entry for any request, if the method always had the same outcome. A request often names its
/// claim, and `check` has other claims than `capture`.
fn generalized(calls: &[RecordedCall]) -> Vec<RecordedCall> {
    match calls {
        [first, rest @ ..]
            if rest
                .iter()
                .all(|call| call.answer == first.answer && call.refusal == first.refusal) =>
        {
            vec![RecordedCall {
                request: None,
                ..first.clone()
            }]
        }
        _ => calls.to_vec(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(calls: Value) -> Result<Recording> {
        let root = tempfile::tempdir()?;
        std::fs::write(root.path().join(RECORDING_FILE), calls.to_string())?;
        Ok(Recording::read(root.path(), &Limits::default())?.unwrap())
    }

    #[test]
    fn the_first_call_whose_fields_the_request_has_is_replayed() {
        let recording = read(json!([
            {"socket": "/s", "method": "get", "request": {"a": {"b": 1}}, "answer": "nested"},
            {"socket": "/s", "method": "get", "request": {"a": 2}, "refusal": {"status": 409, "error": "busy"}},
            {"socket": "/s", "method": "get", "answer": null},
            {"socket": "/s", "method": "set"},
        ]))
        .unwrap();
        let answer = |method, request| {
            (recording.answer("/s", method, &request)).unwrap_or_else(|error| error.to_string())
        };
        assert_eq!(
            answer("get", json!({"a": {"b": 1, "c": 2}, "d": 3})),
            "\"nested\""
        );
        assert_eq!(answer("get", json!({"a": 2})), "it answered 409: busy");
        assert_eq!(answer("get", json!([7])), "null");
        assert!(answer("set", json!({})).contains("has no `answer`"));
        assert!(answer("other", json!({})).contains("no recorded call fits"));
    }

    #[test]
    fn a_mistake_in_the_file_is_named() {
        let complaint = |call| read(json!([call])).err().unwrap().to_string();
        assert!(complaint(json!({"socket": "/s", "method": "m", "anwser": 1})).contains("anwser"));
        let both = json!({"socket": "/s", "method": "m", "answer": 1, "refusal": {"status": 500, "error": ""}});
        assert!(complaint(both).contains("not both"));
    }
}
