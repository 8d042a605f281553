//! Supplementary group IDs in containers, under the `groups` and `groupsOf` grants.

use anyhow::{Context, Result, ensure};

use super::mounts::resolve_source;
use super::paths::PathSet;
use super::{Additions, Call, Capability, Grants};
use crate::guest::runtime::bindings::{device_types as wit, types};
use crate::model::Edits;
use crate::model::text::quoted;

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

    fn accept_edits(
        &self,
        answer: &wit::Edits,
        _: &Additions,
        edits: &mut Edits,
        call: &Call,
    ) -> Result<()> {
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

/// The device nodes whose owning groups containers may join. A group such as `render` has another
/// ID on each distribution, so one config could not name it by number.
#[derive(Default)]
pub struct NodeGroups(PathSet);

impl Capability for NodeGroups {
    fn remove_granted(asked: &mut Grants, granted: &Grants) {
        let granted = PathSet::granted(&granted.groups_of);
        asked.groups_of.retain(|path| !granted.includes(path));
    }

    fn new(grants: &Grants) -> Result<Self> {
        PathSet::parse("groupsOf", &grants.groups_of).map(Self)
    }

    fn accept_edits(
        &self,
        _: &wit::Edits,
        more: &Additions,
        edits: &mut Edits,
        call: &Call,
    ) -> Result<()> {
        for path in &more.groups_of {
            let about = || format!("the group of {}", quoted(path));
            let group = self.accept(path, call).with_context(about)?;
            if !edits.groups.contains(&group) {
                edits.groups.push(group);
            }
        }
        Ok(())
    }
}

impl NodeGroups {
    fn accept(&self, path: &str, call: &Call) -> Result<u32> {
        let source = resolve_source(path, "`groupsOf`", &self.0, call)?;
        ensure!(source.is_device, "it is not a device node");
        // That group opens far more than the device, and a node has it if nothing has set another.
        ensure!(
            source.gid != 0 || call.grants.groups.0.contains(&0),
            "it is root's group, which also needs the grant `groups: [0]`"
        );
        call.mark_used(|grants| {
            grants
                .groups_of
                .retain(|grant| !source.place.is_named_by(grant));
            grants.groups.retain(|group| *group != source.gid);
        });
        Ok(source.gid)
    }
}
