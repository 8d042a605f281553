//! Answers one AdmissionReview.

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::objects::{Object, Parameters};
use super::{Validators, Verdict};
use crate::model::document::Document;
use crate::model::text::quoted;

/// The API server allows 32 entries in a `config`.
const MAX_ENTRIES: usize = 256;

/// What the API server asks.
pub struct Review {
    uid: String,
    /// The object's kind and name, for the log.
    subject: String,
    parameters: Vec<Parameters>,
}

#[derive(Deserialize)]
struct Envelope {
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    object: Option<Box<RawValue>>,
    old_object: Option<Box<RawValue>>,
}

impl Review {
    /// It may take too long for the async thread.
    pub fn parse(body: &[u8]) -> Result<Self> {
        let Envelope { request } =
            serde_json::from_slice(body).context("the body is not an AdmissionReview")?;
        let read = |origin, json: Option<Box<RawValue>>| match json {
            Some(json) => Object::all_in(&Document::from_json(origin, json.get()))
                .map(|objects| objects.into_iter().next()),
            None => Ok(None),
        };
        let old = read("oldObject", request.old_object)?.map_or(Vec::new(), |old| old.parameters);
        let (subject, mut parameters) = read("object", request.object)?
            .map(|new| {
                (
                    format!("{} {}", new.kind, quoted(&new.name)),
                    new.parameters,
                )
            })
            .unwrap_or_default();
        if parameters.len().max(old.len()) > MAX_ENTRIES {
            bail!("the object has more than {MAX_ENTRIES} entries of parameters");
        }
        // What an object already holds must not keep anybody from changing or deleting it.
        parameters.retain(|new| !old.iter().any(|old| old.is_same_as(new)));
        Ok(Self {
            uid: request.uid,
            subject,
            parameters,
        })
    }

    /// Fails if a guest gave no verdict and none refused, which leaves the object to the webhook's
    /// `failurePolicy`.
    pub async fn answer(&self, validators: &Validators) -> Result<Value> {
        let verdicts = join_all(self.parameters.iter().map(|entry| validators.judge(entry))).await;
        let (mut refusals, mut failures) = (Vec::new(), Vec::new());
        for (Parameters { driver, path, .. }, verdict) in self.parameters.iter().zip(verdicts) {
            match verdict {
                None | Some(Verdict::Accepted) => {}
                Some(Verdict::Refused { field, message }) => {
                    refusals.push(format!("{field}: {driver} refuses it: {message}"));
                }
                Some(Verdict::Failed(cause)) => {
                    failures.push(format!("{path}: {driver} gave no verdict: {cause}"));
                }
            }
        }
        let mut response = json!({"uid": self.uid, "allowed": refusals.is_empty()});
        if !refusals.is_empty() {
            let message = refusals.join("; ");
            tracing::info!("refused {}: {message}", self.subject);
            response["status"] = json!({"code": 400, "message": message});
        } else if !failures.is_empty() {
            bail!("{}: {}", self.subject, failures.join("; "));
        }
        Ok(json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": response,
        }))
    }
}
