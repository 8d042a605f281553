//! The one way from the kubelet to a driver: through the journal and the policy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures::future::join_all;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::watch;

use super::journal::OpenCall;
use super::plan::Plan;
use super::{Faults, Point, devices};
use crate::claims::Claims;
use crate::devices::Devices;
use crate::guest::{ClaimFacts, PolicyClaim, Scene};
use crate::model::{AnsweredDevice, Claim, ClaimRef, DeviceId, DriverName, Inventory, NodeName};
use crate::os::tasks::Task;

/// The UID under which the `extra-claim` effect answers.
const UNASKED_CLAIM: &str = "00000000-0000-0000-0000-000000000000";

/// Each claim's UID and result, or the whole call's error.
pub type ClaimAnswers<T> = Result<Vec<(String, Result<T, String>)>, String>;

/// A call that names no claims.
pub struct Call {
    pub point: Point,
    pub method: &'static str,
    /// For the journal.
    pub request: Value,
    /// The devices that the call is about, for the policy.
    pub devices: Vec<DeviceId>,
}

impl Call {
    pub(super) fn publish(request: Value) -> Self {
        Self {
            point: Point::Publish,
            method: "PublishResourceSlices",
            request,
            devices: Vec::new(),
        }
    }
}

/// What the policy is told of a claim. Nothing is known of one that cannot be found.
#[derive(Default)]
struct Known {
    devices: Vec<DeviceId>,
    facts: ClaimFacts,
}

impl From<&Claim> for Known {
    fn from(claim: &Claim) -> Self {
        Self {
            devices: claim.devices().cloned().collect(),
            facts: claim.into(),
        }
    }
}

/// A driver as the kubelet and the API server see it: with the faults applied.
pub struct Gate {
    claims: Arc<Claims>,
    faults: Arc<Faults>,
    node: NodeName,
    inventory: watch::Receiver<Arc<Inventory>>,
    _device_faults: Task,
}

impl Gate {
    pub async fn new(claims: Arc<Claims>, faults: Arc<Faults>) -> Arc<Self> {
        let real = claims.devices();
        let node = real.catalog().guest.calls.node_name().clone();
        let (inventory, task) = devices::follow(
            real.name().clone(),
            Some(node.clone()),
            real.inventory(),
            faults.clone(),
        )
        .await;
        Arc::new(Self {
            claims,
            faults,
            node,
            inventory,
            _device_faults: task,
        })
    }

    pub fn name(&self) -> &DriverName {
        self.devices().name()
    }

    pub fn devices(&self) -> &Arc<Devices> {
        self.claims.devices()
    }

    pub fn claims(&self) -> &Arc<Claims> {
        &self.claims
    }

    /// The driver's inventory after the `device` faults.
    pub fn inventory(&self) -> watch::Receiver<Arc<Inventory>> {
        self.inventory.clone()
    }

    /// The `publish` point: whether a round of writes to the slices may go ahead.
    pub async fn before_publish(&self, request: Value) -> Result<(), String> {
        self.call(Call::publish(request), async { Ok(()) }).await
    }

    /// Serves a call that names no claims. `work` is not polled if a fault comes in its way.
    pub async fn call<T: Serialize>(
        &self,
        call: Call,
        work: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        self.faults
            .serve(self.name(), self.scene(), call, work)
            .await
    }

    /// Serves a call of the container runtime. The policy is not asked about pods without these claims,
    /// so that a fault never keeps the node's other pods from starting.
    pub async fn runtime_call<T: Serialize>(
        &self,
        call: &Call,
        claims: &[&Claim],
        work: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let ids: Vec<_> = claims.iter().map(|claim| claim.id.clone()).collect();
        let open_call =
            (self.faults.journal()).open(self.name(), call.point, call.method, &ids, &call.request);
        let plan = match call.point.names_claims() && claims.is_empty() {
            true => Ok(Plan::default()),
            false => {
                let known = claims.iter().map(|&claim| claim.into()).collect();
                self.admit(&open_call, &ids, known).await
            }
        };
        carry_out(open_call, plan, work).await
    }

    /// Prepares the claims side by side.
    pub async fn prepare(
        &self,
        method: &'static str,
        claims: Vec<ClaimRef>,
        deadline: Instant,
    ) -> ClaimAnswers<Vec<AnsweredDevice>> {
        let open_call = self.open(Point::Prepare, method, &claims);
        let mut pending: Vec<_> = (claims.iter())
            .map(|claim| self.claims.begin_prepare(claim.clone(), deadline))
            .collect();
        let plan = if self.faults.has_policy() {
            let fetched = join_all(pending.iter_mut().map(|claim| claim.fetched())).await;
            let known = fetched
                .into_iter()
                .map(|claim| claim.map(Known::from).unwrap_or_default());
            let known = known.collect();
            self.admit(&open_call, &claims, known).await
        } else {
            Ok(Plan::default())
        };
        let plan = match plan {
            Ok(plan) => plan,
            Err(error) => return fail(open_call, error),
        };
        let plan = &plan;
        let work = pending.into_iter().enumerate();
        let work = work.map(|(index, mut claim)| async move {
            if plan.is_late(index) {
                claim.refetch();
            }
            let mut devices = claim.run().await?;
            if plan.claim(index).bad_cdi_id {
                let id = format!("wasdra.{}/claim=injected-fault", self.name());
                for device in &mut devices {
                    device.cdi_ids.push(id.clone());
                }
            }
            Ok(devices)
        });
        self.answer(open_call, plan, &claims, work.collect()).await
    }

    /// Unprepares the claims side by side.
    pub async fn unprepare(
        &self,
        method: &'static str,
        claims: Vec<ClaimRef>,
        deadline: Instant,
    ) -> ClaimAnswers<()> {
        let open_call = self.open(Point::Unprepare, method, &claims);
        let plan = if self.faults.has_policy() {
            let held = claims.iter().map(|claim| self.claims.held(&claim.uid));
            let known = held.map(|claim| claim.as_ref().map(Known::from).unwrap_or_default());
            self.admit(&open_call, &claims, known.collect()).await
        } else {
            Ok(Plan::default())
        };
        let plan = match plan {
            Ok(plan) => plan,
            Err(error) => return fail(open_call, error),
        };
        let work = (claims.iter()).map(|claim| self.claims.unprepare(claim, deadline));
        self.answer(open_call, &plan, &claims, work.collect()).await
    }

    fn open(&self, point: Point, method: &'static str, claims: &[ClaimRef]) -> OpenCall<'_> {
        let journal = self.faults.journal();
        let request = ClaimList { claims };
        journal.open(self.name(), point, method, claims, &request)
    }

    async fn admit(
        &self,
        open_call: &OpenCall<'_>,
        claims: &[ClaimRef],
        known: Vec<Known>,
    ) -> Result<Plan, String> {
        let claims = (claims.iter().zip(&known))
            .map(|(claim, known)| PolicyClaim {
                uid: claim.uid.to_string(),
                namespace: claim.namespace.clone(),
                name: claim.name.clone(),
                devices: known
                    .devices
                    .iter()
                    .map(|device| device.name.clone())
                    .collect(),
            })
            .collect();
        let (mut scene, mut devices) = (self.scene(), Vec::new());
        for known in known {
            scene.claims.push(known.facts);
            devices.extend(known.devices);
        }
        self.faults.admit(open_call, scene, claims, devices).await
    }

    fn scene(&self) -> Scene {
        Scene {
            node: Some(self.node.clone()),
            inventory: self.devices().inventory().borrow().clone(),
            claims: Vec::new(),
        }
    }

    /// Does each claim's work, as far as the plan allows, and words the answer as it says.
    async fn answer<T: Serialize + Default>(
        &self,
        open_call: OpenCall<'_>,
        plan: &Plan,
        claims: &[ClaimRef],
        work: Vec<impl Future<Output = anyhow::Result<T>>>,
    ) -> ClaimAnswers<T> {
        let mut running = Vec::new();
        for (index, work) in work.into_iter().enumerate() {
            let plan = plan.claim(index);
            running.push(async move {
                self.faults.pause(plan.delay).await?;
                match plan.error {
                    Some(error) => Err(error),
                    None => work.await.map_err(|error| format!("{error:#}")),
                }
            });
        }
        let results = join_all(running).await;
        if let Some(error) = &plan.lost_reply {
            return fail(open_call, error.clone());
        }

        let mut answers = Vec::new();
        let mut errors = Vec::new();
        for (index, (claim, result)) in claims.iter().zip(results).enumerate() {
            if plan.claim(index).omit {
                errors.push(Some("left out of the answer by a fault".to_owned()));
            } else {
                errors.push(result.as_ref().err().cloned());
                answers.push((claim.uid.to_string(), result));
            }
        }
        if plan.extra_claim {
            answers.push((UNASKED_CLAIM.to_owned(), Ok(T::default())));
        }

        let claims: BTreeMap<_, _> = (answers.iter())
            .map(|(uid, result)| match result {
                Ok(devices) => (uid, ClaimAnswer::Devices(devices)),
                Err(error) => (uid, ClaimAnswer::Error(error)),
            })
            .collect();
        let errors: Vec<_> = errors.iter().map(Option::as_deref).collect();
        open_call.answered(&ClaimList { claims }, &errors);
        Ok(answers)
    }
}

impl Faults {
    /// Passes a call that names no claims through the journal and the policy.
    pub(super) async fn serve<T: Serialize>(
        &self,
        driver: &DriverName,
        scene: Scene,
        call: Call,
        work: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let open_call = self
            .journal()
            .open(driver, call.point, call.method, &[], &call.request);
        let plan = self
            .admit(&open_call, scene, Vec::new(), call.devices)
            .await;
        carry_out(open_call, plan, work).await
    }
}

/// Does the work of a call that succeeds or fails as a whole, as far as the plan allows.
async fn carry_out<T: Serialize>(
    open_call: OpenCall<'_>,
    plan: Result<Plan, String>,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let result = match plan {
        Ok(plan) => {
            let result = work.await;
            plan.lost_reply.map_or(result, Err)
        }
        Err(error) => Err(error),
    };
    match &result {
        Ok(answer) => open_call.answered(answer, &[]),
        Err(error) => open_call.failed(error),
    }
    result
}

fn fail<T>(open_call: OpenCall<'_>, error: String) -> Result<T, String> {
    open_call.failed(&error);
    Err(error)
}

/// A request or an answer, as the journal shows it.
#[derive(Serialize)]
struct ClaimList<T> {
    claims: T,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum ClaimAnswer<'a, T> {
    Devices(&'a T),
    Error(&'a str),
}
