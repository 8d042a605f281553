//! The claims' CPUs and links. All drivers of a host share the node's, so they are judged together.

use std::sync::{Arc, Mutex, Weak};

use anyhow::{Error, Result, bail};
use futures::future::BoxFuture;

use super::ledger::{Held, LockedClaim, Phase, Record};
use super::{Claims, state_dir};
use crate::guest::Sandbox;
use crate::model::shared::cpus::{check_exclusive, exclusive_cpus};
use crate::model::{ClaimTag, CpuSet, DriverName, LentLink, RuntimeEdits};
use crate::os::folder::{Durability, Folder};
use crate::os::sync::{blocking, lock};

/// What applies CPUs and links to containers.
pub trait ContainerRuntime: Send + Sync {
    /// Fails, naming the mend, if these edits could not be applied.
    fn check_ready<'a>(&'a self, edits: &'a RuntimeEdits) -> BoxFuture<'a, Result<()>>;

    /// Returns once the running containers have the CPUs that the ledgers say.
    fn apply_cpus(&self) -> BoxFuture<'_, Result<()>>;
}

/// The ledgers of all drivers.
#[derive(Default)]
pub struct NodeLedgers {
    drivers: Mutex<Vec<Weak<Claims>>>,
    /// Held from the check of a claim's edits until they are recorded.
    admitting: Arc<tokio::sync::Mutex<()>>,
}

/// A claim that has CPUs or links.
#[derive(Clone)]
pub struct RuntimeClaim {
    pub driver: DriverName,
    pub tag: ClaimTag,
    pub record: Arc<Record>,
    /// Whether it is prepared, and in this boot. Any other claim only keeps its CPUs and links from others.
    pub is_in_force: bool,
}

/// What the ledgers say of the node's CPUs and links at one moment.
#[derive(Default)]
pub struct RuntimeClaims {
    pub claims: Vec<RuntimeClaim>,
    /// The claims whose records are damaged.
    pub damaged: Vec<ClaimTag>,
    /// Empty unless a driver has CPUs to give.
    pub online: CpuSet,
    /// Whether a driver has links to give.
    pub has_links: bool,
}

impl NodeLedgers {
    pub(super) fn add(&self, claims: &Arc<Claims>) {
        let mut drivers = lock(&self.drivers);
        drivers.retain(|driver| driver.strong_count() > 0);
        drivers.push(Arc::downgrade(claims));
    }

    /// Reads what other hosts have changed too.
    pub async fn read(&self, sandbox: &Sandbox) -> Result<RuntimeClaims> {
        let drivers: Vec<_> = lock(&self.drivers)
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        let files = sandbox.inspector();
        blocking(move || {
            let (mut found, mut has_cpus) = (RuntimeClaims::default(), false);
            for claims in drivers.iter().filter(|claims| claims.needs_nri()) {
                claims.ledger.catch_up()?;
                let grants = &claims.devices.guest().grants;
                has_cpus |= !grants.cpus.is_empty();
                found.has_links |= !grants.links.is_empty();
                let tag = |uid: &_| ClaimTag::new(claims.name(), uid);
                found
                    .damaged
                    .extend(claims.ledger.damaged().iter().map(tag));
                for record in claims.with_runtime_edits() {
                    has_cpus |= !record.prepared.runtime.cpus.is_empty();
                    found.has_links |= !record.prepared.runtime.links.is_empty();
                    found.claims.push(RuntimeClaim {
                        driver: claims.name().clone(),
                        tag: tag(record.uid()),
                        is_in_force: record.phase == Phase::Prepared
                            && claims.versions.is_of_this_boot(&record),
                        record,
                    });
                }
            }
            if has_cpus {
                found.online = files.online_cpus()?;
            }
            Ok(found)
        })
        .await
    }
}

/// While this lives, no other claim gains CPUs or links.
pub(super) type Admission = (Held, tokio::sync::OwnedMutexGuard<()>);

impl Claims {
    /// Whether the driver may give CPUs or links, or an earlier version's claims have some.
    pub fn needs_nri(&self) -> bool {
        self.devices.guest().grants.need_nri() || self.with_runtime_edits().next().is_some()
    }

    fn with_runtime_edits(&self) -> impl Iterator<Item = Arc<Record>> {
        (self.ledger.all().into_iter()).filter(|record| !record.prepared.runtime.is_empty())
    }

    /// Refuses edits that cannot be applied, or that want what another claim has.
    pub(super) async fn admit(
        &self,
        locked: &LockedClaim,
        edits: &RuntimeEdits,
    ) -> Result<Option<Admission>> {
        if edits.is_empty() {
            return Ok(None);
        }
        if let Some(runtime) = &self.env.runtime {
            runtime.check_ready(edits).await?;
        }
        let admission = (
            self.ledger.lock_runtime_edits().await?,
            self.env.ledgers.admitting.clone().lock_owned().await,
        );
        let (mut node, own) = (
            self.env.ledgers.read(&self.env.sandbox).await?,
            self.tag(locked),
        );
        node.claims.retain(|other| other.tag != own);
        let taken = (node.claims.iter()).flat_map(|other| other.record.prepared.runtime.pinnings());
        check_exclusive(
            &exclusive_cpus(edits.pinnings()),
            &exclusive_cpus(taken),
            &node.online,
        )
        .map_err(Error::msg)?;
        for other in &node.claims {
            let mut theirs = other.record.prepared.runtime.links.iter();
            if let Some(lent) = theirs.find(|lent| has_link(edits, lent)) {
                let (link, claim) = (&lent.link.name, &other.record.bound.claim.id);
                bail!(
                    "the link {link} is held by claim {claim} of {}",
                    other.driver
                );
            }
        }
        Ok(Some(admission))
    }

    /// Returns once the claim's containers can start. Other containers are then off its exclusive CPUs.
    pub(super) async fn apply_runtime_edits(&self, edits: &RuntimeEdits) -> Result<()> {
        let Some(runtime) = self.env.runtime.as_ref().filter(|_| !edits.is_empty()) else {
            return Ok(());
        };
        runtime.check_ready(edits).await?;
        match edits.cpus.is_empty() {
            true => Ok(()),
            false => runtime.apply_cpus().await,
        }
    }

    /// Takes back those of the record's links that `kept` lacks.
    pub(super) async fn take_links_back(
        self: &Arc<Self>,
        locked: &LockedClaim,
        record: &Record,
        kept: &RuntimeEdits,
    ) -> Result<()> {
        let ending = record
            .prepared
            .runtime
            .links
            .iter()
            .filter(|lent| !has_link(kept, lent));
        let originals: Vec<_> = ending.filter_map(|lent| lent.original.clone()).collect();
        let has_some = !originals.is_empty() && self.versions.is_of_this_boot(record);
        let Some(mover) = self.env.sandbox.link_mover().filter(|_| has_some) else {
            return Ok(());
        };
        let tag = self.tag(locked);
        let take_back = move |_: &Self| {
            (originals.into_iter())
                .try_for_each(|original| mover.take_back(tag.clone(), original, None))
        };
        self.on_thread(take_back).await?;
        self.devices.changes().announce();
        Ok(())
    }

    /// Call it before the record goes. The note outlasts a crash, and keeps a removed driver running
    /// until the other containers have the claim's CPUs again. It blocks.
    pub(super) fn note_cpus_owed(&self, record: &Record) {
        if self.env.runtime.is_some()
            && !record.prepared.runtime.cpus.is_empty()
            && let Err(error) =
                (self.cpus_owed()).write(record.uid().as_str(), b"", Durability::Cached)
        {
            // An unprepare must work on a full disk.
            tracing::warn!("{error:#}");
        }
    }

    /// Call it once the record is gone. The runtime keeps trying after a failure, and reports it.
    pub(super) async fn give_cpus_back(self: &Arc<Self>, record: &Record) {
        if !record.prepared.runtime.cpus.is_empty()
            && let Err(error) = self.settle_cpus(true).await
        {
            tracing::warn!("cannot give the claim's CPUs back yet: {error:#}");
        }
    }

    /// Returns once no CPUs are owed for claims that have ended.
    pub(super) async fn settle_cpus(self: &Arc<Self>, are_some_owed: bool) -> Result<()> {
        let Some(runtime) = &self.env.runtime else {
            return Ok(());
        };
        let mut owed = self.on_thread(|claims| claims.cpus_owed().names()).await?;
        owed.retain(|uid| uid.parse().is_ok_and(|uid| self.ledger.get(&uid).is_none()));
        if owed.is_empty() && !are_some_owed {
            return Ok(());
        }
        runtime.apply_cpus().await?;
        let remove = move |claims: &Self| {
            (owed.iter()).try_for_each(|uid| claims.cpus_owed().remove(uid, Durability::Cached))
        };
        self.on_thread(remove).await
    }

    fn cpus_owed(&self) -> Folder {
        Folder::private(state_dir(&self.env.kubelet_dir, self.name()).join("cpus-owed"))
    }

    fn tag(&self, locked: &LockedClaim) -> ClaimTag {
        ClaimTag::new(self.name(), locked.uid())
    }
}

fn has_link(edits: &RuntimeEdits, lent: &LentLink) -> bool {
    edits
        .links
        .iter()
        .any(|own| own.link.name == lent.link.name)
}
