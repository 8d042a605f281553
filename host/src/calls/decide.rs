//! Asks the policy about a call, and carries out the faults that come before the call's work.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::anyhow;
use tokio::time::{sleep, timeout};

use super::clock::now_ms;
use super::journal::OpenCall;
use super::plan::{Plan, applied};
use super::{Faults, LoadedPolicy, Outcome, POLICY_FAILED, POLICY_IGNORED, Point};
use crate::guest::{Decision, PolicyClaim, PolicyEvent, Scene};
use crate::model::{DeviceId, DriverName, Effect};
use crate::observe::metrics;

/// The kubelet waits only one second for `GetInfo`, so the policy gets a part of that.
const MAX_GET_INFO_DECISION: Duration = Duration::from_millis(300);

/// Without a minimum, a policy that asks to be called again at once would keep a CPU busy.
const MIN_ASK_AGAIN: Duration = Duration::from_millis(20);

/// `EX_SOFTWARE`, which nothing else in the host exits with.
const CRASH_STATUS: i32 = 70;

const STOPPING: &str = "wasdra is shutting down";

impl Faults {
    /// Asks the policy, and waits for as long as it holds or delays the call. Gives the faults that
    /// remain to be carried out, or the error with which the whole call fails.
    pub(super) async fn admit(
        &self,
        open_call: &OpenCall<'_>,
        scene: Scene,
        claims: Vec<PolicyClaim>,
        devices: Vec<DeviceId>,
    ) -> Result<Plan, String> {
        if !self.has_policy() {
            return Ok(Plan::default());
        }
        let event = PolicyEvent {
            call_id: open_call.id,
            claims,
            ..event(open_call.point, open_call.driver, scene, devices)
        };
        let mut plan = self.plan_after_holds(open_call, event).await?;
        if let Some(why) = &plan.ignored {
            self.problems.report(POLICY_IGNORED, "", why);
        }
        if plan.was_held || !plan.applied.is_empty() {
            open_call.record_decision(Outcome::InFlight, &plan.applied);
        }
        self.pause(plan.first_wait()).await?;
        if plan.crash {
            let (driver, point) = (open_call.driver.as_str(), open_call.point.as_str());
            tracing::error!(driver, point, "crashing, as the fault policy asks");
            let Some(crashed) = self.crashed.get() else {
                std::process::exit(CRASH_STATUS);
            };
            crashed.cancel();
            return Err("wasdra crashed".into());
        }
        plan.error.take().map_or(Ok(plan), Err)
    }

    /// Waits, unless the host stops first.
    pub(super) async fn pause(&self, time: Duration) -> Result<(), String> {
        if !time.is_zero() {
            let slept = self.stopping.run_until_cancelled(sleep(time)).await;
            slept.ok_or(STOPPING)?;
        }
        Ok(())
    }

    async fn plan_after_holds(
        &self,
        open_call: &OpenCall<'_>,
        mut event: PolicyEvent,
    ) -> Result<Plan, String> {
        let mut changes = self.active.subscribe();
        let mut holding_policy: Option<LoadedPolicy> = None;
        let actions = loop {
            let active = changes.borrow_and_update().clone();
            let Some(active) = active.filter(|active| !active.policy.is_idle()) else {
                break Vec::new();
            };
            let policy = &active.policy;
            // If the policy was replaced, the new one must see the call as if it had just come.
            if !holding_policy
                .as_ref()
                .is_some_and(|h| h.is_same_instance(policy))
            {
                event.held_by.clear();
            }
            event.now_ms = now_ms();
            let Some(decision) = self.ask(policy, open_call, event.clone()).await else {
                break Vec::new();
            };
            let holds =
                (decision.actions.iter()).filter(|action| action.effect == Effect::Hold.as_str());
            event.held_by = holds.clone().map(|hold| hold.label.clone()).collect();
            if event.held_by.is_empty() {
                break decision.actions;
            }
            open_call.record_decision(Outcome::Held, &holds.map(applied).collect::<Vec<_>>());
            holding_policy = Some(policy.clone());
            tokio::select! {
                () = self.stopping.cancelled() => return Err(STOPPING.into()),
                _ = changes.changed() => {}
                () = time_to_ask_again(decision.ask_again_ms) => {}
            }
        };
        Ok(Plan {
            was_held: holding_policy.is_some(),
            ..Plan::new(open_call.point, event.claims.len(), &actions)
        })
    }

    async fn ask(
        &self,
        policy: &LoadedPolicy,
        open_call: &OpenCall<'_>,
        event: PolicyEvent,
    ) -> Option<Decision> {
        let decision = match open_call.point {
            Point::GetInfo => timeout(MAX_GET_INFO_DECISION, policy.decide(event))
                .await
                .unwrap_or_else(|_| Err(anyhow!("no decision in {MAX_GET_INFO_DECISION:?}"))),
            _ => policy.decide(event).await,
        };
        if let Err(error) = &decision {
            open_call.record_policy_error(&format!("{error:#}"));
            self.count_failure(policy, open_call.point, error);
        }
        decision.ok()
    }

    pub(super) fn count_failure(&self, policy: &LoadedPolicy, point: Point, error: &anyhow::Error) {
        self.failures.fetch_add(1, Ordering::Relaxed);
        metrics::policy_failure();
        let origin = &policy.origin;
        let message = format!("the policy {origin} failed at {point}, which passed: {error:#}");
        self.problems.report(POLICY_FAILED, "", message);
    }
}

pub(super) fn event(
    point: Point,
    driver: &DriverName,
    scene: Scene,
    devices: Vec<DeviceId>,
) -> PolicyEvent {
    PolicyEvent {
        now_ms: now_ms(),
        point: point.to_string(),
        driver: driver.to_string(),
        call_id: 0,
        held_by: Vec::new(),
        claims: Vec::new(),
        devices,
        scene,
    }
}

/// Waits until the policy wants to decide again, or forever if it did not ask to.
pub(super) async fn time_to_ask_again(ask_again_ms: Option<u64>) {
    match ask_again_ms {
        Some(ms) => sleep(Duration::from_millis(ms).max(MIN_ASK_AGAIN)).await,
        None => std::future::pending().await,
    }
}
