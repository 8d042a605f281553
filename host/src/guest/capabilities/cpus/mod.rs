//! The `pinning` import, under the `cpus` grant. It only adds to the answer, and so needs no stand-in.

use anyhow::{Context, Error, Result, ensure};
use wasmtime::component::{Component, HasSelf, Linker};

use self::bindings::wasdra::cpus::pinning as wit;
use super::files::{FileState, Inspector};
use super::runtime_edits::{declaring, mark};
use super::{Call, Capability, Grants, PreparingClaim};
use crate::guest::World;
use crate::guest::runtime::instance::InstanceState;
use crate::model::shared::cpus::{NUMA_NODES, ONLINE};
use crate::model::shared::pci::Sysfs;
use crate::model::{CpuSet, PinnedCpus, Pinning, Prepared};

mod bindings {
    wasmtime::component::bindgen!({ path: "wit/optional/cpus.wit", world: "imports" });
}

#[derive(Default)]
pub struct Cpus(CpuSet);

impl Capability for Cpus {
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

    fn remove_granted(asked: &mut Grants, granted: &Grants) {
        let granted = granted.cpus.iter().collect();
        asked.cpus.retain(|cpus| !cpus.without(&granted).is_empty());
    }

    fn add_overlaps(asked: &Grants, granted: &Grants, within: &mut Grants) {
        let [asked, granted] = [asked, granted].map(|grants| CpuSet::from_iter(&grants.cpus));
        within.cpus = vec![asked.intersection(&granted)];
        within.cpus.retain(|cpus| !cpus.is_empty());
    }

    fn new(grants: &Grants) -> Result<Self> {
        Ok(Self(grants.cpus.iter().collect()))
    }

    fn accept_runtime_edits(
        &self,
        claim: &PreparingClaim,
        prepared: &mut Prepared,
        call: &Call,
    ) -> Result<()> {
        for (device, pinning) in call.state.cpus.take() {
            let (files, cpus) = (call.inspector(), &pinning.cpus);
            let variable = mark(
                prepared,
                &claim.tag.cpus_prefix(),
                device,
                &cpus.to_string(),
            )?;
            pinning
                .check(&self.0, &files.online_cpus()?)
                .map_err(Error::msg)?;
            for node in pinning.memory_nodes.iter() {
                let folder = files.state(&format!("{NUMA_NODES}/node{node}"), false)?;
                ensure!(folder != FileState::Absent, "there is no NUMA node {node}");
            }
            if pinning.exclusive {
                claim.check_may_take(device)?;
            }
            call.mark_used(|grants| {
                grants
                    .cpus
                    .retain(|grant| grant.intersection(cpus).is_empty())
            });
            prepared.runtime.cpus.push(PinnedCpus { variable, pinning });
        }
        Ok(())
    }
}

impl Inspector {
    /// The CPUs that the node's kernel uses now.
    pub fn online_cpus(&self) -> Result<CpuSet> {
        let list = self
            .text(ONLINE)?
            .with_context(|| format!("the node root (--host-root) has no {ONLINE}"))?;
        list.parse().map_err(Error::msg).context(ONLINE)
    }
}

impl wit::Host for InstanceState {
    fn pin(&mut self, device: Option<u32>, given: wit::CpuSet) -> Result<(), String> {
        let pin = || {
            let pinning = Pinning {
                cpus: CpuSet::of(given.cpus).map_err(Error::msg)?,
                memory_nodes: CpuSet::of(given.memory_nodes).map_err(Error::msg)?,
                exclusive: given.exclusive,
            };
            declaring(self.call.as_ref())?
                .state
                .cpus
                .add(device, pinning)
        };
        pin().map_err(|error| format!("cannot pin CPUs: {error:#}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::guest::capabilities::{Grants, grants_lacking, grants_within};

    #[test]
    fn lists_of_cpus_are_granted_as_one_set() {
        let grants = |lists| serde_json::from_value::<Grants>(json!({"cpus": lists})).unwrap();
        let granted = grants(json!(["0-3", 4]));
        assert!(grants_lacking(&grants(json!(["2-4"])), &granted).is_empty());
        let asked = grants(json!(["3-8191"]));
        assert_eq!(grants_lacking(&asked, &granted), asked);
        assert_eq!(
            grants_within(&asked, &granted).unwrap(),
            grants(json!(["3-4"]))
        );
    }
}
