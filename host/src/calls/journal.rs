//! The recent calls, and exact counts of all of them.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, MutexGuard};
use std::time::{Instant, SystemTime};

use serde::Serialize;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::watch;

use super::Point;
use super::record::{
    AppliedFault, CallFilter, CallRecord, CalledClaim, Calls, MethodCount, Outcome,
};
use crate::model::text::clipped;
use crate::model::{ClaimRef, DriverName};
use crate::observe::metrics;

const MAX_CALLS: usize = 1000;
const MAX_BYTES: usize = 1 << 20;
const MAX_BODY_BYTES: usize = 16 << 10;
const MAX_ERROR_BYTES: usize = 2048;
const MAX_NAME_BYTES: usize = 253;
const MAX_CLAIMS: usize = 128;
const MAX_FAULTS: usize = 32;
const MAX_LAST_ERRORS: usize = 10;

/// A bounded record of calls.
pub struct Journal {
    state: Mutex<State>,
    /// Counts the changes, so that a follower can ask for what it has not seen.
    revision: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    entries: BTreeMap<u64, Entry>,
    bytes: usize,
    last_id: u64,
    counts: Vec<MethodCount>,
}

struct Entry {
    record: CallRecord,
    started: Instant,
    revision: u64,
}

impl Entry {
    fn read(&self) -> CallRecord {
        let mut record = self.record.clone();
        if record.outcome.is_open() {
            record.duration_ms = milliseconds_since(self.started);
        }
        record
    }
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            state: Mutex::default(),
            revision: watch::Sender::new(0),
        }
    }
}

impl Journal {
    /// Records a call's arrival.
    pub(super) fn open<'a>(
        &'a self,
        driver: &'a DriverName,
        point: Point,
        method: &'static str,
        claims: &[ClaimRef],
        request: &impl Serialize,
    ) -> OpenCall<'a> {
        let called = claims.iter().take(MAX_CLAIMS).map(|claim| CalledClaim {
            uid: claim.uid.to_string(),
            namespace: clipped(&claim.namespace, MAX_NAME_BYTES),
            name: clipped(&claim.name, MAX_NAME_BYTES),
            error: None,
        });
        let mut state = self.lock();
        state.last_id += 1;
        let id = state.last_id;
        let counter = state.counts_index(driver, point, method);
        state.counts[counter].calls += 1;
        state.counts[counter].in_flight += 1;
        let started = Instant::now();
        let entry = Entry {
            record: CallRecord {
                id,
                time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
                driver: driver.to_string(),
                point,
                method: method.to_owned(),
                outcome: Outcome::InFlight,
                duration_ms: 0.0,
                claims: called.collect(),
                request: body(request),
                answer: None,
                error: None,
                policy_error: None,
                faults: Vec::new(),
            },
            started,
            revision: self.next_revision(),
        };
        state.bytes += entry.record.bytes();
        state.entries.insert(id, entry);
        state.trim();
        OpenCall {
            journal: self,
            claims: claims.to_vec(),
            id,
            driver,
            point,
            method,
            counter,
            started,
            closed: false,
        }
    }

    /// The matching calls, oldest first, with the counts.
    pub fn read(&self, filter: &CallFilter) -> Calls {
        let state = self.lock();
        let mut counts = state.counts.clone();
        counts.retain(|count| filter.matches_method(&count.driver, count.point, &count.method));
        counts.sort_by(|a, b| (&a.driver, a.point).cmp(&(&b.driver, b.point)));
        Calls {
            calls: state.changed_after(0, filter),
            counts,
            last_id: state.last_id,
            dropped: state.last_id - state.entries.len() as u64,
        }
    }

    /// Reads the matching calls now, and again whenever they change.
    pub fn follow(&self, filter: CallFilter) -> Follower<'_> {
        Follower {
            journal: self,
            filter,
            revisions: self.revision.subscribe(),
            seen: 0,
        }
    }

    /// The newest failures, oldest first. A failure is left out once a later call has been made
    /// for the same claim, or at the same point if it has no claims.
    pub fn last_errors(&self, filter: &CallFilter) -> Vec<CallRecord> {
        let state = self.lock();
        let mut superseded = HashSet::new();
        let mut errors = Vec::new();
        for call in state.entries.values().rev().map(|entry| &entry.record) {
            if call.outcome.is_open() || !filter.matches(call) {
                continue;
            }
            // Claims are compared across points, so that an unprepare clears a failed prepare.
            let mut subjects: Vec<_> = (call.claims.iter())
                .map(|claim| (claim.uid.as_str(), claim.error.is_some()))
                .collect();
            if subjects.is_empty() {
                subjects.push((call.point.as_str(), call.error.is_some()));
            }
            let mut is_unresolved = false;
            for (subject, failed) in subjects {
                let is_latest = superseded.insert((&call.driver, subject));
                is_unresolved |= is_latest && (failed || call.outcome == Outcome::Abandoned);
            }
            if is_unresolved && errors.len() < MAX_LAST_ERRORS {
                errors.push(call.clone());
            }
        }
        errors.reverse();
        errors
    }

    fn update(&self, id: u64, change: impl FnOnce(&mut CallRecord)) {
        let state = &mut *self.lock();
        if let Some(entry) = state.entries.get_mut(&id) {
            state.bytes -= entry.record.bytes();
            change(&mut entry.record);
            state.bytes += entry.record.bytes();
            entry.revision = self.next_revision();
            state.trim();
        }
    }

    /// The caller must hold the lock on the state, so that a follower never sees a revision before its entry.
    fn next_revision(&self) -> u64 {
        self.revision.send_modify(|revision| *revision += 1);
        *self.revision.borrow()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        crate::os::sync::lock(&self.state)
    }
}

impl State {
    /// The position in `counts` of this method's counts, which are added if need be.
    fn counts_index(&mut self, driver: &DriverName, point: Point, method: &str) -> usize {
        let is_for_method =
            |count: &MethodCount| count.method == method && count.driver == driver.as_str();
        self.counts
            .iter()
            .position(is_for_method)
            .unwrap_or_else(|| {
                self.counts.push(MethodCount {
                    driver: driver.to_string(),
                    point,
                    method: method.to_owned(),
                    calls: 0,
                    ok: 0,
                    errors: 0,
                    abandoned: 0,
                    in_flight: 0,
                });
                self.counts.len() - 1
            })
    }

    /// Drops the oldest calls until the journal is within its bounds. Calls in flight go last.
    fn trim(&mut self) {
        while self.entries.len() > MAX_CALLS || self.bytes > MAX_BYTES {
            let mut records = self.entries.values().map(|entry| &entry.record);
            let oldest = match records.find(|record| !record.outcome.is_open()) {
                Some(&CallRecord { id, .. }) => self.entries.remove_entry(&id),
                None => self.entries.pop_first(),
            };
            let Some((_, entry)) = oldest else { return };
            self.bytes -= entry.record.bytes();
        }
    }

    fn changed_after(&self, revision: u64, filter: &CallFilter) -> Vec<CallRecord> {
        (self.entries.values())
            .filter(|entry| entry.revision > revision && filter.matches(&entry.record))
            .map(Entry::read)
            .collect()
    }
}

/// Reads the journal's changes at its own pace. Nothing is queued for a reader that falls behind.
pub struct Follower<'a> {
    journal: &'a Journal,
    filter: CallFilter,
    revisions: watch::Receiver<u64>,
    seen: u64,
}

impl Follower<'_> {
    /// Waits for matching calls that are new or have changed.
    pub async fn next(&mut self) -> Vec<CallRecord> {
        loop {
            let calls = {
                let state = self.journal.lock();
                let calls = state.changed_after(self.seen, &self.filter);
                self.seen = *self.revisions.borrow_and_update();
                calls
            };
            // The borrowed journal keeps the sender alive, so waiting cannot fail.
            if !calls.is_empty() || self.revisions.changed().await.is_err() {
                return calls;
            }
        }
    }
}

/// A call in flight. Dropping it unanswered records that the caller gave up.
pub(super) struct OpenCall<'a> {
    journal: &'a Journal,
    pub id: u64,
    pub driver: &'a DriverName,
    pub point: Point,
    method: &'static str,
    claims: Vec<ClaimRef>,
    counter: usize,
    started: Instant,
    closed: bool,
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
        self.close(outcome, |record| {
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
        self.close(Outcome::Error, |record| {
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

    fn close(&mut self, outcome: Outcome, fill: impl FnOnce(&mut CallRecord)) {
        self.closed = true;
        {
            let count = &mut self.journal.lock().counts[self.counter];
            count.in_flight -= 1;
            match outcome {
                Outcome::Ok => count.ok += 1,
                Outcome::Abandoned => count.abandoned += 1,
                _ => count.errors += 1,
            }
        }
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
            self.close(Outcome::Abandoned, |record| {
                record.error = Some("the caller gave up".into());
            });
        }
    }
}

/// A request or an answer as JSON text, which takes far less memory than a tree of values.
fn body(value: &impl Serialize) -> Box<RawValue> {
    let json = to_raw_value(value).unwrap_or_default();
    match json.get().len() {
        0..=MAX_BODY_BYTES => json,
        bytes => to_raw_value(&json!({ "truncatedBytes": bytes })).unwrap_or_default(),
    }
}

fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_micros() as f64 / 1000.0
}

#[cfg(test)]
mod tests;
