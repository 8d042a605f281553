//! What the journal says of a call, and how a reader picks calls.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Point;

/// How far a call has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// Not answered yet, whether held or not
    InFlight,
    /// Held by the policy
    Held,
    /// Answered with no error
    Ok,
    /// The call or one of its claims failed
    Error,
    /// The caller gave up first
    Abandoned,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InFlight => "in-flight",
            Self::Held => "held",
            Self::Ok => "ok",
            Self::Error => "error",
            Self::Abandoned => "abandoned",
        }
    }

    /// Whether the call is still to be answered.
    pub fn is_open(self) -> bool {
        matches!(self, Self::InFlight | Self::Held)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A claim named in a call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CalledClaim {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub error: Option<String>,
}

/// An effect that the host carried out on a call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliedFault {
    pub effect: String,
    /// The policy's name for the cause, such as a rule's ID.
    pub label: String,
}

/// One call.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallRecord {
    /// Counts up from 1, in order of arrival.
    pub id: u64,
    /// RFC 3339.
    pub time: String,
    pub driver: String,
    pub point: Point,
    pub method: String,
    pub outcome: Outcome,
    /// For a call in flight, this is the time so far.
    pub duration_ms: f64,
    pub claims: Vec<CalledClaim>,
    pub request: Box<RawValue>,
    pub answer: Option<Box<RawValue>>,
    pub error: Option<String>,
    /// Why the policy did not decide this call.
    pub policy_error: Option<String>,
    pub faults: Vec<AppliedFault>,
}

impl CallRecord {
    /// Roughly the memory that the record takes.
    pub(super) fn bytes(&self) -> usize {
        let optional = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let claims = self.claims.iter().map(|claim| {
            let names = claim.uid.len() + claim.namespace.len() + claim.name.len();
            size_of::<CalledClaim>() + names + optional(&claim.error)
        });
        let faults = self
            .faults
            .iter()
            .map(|fault| size_of::<AppliedFault>() + fault.effect.len() + fault.label.len());
        size_of::<Self>()
            + self.time.len()
            + self.driver.len()
            + self.method.len()
            + self.request.get().len()
            + self.answer.as_ref().map_or(0, |answer| answer.get().len())
            + optional(&self.error)
            + optional(&self.policy_error)
            + claims.chain(faults).sum::<usize>()
    }
}

/// The calls of one driver's method since the host started, or since the journal was reset.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MethodCount {
    pub driver: String,
    pub point: Point,
    pub method: String,
    pub calls: u64,
    pub ok: u64,
    pub errors: u64,
    pub abandoned: u64,
    pub in_flight: u64,
}

/// What the journal holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Calls {
    pub calls: Vec<CallRecord>,
    /// Of the matching calls.
    pub counts: Vec<MethodCount>,
    /// False if the counts may lack calls that the journal has dropped.
    #[serde(default)]
    pub counts_exact: bool,
    /// The newest call's ID, whether it matched or not.
    pub last_id: u64,
    /// How many calls the journal no longer holds.
    pub dropped: u64,
    /// Changes when the host starts and when the journal is reset, both of which lose calls.
    #[serde(default)]
    pub epoch: u32,
}

impl Calls {
    /// Fails unless the counts are those of exactly the calls that `filter` selects.
    pub fn check_counts(&self, filter: &CallFilter) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.counts_exact || !(filter.needs_each_call() || filter.namespace.is_some()),
            "cannot count with these filters, since the journal no longer holds all the calls that \
             they may match; give a later --since, or begin with `wasdra calls --reset`. \
             A wasdra process of release 0.1.0 cannot count with them at all, so upgrade it"
        );
        Ok(())
    }
}

/// Selects calls from the journal. The default selects all.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CallFilter {
    /// Only this driver's calls.
    pub driver: Option<String>,
    /// Only calls at this point.
    pub point: Option<Point>,
    /// Only this method, such as NodePrepareResources.
    pub method: Option<String>,
    /// Only calls with a claim in this namespace.
    pub namespace: Option<String>,
    /// Only calls with this claim: a name, namespace/name or UID.
    pub claim: Option<String>,
    /// Only calls with one of these outcomes.
    pub outcome: Vec<Outcome>,
    /// Only calls that got a fault.
    pub faulted: bool,
    /// Only calls that came after the one with this ID.
    pub since: Option<u64>,
    /// Only calls that came at this time or later, written as a call's `time` is.
    pub since_time: Option<String>,
}

impl CallFilter {
    pub(super) fn matches(&self, call: &CallRecord) -> bool {
        self.outcome_of(call).is_some()
    }

    /// How the call went for the claims asked about, if it matches.
    pub(super) fn outcome_of(&self, call: &CallRecord) -> Option<Outcome> {
        let may_match = self.reaches_back_to(call.id, &call.time)
            && self.matches_method(&call.driver, call.point, &call.method)
            && !(self.faulted && call.faults.is_empty());
        let outcome = may_match.then(|| self.outcome_for_claims(call))??;
        self.matches_outcome(outcome).then_some(outcome)
    }

    pub(super) fn reaches_back_to(&self, id: u64, time: &str) -> bool {
        self.since.is_none_or(|since| id > since)
            && self.since_time.as_deref().is_none_or(|since| time >= since)
    }

    /// Whether it asks for more than the running counts tell apart.
    pub(super) fn needs_each_call(&self) -> bool {
        self.claim.is_some()
            || !self.outcome.is_empty()
            || self.faulted
            || self.since.is_some_and(|since| since > 0)
            || self.since_time.is_some()
    }

    pub(super) fn matches_method(&self, driver: &str, point: Point, method: &str) -> bool {
        // A method may be journalled with its service in front.
        let names_method = |name: &str| name == method || method.rsplit('/').next() == Some(name);
        self.driver.as_deref().is_none_or(|name| name == driver)
            && self.point.is_none_or(|wanted| wanted == point)
            && self.method.as_deref().is_none_or(names_method)
    }

    /// How the call went for the claims asked about, if it has any of them.
    fn outcome_for_claims(&self, call: &CallRecord) -> Option<Outcome> {
        if self.claim.is_none() && self.namespace.is_none() {
            return Some(call.outcome);
        }
        let claims = call.claims.iter().filter(|claim| self.matches_claim(claim));
        let failed = claims.map(|claim| claim.error.is_some()).max()?;
        Some(match call.outcome {
            Outcome::Error if !failed => Outcome::Ok,
            outcome => outcome,
        })
    }

    fn matches_claim(&self, claim: &CalledClaim) -> bool {
        let names_claim = |wanted: &str| match wanted.split_once('/') {
            Some((namespace, name)) => namespace == claim.namespace && name == claim.name,
            None => wanted == claim.name || wanted == claim.uid,
        };
        let namespace = self.namespace.as_deref();
        namespace.is_none_or(|namespace| namespace == claim.namespace)
            && self.claim.as_deref().is_none_or(names_claim)
    }

    fn matches_outcome(&self, outcome: Outcome) -> bool {
        self.outcome.is_empty()
            || self.outcome.contains(&outcome)
            || (outcome.is_open() && self.outcome.contains(&Outcome::InFlight))
    }
}
