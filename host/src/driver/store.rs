//! The ledger, as a guest reaches it during one call.

use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};

use crate::claims::ledger::{Ledger, Record};
use crate::guest::ClaimStore;
use crate::model::{BoundClaim, ClaimUid};
use crate::os::sync::lock;

/// For `prepare` and `unprepare`. The intent reaches the disk only once the guest is about to
/// change something, so a guest that changes nothing costs one record.
pub struct Intent {
    ledger: Arc<Ledger>,
    draft: Mutex<Draft>,
}

struct Draft {
    record: Record,
    is_stored: bool,
}

impl Intent {
    /// `record` says what to do should the host die during the call.
    pub fn new(ledger: &Arc<Ledger>, record: Record) -> Arc<Self> {
        let is_stored = ledger
            .get(record.uid())
            .is_some_and(|stored| *stored == record);
        Arc::new(Self {
            ledger: ledger.clone(),
            draft: Mutex::new(Draft { record, is_stored }),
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
        self.ledger.put(record.clone())?;
        *draft = Draft {
            record,
            is_stored: true,
        };
        Ok(())
    }
}

impl ClaimStore for Intent {
    fn before_write(&self) -> Result<()> {
        self.store(None)
    }

    fn save(&self, state: &str) -> Result<()> {
        self.store(Some(state))
    }

    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        claims_but(&self.ledger, Some(lock(&self.draft).record.uid()))
    }
}

/// For calls that may change nothing. A publisher of shared pools has no ledger at all.
pub struct ReadOnly(pub Option<Arc<Ledger>>);

impl ClaimStore for ReadOnly {
    fn before_write(&self) -> Result<()> {
        bail!("the node may be changed only in prepare and unprepare")
    }

    fn save(&self, _state: &str) -> Result<()> {
        bail!("state may be saved only in prepare and unprepare")
    }

    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        self.0
            .as_ref()
            .map(|ledger| claims_but(ledger, None))
            .unwrap_or_default()
    }
}

/// For `prepare` under the device plugin API, which records nothing.
pub struct Unrecorded;

impl ClaimStore for Unrecorded {
    fn before_write(&self) -> Result<()> {
        Ok(())
    }

    fn save(&self, _state: &str) -> Result<()> {
        bail!("the device plugin API keeps no state")
    }

    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        Vec::new()
    }
}

fn claims_but(ledger: &Ledger, uid: Option<&ClaimUid>) -> Vec<(Arc<BoundClaim>, Option<String>)> {
    let others = ledger
        .all()
        .into_iter()
        .filter(|record| Some(record.uid()) != uid);
    others
        .map(|record| (record.bound.clone(), record.state.clone()))
        .collect()
}
