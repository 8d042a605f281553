//! Calls a driver directly, with no host around it. That lets a check make the calls that a host
//! makes only after a crash or a failure.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::devices::LoadedGuest;
use crate::guest::{ClaimStore, GuestError, NoLedger};
use crate::model::{
    BoundClaim, ClaimConfig, ConfigSource, Device, DeviceId, Health, Inventory, RepeatReason,
    RuntimeEdits,
};
use crate::os::backoff::Backoff;
use crate::os::sync::lock;
use crate::tools::rehearsal;

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// With the pauses between them, these last about as long as one attempt of the kubelet.
const MAX_CALLS: usize = 30;
const MAX_STEPS: usize = 1_000_000;

/// A device that a scheduler could allocate.
pub type OfferedDevice = (DeviceId, Arc<Device>);

pub async fn discover(version: &Arc<LoadedGuest>) -> Result<Inventory> {
    Ok(version
        .calls
        .discover(version.runner.turn().await?, Arc::new(NoLedger))
        .await?)
}

/// The devices that are not unhealthy.
pub fn offered(inventory: &Inventory) -> Vec<OfferedDevice> {
    let usable = inventory
        .devices()
        .filter(|(_, device)| device.health != Health::Unhealthy);
    usable.map(|(id, device)| (id, device.clone())).collect()
}

pub fn device_ids(inventory: &Inventory) -> BTreeSet<DeviceId> {
    inventory.devices().map(|(id, _)| id).collect()
}

/// A new claim of these devices, with the parameters as its own config.
pub fn claim(name: &str, devices: &[OfferedDevice], parameters: Option<&Value>) -> BoundClaim {
    let (ids, devices): (Vec<_>, Vec<_>) = devices.iter().cloned().unzip();
    let mut claim = rehearsal::claim(name, &ids);
    claim
        .config
        .extend(parameters.map(|parameters| ClaimConfig {
            source: ConfigSource::Claim,
            requests: Vec::new(),
            parameters: parameters.clone(),
        }));
    BoundClaim { claim, devices }
}

/// The same claim, made by a pod that only monitors the devices.
pub fn with_admin_access(mut bound: BoundClaim) -> BoundClaim {
    for allocation in &mut bound.claim.allocations {
        allocation.admin_access = true;
        allocation.result.insert("adminAccess".into(), true.into());
    }
    bound
}

/// Something durable that a guest does during a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Save,
    Change,
}

/// What goes wrong in a call, at the step with this index.
#[derive(Clone, Copy, PartialEq)]
pub enum Mishap {
    /// The step fails, and the guest may go on.
    Fail(usize),
    /// The host dies, so that no further step happens and the answer is lost.
    Stop(usize),
}

/// A claim that is prepared by calling the guest directly. Its state is kept in memory.
pub struct DirectClaim {
    version: Arc<LoadedGuest>,
    pub bound: Arc<BoundClaim>,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    state: Option<String>,
    runtime_edits: RuntimeEdits,
    other_claims: Vec<(Arc<BoundClaim>, Option<String>)>,
    steps: Vec<Step>,
    mishap: Option<Mishap>,
}

impl DirectClaim {
    pub fn new(version: &Arc<LoadedGuest>, claim: BoundClaim) -> Arc<Self> {
        Arc::new(Self {
            version: version.clone(),
            bound: Arc::new(claim),
            ledger: Mutex::default(),
        })
    }

    /// What the guest last saved or returned.
    pub fn state(&self) -> Option<String> {
        lock(&self.ledger).state.clone()
    }

    /// Shows the guest this other claim, as it is now, in later calls.
    pub fn set_other_claim(&self, other: Option<&Self>) {
        let other = other.map(|other| (other.bound.clone(), other.state()));
        lock(&self.ledger).other_claims = other.into_iter().collect();
    }

    /// Plans a mishap for the calls that follow, and gives the steps since the last plan.
    pub fn plan(&self, mishap: Option<Mishap>) -> Vec<Step> {
        let mut ledger = lock(&self.ledger);
        ledger.mishap = mishap;
        std::mem::take(&mut ledger.steps)
    }

    /// The CPUs and links of the last answer.
    pub fn runtime_edits(&self) -> RuntimeEdits {
        lock(&self.ledger).runtime_edits.clone()
    }

    /// Like the host, it resumes a guest that has not finished.
    pub async fn prepare(self: &Arc<Self>, mut again: Option<RepeatReason>) -> Result<()> {
        let once = async || {
            let (turn, state) = (self.version.runner.turn().await?, self.state());
            let reason = again.replace(RepeatReason::NotFinished);
            let repeat = reason.map(|reason| (reason, state.as_deref()));
            let calls = &self.version.calls;
            (calls.prepare(turn, self.clone(), self.bound.clone(), repeat)).await
        };
        let (prepared, returned) = self.calling_again(|error| error.not_finished, once).await?;
        let mut ledger = lock(&self.ledger);
        ledger.runtime_edits = prepared.runtime;
        if returned.is_some() && !matches!(ledger.mishap, Some(Mishap::Stop(_))) {
            ledger.state = returned;
        }
        Ok(())
    }

    /// Like the host, it tries again if the guest says that this may help.
    pub async fn unprepare(self: &Arc<Self>) -> Result<()> {
        let once = async || {
            let (turn, state) = (self.version.runner.turn().await?, self.state());
            let calls = &self.version.calls;
            (calls.unprepare(turn, self.clone(), self.bound.clone(), state)).await
        };
        self.calling_again(|error| error.retry, once).await
    }

    async fn calling_again<T>(
        &self,
        asks_for_it: fn(&GuestError) -> bool,
        mut call: impl AsyncFnMut() -> Result<T, GuestError>,
    ) -> Result<T> {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        for _ in 1..MAX_CALLS {
            match call().await {
                Err(error) if asks_for_it(&error) && !self.is_stopped() => {}
                result => return Ok(result?),
            }
            tokio::time::sleep(backoff.next_wait()).await;
        }
        (call().await).with_context(|| format!("after {MAX_CALLS} calls"))
    }

    fn is_stopped(&self) -> bool {
        let ledger = lock(&self.ledger);
        matches!(ledger.mishap, Some(Mishap::Stop(at)) if ledger.steps.len() > at)
    }

    fn take_step(&self, step: Step) -> Result<()> {
        let mut ledger = lock(&self.ledger);
        let index = ledger.steps.len();
        ensure!(index < MAX_STEPS, "the claim took over {MAX_STEPS} steps");
        ledger.steps.push(step);
        let goes_wrong = match ledger.mishap {
            Some(Mishap::Fail(at)) => index == at,
            Some(Mishap::Stop(at)) => index >= at,
            None => false,
        };
        ensure!(!goes_wrong, "`wasdra check` made this step fail");
        Ok(())
    }
}

impl ClaimStore for DirectClaim {
    fn before_write(&self) -> Result<()> {
        self.take_step(Step::Change)
    }

    fn save(&self, state: &str) -> Result<()> {
        self.take_step(Step::Save)?;
        lock(&self.ledger).state = Some(state.into());
        Ok(())
    }

    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        lock(&self.ledger).other_claims.clone()
    }
}

/// Counts an error that the guest returned as a success. A crash or a broken limit stays a failure.
pub fn allow_refusal(result: Result<()>) -> Result<()> {
    match result {
        Err(error)
            if error
                .downcast_ref::<GuestError>()
                .is_some_and(|error| !error.trapped) =>
        {
            Ok(())
        }
        other => other,
    }
}
