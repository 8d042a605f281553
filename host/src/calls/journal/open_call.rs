//! A call from its arrival to its answer.

use std::time::Instant;

use serde::Serialize;

use super::counts::Method;
use super::{Journal, MAX_ERROR_BYTES, MAX_FAULTS, body, milliseconds_since};
use crate::calls::{AppliedFault, CallRecord, Outcome, Point};
use crate::model::text::clipped;
use crate::model::{ClaimRef, DriverName};
use crate::observe::metrics;

/// A call in flight. Dropping it unanswered records that the caller gave up.
pub struct OpenCall<'a> {
    pub(super) journal: &'a Journal,
    pub id: u64,
    pub driver: &'a DriverName,
    pub point: Point,
    pub(super) method: &'static str,
    pub(super) claims: Vec<ClaimRef>,
    /// Those that the call is counted for.
    pub(super) namespaces: Vec<String>,
    pub(super) started: Instant,
    pub(super) closed: bool,
}

impl OpenCall<'_> {
    /// Records a decision. A fault that holds the call once more is not counted again.
    pub fn record_decision(&self, outcome: Outcome, faults: &[AppliedFault]) {
        self.journal.update(self.id, |record| {
            record.outcome = outcome;
            for fault in faults {
                if record.faults.len() < MAX_FAULTS && !record.faults.contains(fault) {
                    metrics::fault(self.driver.as_str(), self.point.as_str(), &fault.effect);
                    record.faults.push(fault.clone());
                }
            }
        });
    }

    /// Records why the policy gave no decision.
    pub fn record_policy_error(&self, why: &str) {
        self.journal.update(self.id, |record| {
            record.policy_error = Some(clipped(why, MAX_ERROR_BYTES));
        });
    }

    /// Records the answer, with an error or none for each of the call's claims.
    pub fn answered(mut self, answer: &impl Serialize, claim_errors: &[Option<&str>]) {
        let failed = claim_errors.iter().any(Option::is_some);
        let outcome = if failed { Outcome::Error } else { Outcome::Ok };
        let answer = body(answer);
        self.warn(claim_errors.iter().copied());
        self.close(outcome, claim_errors, |record| {
            record.answer = Some(answer);
            for (claim, error) in record.claims.iter_mut().zip(claim_errors) {
                claim.error = error.map(|error| clipped(error, MAX_ERROR_BYTES));
            }
            record.error = record.claims.iter().find_map(|claim| {
                let error = claim.error.as_ref()?;
                Some(format!("{}/{}: {error}", claim.namespace, claim.name))
            });
        });
    }

    /// Records that the whole call failed, and with it each claim.
    pub fn failed(mut self, error: &str) {
        self.warn(std::iter::repeat(Some(error)));
        self.close(Outcome::Error, &[], |record| {
            record.error = Some(clipped(error, MAX_ERROR_BYTES));
            for claim in &mut record.claims {
                claim.error.clone_from(&record.error);
            }
        });
    }

    /// A failed prepare or unprepare is a warning in the log, with a line for each claim.
    fn warn<'e>(&self, errors: impl Iterator<Item = Option<&'e str>>) {
        let is_logged = self.point.has_claims() || self.point == Point::Allocate;
        let count = if is_logged {
            self.claims.len().max(1)
        } else {
            0
        };
        for (index, error) in errors.take(count).enumerate() {
            if let Some(error) = error {
                let claim = self.claims.get(index).map(tracing::field::display);
                let (driver, error) = (self.driver.as_str(), clipped(error, MAX_ERROR_BYTES));
                tracing::warn!(driver, claim, "{} failed: {error}", self.point);
            }
        }
    }

    /// Without `claim_errors`, the outcome is that of every claim.
    fn close(
        &mut self,
        outcome: Outcome,
        claim_errors: &[Option<&str>],
        fill: impl FnOnce(&mut CallRecord),
    ) {
        self.closed = true;
        let outcome_in = |namespace: &str| {
            let own = self
                .claims
                .iter()
                .zip(claim_errors)
                .filter(|(claim, _)| claim.namespace == namespace);
            match own.map(|(_, error)| error.is_some()).max() {
                Some(false) => Outcome::Ok,
                _ => outcome,
            }
        };
        let method = Method {
            driver: self.driver.as_str(),
            point: self.point,
            name: self.method,
        };
        let namespaces = self
            .namespaces
            .iter()
            .map(|name| (name.as_str(), outcome_in(name)));
        self.journal
            .lock()
            .counts
            .ended(method, outcome, namespaces);
        self.journal.update(self.id, |record| {
            record.outcome = outcome;
            record.duration_ms = milliseconds_since(self.started);
            fill(record);
        });
        if self.point != Point::Publish {
            let ok = outcome == Outcome::Ok;
            let duration = self.started.elapsed();
            metrics::call(self.driver.as_str(), self.method, ok, duration);
        }
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        if !self.closed {
            self.warn(std::iter::repeat(Some("the caller gave up")));
            self.close(Outcome::Abandoned, &[], |record| {
                record.error = Some("the caller gave up".into());
            });
        }
    }
}
