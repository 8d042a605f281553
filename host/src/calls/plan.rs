//! Turns a policy's actions on a call into what the host will do.

use std::time::Duration;

use super::Point;
use super::record::AppliedFault;
use crate::guest::Action;
use crate::model::Effect;
use crate::model::text::{clipped, quoted};

/// A gRPC error is sent in a header, and peers limit the size of headers.
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_LABEL_BYTES: usize = 128;

/// What becomes of one call. The default lets it pass.
#[derive(Debug, Default)]
pub(super) struct Plan {
    pub was_held: bool,
    pub delay: Duration,
    pub crash: bool,
    /// Fails the call before its work.
    pub error: Option<String>,
    /// Fails the call after its work.
    pub lost_reply: Option<String>,
    pub extra_claim: bool,
    /// One for each claim of the call, or none at all.
    pub claims: Vec<ClaimPlan>,
    pub applied: Vec<AppliedFault>,
    /// What was wrong with the last action that had to be ignored.
    pub ignored: Option<String>,
}

/// What becomes of one claim in a call.
#[derive(Debug, Default, Clone)]
pub(super) struct ClaimPlan {
    pub delay: Duration,
    pub error: Option<String>,
    pub omit: bool,
    pub bad_cdi_id: bool,
}

impl Plan {
    pub fn new(point: Point, claims: usize, actions: &[Action]) -> Self {
        let mut plan = Self {
            claims: vec![ClaimPlan::default(); claims],
            ..Self::default()
        };
        for action in actions {
            match plan.add(point, action) {
                Some(()) => plan.applied.push(applied(action)),
                None => plan.ignored = Some(ignored(point, action)),
            }
        }
        plan
    }

    pub fn claim(&self, index: usize) -> ClaimPlan {
        self.claims.get(index).cloned().unwrap_or_default()
    }

    /// Whether the claim's work starts so late that the claim may have changed.
    pub fn is_late(&self, index: usize) -> bool {
        self.was_held || !self.delay.is_zero() || !self.claim(index).delay.is_zero()
    }

    /// How long to wait before anything else. If the whole call crashes or fails, no claim gets to
    /// wait for its own delay, so the longest of those is added here.
    pub fn first_wait(&self) -> Duration {
        let ends_early = self.crash || self.error.is_some();
        let longest = self.claims.iter().map(|claim| claim.delay).max();
        let longest = longest.filter(|_| ends_early).unwrap_or_default();
        self.delay.saturating_add(longest)
    }

    /// Gives `None` if the action cannot be carried out at this point, or its target does not exist.
    fn add(&mut self, point: Point, action: &Action) -> Option<()> {
        let by_claim = point.has_claims();
        let delay = Duration::from_millis(action.duration_ms);
        match Effect::from_name(&action.effect).filter(|effect| effect.fits(point))? {
            Effect::Error if by_claim => self.each_target(action, |claim| {
                claim.error.get_or_insert_with(|| message(action));
            })?,
            Effect::Error | Effect::RpcError => {
                self.error.get_or_insert_with(|| message(action));
            }
            Effect::Delay if by_claim && action.target.is_some() => {
                self.each_target(action, |claim| {
                    claim.delay = claim.delay.saturating_add(delay);
                })?
            }
            Effect::Delay => self.delay = self.delay.saturating_add(delay),
            Effect::LoseReply => self.lost_reply = Some(message(action)),
            Effect::Crash => self.crash = true,
            Effect::ExtraClaim => self.extra_claim = true,
            Effect::OmitClaim => self.each_target(action, |claim| claim.omit = true)?,
            Effect::BadCdiId => self.each_target(action, |claim| claim.bad_cdi_id = true)?,
            // Holds are over before a plan is made, and the others are for devices.
            Effect::Hold | Effect::Unhealthy | Effect::Vanish | Effect::Taint => return None,
        }
        Some(())
    }

    fn each_target(&mut self, action: &Action, change: impl FnMut(&mut ClaimPlan)) -> Option<()> {
        targets(&mut self.claims, action)?
            .iter_mut()
            .for_each(change);
        Some(())
    }
}

/// The part of `all` that the action means, or nothing if its target is out of range.
pub(super) fn targets<'a, T>(all: &'a mut [T], action: &Action) -> Option<&'a mut [T]> {
    match action.target {
        Some(target) => all.get_mut(target as usize).map(std::slice::from_mut),
        None => Some(all),
    }
}

pub(super) fn applied(action: &Action) -> AppliedFault {
    AppliedFault {
        effect: action.effect.clone(),
        label: clipped(&action.label, MAX_LABEL_BYTES),
    }
}

/// The action's message. It is never empty, since the kubelet reads an empty error as success.
pub(super) fn message(action: &Action) -> String {
    match action.message.as_str() {
        "" => format!("injected fault: {}", action.effect),
        message => clipped(message, MAX_MESSAGE_BYTES),
    }
}

pub(super) fn ignored(point: Point, action: &Action) -> String {
    format!(
        "the policy's action {} at {point} was ignored: the effect is unknown there, \
         or its target or message does not fit",
        quoted(&action.effect)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn action(effect: &str, target: Option<u32>) -> Action {
        Action {
            effect: effect.into(),
            target,
            message: String::new(),
            duration_ms: 5,
            label: "r1".into(),
        }
    }

    #[test]
    fn an_error_fails_its_claim_or_a_call_without_claims() {
        let plan = Plan::new(Point::Prepare, 2, &[action("error", Some(1))]);
        assert_eq!((&plan.error, plan.claim(0).error), (&None, None));
        assert_eq!(plan.claim(1).error.unwrap(), "injected fault: error");
        let plan = Plan::new(Point::Allocate, 0, &[action("error", None)]);
        assert!(plan.error.is_some());
    }

    #[test]
    fn actions_that_do_not_fit_are_ignored_and_named() {
        for (point, action) in [
            (Point::Prepare, action("error", Some(u32::MAX))),
            (Point::Prepare, action("melt", None)),
            (Point::Unprepare, action("bad-cdi-id", None)),
            (Point::GetInfo, action("vanish", None)),
        ] {
            let plan = Plan::new(point, 1, std::slice::from_ref(&action));
            assert!(plan.applied.is_empty());
            assert!(plan.ignored.unwrap().contains(&action.effect));
        }
    }

    #[test]
    fn one_claims_delay_holds_up_the_call_only_if_it_fails_whole() {
        let delay = || action("delay", Some(0));
        let plan = Plan::new(Point::Prepare, 2, &[delay()]);
        assert!(plan.first_wait().is_zero() && plan.is_late(0) && !plan.is_late(1));
        let plan = Plan::new(Point::Prepare, 2, &[delay(), action("rpc-error", None)]);
        assert_eq!(plan.first_wait(), Duration::from_millis(5));
    }
}
