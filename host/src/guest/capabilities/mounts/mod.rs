//! Bind mounts in containers, under the `mounts` grant.
//!
//! The container runtime opens a mount's source long after the host has checked it, and follows
//! links. So it is handed no path in which a container could plant a link by then.

mod as_written;
mod held;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

pub use as_written::{KeepsPaths, repeats_at_each_start};
pub use held::{HeldMounts, WritableMounts};

use super::files::{Files, Place};
use super::paths::{PathSet, container_path};
use super::{Additions, Call, Capability, Grants};
use crate::guest::runtime::bindings::node::FileKind;
use crate::guest::runtime::bindings::{device_types as wit, types};
use crate::model::text::quoted;
use crate::model::{Edits, Mount};

/// These only take something away. `rbind` or `rslave` would bring in mounts that nobody granted.
const SAFE_OPTIONS: [&str; 5] = ["noatime", "nodiratime", "noexec", "nosymfollow", "rprivate"];

/// A node path, and all below it, that may be bound into containers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MountGrant {
    pub path: String,
    #[serde(default)]
    pub writable: bool,
}

#[derive(Default)]
pub struct Mounts {
    /// Every granted path, since a writable one may be mounted read-only too.
    read_only: PathSet,
    writable: PathSet,
}

impl Capability for Mounts {
    fn read_request(answer: &types::Grants, asked: &mut Grants) {
        let grant = |mount: &types::MountGrant| MountGrant {
            path: mount.path.clone(),
            writable: mount.writable,
        };
        asked.mounts = answer.mounts.iter().map(grant).collect();
    }

    fn remove_granted(asked: &mut Grants, granted: &Grants) {
        let granted = Self {
            read_only: PathSet::granted(mountable(granted, false)),
            writable: PathSet::granted(mountable(granted, true)),
        };
        asked
            .mounts
            .retain(|mount| !granted.paths(mount.writable).includes(&mount.path));
    }

    fn new(grants: &Grants) -> Result<Self> {
        Ok(Self {
            read_only: PathSet::parse("mounts", mountable(grants, false))?,
            writable: PathSet::parse("mounts", mountable(grants, true))?,
        })
    }

    fn accept_edits(
        &self,
        answer: &wit::Edits,
        more: &Additions,
        edits: &mut Edits,
        call: &Call,
    ) -> Result<()> {
        for (position, mount) in (0..).zip(&answer.mounts) {
            let options = more
                .mount_options
                .get(&position)
                .cloned()
                .unwrap_or_default();
            let about = || format!("the mount of {}", quoted(&mount.path));
            edits
                .mounts
                .push(self.accept(mount, options, call).with_context(about)?);
        }
        Ok(())
    }
}

impl Mounts {
    fn paths(&self, writable: bool) -> &PathSet {
        if writable {
            &self.writable
        } else {
            &self.read_only
        }
    }

    fn accept(&self, mount: &wit::Mount, options: Vec<String>, call: &Call) -> Result<Mount> {
        for option in &options {
            ensure!(
                SAFE_OPTIONS.contains(&option.as_str()),
                "its option {} is none of {}",
                quoted(option),
                SAFE_OPTIONS.join(", ")
            );
        }
        let writable = mount.writable;
        let grant = if writable {
            "writable `mounts`"
        } else {
            "`mounts`"
        };
        let source = resolve_source(&mount.path, grant, self.paths(writable), call)?;
        let place = &source.place;
        Files::new(call)?.refuse_if_protected_below(place)?;
        ensure!(
            !source.is_device,
            "it is a device node; pass it as one, under a `devices` grant"
        );
        let is_used =
            |grant: &MountGrant| grant.writable == writable && place.is_named_by(&grant.path);
        call.mark_used(|grants| grants.mounts.retain(|grant| !is_used(grant)));
        Ok(Mount {
            path: source.path_for_runtime(&mount.path, call)?,
            container_path: container_path(&mount.container_path)?,
            writable,
            options,
        })
    }
}

fn mountable(grants: &Grants, writable: bool) -> impl Iterator<Item = &String> {
    let mounts = grants
        .mounts
        .iter()
        .filter(move |mount| mount.writable || !writable);
    mounts.map(|mount| &mount.path)
}

/// What the container runtime will find at the node path of a mount or device node.
pub(super) struct Source {
    pub place: Place,
    pub is_device: bool,
    pub is_folder: bool,
    pub gid: u32,
}

/// Resolves `path`, and refuses it unless it exists, is granted, and is safe from containers.
pub(super) fn resolve_source(
    path: &str,
    grant: &str,
    granted: &PathSet,
    call: &Call,
) -> Result<Source> {
    let files = Files::new(call)?;
    let place = files.resolve_granted(path, true, grant, |path| granted.covers(path))?;
    let found = files.describe(&place).map_err(|error| {
        anyhow!("{error}; if the node has it, mount it into the wasdra pod under --host-root")
    })?;
    if let Some((_, folder)) = place.path.split_last() {
        ensure!(
            !is_granted_writable(folder, call),
            "it lies below a folder that is granted as a writable mount, where a container could swap \
             it for a link; to mount each child of a folder, grant FOLDER/* instead"
        );
        ensure!(
            !is_held_writable(folder, call),
            "it lies below a folder that a prepared claim still has as a writable mount, where a \
             container could swap it for a link; end the pods of that claim first"
        );
    }
    let is_device = matches!(found.kind, FileKind::CharDevice | FileKind::BlockDevice);
    Ok(Source {
        place,
        is_device,
        is_folder: matches!(found.kind, FileKind::Directory),
        gid: found.gid,
    })
}

/// Whether a container can write to `path`, or could be allowed to.
pub(super) fn containers_can_write(path: &[String], call: &Call) -> bool {
    is_granted_writable(path, call) || is_held_writable(path, call)
}

/// Like [`containers_can_write`], for `folder` or anything below it.
pub(super) fn containers_can_write_within(folder: &[String], call: &Call) -> bool {
    containers_can_write(folder, call)
        || (call.environment).any_driver(|grants| grants.mounts.writable.has_match_below(folder))
        || call.environment.backends.mounts.lie_below(folder)
}

fn is_granted_writable(path: &[String], call: &Call) -> bool {
    !has_only_kernel_names(path)
        && (call.environment).any_driver(|grants| grants.mounts.writable.covers(path))
}

fn is_held_writable(path: &[String], call: &Call) -> bool {
    !has_only_kernel_names(path) && call.environment.backends.mounts.cover(path)
}

/// In sysfs a container can change what a file holds, but can neither make nor rename one. Other
/// folders of `/sys`, such as `fs`, hold file systems in which it can.
fn has_only_kernel_names(path: &[String]) -> bool {
    matches!(path, [sys, folder, ..]
        if sys == "sys" && ["block", "bus", "class", "dev", "devices"].contains(&folder.as_str()))
}
