//! Supplementary group IDs in containers, under the `groups` grant.

use anyhow::{Result, ensure};

use super::{Call, Capability, Grants};
use crate::guest::runtime::bindings::{device_types as wit, types};
use crate::model::Edits;

#[derive(Default)]
pub struct Groups(Vec<u32>);

impl Capability for Groups {
    fn read_request(answer: &types::Grants, asked: &mut Grants) {
        asked.groups.clone_from(&answer.groups);
    }

    fn remove_granted(asked: &mut Grants, granted: &Grants) {
        asked.groups.retain(|group| !granted.groups.contains(group));
    }

    fn new(grants: &Grants) -> Result<Self> {
        Ok(Self(grants.groups.clone()))
    }

    fn accept_edits(&self, answer: &wit::Edits, edits: &mut Edits, call: &Call) -> Result<()> {
        for group in &answer.groups {
            ensure!(
                self.0.contains(group),
                "no `groups` grant covers the group {group}"
            );
            call.mark_used(|grants| grants.groups.retain(|granted| granted != group));
            edits.groups.push(*group);
        }
        Ok(())
    }
}
