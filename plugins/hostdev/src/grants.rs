//! The narrowest grants that the settings need.

use wasdra_sdk::Grants;

use crate::links::{self, is_virtual};
use crate::settings::{PathMatch, PathType, Settings};
use crate::{pci, usb};

pub fn needed(settings: &Settings) -> Grants {
    let mut grants = Grants::new();
    for (_, group) in settings.groups() {
        grants = group.paths.iter().chain(&group.nodes).fold(grants, add);
        let has_default_nodes = group.own_nodes().next().is_none();
        if !group.usb.is_empty() {
            grants = grants.read(usb::BUS).read("/sys/devices");
            if has_default_nodes {
                grants = add(grants, &PathMatch::implied(usb::OWN_NODES));
            }
        }
        if !group.pci.is_empty() {
            grants = grants.read(pci::BUS).read("/sys/devices");
            if has_default_nodes {
                grants = grants.read(pci::IOMMU_GROUPS);
                grants = grants.read(pci::VFIO).device(pci::VFIO);
            }
        }
    }
    grants
}

fn add(mut grants: Grants, wanted: &PathMatch) -> Grants {
    let pattern = wanted.path.text();
    let targets = match &wanted.target {
        Some(target) => vec![target.text()],
        None => links::likely_targets(&pattern, wanted.path_type),
    };
    if wanted.target.is_none() && targets.iter().any(|path| path.starts_with("/sys/devices")) {
        grants = grants.read("/sys/devices").read(usb::BUS);
    }
    for path in std::iter::once(&pattern).chain(&targets) {
        grants = grants.read(path);
        grants = match wanted.path_type {
            PathType::Mount if wanted.read_only => grants.mount(path),
            PathType::Mount => grants.writable_mount(path),
            PathType::Device if is_virtual(path) => grants.device(path),
            PathType::Device => (grants.device(path).read("/sys/dev"))
                .read("/sys/devices")
                .read(usb::BUS),
        };
    }
    grants
}
