//! The `ledger` import, through which a guest saves a claim's state and sees its other claims.
//!
//! It needs no grant. The caller's [`ClaimStore`] does the storing.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use wasmtime::component::{Component, HasSelf, Linker};

use super::Capability;
use crate::guest::World;
use crate::guest::runtime::arguments;
use crate::guest::runtime::bindings::device_types::HeldClaim;
use crate::guest::runtime::bindings::ledger;
use crate::guest::runtime::instance::InstanceState;
use crate::model::{Api, BoundClaim, LentLink, format_size};

const MAX_STATE_BYTES: usize = 256 << 10;

/// Where the caller keeps its claims, as one call sees it.
pub trait ClaimStore: Send + Sync {
    /// Called before each change to the node. A failure refuses the change.
    fn before_write(&self) -> Result<()>;
    /// Stores state for the claim in hand, durably.
    fn save(&self, state: &str) -> Result<()>;
    /// The driver's other claims, each with its state.
    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)>;
    /// Those of them whose devices may be in use, which `setup` must leave alone.
    fn claims_in_use(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        self.other_claims()
    }
    /// The link of this name, if an earlier prepare in this boot gave it to the claim in hand.
    fn lent_link(&self, _name: &str) -> Option<LentLink> {
        None
    }
}

/// For a call with no ledger behind it: there are no other claims, and nothing may be changed.
pub struct NoLedger;

impl ClaimStore for NoLedger {
    fn before_write(&self) -> Result<()> {
        bail!("this call may not change the node")
    }

    fn save(&self, _: &str) -> Result<()> {
        bail!("this call has no ledger")
    }

    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        Vec::new()
    }
}

#[derive(Default)]
pub struct ClaimState;

impl Capability for ClaimState {
    fn link(
        linker: &mut Linker<InstanceState>,
        world: World,
        _: &Component,
    ) -> wasmtime::Result<()> {
        match world {
            World::Driver => ledger::add_to_linker::<_, HasSelf<_>>(linker, |state| state),
            World::Policy => Ok(()),
        }
    }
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

impl ledger::Host for InstanceState {
    fn save(&mut self, state: String) -> Result<(), String> {
        let save = || {
            let call = (self.call.as_ref())
                .filter(|call| call.may_change && call.api == Api::Dra)
                .context("state can be saved only in prepare and unprepare, and only under DRA")?;
            check_state(&state)?;
            call.check_time()?;
            call.claims.save(&state)
        };
        save().map_err(|error| format!("{error:#}"))
    }

    fn other_claims(&mut self) -> Vec<HeldClaim> {
        (self.call.iter())
            .flat_map(|call| call.claims.other_claims())
            .map(|(claim, state)| HeldClaim {
                claim: arguments::claim(&claim),
                state,
            })
            .collect()
    }
}
