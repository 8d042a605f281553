//! What many nodes said to one request.

use std::fmt;

use anyhow::{Result, bail};
use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::admin::fleet::NO_HOST;
use crate::cluster::PodGone;
use crate::model::JsonObject;

/// How refusals begin that only say that a node lacks the driver, claim or rule that was named.
/// The first is how release 0.1.0 words the second.
const NOT_HERE: [&str; 6] = [
    "this host runs no driver",
    "this wasdra process runs no driver",
    "no driver is offered",
    "no claim ",
    "there is no rule",
    "there are no rules",
];

/// One host. A node has several during a rolling update, or under several Helm releases.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Target {
    pub node: String,
    /// As `namespace/name`, unless the host is reached through a local socket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pod {
            Some(pod) => write!(f, "{} ({pod})", self.node),
            None => f.write_str(&self.node),
        }
    }
}

/// Why a host gave no reply.
#[derive(Debug, Clone)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// The host refused, or did not answer.
    Failed,
    /// The pod was deleted, or a fleet's node has no host.
    Gone,
    /// The request is about something that this host does not have, or the host is making way for
    /// another on its node.
    Unconcerned,
}

impl From<&anyhow::Error> for Failure {
    fn from(error: &anyhow::Error) -> Self {
        let message = format!("{error:#}");
        let kind = if error.is::<PodGone>() || message.starts_with(NO_HOST) {
            FailureKind::Gone
        } else if NOT_HERE.iter().any(|start| message.starts_with(start)) {
            FailureKind::Unconcerned
        } else {
            FailureKind::Failed
        };
        Self { kind, message }
    }
}

/// One host's reply.
pub struct Answer<T> {
    pub target: Target,
    pub reply: Result<T, Failure>,
}

/// The replies of all hosts that a request concerned, in the order of their nodes' names.
pub struct Answers<T>(pub Vec<Answer<T>>);

impl<T> Answers<T> {
    /// Leaves out the hosts that the request does not concern, unless it concerns none.
    pub fn new(mut answers: Vec<Answer<T>>) -> Self {
        answers.sort_by_cached_key(|one| (natural_order(&one.target.node), one.target.pod.clone()));
        let is_concerned = |one: &Answer<T>| !matches!(&one.reply, Err(failure) if failure.kind == FailureKind::Unconcerned);
        if answers.iter().any(is_concerned) {
            answers.retain(is_concerned);
        }
        Self(answers)
    }

    pub fn replies(&self) -> impl Iterator<Item = (&Target, &T)> {
        (self.0.iter()).filter_map(|one| Some((&one.target, one.reply.as_ref().ok()?)))
    }

    pub fn failures(&self) -> impl Iterator<Item = (&Target, &Failure)> {
        (self.0.iter()).filter_map(|one| Some((&one.target, one.reply.as_ref().err()?)))
    }

    pub fn map<U>(self, mut change: impl FnMut(T) -> U) -> Answers<U> {
        let answers = self.0.into_iter().map(|Answer { target, reply }| Answer {
            target,
            reply: reply.map(&mut change),
        });
        Answers(answers.collect())
    }

    /// Fails if any host did, and names each such node. Nodes that failed alike share a line.
    pub fn ensure_all_replied(&self) -> Result<()> {
        let failures = self.failures();
        let lines = grouped(failures.map(|(target, failure)| (target, failure.message.clone())));
        match self.failures().count() {
            0 => Ok(()),
            failed => bail!(
                "{failed} of {} wasdra processes failed\n  {}",
                self.0.len(),
                lines.join("\n  ")
            ),
        }
    }
}

/// A line for each different message, which begins with the hosts that it is about.
pub fn grouped<'a>(messages: impl IntoIterator<Item = (&'a Target, String)>) -> Vec<String> {
    let mut groups: Vec<(String, Vec<&Target>)> = Vec::new();
    for (target, message) in messages {
        match groups.iter_mut().find(|(known, _)| *known == message) {
            Some((_, targets)) => targets.push(target),
            None => groups.push((message, vec![target])),
        }
    }
    let lines = groups.into_iter().map(|(message, targets)| {
        let names: Vec<_> = match targets[..] {
            [only] => vec![only.to_string()],
            _ => targets.iter().map(|one| one.node.clone()).collect(),
        };
        format!("{}: {message}", names.join(", "))
    });
    lines.collect()
}

/// A key that sorts `node-9` before `node-10`.
pub fn natural_order(name: &str) -> (String, usize, String) {
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    (stem.into(), name.len(), name.into())
}

/// The host's name, beside the reply's own keys or an `error`.
impl<T: Serialize> Serialize for Answer<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Flat<'a> {
            #[serde(flatten)]
            target: &'a Target,
            #[serde(flatten)]
            reply: JsonObject,
            #[serde(skip_serializing_if = "Option::is_none")]
            error: Option<&'a str>,
        }
        let mut reply = match serde_json::to_value(self.reply.as_ref().ok()) {
            Ok(Value::Object(fields)) => fields,
            Ok(_) => JsonObject::new(),
            Err(error) => return Err(S::Error::custom(error)),
        };
        // A status names its node too, and JSON must not have a key twice.
        reply.remove("node");
        let flat = Flat {
            target: &self.target,
            reply,
            error: (self.reply.as_ref().err()).map(|failure| failure.message.as_str()),
        };
        flat.serialize(serializer)
    }
}
