//! The `more-edits` import, through which a guest adds to the edits that its `prepare` returns.
//!
//! It needs no grant of its own. Each addition is checked by the capability that it belongs to.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use wasmtime::component::{Component, HasSelf, Linker};

use self::bindings::wasdra::edits::more_edits as wit;
use super::{Call, Capability};
use crate::guest::World;
use crate::guest::runtime::bindings::device_types;
use crate::guest::runtime::instance::InstanceState;
use crate::model::{Edits, format_size};

mod bindings {
    wasmtime::component::bindgen!({ path: "wit/optional/edits.wit", world: "edits" });
}

/// What a guest adds to one set of edits. The maps are keyed by positions in those edits.
#[derive(Debug, Default)]
pub struct Additions {
    pub cdi_devices: Vec<String>,
    pub groups_of: Vec<String>,
    /// The user and the group.
    pub owners: BTreeMap<u32, (Option<u32>, Option<u32>)>,
    pub mount_options: BTreeMap<u32, Vec<String>>,
    pub hook_envs: BTreeMap<u32, Vec<(String, String)>>,
}

impl Additions {
    fn new(given: wit::Additions) -> Result<Self> {
        Ok(Self {
            cdi_devices: given.cdi_devices,
            groups_of: given.groups_of,
            owners: by_position(given.owners, |it| (it.device_node, (it.uid, it.gid)))?,
            mount_options: by_position(given.mount_options, |it| (it.mount, it.options))?,
            hook_envs: by_position(given.hook_envs, |it| (it.hook, it.env))?,
        })
    }

    /// Roughly the memory that these take.
    fn size(&self) -> usize {
        let variables = self.hook_envs.values().flatten();
        let texts = (self.cdi_devices.iter().chain(&self.groups_of))
            .chain(self.mount_options.values().flatten())
            .chain(variables.flat_map(|(name, value)| [name, value]));
        let entries = self.owners.len() + self.mount_options.len() + self.hook_envs.len();
        let text_bytes: usize = texts.map(|text| size_of::<String>() + text.len()).sum();
        size_of::<Self>() * (1 + entries) + text_bytes
    }
}

fn by_position<T, V>(list: Vec<T>, entry: fn(T) -> (u32, V)) -> Result<BTreeMap<u32, V>> {
    let count = list.len();
    let map: BTreeMap<_, _> = list.into_iter().map(entry).collect();
    ensure!(map.len() == count, "two additions name the same position");
    Ok(map)
}

/// What the guest has attached during one call.
#[derive(Default)]
pub struct Attached {
    by_device: BTreeMap<Option<u32>, Additions>,
    bytes: usize,
}

impl Attached {
    fn add(&mut self, device: Option<u32>, given: wit::Additions, max_bytes: usize) -> Result<()> {
        ensure!(
            !self.by_device.contains_key(&device),
            "these edits have their additions already"
        );
        let additions = Additions::new(given)?;
        self.bytes = self.bytes.saturating_add(additions.size());
        ensure!(
            self.bytes <= max_bytes,
            "the additions are larger than the limit of {} (--max-answer-size)",
            format_size(max_bytes)
        );
        self.by_device.insert(device, additions);
        Ok(())
    }
}

#[derive(Default)]
pub struct MoreEdits;

impl Capability for MoreEdits {
    fn link(
        linker: &mut Linker<InstanceState>,
        world: World,
        _: &Component,
    ) -> wasmtime::Result<()> {
        match world {
            World::Driver => wit::add_to_linker::<_, HasSelf<_>>(linker, |state| state),
            World::Policy => Ok(()),
        }
    }

    fn accept_edits(
        &self,
        answer: &device_types::Edits,
        more: &Additions,
        _: &mut Edits,
        _: &Call,
    ) -> Result<()> {
        check_positions(&more.owners, &answer.device_nodes, "device node")?;
        check_positions(&more.mount_options, &answer.mounts, "mount")?;
        check_positions(&more.hook_envs, &answer.hooks, "hook")
    }
}

fn check_positions<A, T>(additions: &BTreeMap<u32, A>, list: &[T], what: &str) -> Result<()> {
    let (last, count) = (additions.keys().next_back(), list.len());
    if let Some(&last) = last {
        ensure!(
            (last as usize) < count,
            "an addition is for {what} {last}, but the edits have only {count}"
        );
    }
    Ok(())
}

impl Call {
    pub(super) fn take_additions(&self, device: Option<u32>) -> Additions {
        let mut attached = self.state.more_edits.borrow_mut();
        attached.by_device.remove(&device).unwrap_or_default()
    }

    /// Call it once all edits are accepted, so that no addition is dropped unnoticed.
    pub fn check_no_additions_left(&self) -> Result<()> {
        ensure!(
            self.state.more_edits.borrow().by_device.is_empty(),
            "it attached additions for a device that its answer leaves out"
        );
        Ok(())
    }
}

impl wit::Host for InstanceState {
    fn attach(&mut self, device: Option<u32>, additions: wit::Additions) -> Result<(), String> {
        let attach = || {
            let call = self.call.as_ref().filter(|call| call.may_change);
            let call = call.context("edits can be attached only in prepare")?;
            let mut attached = call.state.more_edits.borrow_mut();
            attached.add(device, additions, call.limits.answer_size)
        };
        attach().map_err(|error| format!("{error:#}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owners(positions: &[u32]) -> wit::Additions {
        let owner = |&device_node| wit::Owner {
            device_node,
            uid: Some(1),
            gid: None,
        };
        wit::Additions {
            cdi_devices: Vec::new(),
            groups_of: Vec::new(),
            owners: positions.iter().map(owner).collect(),
            mount_options: Vec::new(),
            hook_envs: Vec::new(),
        }
    }

    #[test]
    fn additions_are_bounded_and_name_each_position_once() {
        let mut attached = Attached::default();
        assert!(attached.add(None, owners(&[1, 1]), 4096).is_err());
        attached.add(None, owners(&[0, 1]), 4096).unwrap();
        assert!(attached.add(None, owners(&[2]), 4096).is_err());
        let owners_given = &attached.by_device[&None].owners;
        assert!(check_positions(owners_given, &[(); 2], "node").is_ok());
        assert!(check_positions(owners_given, &[(); 1], "node").is_err());
        assert!((0..100).any(|device| attached.add(Some(device), owners(&[]), 4096).is_err()));
    }
}
