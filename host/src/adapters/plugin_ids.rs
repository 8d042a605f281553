//! What the kubelet calls a device under the device plugin API.

use crate::model::{Device, DeviceId, Digest, DriverName, NodeName};

const MAX_ID_BYTES: usize = 63;

/// The extended resource that the device belongs to.
pub fn resource_name(driver: &DriverName, device: &Device) -> String {
    match device.group.as_str() {
        "" => format!("{driver}/device"),
        group => format!("{driver}/{group}"),
    }
}

/// The IDs of a device's replicas: `gpu-0`, `gpu-0.1`, `gpu-0.2` and so on.
///
/// The kubelet remembers IDs across restarts, so each depends only on the device's own name, pool
/// and replica. A digest stands in for a pool other than the node's, and for the end of a long name.
pub fn plugin_device_ids(
    node: &NodeName,
    id: &DeviceId,
    device: &Device,
) -> impl Iterator<Item = String> + use<> {
    let name = id.name.clone();
    let in_own_pool = id.pool == node.as_str();
    let digest = Digest::of(id.to_string());
    (0..device.replicas.max(1)).map(move |replica| {
        let suffix = match replica {
            0 => String::new(),
            replica => format!(".{replica}"),
        };
        if in_own_pool && name.len() + suffix.len() <= MAX_ID_BYTES {
            return format!("{name}{suffix}");
        }
        let suffix = format!("_{}{suffix}", digest.short());
        let kept = name.floor_char_boundary(MAX_ID_BYTES - suffix.len());
        format!("{}{suffix}", &name[..kept])
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn ids(pool: &str, name: &str, replicas: u32) -> Vec<String> {
        let id = DeviceId {
            pool: pool.into(),
            name: name.into(),
        };
        let device = Device {
            replicas,
            ..Device::default()
        };
        plugin_device_ids(&"node".parse().unwrap(), &id, &device).collect()
    }

    #[test]
    fn adding_replicas_keeps_the_ids_that_there_were() {
        assert_eq!(ids("node", "gpu-0", 1), ["gpu-0"]);
        assert_eq!(ids("node", "gpu-0", 3), ["gpu-0", "gpu-0.1", "gpu-0.2"]);
    }

    #[test]
    fn ids_are_short_and_distinct_for_long_names_and_several_pools() {
        let long = "a".repeat(62);
        let mut all = BTreeSet::new();
        for pool in ["node", "other", "third"] {
            for name in ["gpu".to_owned(), format!("{long}x"), format!("{long}y")] {
                all.extend(ids(pool, &name, 20));
            }
        }
        assert_eq!(all.len(), 3 * 3 * 20);
        assert!(all.iter().all(|id| id.len() <= MAX_ID_BYTES));
    }
}
