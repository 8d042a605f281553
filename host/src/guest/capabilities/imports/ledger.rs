//! The `ledger` import.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::guest::ClaimStore;
use crate::guest::runtime::arguments;
use crate::guest::runtime::bindings::device_types::HeldClaim;
use crate::guest::runtime::bindings::ledger::Host;
use crate::guest::runtime::instance::State;
use crate::model::format_size;

const MAX_STATE_BYTES: usize = 256 << 10;

/// A call's view of the ledger.
pub struct Ledger {
    pub store: Arc<dyn ClaimStore>,
    pub may_save: bool,
}

/// Checks state that a guest saves or returns.
pub fn check_state(state: &str) -> Result<()> {
    ensure!(
        state.len() <= MAX_STATE_BYTES,
        "the state is larger than the limit of {}",
        format_size(MAX_STATE_BYTES)
    );
    Ok(())
}

impl State {
    fn save_state(&self, state: &str) -> Result<()> {
        let ledger = (self.ledger.as_ref().filter(|ledger| ledger.may_save))
            .context("state can be saved only in prepare and unprepare, and only under DRA")?;
        check_state(state)?;
        ensure!(!self.clock.is_up(), "the call's time is up");
        ledger.store.save(state)
    }
}

impl Host for State {
    fn save(&mut self, state: String) -> Result<(), String> {
        self.save_state(&state)
            .map_err(|error| format!("{error:#}"))
    }

    fn other_claims(&mut self) -> Vec<HeldClaim> {
        (self.ledger.iter())
            .flat_map(|ledger| ledger.store.other_claims())
            .map(|(claim, state)| HeldClaim {
                claim: arguments::claim(&claim),
                state,
            })
            .collect()
    }
}
