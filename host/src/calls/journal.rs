//! The recent calls, and exact counts of all of them.

mod counts;
mod open_call;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, MutexGuard};
use std::time::{Instant, SystemTime};

use serde::Serialize;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::watch;

use super::Point;
use super::record::{CallFilter, CallRecord, CalledClaim, Calls, Outcome};
use crate::model::text::clipped;
use crate::model::{ClaimRef, DriverName};
use counts::{Counts, Method, Table};
pub(super) use open_call::OpenCall;

const MAX_CALLS: usize = 1000;
const MAX_BYTES: usize = 1 << 20;
const MAX_BODY_BYTES: usize = 16 << 10;
const MAX_ERROR_BYTES: usize = 2048;
const MAX_NAME_BYTES: usize = 253;
const MAX_CLAIMS: usize = 128;
const MAX_FAULTS: usize = 32;
/// How many unresolved errors a status lists, for all drivers together.
pub const MAX_LAST_ERRORS: usize = 10;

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
    epoch: u32,
    counts: Counts,
    /// How many calls have been dropped since the last reset.
    dropped: u64,
    /// The ID and the time of the newest of them.
    newest_dropped: Option<(u64, String)>,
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
            state: Mutex::new(State {
                epoch: fastrand::u32(..),
                ..State::default()
            }),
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
        let namespaces = claims
            .iter()
            .map(|claim| clipped(&claim.namespace, MAX_NAME_BYTES));
        let counted = Method {
            driver: driver.as_str(),
            point,
            name: method,
        };
        let namespaces = state.counts.arrived(counted, namespaces.collect());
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
            namespaces,
            started,
            closed: false,
        }
    }

    /// The matching calls, oldest first, with the counts.
    pub fn read(&self, filter: &CallFilter) -> Calls {
        let state = self.lock();
        let kept = state.counts.kept_for(filter);
        let is_before_filter = |(id, time): &(u64, String)| !filter.reaches_back_to(*id, time);
        Calls {
            calls: state.changed_after(0, filter),
            counts_exact: kept.is_some()
                || state.newest_dropped.as_ref().is_none_or(is_before_filter),
            counts: kept.unwrap_or_else(|| state.count(filter)).rows(filter),
            last_id: state.last_id,
            dropped: state.dropped,
            epoch: state.epoch,
        }
    }

    /// Forgets the calls that have ended, and their counts. IDs go on from where they are.
    pub fn reset(&self) {
        let state = &mut *self.lock();
        state
            .entries
            .retain(|_, entry| entry.record.outcome.is_open());
        state.bytes = state
            .entries
            .values()
            .map(|entry| entry.record.bytes())
            .sum();
        state.counts.reset();
        state.epoch = state.epoch.wrapping_add(1);
        (state.dropped, state.newest_dropped) = (0, None);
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
    /// Counts the matching calls that the journal still holds.
    fn count(&self, filter: &CallFilter) -> Table {
        let mut table = Table::default();
        for call in self.entries.values().map(|entry| &entry.record) {
            if let Some(outcome) = filter.outcome_of(call) {
                let method = Method {
                    driver: &call.driver,
                    point: call.point,
                    name: &call.method,
                };
                table.arrived(method);
                table.ended(method, outcome);
            }
        }
        table
    }

    /// Drops the oldest calls until the journal is within its bounds. Calls in flight go last.
    fn trim(&mut self) {
        while self.entries.len() > MAX_CALLS || self.bytes > MAX_BYTES {
            let mut records = self.entries.values().map(|entry| &entry.record);
            let oldest = match records.find(|record| !record.outcome.is_open()) {
                Some(&CallRecord { id, .. }) => self.entries.remove_entry(&id),
                None => self.entries.pop_first(),
            };
            let Some((id, entry)) = oldest else { return };
            self.bytes -= entry.record.bytes();
            self.dropped += 1;
            self.newest_dropped = self
                .newest_dropped
                .take()
                .max(Some((id, entry.record.time)));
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
