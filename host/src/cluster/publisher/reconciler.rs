//! The reconcile loop of one publisher: it plans the writes, makes them, and waits for a change.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::cache::{SliceCache, WatchEvent};
use super::report::StatusReporter;
use super::{OwnedSlices, PublishGate};
use crate::cluster::api::ApiError;
use crate::cluster::slices::{DesiredState, Plan, Step, plan};

use crate::model::{HeldDevices, Inventory};
use crate::os::backoff::{Backoff, jittered};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
const FAILURES_BEFORE_A_PROBLEM: u32 = 4;
/// How long to wait after somebody else changed a slice. It lets the kubelet finish deleting them
/// all, and limits the rate of writes if another writer keeps undoing ours.
const SETTLE: Duration = Duration::from_millis(200);
/// The longest random wait on top of that, so that many nodes do not all write at once. Slices
/// must still be back within two seconds.
const SPREAD: Duration = Duration::from_secs(1);
/// With more slices than this the spread narrows, to leave time for the writes.
const SLICES_AT_FULL_SPREAD: u32 = 16;
const NODE_FRESH_FOR: Duration = Duration::from_secs(1);
const LEAD_CHECK: Duration = Duration::from_millis(500);
/// How often the held devices are compared with those of a plan that depends on them.
const HELD_CHECK: Duration = Duration::from_millis(250);
/// A watch that ends sooner than this is not reopened at once.
const STEADY_WATCH: Duration = Duration::from_secs(5);
/// A fault that delays one of a fleet's nodes for longer must not hold up the others.
const LONGEST_WAIT_IN_TURN: Duration = Duration::from_millis(100);

/// How a round of writes ended, unless it failed.
enum RoundOutcome {
    Done,
    /// The server dropped a field that it kept in an older slice, so the plan must be made again.
    FieldsDropped,
    NotLeading,
}

pub struct Reconciler {
    owned: OwnedSlices,
    inventory: watch::Receiver<Arc<Inventory>>,
    gate: Arc<dyn PublishGate>,
    reporter: StatusReporter,
    node_uid: Option<String>,
    /// When the Node was looked up, during the first round of writes after a list.
    node_seen: Option<Instant>,
    /// The held devices that the last plan took counters off for, or would have.
    planned_for: Option<HeldDevices>,
    write_backoff: Backoff,
    watch_backoff: Backoff,
    /// In a fleet, held while slices are planned and written.
    turn: Option<OwnedSemaphorePermit>,
}

impl Reconciler {
    pub fn new(
        owned: OwnedSlices,
        inventory: watch::Receiver<Arc<Inventory>>,
        gate: Arc<dyn PublishGate>,
        reporter: StatusReporter,
    ) -> Self {
        Self {
            owned,
            inventory,
            gate,
            reporter,
            node_uid: None,
            node_seen: None,
            turn: None,
            planned_for: None,
            write_backoff: Backoff::new(FIRST_RETRY, LONGEST_RETRY),
            watch_backoff: Backoff::new(FIRST_RETRY, LONGEST_RETRY),
        }
    }

    /// After any failure it starts over from a fresh list.
    pub async fn run(mut self) {
        loop {
            let (error, backoff) = match self.follow().await {
                Ok(broken_watch) => (broken_watch.into(), &mut self.watch_backoff),
                Err(error) => (error, &mut self.write_backoff),
            };
            self.turn = None;
            let wait = backoff.next_wait();
            let lasting = backoff.failures() >= FAILURES_BEFORE_A_PROBLEM;
            let cause = error.downcast_ref::<ApiError>();
            // A lost race and an expired watch are routine.
            if lasting || !matches!(cause.and_then(ApiError::code), Some(409 | 410)) {
                self.reporter.failed(format!("{error:#}"), lasting);
            }
            let asked = cause.map(ApiError::retry_after).unwrap_or_default();
            let shortest = jittered(FIRST_RETRY).min(wait);
            sleep(asked + shortest).await;
            tokio::select! {
                () = sleep(wait - shortest) => {}
                Ok(()) = self.inventory.changed() => {}
            }
        }
    }

    /// Reconciles until the watch breaks, and returns the watch's error. A failed write is an `Err`.
    async fn follow(&mut self) -> Result<ApiError> {
        self.take_turn().await;
        let mut cache = SliceCache::follow(&self.owned).await?;
        self.look_up_node().await?;
        self.node_seen = Some(Instant::now());
        loop {
            let leads = self.converge(&mut cache).await?;
            (self.node_seen, self.turn) = (None, None);
            self.write_backoff.reset();
            if let Err(error) = self.await_change(&mut cache, leads).await {
                return Ok(error);
            }
            self.take_turn().await;
        }
    }

    async fn take_turn(&mut self) {
        if let Some(informers) = &self.owned.cluster.informers {
            self.turn = informers.slices.turn().await;
        }
    }

    /// Writes the slices that differ. Returns false if a newer host leads, and must do that.
    async fn converge(&mut self, cache: &mut SliceCache) -> Result<bool> {
        let plan = loop {
            let mut plan = self.plan(cache).await?;
            if !plan.steps.is_empty() && self.gate.may_write().await? {
                plan = self.without_dropped_fields(cache, plan).await?;
            }
            if plan.steps.is_empty() {
                break plan;
            }
            match self.write(cache, &mut plan).await? {
                RoundOutcome::Done => break plan,
                RoundOutcome::FieldsDropped => {}
                RoundOutcome::NotLeading => {
                    let count = cache.slice_count();
                    self.reporter.progress(count > 0, count);
                    self.reporter.succeeded();
                    return Ok(false);
                }
            }
        };
        self.reporter
            .dropped_fields(&cache.support, cache.served.minor);
        self.reporter.warn_once(plan.warnings);
        self.owned.cluster.note_features(&cache.support);
        self.reporter
            .progress(plan.refused.is_empty(), cache.slice_count());
        if plan.refused.is_empty() {
            cache.mark_verified();
        }
        if !plan.refused.is_empty() {
            self.reporter.failed(plan.refused.join("; "), true);
        } else if self.watch_backoff.failures() < FAILURES_BEFORE_A_PROBLEM {
            self.reporter.succeeded();
        }
        Ok(true)
    }

    async fn without_dropped_fields(
        &mut self,
        cache: &mut SliceCache,
        mut plan: Plan,
    ) -> Result<Plan> {
        let mut next = 0;
        while let Some(step) = plan.steps.get(next) {
            match cache.probe(step).await {
                Ok(true) => (plan, next) = (self.plan(cache).await?, 0),
                // The real write reports a rejection, without holding up the other pools.
                Err(error) if !is_rejection(&error) => {
                    self.reporter.progress(false, cache.slice_count());
                    return Err(step_failed(step, error));
                }
                _ => next += 1,
            }
        }
        Ok(plan)
    }

    async fn write(&mut self, cache: &mut SliceCache, plan: &mut Plan) -> Result<RoundOutcome> {
        if !self.gate.may_write().await? {
            return Ok(RoundOutcome::NotLeading);
        }
        self.reporter.progress(false, cache.slice_count());
        let request = json!({"steps": plan.steps.iter().map(summary).collect::<Vec<_>>()});
        let gate = self.gate.clone();
        let mut admitted = gate.before_write(request);
        let admitted = match timeout(LONGEST_WAIT_IN_TURN, &mut admitted).await {
            Ok(admitted) => admitted,
            Err(_) => {
                self.turn = None;
                admitted.await
            }
        };
        admitted.map_err(|message| anyhow!(message))?;
        // Slices vanish when their Node does, and its successor has another UID.
        let creates = plan
            .steps
            .iter()
            .any(|step| matches!(step, Step::Create(_)));
        let just_seen = self
            .node_seen
            .is_some_and(|seen| seen.elapsed() < NODE_FRESH_FOR);
        let node_is_new = creates && !just_seen && self.look_up_node().await?;
        if node_is_new || self.inventory.has_changed().unwrap_or(false) {
            let fresh = self.plan(cache).await?;
            *plan = self.without_dropped_fields(cache, fresh).await?;
        }
        let mut rejected_pools = HashSet::new();
        let mut rejection = None;
        for step in &plan.steps {
            if !self.gate.may_write().await? {
                return Ok(RoundOutcome::NotLeading);
            }
            if rejected_pools.contains(step.pool()) {
                continue;
            }
            match cache.apply(step).await {
                Ok(false) => {}
                Ok(true) => return Ok(RoundOutcome::FieldsDropped),
                Err(error) if is_rejection(&error) => {
                    rejected_pools.insert(step.pool());
                    rejection.get_or_insert(step_failed(step, error));
                }
                Err(error) => return Err(step_failed(step, error)),
            }
        }
        if let Some(error) = rejection {
            return Err(error);
        }
        tracing::info!(driver = %self.owned.driver, writes = plan.steps.len(), "wrote slices");
        Ok(RoundOutcome::Done)
    }

    async fn await_change(&mut self, cache: &mut SliceCache, leads: bool) -> Result<(), ApiError> {
        let mut wake = None;
        let mut quiet_since = Instant::now();
        let gate = self.gate.clone();
        let mut lead = pin!(async {
            // An error ends the wait too, so that the next round reports it.
            while matches!(gate.may_write().await, Ok(false)) {
                sleep(LEAD_CHECK).await;
            }
        });
        let planned_for = self.planned_for.take();
        let mut held_changed = pin!(async {
            while gate.held_devices() == planned_for {
                sleep(HELD_CHECK).await;
            }
        });
        loop {
            let event = tokio::select! {
                Ok(()) = self.inventory.changed() => return Ok(()),
                () = sleep_until(wake.unwrap_or(quiet_since)), if wake.is_some() => return Ok(()),
                () = sleep_until(quiet_since + STEADY_WATCH), if self.watch_backoff.failures() > 0 => {
                    self.watch_backoff.reset();
                    return Ok(());
                }
                () = &mut lead, if !leads => return Ok(()),
                () = &mut held_changed, if planned_for.is_some() => return Ok(()),
                event = cache.next_event() => event?,
            };
            match event {
                WatchEvent::Changed => {
                    self.watch_backoff.reset();
                    let spread = spread(cache.slice_count(), quiet_since.elapsed());
                    wake.get_or_insert(Instant::now() + SETTLE + spread.mul_f64(fastrand::f64()));
                }
                WatchEvent::Unchanged => {}
                WatchEvent::Ended => {
                    sleep(jittered(
                        STEADY_WATCH.saturating_sub(quiet_since.elapsed()) / 5,
                    ))
                    .await;
                    quiet_since = Instant::now();
                }
            }
        }
    }

    /// Returns whether the Node has a different UID than at the last look.
    async fn look_up_node(&mut self) -> Result<bool> {
        let Some(name) = self.owned.scope.node() else {
            return Ok(false);
        };
        let node = self.owned.cluster.node(name).await;
        let node =
            node.with_context(|| format!("cannot get the Node {name}, which owns the slices"))?;
        Ok(self.node_uid.replace(node.uid) != self.node_uid)
    }

    /// Plans off the async thread, which thousands of devices would hold up.
    async fn plan(&mut self, cache: &mut SliceCache) -> Result<Plan> {
        let inventory = self.inventory.borrow_and_update().clone();
        self.reporter.out_of_scope(&self.owned.scope, &inventory);
        let held = self.gate.held_devices();
        let OwnedSlices { driver, scope, .. } = self.owned.clone();
        let (node_uid, minor) = (self.node_uid.clone(), cache.served.minor);
        let (support, found) = (cache.support.clone(), cache.slices());
        let planning = tokio::task::spawn_blocking(move || {
            let wanted = DesiredState {
                driver: &driver,
                scope: &scope,
                inventory: &inventory,
                held: held.as_ref(),
                node_uid: node_uid.as_deref(),
                minor,
                support: &support,
            };
            (plan(&wanted, &found), held)
        });
        let (plan, held) = planning.await?;
        self.planned_for = held.filter(|_| plan.depends_on_held_devices);
        Ok(plan)
    }
}

/// The longest random wait before a change is put right. One that a new watch reports at once may
/// have waited already.
fn spread(slices: usize, watched_for: Duration) -> Duration {
    let slices = u32::try_from(slices).unwrap_or(u32::MAX);
    (SPREAD * SLICES_AT_FULL_SPREAD / slices.max(SLICES_AT_FULL_SPREAD)).min(watched_for)
}

/// Whether the server refused this one slice, so that others may still be written.
fn is_rejection(error: &ApiError) -> bool {
    matches!(error.code(), Some(400 | 413 | 422))
}

fn step_failed(step: &Step, error: ApiError) -> anyhow::Error {
    anyhow::Error::new(error).context(format!("cannot {} slice {}", step.verb(), step.name()))
}

fn summary(step: &Step) -> Value {
    json!({"verb": step.verb(), "slice": step.name(), "pool": step.pool()})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spread_narrows_for_many_slices_and_for_a_new_watch() {
        let long = Duration::from_secs(60);
        assert_eq!(spread(0, long), SPREAD);
        assert_eq!(spread(80, long), SPREAD / 5);
        assert_eq!(spread(1, Duration::ZERO), Duration::ZERO);
    }
}
