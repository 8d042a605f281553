//! `builtin:cdi` offers the devices of a vendor's own CDI specs. `docs/vendor-cdi.md` is its manual.

mod numa;
#[cfg(test)]
mod tests;
mod units;

use std::collections::BTreeSet;
use std::time::Duration;

use wasdra_sdk::prelude::*;
use wasdra_sdk::{cdi, glob};

use units::Unit;

/// The host watches the CDI folders, but not the files that links in them lead to.
const RESCAN: Duration = Duration::from_secs(30);
/// The API server refuses a longer attribute.
const MAX_ATTRIBUTE_BYTES: usize = 64;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct VendorCdi {
    kinds: Vec<String>,
    /// Patterns for the names of devices that are not offered.
    #[serde(default)]
    exclude: Vec<Text>,
}

impl Driver for VendorCdi {
    fn describe(&self) -> Result<Description> {
        if self.kinds.is_empty() {
            let message = "name at least one kind, such as nvidia.com/gpu";
            return Err(Error::setting("kinds", message));
        }
        let mut grants = numa::grants();
        for (index, kind) in self.kinds.iter().enumerate() {
            let field = format!("kinds[{index}]");
            cdi::check_kind(kind).map_err(|error| error.within(&field))?;
            if self.kinds[..index].contains(kind) {
                return Err(Error::setting(field, "it is listed twice"));
            }
            grants = grants.cdi_kind(kind);
        }
        let description = Description::new().name("cdi").grants(grants);
        Ok(description.driver_name("cdi.wasdra.local"))
    }

    fn discover(&self, _: &Context) -> Result<Inventory> {
        let (mut units, mut notes) = (Vec::new(), Vec::new());
        for kind in &self.kinds {
            let specs = match cdi::specs(kind) {
                // The operator has withheld this kind, which should not cost the node the others.
                Err(error) if error.kind == node::ErrorKind::Denied => {
                    notes.push(error.message);
                    continue;
                }
                specs => specs?,
            };
            if specs.files.is_empty() {
                notes.push(format!("/etc/cdi and /var/run/cdi hold no spec of {kind}"));
            }
            units::gather(&mut units, kind, &specs);
            notes.extend(specs.notes);
        }
        units.retain(|unit| !self.excludes(unit));
        units::remove_overlapping(&mut units, &mut notes);

        let mut taken = BTreeSet::new();
        let devices = units.iter().map(|unit| {
            let mut name = names::dns_label(&unit.id());
            if !taken.insert(name.clone()) {
                name = names::dns_label(&format!("{name}-{:x}", names::hash(unit.id())));
            }
            let numa_node = numa::of(&unit.nodes).unwrap_or_else(|error| {
                notes.push(format!("{} has no NUMA node: {error}", unit.id()));
                None
            });
            let device = (self.device(name, unit, &units))
                .optional_attribute("resource.kubernetes.io/numaNode", numa_node);
            numa_node.into_iter().fold(device, Device::numa_node)
        });
        let inventory = Inventory::of(devices).rescan_after(RESCAN);
        Ok(notes.into_iter().fold(inventory, Inventory::note))
    }

    fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
        Prepared::each(claim, |held| {
            Ok(Edits::new().cdi_device(&held.device.private))
        })
    }
}

impl VendorCdi {
    fn excludes(&self, unit: &Unit) -> bool {
        let is_excluded = |name: &String| {
            self.exclude
                .iter()
                .any(|pattern| glob::matches(pattern, name))
        };
        unit.names.iter().any(is_excluded)
    }

    fn device(&self, name: String, unit: &Unit, all: &[Unit]) -> Device {
        let short = |text: &str| (text.len() <= MAX_ATTRIBUTE_BYTES).then(|| text.to_owned());
        let index = unit.names.iter().find_map(|name| name.parse::<i64>().ok());
        // With a fingerprint, no container starts while the spec lacks the device.
        let device = Device::new(name)
            .group(self.group(&unit.kind))
            .optional_attribute("kind", short(&unit.kind))
            .optional_attribute("name", short(unit.name()))
            .optional_attribute("index", index)
            .attribute("partition", unit.is_partition())
            .fingerprint(unit.id())
            .private(unit.id());
        let users = |node| all.iter().filter(|unit| unit.nodes.contains(node)).count();
        let own_nodes = unit.nodes.iter().filter(|node| users(*node) == 1);
        own_nodes.fold(device, Device::hardware)
    }

    /// The kind's class, unless another vendor's devices would then share the resource.
    fn group(&self, kind: &str) -> String {
        let class = node::file_name(kind);
        let kinds = self.kinds.iter();
        match kinds.filter(|kind| node::file_name(kind) == class).count() {
            1 => class.into(),
            _ => names::dns_label(kind),
        }
    }
}

export!(VendorCdi as Driver);
