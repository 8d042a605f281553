//! The fingerprint of a node's pods, by which the topology-aware scheduler tells that a
//! NodeResourceTopology counts every pod that it has placed.

use twox_hash::XxHash64;

use crate::adapters::pod_resources::Pod;

/// Version 1 of the format of k8stopologyawareschedwg/podfingerprint.
pub fn of(pods: &[Pod]) -> String {
    let hash = |pod: &Pod| {
        let seed = XxHash64::oneshot(0, pod.namespace.as_bytes());
        XxHash64::oneshot(seed, pod.name.as_bytes())
    };
    let mut hashes: Vec<_> = pods.iter().map(hash).collect();
    hashes.sort_unstable();
    let bytes: Vec<_> = hashes.into_iter().flat_map(u64::to_le_bytes).collect();
    format!("pfp0v001{:016x}", XxHash64::oneshot(0, &bytes))
}
