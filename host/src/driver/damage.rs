//! Keeps held the devices of a claim whose record is damaged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use super::attempt::Attempt;
use super::{Driver, HeldClaim};
use crate::claims::ledger::Record;
use crate::model::{
    Allocation, BoundClaim, Claim, ClaimRef, ClaimUid, Device, DeviceId, FetchError, JsonObject,
};
use crate::os::sync::lock;

const FIND_TIMEOUT: Duration = Duration::from_secs(5);

/// What other sources tell of a claim whose record cannot be read.
#[derive(Clone)]
pub(super) enum Learnt {
    NothingYet,
    /// The API server does not know the claim, yet a pod deleted by force may still use it.
    Nothing,
    /// From the CDI file, which names no pool: a device of that name is held in every pool.
    DeviceNames(Vec<String>),
    Claim(Claim),
}

impl Driver {
    /// A CDI file is written after its record and removed before it, so one alone means a loss.
    pub(super) fn find_lost_records(&self, attempt: &Attempt) -> Result<()> {
        let is_lost = |uid: &ClaimUid| {
            self.ledger.get(uid).is_none() && !self.ledger.is_damaged(uid) && self.cdi.exists(uid)
        };
        for uid in self.cdi.claims()?.into_iter().filter(is_lost) {
            let _claim = self.lock_claim(attempt, &uid)?;
            if let Some(Err(error)) = is_lost(&uid).then(|| self.ledger.mark_lost(&uid)) {
                tracing::warn!(driver = %self.name, "{error:#}");
            }
        }
        self.review_damage();
        Ok(())
    }

    /// Brings what is known, and what is reported, in line with the ledger's damaged claims.
    pub(super) fn review_damage(&self) {
        let damaged = self.ledger.damaged();
        let mut learnt = lock(&self.learnt);
        for (uid, _) in learnt.extract_if(|uid, _| !damaged.contains(uid)) {
            self.problems.clear("RecordDamaged", uid.as_str());
        }
        for uid in damaged {
            let from_cdi = || {
                self.cdi
                    .device_names(&uid)
                    .map_or(Learnt::NothingYet, Learnt::DeviceNames)
            };
            let effect = match learnt.entry(uid.clone()).or_insert_with(from_cdi) {
                Learnt::NothingYet | Learnt::Nothing => {
                    "its devices are unknown, so no new claim gets an exclusive device"
                }
                Learnt::DeviceNames(_) | Learnt::Claim(_) => "its devices stay held",
            };
            self.problems.report(
                "RecordDamaged",
                uid.as_str(),
                self.describe_damage(&uid, effect),
            );
        }
    }

    /// Asks the API server about damaged claims whose devices are still unknown.
    pub(super) async fn learn_unknown_damage(&self) {
        self.learn_damage(|learnt| matches!(learnt, Learnt::NothingYet))
            .await;
    }

    /// Asks about all damaged claims, since a whole claim lets the guest undo more.
    pub(super) async fn learn_all_damage(&self) {
        self.learn_damage(|learnt| matches!(learnt, Learnt::NothingYet | Learnt::DeviceNames(_)))
            .await;
    }

    async fn learn_damage(&self, wants_more: fn(&Learnt) -> bool) {
        self.review_damage();
        let uids: Vec<_> = lock(&self.learnt)
            .iter()
            .filter(|(_, l)| wants_more(l))
            .map(|(uid, _)| uid.clone())
            .collect();
        for uid in uids {
            let found =
                tokio::time::timeout(FIND_TIMEOUT, self.env.claims.find(&self.name, &uid)).await;
            match (found, lock(&self.learnt).get_mut(&uid)) {
                (Err(_) | Ok(Err(FetchError::Unavailable(_))), _) => return,
                (Ok(Ok(claim)), Some(learnt)) if learnt.agrees_with(&claim) => {
                    *learnt = Learnt::Claim(claim)
                }
                (_, Some(learnt @ Learnt::NothingYet)) => *learnt = Learnt::Nothing,
                _ => {}
            }
            self.review_damage();
        }
    }

    /// Refuses an exclusive use of `device` that a damaged claim other than `asker` may be making.
    pub(super) fn check_free_of_damage(&self, asker: &ClaimUid, device: &DeviceId) -> Result<()> {
        self.review_damage();
        for (uid, learnt) in lock(&self.learnt).iter().filter(|(uid, _)| *uid != asker) {
            let verb = match learnt {
                // A damaged claim is not new: it may only be barred from a device known to be held.
                Learnt::NothingYet | Learnt::Nothing if !self.ledger.is_damaged(asker) => "may be",
                Learnt::DeviceNames(names) if names.contains(&device.name) => "is",
                Learnt::Claim(claim)
                    if claim
                        .allocations
                        .iter()
                        .any(|a| a.device == *device && !a.admin_access) =>
                {
                    "is"
                }
                _ => continue,
            };
            bail!(self.describe_damage(uid, &format!("the device {device} {verb} held by it")));
        }
        Ok(())
    }

    /// The nearest thing to the lost record, for the current guest to undo. Its state is gone.
    pub(super) fn rebuild_damaged(&self, id: &ClaimRef) -> Option<Arc<Record>> {
        if !self.ledger.is_damaged(&id.uid) {
            return None;
        }
        self.review_damage();
        let learnt = lock(&self.learnt).get(&id.uid).cloned()?;
        let catalog = self.catalog();
        let claim = self.best_known_claim(id.clone(), learnt);
        let bare = |id: &DeviceId| {
            Arc::new(Device {
                name: id.name.clone(),
                ..Device::default()
            })
        };
        let devices = claim
            .devices()
            .map(|id| catalog.device(id).unwrap_or_else(|_| bare(id)))
            .collect();
        let (version, boot_id) = (&catalog.version, self.env.node.boot_id.clone());
        let bound = BoundClaim { claim, devices };
        Some(Arc::new(Record::new(
            bound,
            version.id.clone(),
            boot_id,
            version.description.needs_unprepare,
        )))
    }

    pub(super) fn damaged_claims(&self) -> Vec<HeldClaim> {
        let learnt = lock(&self.learnt).clone();
        let held = learnt.into_iter().map(|(uid, learnt)| {
            let claim = self.best_known_claim(
                ClaimRef {
                    uid,
                    namespace: String::new(),
                    name: String::new(),
                },
                learnt,
            );
            let devices = claim.devices().cloned().collect();
            HeldClaim {
                claim: claim.id,
                phase: "damaged".into(),
                devices,
                consumers: claim.consumers,
                module: String::new(),
            }
        });
        held.collect()
    }

    fn best_known_claim(&self, id: ClaimRef, learnt: Learnt) -> Claim {
        let names = match learnt {
            Learnt::Claim(claim) => return claim,
            Learnt::DeviceNames(names) => names,
            Learnt::NothingYet | Learnt::Nothing => Vec::new(),
        };
        let catalog = self.catalog();
        let allocations = names.into_iter().map(|name| {
            let found = catalog
                .inventory
                .devices()
                .map(|(id, _)| id)
                .find(|id| id.name == name);
            let device = found.unwrap_or_else(|| DeviceId {
                pool: self.node_name().to_string(),
                name,
            });
            Allocation {
                request: String::new(),
                device,
                admin_access: false,
                share_id: None,
                result: JsonObject::new(),
            }
        });
        let (labels, annotations) = (BTreeMap::new(), BTreeMap::new());
        Claim {
            id,
            labels,
            annotations,
            consumers: Vec::new(),
            allocations: allocations.collect(),
            config: Vec::new(),
        }
    }

    fn describe_damage(&self, uid: &ClaimUid, effect: &str) -> String {
        format!(
            "the record of claim {uid} is damaged and set aside as {}, and {effect}; this ends when the kubelet \
             prepares or unprepares that claim, or, once its pod is gone, with `wasdra release --force {uid}`",
            self.ledger.damaged_path(uid).display()
        )
    }
}

impl Learnt {
    /// The CDI file tells what was prepared; the API only what is allocated now.
    fn agrees_with(&self, claim: &Claim) -> bool {
        match self {
            Self::DeviceNames(names) => claim.devices().map(|device| &device.name).eq(names),
            _ => true,
        }
    }
}
