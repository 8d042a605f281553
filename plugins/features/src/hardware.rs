//! PCI devices and NUMA nodes.

use wasdra_sdk::prelude::*;

use crate::Labels;

pub const PCI_BUS: &str = "/sys/bus/pci/devices";
pub const NUMA_NODES: &str = "/sys/devices/system/node";

pub fn pci_labels(classes: &[String]) -> Result<Labels> {
    let mut labels = Labels::new();
    for device in sysfs::devices(PCI_BUS)? {
        // A device that is being removed fails to be read, and must not cost the others' labels.
        let (Ok(Some(class)), Ok(Some(vendor))) = (device.hex("class"), device.hex("vendor"))
        else {
            continue;
        };
        let class = format!("{:04x}", class >> 8);
        if classes.iter().any(|wanted| class.starts_with(wanted)) {
            labels.push((format!("pci-{class}_{vendor:04x}.present"), "true".into()));
        }
    }
    Ok(labels)
}

pub fn numa_labels() -> Result<Labels> {
    // A kernel built without NUMA has no such folder, and one node.
    let count = node::glob(format!("{NUMA_NODES}/node[0-9]*"))?.len().max(1);
    let mut labels = vec![("memory-numa.node_count".into(), count.to_string())];
    labels.extend((count > 1).then(|| ("memory-numa".into(), "true".into())));
    Ok(labels)
}
