//! The ledger, as a guest reaches it during one call.

use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};

use super::ledger::{Held, Ledger, LockedDevices, Record};
use crate::devices::{CallChanges, NodeChanges};
use crate::guest::ClaimStore;
use crate::model::{BoundClaim, LentLink};
use crate::os::sync::lock;

/// For `prepare` and `unprepare`. The intent reaches the disk only once the guest is about to
/// change something, so a guest that changes nothing costs one record.
///
/// The guest's thread owns it, so the locks last for as long as the guest can still act.
pub struct Intent {
    locked: LockedDevices,
    draft: Mutex<Draft>,
    changes: CallChanges,
}

struct Draft {
    record: Record,
    is_stored: bool,
}

impl Intent {
    /// `record` says what to do should the host die during the call.
    pub fn new(locked: &LockedDevices, record: Record, changes: &NodeChanges) -> Arc<Self> {
        let is_stored = match locked.claim.record() {
            Some(stored) => *stored == record,
            // The file that was set aside already keeps a damaged claim held.
            None => locked.claim.ledger().is_damaged(record.uid()),
        };
        Arc::new(Self {
            locked: locked.clone(),
            draft: Mutex::new(Draft { record, is_stored }),
            changes: changes.of_one_call(),
        })
    }

    /// The record, with what the guest saved.
    pub fn record(&self) -> Record {
        lock(&self.draft).record.clone()
    }

    fn store(&self, state: Option<&str>) -> Result<()> {
        let mut draft = lock(&self.draft);
        if draft.is_stored && state.is_none() {
            return Ok(());
        }
        let mut record = draft.record.clone();
        // A guest that changes the node gets to undo it, whatever it said of itself.
        record.needs_unprepare = true;
        record.state = state.map(str::to_owned).or(record.state);
        self.locked.put(record.clone())?;
        *draft = Draft {
            record,
            is_stored: true,
        };
        Ok(())
    }
}

impl ClaimStore for Intent {
    fn before_write(&self) -> Result<()> {
        self.store(None).inspect(|()| self.changes.note())
    }

    fn save(&self, state: &str) -> Result<()> {
        self.store(Some(state))
    }

    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        let mut claims = self.locked.claim.ledger().other_claims();
        claims.retain(|(bound, _)| bound.claim.id.uid != *self.locked.claim.uid());
        claims
    }

    fn lent_link(&self, name: &str) -> Option<LentLink> {
        let draft = lock(&self.draft);
        let mut links = draft.record.prepared.runtime.links.iter();
        links.find(|lent| lent.link.name == name).cloned()
    }
}

/// For `discover`, which may change nothing.
impl ClaimStore for Ledger {
    fn before_write(&self) -> Result<()> {
        bail!("the node may be changed only in prepare and unprepare")
    }

    fn save(&self, _state: &str) -> Result<()> {
        bail!("state may be saved only in prepare and unprepare")
    }

    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        self.all()
            .iter()
            .map(|record| (record.bound.clone(), record.state.clone()))
            .collect()
    }
}

/// For `prepare` under the device plugin API, which records nothing.
pub struct Unrecorded {
    pub _devices: Held,
    pub changes: CallChanges,
}

impl ClaimStore for Unrecorded {
    fn before_write(&self) -> Result<()> {
        self.changes.note();
        Ok(())
    }

    fn save(&self, _state: &str) -> Result<()> {
        bail!("the device plugin API keeps no state")
    }

    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        Vec::new()
    }
}
