//! AMD's Instinct MI300X, as one compute partition and one memory partition.

use wasdra_sdk::prelude::*;

use super::{Bus, strings};
use crate::device::{Family, Member, Place};
use crate::settings::{Capacities, TypedAttribute};

/// The kernel keeps a card and a render node for each of the eight partitions that a GPU can have.
const NODES_PER_GPU: u32 = 8;
const FIRST_RENDER_NODE: u32 = 128;

pub fn mi300x(place: Place) -> Family {
    let card = place.index * NODES_PER_GPU;
    let name = format!("gpu-{card}-{}", FIRST_RENDER_NODE + card);
    let mut defaults = Bus::of_gpu(place.index).standard_attributes(0);
    defaults.extend(strings([
        ("type", "amdgpu"),
        ("productName", "AMD_Instinct_MI300X_OAM"),
        ("deviceID", "0x74a1"),
        ("partitionProfile", "spx_nps1"),
    ]));
    defaults.insert(
        "driverVersion".into(),
        TypedAttribute::new("version", "6.12.12"),
    );
    let numa_node = place.numa_node.map(TypedAttribute::int);
    defaults.extend(numa_node.map(|numa_node| ("numaNode".into(), numa_node)));
    let capacity = Capacities::from([
        ("memory".into(), Quantity::mebi(196_592).into()),
        ("computeUnits".into(), Quantity::from(304).into()),
        ("simdUnits".into(), Quantity::from(1216).into()),
    ]);
    Family {
        name: name.clone(),
        capacity: capacity.clone(),
        counter_set: None,
        members: vec![Member {
            name,
            defaults,
            capacity,
            ..Member::default()
        }],
    }
}
