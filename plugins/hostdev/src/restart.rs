//! Decides whether a container may start with the answer that the kubelet kept for it.
//!
//! Under the device plugin API the host calls `prepare` again before each start, with the state
//! of the allocation. What counts then is not whether the device is still offered as it was, but
//! whether each path in the answer still leads to the same hardware.

use serde::{Deserialize, Serialize};
use wasdra_sdk::prelude::*;

use crate::pci;
use crate::prepare::{self, Form, Gift, Given};
use crate::scan::Scan;
use crate::settings::PathType;

/// The host stores this for as long as the pod lives, so a later release must still read it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    /// Asks the host for those calls.
    repeat_at_each_start: bool,
    given: Vec<Given>,
}

pub fn answer(claim: &Claim, given: Vec<Given>) -> Result<Prepared> {
    prepare::answer(claim, &given).state(&State {
        repeat_at_each_start: true,
        given,
    })
}

/// Gives the first answer again, or says why the container must not start with it.
pub fn check(claim: &Claim) -> Result<Prepared> {
    let state: Option<State> = claim.saved()?;
    let mut given = state.map_or_else(Vec::new, |state| state.given);
    let mut scan = Scan::default();
    for gift in given.iter_mut().flat_map(|given| &mut given.gifts) {
        check_gift(&mut scan, gift)
            .map_err(|cause| Error::new(format!("{} {cause}", gift.path)))?;
    }
    answer(claim, given)
}

fn check_gift(scan: &mut Scan, gift: &mut Gift) -> Result<(), String> {
    let path_type = match gift.form {
        Form::Node { .. } => PathType::Device,
        Form::Mount { .. } => PathType::Mount,
    };
    let found = scan.open(&gift.path, path_type);
    let found = found.map_err(|cause| format!("cannot be used: {cause}"))?;
    let mut behind = pci::behind_vfio_node(&gift.path);
    behind.push(found.ok_or("is gone")?.origin.hardware);
    match gift.hardware.follow(&behind) {
        true => Ok(()),
        false => Err("now leads to other hardware".into()),
    }
}
