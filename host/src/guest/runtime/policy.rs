//! Calls into a fault policy. The fields are explained in `wit/policy.wit`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wasmtime::Store;

use super::GuestError;
use super::bindings::faults as wit;
use super::bindings::policy::{Policy, PolicyPre};
use super::instance::{self, InstanceState, TimeLimit};
use super::runner::{Runner, Turn};
use crate::guest::capabilities::scene::{Deciding, Scene};
use crate::model::{DeviceId, Limits};
use crate::os::sync::lock;

/// Every driver's calls pass the one policy, so they must not queue long behind one that overruns.
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(5);

/// A claim named in a call.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PolicyClaim {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub devices: Vec<String>,
}

/// A call about to be served, or the device list about to be offered.
#[derive(Debug, Clone, Default)]
pub struct PolicyEvent {
    pub now_ms: u64,
    pub point: String,
    pub driver: String,
    pub call_id: u64,
    pub held_by: Vec<String>,
    pub claims: Vec<PolicyClaim>,
    pub devices: Vec<DeviceId>,
    pub scene: Scene,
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

struct Instance {
    store: Store<InstanceState>,
    policy: Policy,
}

/// A policy, which keeps its instance between calls.
/// After a trap the next call gets a new one, with the last settings that were accepted.
pub struct PolicyGuest {
    origin: Arc<str>,
    pre: PolicyPre<InstanceState>,
    runner: Runner,
    settings: Mutex<Option<String>>,
    instance: Mutex<Option<Instance>>,
    keeps_instance: AtomicBool,
}

impl PolicyGuest {
    pub(in crate::guest) fn new(
        origin: Arc<str>,
        pre: PolicyPre<InstanceState>,
        runner: Runner,
    ) -> Arc<Self> {
        Arc::new(Self {
            origin,
            pre,
            runner,
            settings: Mutex::default(),
            instance: Mutex::default(),
            keeps_instance: AtomicBool::new(true),
        })
    }

    /// Gives the policy new settings. It has the time of a driver's call for them.
    pub async fn configure(
        self: &Arc<Self>,
        settings: &str,
        now_ms: u64,
    ) -> Result<(), GuestError> {
        self.take_settings(settings, now_ms, true).await
    }

    /// Like [`Self::configure`], for settings under which the policy has nothing to remember. It
    /// keeps no instance, and so no memory, until it gets others.
    pub async fn configure_idle(
        self: &Arc<Self>,
        settings: &str,
        now_ms: u64,
    ) -> Result<(), GuestError> {
        self.take_settings(settings, now_ms, false).await
    }

    async fn take_settings(
        self: &Arc<Self>,
        settings: &str,
        now_ms: u64,
        keeps_instance: bool,
    ) -> Result<(), GuestError> {
        let (this, settings) = (self.clone(), settings.to_owned());
        self.call(
            "configure",
            now_ms,
            TimeLimit::for_call,
            move |guest, store| {
                let accepted = guest.call_configure(store, &settings, now_ms)?;
                Ok(accepted.map(|()| {
                    *lock(&this.settings) = Some(settings);
                    this.keeps_instance.store(keeps_instance, Ordering::Relaxed);
                }))
            },
        )
        .await?
        .map_err(Into::into)
    }

    /// Asks what to do about one event.
    pub async fn decide(self: &Arc<Self>, event: PolicyEvent) -> Result<Decision, GuestError> {
        self.call(
            "decide",
            event.now_ms,
            TimeLimit::for_decision,
            move |guest, store| {
                let argument = wit::Event::from(&event);
                store.data_mut().deciding = Some(Box::new(Deciding::new(event)));
                let decision = guest.call_decide(&mut *store, &argument)?;
                store.data_mut().deciding = None;
                Ok(Decision {
                    actions: decision.actions.into_iter().map(Action::from).collect(),
                    ask_again_ms: decision.ask_again_ms,
                })
            },
        )
        .await
    }

    /// The policy's own account of its faults, as text that should be JSON.
    pub async fn report(self: &Arc<Self>, now_ms: u64) -> Result<String, GuestError> {
        self.call(
            "report",
            now_ms,
            TimeLimit::for_decision,
            move |guest, store| guest.call_report(store, now_ms),
        )
        .await
    }

    async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        name: &'static str,
        now_ms: u64,
        time_limit: fn(&Limits) -> TimeLimit,
        export: impl FnOnce(&wit::Guest, &mut Store<InstanceState>) -> wasmtime::Result<T>
        + Send
        + 'static,
    ) -> Result<T, GuestError> {
        let turn = tokio::time::timeout(MAX_WAIT_FOR_TURN, self.runner.turn()).await;
        let turn = turn.map_err(|_| {
            GuestError::new(format!("the policy was busy for {MAX_WAIT_FOR_TURN:?}"))
        })??;
        let this = self.clone();
        turn.run(move |turn| {
            // It is put back only after a clean return: an instance that trapped cannot be entered again.
            let kept = lock(&this.instance).take();
            let Instance { mut store, policy } =
                kept.map_or_else(|| this.start(turn, now_ms), Ok)?;
            let answer =
                instance::run(turn, &mut store, name, time_limit(turn.limits()), |store| {
                    export(policy.wasdra_guest_faults(), store)
                })?;
            if this.keeps_instance.load(Ordering::Relaxed) {
                *lock(&this.instance) = Some(Instance { store, policy });
            }
            Ok(answer)
        })
        .await
    }

    fn start(&self, turn: &Turn, now_ms: u64) -> Result<Instance, GuestError> {
        let memory = turn.runtime().memory.lease(self.origin.clone(), None);
        let mut store = instance::store(turn, self.origin.clone(), Arc::new(memory));
        let settings = lock(&self.settings).clone();
        let policy = instance::run(
            turn,
            &mut store,
            "configure",
            TimeLimit::for_call(turn.limits()),
            |store| {
                let policy = self.pre.instantiate(&mut *store)?;
                let configured = match &settings {
                    Some(settings) => policy
                        .wasdra_guest_faults()
                        .call_configure(store, settings, now_ms)?,
                    None => Ok(()),
                };
                Ok(configured.map(|()| policy))
            },
        )??;
        Ok(Instance { store, policy })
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
