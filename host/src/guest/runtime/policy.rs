//! Calls into a fault policy. The fields are explained in `wit/policy.wit`.

use wasmtime::Store;

use super::bindings::faults as wit;
use super::bindings::policy::{Policy, PolicyPre};
use super::instance::{self, Budget, State};
use super::{Compiled, GuestError};
use crate::model::{DeviceId, Limits};

/// A claim named in a call.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PolicyClaim {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub devices: Vec<String>,
}

/// A call about to be served, or the device list about to be offered.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PolicyEvent {
    pub now_ms: u64,
    pub point: String,
    pub driver: String,
    pub call_id: u64,
    pub held_by: Vec<String>,
    pub claims: Vec<PolicyClaim>,
    pub devices: Vec<DeviceId>,
}

/// One thing for the host to do. Its texts are as the guest wrote them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Action {
    pub effect: String,
    pub target: Option<u32>,
    pub message: String,
    pub duration_ms: u64,
    pub label: String,
}

/// A policy's answer to one event.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Decision {
    pub actions: Vec<Action>,
    pub ask_again_ms: Option<u64>,
}

struct Live {
    store: Store<State>,
    policy: Policy,
}

/// A policy, which keeps its instance between calls.
/// After a trap the next call gets a new one, with the last settings that were accepted.
pub struct PolicyGuest {
    compiled: Compiled,
    pre: PolicyPre<State>,
    settings: Option<String>,
    live: Option<Live>,
}

impl PolicyGuest {
    pub(in crate::guest) fn new(compiled: Compiled, pre: PolicyPre<State>) -> Self {
        Self {
            compiled,
            pre,
            settings: None,
            live: None,
        }
    }

    /// Gives the policy new settings. It has the time of a driver's call for them.
    pub fn configure(&mut self, settings: &str, now_ms: u64) -> Result<(), GuestError> {
        let settings = settings.to_owned();
        let budget = |limits: &_| Budget::for_call(limits, None);
        self.call("configure", now_ms, budget, |guest, store| {
            guest.call_configure(store, &settings, now_ms)
        })??;
        self.settings = Some(settings);
        Ok(())
    }

    /// Asks what to do about one event.
    pub fn decide(&mut self, event: &PolicyEvent) -> Result<Decision, GuestError> {
        let decision = self.call(
            "decide",
            event.now_ms,
            Budget::for_decision,
            |guest, store| guest.call_decide(store, &event.into()),
        )?;
        Ok(Decision {
            actions: decision.actions.into_iter().map(Action::from).collect(),
            ask_again_ms: decision.ask_again_ms,
        })
    }

    /// The policy's own account of its faults, as text that should be JSON.
    pub fn report(&mut self, now_ms: u64) -> Result<String, GuestError> {
        self.call("report", now_ms, Budget::for_decision, |guest, store| {
            guest.call_report(store, now_ms)
        })
    }

    fn call<T>(
        &mut self,
        name: &str,
        now_ms: u64,
        budget: impl FnOnce(&Limits) -> Budget,
        export: impl FnOnce(&wit::Guest, &mut Store<State>) -> wasmtime::Result<T>,
    ) -> Result<T, GuestError> {
        // Put back only after a clean return: an instance that trapped cannot be entered again.
        let mut live = match self.live.take() {
            Some(live) => live,
            None => self.start(now_ms)?,
        };
        let runtime = &self.compiled.runtime;
        let answer = instance::run(
            runtime,
            &mut live.store,
            name,
            budget(&runtime.limits),
            |store| export(live.policy.wasdra_guest_faults(), store),
        )?;
        self.live = Some(live);
        Ok(answer)
    }

    fn start(&self, now_ms: u64) -> Result<Live, GuestError> {
        let runtime = &self.compiled.runtime;
        let mut store = instance::store(runtime, self.compiled.origin.clone());
        let budget = Budget::for_call(&runtime.limits, None);
        let policy = instance::run(runtime, &mut store, "configure", budget, |store| {
            let policy = self.pre.instantiate(&mut *store)?;
            let configured = match &self.settings {
                Some(settings) => policy
                    .wasdra_guest_faults()
                    .call_configure(store, settings, now_ms)?,
                None => Ok(()),
            };
            Ok(configured.map(|()| policy))
        })??;
        Ok(Live { store, policy })
    }
}

impl From<&PolicyEvent> for wit::Event {
    fn from(event: &PolicyEvent) -> Self {
        let claim = |claim: &PolicyClaim| wit::ClaimRef {
            uid: claim.uid.clone(),
            namespace: claim.namespace.clone(),
            name: claim.name.clone(),
            devices: claim.devices.clone(),
        };
        let device = |device: &DeviceId| wit::DeviceRef {
            pool: device.pool.clone(),
            name: device.name.clone(),
        };
        Self {
            now_ms: event.now_ms,
            point: event.point.clone(),
            driver: event.driver.clone(),
            call_id: event.call_id,
            held_by: event.held_by.clone(),
            claims: event.claims.iter().map(claim).collect(),
            devices: event.devices.iter().map(device).collect(),
            extra: String::new(),
        }
    }
}

impl From<wit::Action> for Action {
    fn from(action: wit::Action) -> Self {
        Self {
            effect: action.effect,
            target: action.target,
            message: action.message,
            duration_ms: action.duration_ms,
            label: action.label,
        }
    }
}
