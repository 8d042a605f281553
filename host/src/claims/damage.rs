//! Keeps held the devices of a claim whose record is damaged or lost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::timeout;

use super::Claims;
use super::cdi::CdiFiles;
use super::ledger::{Ledger, Record};
use crate::model::{BoundClaim, Claim, ClaimRef, ClaimUid, Device, DeviceId};
use crate::observe::problems::Problems;
use crate::os::sync::lock;

/// How long a prepare waits for the search of the API server, and how long the search may take.
const WAIT_FOR_SEARCH: Duration = Duration::from_secs(5);
const LONGEST_SEARCH: Duration = Duration::from_secs(120);

/// What other sources tell of a claim whose record cannot be read.
#[derive(Clone)]
enum RecoveredClaim {
    /// The API server has not answered yet.
    NotSearched,
    /// The API server does not know the claim, yet a pod deleted by force may still use it.
    NotFound,
    /// From the CDI file, which names no pool: a device of that name is held in every pool.
    DeviceNames(Vec<String>),
    Whole(Claim),
}

/// What is known of the ledger's damaged claims.
pub(super) struct Damage {
    ledger: Arc<Ledger>,
    problems: Problems,
    recovered: Mutex<BTreeMap<ClaimUid, RecoveredClaim>>,
    /// Held during a search, which serves all the claims at once.
    searching: tokio::sync::Mutex<()>,
}

impl Damage {
    pub fn new(ledger: Arc<Ledger>, problems: Problems) -> Self {
        Self {
            ledger,
            problems,
            recovered: Mutex::default(),
            searching: tokio::sync::Mutex::default(),
        }
    }

    /// Brings what is known, and what is reported, in line with the ledger. It blocks.
    pub fn review(&self, cdi: &CdiFiles) {
        let mut new = self.ledger.damaged();
        new.retain(|uid| !lock(&self.recovered).contains_key(uid));
        for uid in new {
            let from_cdi = cdi
                .device_names(&uid)
                .map_or(RecoveredClaim::NotSearched, RecoveredClaim::DeviceNames);
            self.note(&mut lock(&self.recovered), uid, from_cdi);
        }
        for (uid, _) in lock(&self.recovered).extract_if(.., |uid, _| !self.ledger.is_damaged(uid))
        {
            self.problems.clear("RecordDamaged", uid.as_str());
        }
    }

    /// Refuses an exclusive use of `device` that a damaged claim other than `asker` may be making.
    pub fn check_free(&self, asker: &ClaimUid, device: &DeviceId) -> Result<()> {
        for (uid, recovered) in lock(&self.recovered)
            .iter()
            .filter(|(uid, _)| *uid != asker)
        {
            let verb = match recovered {
                // A damaged claim is not new: it may only be barred from a device known to be held.
                RecoveredClaim::NotSearched | RecoveredClaim::NotFound
                    if !self.ledger.is_damaged(asker) =>
                {
                    "may be"
                }
                RecoveredClaim::DeviceNames(names) if names.contains(&device.name) => "is",
                RecoveredClaim::Whole(claim)
                    if claim
                        .allocations
                        .iter()
                        .any(|a| a.device == *device && !a.admin_access) =>
                {
                    "is"
                }
                _ => continue,
            };
            bail!(self.describe(uid, &format!("the device {device} {verb} held by it")));
        }
        Ok(())
    }

    fn note(
        &self,
        known: &mut BTreeMap<ClaimUid, RecoveredClaim>,
        uid: ClaimUid,
        recovered: RecoveredClaim,
    ) {
        let effect = match recovered {
            RecoveredClaim::NotSearched | RecoveredClaim::NotFound => {
                "its devices are unknown, so no new claim gets an exclusive device"
            }
            RecoveredClaim::DeviceNames(_) | RecoveredClaim::Whole(_) => "its devices stay held",
        };
        self.problems
            .report("RecordDamaged", uid.as_str(), self.describe(&uid, effect));
        known.insert(uid, recovered);
    }

    fn describe(&self, uid: &ClaimUid, effect: &str) -> String {
        format!(
            "the record of claim {uid} is damaged and set aside as {}, and {effect}; this ends when the kubelet \
             prepares or unprepares that claim, or, once its pod is gone, with `wasdra release --force {uid}`",
            self.ledger.damaged_path(uid).display()
        )
    }
}

impl Claims {
    /// A CDI file is written after its record and removed before it, so one alone means a loss.
    pub(super) async fn find_lost_records(self: &Arc<Self>) -> Result<()> {
        let has_no_record =
            |ledger: &Ledger, uid: &ClaimUid| ledger.get(uid).is_none() && !ledger.is_damaged(uid);
        let mut uids = self.on_thread(|claims| claims.cdi.claims()).await?;
        uids.retain(|uid| has_no_record(&self.ledger, uid));
        for uid in uids {
            let locked = self.lock_claim(&self.own_attempt(), &uid).await?;
            let mark = move |claims: &Self| {
                if has_no_record(&claims.ledger, &uid)
                    && claims.cdi.exists(&uid)?
                    && let Err(error) = locked.mark_lost()
                {
                    // The claim is held in memory all the same, and its CDI file tells the next host.
                    tracing::warn!(driver = %claims.name(), "{error:#}");
                }
                Ok(())
            };
            self.on_thread(mark).await?;
        }
        self.review_damage().await
    }

    /// Reviews the damage, which costs nothing where there is no news.
    pub(super) async fn review_damage(self: &Arc<Self>) -> Result<()> {
        let damaged = self.ledger.damaged();
        if lock(&self.damage.recovered).keys().eq(&damaged) {
            return Ok(());
        }
        self.on_thread(|claims| {
            claims.damage.review(&claims.cdi);
            Ok(())
        })
        .await
    }

    /// Asks the API server about the damaged claims whose devices are still unknown.
    pub(super) async fn recover_unknown_claims(self: &Arc<Self>) -> Result<()> {
        self.review_damage().await?;
        // Without an answer the claims stay unknown, which keeps every exclusive device held.
        timeout(WAIT_FOR_SEARCH, self.search_api_server(false))
            .await
            .ok();
        Ok(())
    }

    /// With `also_named` it searches for the claims that a CDI file tells of too, since a whole
    /// claim lets the guest undo more.
    pub(super) async fn search_api_server(&self, also_named: bool) {
        let wanted = || -> BTreeSet<_> {
            let recovered = lock(&self.damage.recovered);
            let wanted = recovered.iter().filter(|(_, known)| match known {
                RecoveredClaim::NotSearched => true,
                RecoveredClaim::DeviceNames(_) => also_named,
                RecoveredClaim::NotFound | RecoveredClaim::Whole(_) => false,
            });
            wanted.map(|(uid, _)| uid.clone()).collect()
        };
        if wanted().is_empty() {
            return;
        }
        let _alone = self.damage.searching.lock().await;
        let uids = wanted();
        if uids.is_empty() {
            return;
        }
        let Ok(Ok(mut found)) =
            timeout(LONGEST_SEARCH, self.env.claims.find(self.name(), &uids)).await
        else {
            return;
        };
        let mut known = lock(&self.damage.recovered);
        for uid in uids {
            let recovered = match (known.get(&uid), found.remove(&uid)) {
                (Some(RecoveredClaim::NotSearched), claim) => {
                    claim.map_or(RecoveredClaim::NotFound, RecoveredClaim::Whole)
                }
                // The CDI file tells what was prepared, and the API server only what is allocated now.
                (Some(RecoveredClaim::DeviceNames(names)), Some(claim))
                    if claim.devices().map(|device| &device.name).eq(names) =>
                {
                    RecoveredClaim::Whole(claim)
                }
                _ => continue,
            };
            self.damage.note(&mut known, uid, recovered);
        }
    }

    /// The nearest thing to the lost record, for the current guest to undo. Its state is gone.
    pub(super) async fn rebuild_record(self: &Arc<Self>, id: &ClaimRef) -> Result<Arc<Record>> {
        self.review_damage().await?;
        let (catalog, claim) = (
            self.devices.catalog(),
            Claim {
                id: id.clone(),
                ..self.best_known_claim(&id.uid)
            },
        );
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
        Ok(Arc::new(
            self.new_record(BoundClaim { claim, devices }, &catalog.guest),
        ))
    }

    /// A damaged claim, as far as it is known.
    pub(super) fn best_known_claim(&self, uid: &ClaimUid) -> Claim {
        let recovered = lock(&self.damage.recovered).get(uid).cloned();
        let names = match recovered {
            Some(RecoveredClaim::Whole(claim)) => return claim,
            Some(RecoveredClaim::DeviceNames(names)) => names,
            _ => Vec::new(),
        };
        let catalog = self.devices.catalog();
        let devices = names.into_iter().map(|name| {
            let found = catalog.inventory.devices().find(|(id, _)| id.name == name);
            let pool = found.map_or_else(|| self.node_name().to_string(), |(id, _)| id.pool);
            (String::new(), DeviceId { pool, name })
        });
        Claim::nameless(uid.clone(), devices)
    }
}
