//! Prepares a pod's claims, and unprepares each after its last pod.

use std::collections::{BTreeMap, BTreeSet};

use super::Kubelet;
use crate::cluster::fleet::{AllocatedClaim, BoundPod};
use crate::model::{AnsweredDevice, ClaimRef};
use crate::os::named_locks::NamedGuard;
use crate::os::sync::lock;

/// A namespace and a name.
pub type ClaimKey = (String, String);

/// A claim from before its first prepare until its unprepare has succeeded.
pub struct ClaimInfo {
    pub id: ClaimRef,
    drivers: BTreeSet<String>,
    /// The UIDs of the pods that need it.
    pods: BTreeSet<String>,
    /// Each with its driver. Empty until the claim is prepared.
    pub devices: Vec<(String, AnsweredDevice)>,
    is_prepared: bool,
}

/// The claims for one call of each driver.
type Batches = BTreeMap<String, Vec<ClaimRef>>;

impl Kubelet {
    /// A claim counts as prepared only once all of the pod's claims are.
    pub(super) async fn prepare(&self, pod: &BoundPod) -> Result<(), String> {
        // Up to here a failure leaves nothing to unprepare, so the pod can be deleted at once.
        let claims = self.fetch_claims(pod).await?;
        let _locked = self
            .lock_claims(claims.iter().map(|claim| key(&claim.id)))
            .await;
        let batches = self.add_pod(pod, claims)?;
        let mut prepared = BTreeMap::<_, Vec<_>>::new();
        for (driver, claims) in batches {
            let answers = self.plugin(&driver)?.prepare(claims.clone()).await;
            for (claim, devices) in checked("NodePrepareResources", &claims, answers)? {
                let devices = devices.into_iter().map(|device| (driver.clone(), device));
                prepared.entry(key(claim)).or_default().extend(devices);
            }
        }
        for (key, info) in lock(&self.claims).iter_mut() {
            if let Some(devices) = prepared.remove(key) {
                (info.devices, info.is_prepared) = (devices, true);
            }
        }
        Ok(())
    }

    /// Unprepares the claims that no other pod needs, whether or not their prepare succeeded.
    pub(super) async fn unprepare(&self, pod: &BoundPod) -> Result<(), String> {
        let own: Vec<_> = (lock(&self.claims).iter())
            .filter(|(_, info)| info.pods.contains(&pod.uid))
            .map(|(key, _)| key.clone())
            .collect();
        let _locked = self.lock_claims(own.into_iter()).await;
        let mut batches = Batches::new();
        for info in lock(&self.claims).values_mut() {
            if info.pods.len() > 1 {
                info.pods.remove(&pod.uid);
            } else if info.pods.contains(&pod.uid) {
                // A failed unprepare may have done part of its work.
                info.is_prepared = false;
                info.add_to(&mut batches);
            }
        }
        for (driver, claims) in batches {
            let answers = self.plugin(&driver)?.unprepare(claims.clone()).await;
            checked("NodeUnprepareResources", &claims, answers)?;
        }
        lock(&self.claims).retain(|_, info| !info.pods.contains(&pod.uid));
        Ok(())
    }

    async fn fetch_claims(&self, pod: &BoundPod) -> Result<Vec<AllocatedClaim>, String> {
        let mut claims = BTreeMap::new();
        for name in &pod.claims {
            let BoundPod {
                namespace,
                name: pod_name,
                uid,
                ..
            } = pod;
            let name = (name.as_ref()).ok_or_else(|| {
                format!("pod \"{namespace}/{pod_name}\": ResourceClaim not created yet")
            })?;
            let claim = (self.cluster.claim_of_pod(pod, name).await)
                .map_err(|error| format!("fetch ResourceClaim {name}: {error:#}"))?;
            if !claim.is_reserved {
                let claim = &claim.id.uid;
                return Err(format!(
                    "pod {pod_name} ({uid}) is not allowed to use ResourceClaim {name} ({claim})"
                ));
            }
            for driver in &claim.drivers {
                self.plugin(driver)?;
            }
            claims.insert(name, claim);
        }
        Ok(claims.into_values().collect())
    }

    /// Notes that the pod needs the claims, and gives those that are not prepared.
    fn add_pod(&self, pod: &BoundPod, claims: Vec<AllocatedClaim>) -> Result<Batches, String> {
        let (mut known, mut batches) = (lock(&self.claims), Batches::new());
        for AllocatedClaim { id, drivers, .. } in claims {
            let info = known.entry(key(&id)).or_insert_with(|| ClaimInfo {
                id: id.clone(),
                drivers,
                pods: BTreeSet::new(),
                devices: Vec::new(),
                is_prepared: false,
            });
            if info.id.uid != id.uid {
                return Err(format!(
                    "old ResourceClaim with same name {} and different UID {} still exists (previous pod force-deleted?!)",
                    id.name, info.id.uid
                ));
            }
            info.pods.insert(pod.uid.clone());
            if !info.is_prepared {
                info.add_to(&mut batches);
            }
        }
        Ok(batches)
    }

    /// Every pod takes its locks in one order, so two never wait for each other.
    async fn lock_claims(&self, keys: impl Iterator<Item = ClaimKey>) -> Vec<NamedGuard> {
        let mut guards = Vec::new();
        for (namespace, name) in BTreeSet::from_iter(keys) {
            guards.push(self.claim_locks.lock(&format!("{namespace}/{name}")).await);
        }
        guards
    }
}

impl ClaimInfo {
    fn add_to(&self, batches: &mut Batches) {
        for driver in &self.drivers {
            batches
                .entry(driver.clone())
                .or_default()
                .push(self.id.clone());
        }
    }
}

fn key(claim: &ClaimRef) -> ClaimKey {
    (claim.namespace.clone(), claim.name.clone())
}

/// Each claim with its answer, if the driver answered for exactly these claims and none failed.
fn checked<'a, T>(
    method: &str,
    asked: &'a [ClaimRef],
    answers: crate::calls::ClaimAnswers<T>,
) -> Result<Vec<(&'a ClaimRef, T)>, String> {
    let mut results = Vec::new();
    for (uid, result) in answers.map_err(|error| format!("{method}: {error}"))? {
        let claim = (asked.iter().find(|claim| claim.uid.as_str() == uid))
            .ok_or_else(|| format!("{method} returned result for unknown claim UID {uid}"))?;
        let failed = |error| format!("{method} failed for ResourceClaim {}: {error}", claim.name);
        results.push((claim, result.map_err(failed)?));
    }
    match asked.len().saturating_sub(results.len()) {
        0 => Ok(results),
        skipped => Err(format!("{method} skipped {skipped} ResourceClaims")),
    }
}
