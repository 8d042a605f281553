//! The only ways to change a record. Each type holds the locks that its changes need.
//!
//! A claim's lock is always taken before its devices' locks, which rules out a deadlock.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Held, Ledger, Phase, Record};
use crate::devices::LoadedGuest;
use crate::model::{Claim, ClaimUid};

/// While any clone of this lives, no other task or host changes the claim's record.
#[derive(Clone)]
pub struct LockedClaim {
    ledger: Arc<Ledger>,
    uid: ClaimUid,
    _held: Arc<Held>,
}

/// While any clone of this lives, no other claim gains one of this claim's devices.
#[derive(Clone)]
pub struct LockedDevices {
    pub claim: LockedClaim,
    _held: Arc<Held>,
}

impl Ledger {
    pub async fn lock_claim(self: &Arc<Self>, uid: &ClaimUid) -> Result<LockedClaim> {
        let held = self.lock([format!("claim {uid}")].into()).await?;
        Ok(LockedClaim {
            ledger: self.clone(),
            uid: uid.clone(),
            _held: Arc::new(held),
        })
    }

    /// Locks the claim's devices, and the whole driver if its guest takes one call at a time.
    pub async fn lock_devices(
        self: &Arc<Self>,
        claim: &Claim,
        guest: &LoadedGuest,
    ) -> Result<Held> {
        let mut names: BTreeSet<_> = claim
            .devices()
            .map(|device| format!("device {device}"))
            .collect();
        if guest.description.one_at_a_time {
            names.insert("driver".into());
        }
        self.lock(names).await
    }
}

/// The methods that change something block.
impl LockedClaim {
    pub fn uid(&self) -> &ClaimUid {
        &self.uid
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn record(&self) -> Option<Arc<Record>> {
        self.ledger.get(&self.uid)
    }

    pub async fn lock_devices(&self, claim: &Claim, guest: &LoadedGuest) -> Result<LockedDevices> {
        let held = self.ledger.lock_devices(claim, guest).await?;
        Ok(LockedDevices {
            claim: self.clone(),
            _held: Arc::new(held),
        })
    }

    /// Stores a record that holds the same devices as the present one.
    pub fn update(&self, record: Record) -> Result<Arc<Record>> {
        let same_devices =
            |old: Arc<Record>| old.bound.claim.devices().eq(record.bound.claim.devices());
        ensure!(
            *record.uid() == self.uid && self.record().is_some_and(same_devices),
            "the claim's record is gone"
        );
        self.ledger.put(record)
    }

    /// Notes durably that the claim is being undone. It works on a full disk, since unprepare may
    /// be what frees that disk.
    pub fn begin_undo(&self, record: &Record) -> Result<()> {
        let record = Record {
            phase: Phase::Unpreparing,
            not_finished: false,
            ..record.clone()
        };
        let is_full = |error: &io::Error| {
            matches!(
                error.kind(),
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded
            )
        };
        match self.update(record.clone()) {
            Err(error) if error.downcast_ref().is_some_and(is_full) => {
                self.ledger.mark_unpreparing(record)
            }
            result => result.map(drop),
        }
    }

    /// Forgets the claim durably, whether its record is whole, damaged or absent.
    pub fn remove(&self) -> Result<()> {
        self.ledger.remove(&self.uid)
    }

    /// Counts as damaged a claim that is known to be prepared but has no record at all.
    pub fn mark_lost(&self) -> Result<()> {
        self.ledger.mark_lost(&self.uid)
    }
}

impl LockedDevices {
    /// Stores the record, and returns once it is durable. It replaces a damaged one, and blocks.
    pub fn put(&self, record: Record) -> Result<Arc<Record>> {
        ensure!(
            *record.uid() == self.claim.uid,
            "the record is another claim's"
        );
        self.claim.ledger.put(record)
    }
}
