//! Asks the policy about a call, and carries out all that comes before the call's work.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::anyhow;
use tokio::time::{sleep, timeout};

use super::clock::now_ms;
use super::journal::Ticket;
use super::plan::{Plan, applied};
use super::{Faults, LoadedPolicy, Outcome, POLICY_FAILED, POLICY_IGNORED, Point};
use crate::guest::{Decision, PolicyClaim, PolicyEvent};
use crate::model::{DeviceId, DriverName, Effect};
use crate::observe::metrics;

/// The kubelet gives `GetInfo` one second in all.
const MAX_GET_INFO_DECISION: Duration = Duration::from_millis(300);

/// Keeps a policy that asks again at once from spinning the host.
const MIN_ASK_AGAIN: Duration = Duration::from_millis(20);

/// `EX_SOFTWARE`, which nothing else in the host exits with.
const CRASH_STATUS: i32 = 70;

const STOPPING: &str = "the host is shutting down";

impl Faults {
    /// Sits out holds and delays, and gives what remains to be done or the whole call's error.
    pub(super) async fn admit(
        &self,
        ticket: &Ticket<'_>,
        claims: Vec<PolicyClaim>,
        devices: Vec<DeviceId>,
    ) -> Result<Plan, String> {
        if !self.has_policy() {
            return Ok(Plan::default());
        }
        let event = PolicyEvent {
            call_id: ticket.id,
            claims,
            ..event(ticket.point, ticket.driver, devices)
        };
        let mut plan = self.plan_once_let_go(ticket, event).await?;
        if let Some(why) = &plan.ignored {
            self.problems.report(POLICY_IGNORED, "", why);
        }
        if plan.was_held || !plan.applied.is_empty() {
            ticket.decided(Outcome::InFlight, &plan.applied);
        }
        self.pause(plan.first_wait()).await?;
        if plan.crash {
            let (driver, point) = (ticket.driver.as_str(), ticket.point.as_str());
            tracing::error!(driver, point, "crashing, as the fault policy asks");
            std::process::exit(CRASH_STATUS);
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

    async fn plan_once_let_go(
        &self,
        ticket: &Ticket<'_>,
        mut event: PolicyEvent,
    ) -> Result<Plan, String> {
        let mut changes = self.active.subscribe();
        let mut holder: Option<LoadedPolicy> = None;
        let actions = loop {
            let Some(active) = changes.borrow_and_update().clone() else {
                break Vec::new();
            };
            let policy = &active.policy;
            // Another policy's labels mean nothing to this one.
            if !holder.as_ref().is_some_and(|h| h.is_same_instance(policy)) {
                event.held_by.clear();
            }
            event.now_ms = now_ms();
            let Some(decision) = self.ask(policy, ticket, event.clone()).await else {
                break Vec::new();
            };
            let holds =
                (decision.actions.iter()).filter(|action| action.effect == Effect::Hold.as_str());
            event.held_by = holds.clone().map(|hold| hold.label.clone()).collect();
            if event.held_by.is_empty() {
                break decision.actions;
            }
            ticket.decided(Outcome::Held, &holds.map(applied).collect::<Vec<_>>());
            holder = Some(policy.clone());
            tokio::select! {
                () = self.stopping.cancelled() => return Err(STOPPING.into()),
                _ = changes.changed() => {}
                () = time_to_ask_again(decision.ask_again_ms) => {}
            }
        };
        Ok(Plan {
            was_held: holder.is_some(),
            ..Plan::new(ticket.point, event.claims.len(), &actions)
        })
    }

    async fn ask(
        &self,
        policy: &LoadedPolicy,
        ticket: &Ticket<'_>,
        event: PolicyEvent,
    ) -> Option<Decision> {
        let decision = match ticket.point {
            Point::GetInfo => timeout(MAX_GET_INFO_DECISION, policy.decide(event))
                .await
                .unwrap_or_else(|_| Err(anyhow!("no decision in {MAX_GET_INFO_DECISION:?}"))),
            _ => policy.decide(event).await,
        };
        if let Err(error) = &decision {
            ticket.undecided(&format!("{error:#}"));
            self.count_failure(policy, ticket.point, error);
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

pub(super) fn event(point: Point, driver: &DriverName, devices: Vec<DeviceId>) -> PolicyEvent {
    PolicyEvent {
        now_ms: now_ms(),
        point: point.to_string(),
        driver: driver.to_string(),
        call_id: 0,
        held_by: Vec::new(),
        claims: Vec::new(),
        devices,
    }
}

/// Never ends if the policy did not ask.
pub(super) async fn time_to_ask_again(ask_again_ms: Option<u64>) {
    match ask_again_ms {
        Some(ms) => sleep(Duration::from_millis(ms).max(MIN_ASK_AGAIN)).await,
        None => std::future::pending().await,
    }
}
