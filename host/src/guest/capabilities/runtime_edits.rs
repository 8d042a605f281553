//! What the `cpus` and `links` capabilities share: a guest declares entries during `prepare`, and the
//! host judges them together with its answer.

use std::cell::RefCell;

use anyhow::{Context, Result, ensure};

use super::Call;
use crate::model::{Api, Claim, ClaimTag, Prepared};

/// A claim has at most 32 devices.
const MAX_ENTRIES: usize = 256;

/// What a guest has declared in one call, each entry with its device's position in the claim.
pub struct Declared<T>(RefCell<Vec<(Option<u32>, T)>>);

impl<T> Default for Declared<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T> Declared<T> {
    pub fn add(&self, device: Option<u32>, entry: T) -> Result<()> {
        let mut entries = self.0.borrow_mut();
        ensure!(
            entries.len() < MAX_ENTRIES,
            "a claim may have at most {MAX_ENTRIES} of them"
        );
        entries.push((device, entry));
        Ok(())
    }

    pub fn take(&self) -> Vec<(Option<u32>, T)> {
        self.0.take()
    }
}

/// The call, if a guest may declare entries in it.
pub fn declaring(call: Option<&Call>) -> Result<&Call> {
    call.filter(|call| call.may_change && !call.is_setup && call.api == Api::Dra)
        .context("that is possible only in prepare, and only under DRA")
}

/// The claim whose answer is being judged.
pub struct PreparingClaim<'a> {
    pub claim: &'a Claim,
    pub tag: ClaimTag,
}

impl PreparingClaim<'_> {
    /// A claim with admin access watches a device that another claim may hold.
    pub(super) fn check_may_take(&self, device: Option<u32>) -> Result<()> {
        let mut allocations = (0..).zip(&self.claim.allocations);
        ensure!(
            !allocations.all(|(at, allocation)| allocation.admin_access
                || device.is_some_and(|device| device != at)),
            "a device with admin access may take no link and no exclusive CPUs"
        );
        Ok(())
    }
}

/// Adds `item` to the variable that marks the containers of `device`, and gives the variable's name.
pub fn mark(
    prepared: &mut Prepared,
    prefix: &str,
    device: Option<u32>,
    item: &str,
) -> Result<String> {
    let count = prepared.devices.len();
    let (variable, edits) = match device {
        Some(at) => {
            let found = prepared.devices.get_mut(at as usize);
            let found = found
                .with_context(|| format!("device {at} is not in the claim, which has {count}"))?;
            (format!("{prefix}{at}"), &mut found.edits)
        }
        None => (format!("{prefix}ALL"), &mut prepared.edits),
    };
    match edits.env.iter_mut().find(|(name, _)| *name == variable) {
        Some((_, list)) => *list = format!("{list},{item}"),
        None => edits.env.push((variable.clone(), item.into())),
    }
    Ok(variable)
}
