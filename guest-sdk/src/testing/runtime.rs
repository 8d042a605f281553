//! What the container runtime makes of the pinnings and links of a `TestHost`'s claims.

use std::collections::BTreeMap;

use super::pci::FakeSysfs;
use super::tree::{File, TREE};
use crate::cpus::{CpuSet, ONLINE, Pinning};
use crate::links::{LINKS, Link};
use crate::shared::cpus::{check_exclusive, exclusive_cpus};
use crate::shared::links::{check_name, check_together, covering, obstacle_in_files};
use crate::{Claim, Error, Grants, Prepared, Result, bail, node, settings};

#[derive(Debug, Default)]
pub(super) struct Runtime {
    /// By claim UID.
    claims: BTreeMap<String, Applied>,
}

#[derive(Debug, Default)]
struct Applied {
    pinnings: Vec<Pinning>,
    /// The files of the claim's links, which the node lacks while the pod has them.
    in_pod: Vec<(String, File)>,
}

impl Runtime {
    /// Judges the answer as wasdra does, and then acts as if the claim's pod had started.
    pub fn apply(&mut self, claim: &Claim, prepared: &Prepared, grants: &Grants) -> Result<()> {
        let edits = prepared.all_edits();
        let of_devices = (prepared.devices.iter())
            .map(|device| (&device.edits, claim.devices[device.index].admin_access));
        let only_watches = claim.devices.iter().all(|held| held.admin_access);
        for (edits, admin_access) in of_devices.chain([(&prepared.edits, only_watches)]) {
            let takes = !edits.links().is_empty() || !exclusive_cpus(edits.pinnings()).is_empty();
            if takes && admin_access {
                bail!("a device with admin access may take no link and no exclusive CPUs");
            }
        }
        if !edits.pinnings().is_empty() {
            self.check_pinnings(edits.pinnings(), grants)?;
        }
        check_links(edits.links(), grants)?;

        let mut applied = Applied {
            pinnings: edits.pinnings().into(),
            in_pod: Vec::new(),
        };
        for link in edits.links() {
            let entry = node::join(LINKS, &link.name);
            let folder = node::join(&node::resolve(&entry)?, "");
            let is_its = |path: &String, _: &mut File| {
                *path == entry || node::join(path, "").starts_with(&folder)
            };
            TREE.with_borrow_mut(|tree| applied.in_pod.extend(tree.files.extract_if(.., is_its)));
        }
        self.claims.insert(claim.uid.clone(), applied);
        Ok(())
    }

    /// Acts as if the claim's pod had ended.
    pub fn undo(&mut self, uid: &str) {
        let applied = self.claims.remove(uid).unwrap_or_default();
        TREE.with_borrow_mut(|tree| tree.files.extend(applied.in_pod));
    }

    pub fn exclusive_cpus(&self) -> CpuSet {
        exclusive_cpus(self.claims.values().flat_map(|applied| &applied.pinnings))
    }

    fn check_pinnings(&self, pinnings: &[Pinning], grants: &Grants) -> Result<()> {
        let entries = grants.optional.get("cpus").into_iter().flatten();
        let granted: Vec<CpuSet> = entries.map(settings::from_value).collect::<Result<_>>()?;
        let (granted, online) = (granted.iter().collect(), CpuSet::read(ONLINE)?);
        for pinning in pinnings {
            pinning.check(&granted, &online).map_err(Error::new)?;
        }
        check_exclusive(&exclusive_cpus(pinnings), &self.exclusive_cpus(), &online)
            .map_err(Error::new)
    }
}

fn check_links(links: &[Link], grants: &Grants) -> Result<()> {
    let grants = super::links::grants(grants.optional.get("links"))?;
    for link in links {
        let refusal = |cause| Error::new(format!("cannot move the link {}: {cause}", link.name));
        check_name(&link.name).map_err(refusal)?;
        link.check(&covering(&grants, &link.name, &FakeSysfs)?)
            .map_err(refusal)?;
        if let Some(obstacle) = obstacle_in_files(&link.name, &FakeSysfs)? {
            return Err(refusal(obstacle));
        }
    }
    check_together(&links.iter().collect::<Vec<_>>()).map_err(Error::new)
}
