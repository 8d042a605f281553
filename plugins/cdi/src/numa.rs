//! Finds the NUMA node of a device. A spec does not say it, but sysfs does for some device nodes.

use std::collections::BTreeSet;

use wasdra_sdk::Grants;
use wasdra_sdk::node::{self, ErrorKind, FileResult};
use wasdra_sdk::sysfs::SysDevice;

/// The folders in `/dev` whose nodes sysfs lists under the same names.
const CLASSES: [(&str, &str); 3] = [
    ("/dev/accel", "/sys/class/accel"),
    ("/dev/dri", "/sys/class/drm"),
    ("/dev/infiniband", "/sys/class/infiniband_verbs"),
];

pub fn grants() -> Grants {
    let grants = Grants::new().read("/sys/devices/**/numa_node");
    (CLASSES.iter()).fold(grants, |grants, (_, class)| grants.read(*class))
}

/// The NUMA node of these device nodes, if those that have one agree.
pub fn of(nodes: &BTreeSet<String>) -> FileResult<Option<u32>> {
    let mut found = BTreeSet::new();
    for path in nodes {
        let Some((_, class)) = CLASSES
            .iter()
            .find(|(dev, _)| node::parent(path) == Some(dev))
        else {
            continue;
        };
        match SysDevice::at(&node::join(class, node::file_name(path))) {
            Ok(device) => found.extend(device.numa_node()?),
            Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Denied) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(found.first().copied().filter(|_| found.len() == 1))
}
