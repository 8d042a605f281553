//! The `links` import on the fake node. `wasm::links` is the real twin.

use super::imports::CALL;
use super::pci::FakeSysfs;
use crate::shared::links::{LinkGrant, NOT_GRANTED, covering, obstacle_in_files};
use crate::{Result, Value, settings};

pub(super) fn grants(entries: Option<&Vec<Value>>) -> Result<Vec<LinkGrant>> {
    entries
        .into_iter()
        .flatten()
        .map(settings::from_value)
        .collect()
}

pub fn obstacles(names: &[&str]) -> Result<Vec<Option<String>>> {
    // The host works on its own behalf, so the call's grants of files do not apply meanwhile.
    let call = CALL.take();
    let obstacle = |name: &&str| {
        if let Some(call) = &call
            && covering(
                &grants(call.optional_grants.get("links"))?,
                name,
                &FakeSysfs,
            )?
            .is_empty()
        {
            return Ok(Some(NOT_GRANTED.into()));
        }
        Ok(obstacle_in_files(name, &FakeSysfs)?)
    };
    let obstacles = names.iter().map(obstacle).collect();
    CALL.set(call);
    obstacles
}
