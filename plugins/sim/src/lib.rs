//! `builtin:sim`: simulated devices, made up from settings or copied from a real cluster.
//! `docs/simulating.md` describes the settings.

mod budget;
mod container;
mod copy;
mod device;
mod invent;
mod parameters;
mod partitions;
mod placeholders;
mod presets;
mod request_policy;
mod settings;
mod slice;
#[cfg(test)]
mod tests;
mod unhealthy;

use std::collections::BTreeSet;

use wasdra_sdk::prelude::*;

use settings::Sim;

impl Driver for Sim {
    fn describe(&self) -> Result<Description> {
        let description = Description::new().name("sim");
        let driver_name = match copy::Slices::of(self)? {
            Some(slices) => slices.check()?,
            None => {
                // Made and thrown away, so that bad settings are refused at load.
                invent::pools(self, "node", Api::Dra)?;
                Some(self.vendors_driver().unwrap_or("sim.wasdra.local"))
            }
        };
        Ok(driver_name
            .into_iter()
            .fold(description, Description::driver_name))
    }

    fn discover(&self, context: &Context) -> Result<Inventory> {
        if let Some(slices) = copy::Slices::of(self)? {
            return slices.inventory(context);
        }
        let pools = invent::pools(self, &context.node_name, context.api)?;
        Ok(pools.into_iter().fold(Inventory::new(), Inventory::pool))
    }

    /// Takes the first NUMA node that has the required devices and enough others.
    fn select(&self, _: &Context, selection: &Selection) -> Result<Vec<usize>> {
        let devices = &selection.available;
        let numa_nodes: BTreeSet<_> = devices.iter().flat_map(|d| &d.numa_nodes).collect();
        let aligned = numa_nodes.into_iter().find_map(|numa_node| {
            let is_local = |&at: &usize| devices[at].numa_nodes.contains(numa_node);
            let local: Vec<_> = (0..devices.len()).filter(is_local).collect();
            let fits = local.len() >= selection.count
                && selection.required.iter().all(|at| local.contains(at));
            fits.then(|| selection.choose_from(&local))
        });
        Ok(aligned.unwrap_or_else(|| selection.in_order()))
    }

    fn prepare(&self, context: &Context, claim: &Claim) -> Result<Prepared> {
        container::prepare(claim, context.api)
    }
}

impl Validate for Sim {
    fn validate(&self, config: &wasdra_sdk::Config) -> Result<()> {
        parameters::check(config)
    }
}

impl Sim {
    /// The driver whose presets all the devices are, so that selectors written for it match.
    fn vendors_driver(&self) -> Option<&'static str> {
        let top = self.top_kind();
        let in_pools = self.pools.iter().flatten().flat_map(|pool| &pool.devices);
        let kinds = top
            .iter()
            .chain(self.devices.iter().flatten())
            .chain(in_pools);
        let drivers: BTreeSet<_> = kinds.map(|kind| Some(kind.preset?.driver_name())).collect();
        drivers
            .first()
            .copied()
            .flatten()
            .filter(|_| drivers.len() == 1)
    }
}

export!(Sim as Driver);
export_validate!(Sim);
