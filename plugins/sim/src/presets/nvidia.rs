//! NVIDIA's GPUs, with a device for every place at which a MIG instance can be made.

use std::ops::Range;

use wasdra_sdk::prelude::*;

use super::{Bus, strings};
use crate::device::{Family, Member, Place};
use crate::settings::{Capacities, TypedAttribute};

const MEMORY_SLICES: u32 = 8;

/// Each capacity, and the counter that stands for it.
const RESOURCES: [(&str, &str); 7] = [
    ("memory", "memory"),
    ("multiprocessors", "multiprocessors"),
    ("copyEngines", "copy-engines"),
    ("decoders", "decoders"),
    ("encoders", "encoders"),
    ("jpegEngines", "jpeg-engines"),
    ("ofaEngines", "ofa-engines"),
];

/// In the order of [`RESOURCES`], with the memory in MiB.
type Amounts = [u32; RESOURCES.len()];

/// Each profile's ID, the memory slices at which it may start, and how many it takes, as
/// `nvidia-smi mig -lgipp` lists them. They are the same for all of these GPUs.
const PLACEMENTS: [(u32, &[u32], u32); 7] = [
    (19, &[0, 1, 2, 3, 4, 5, 6], 1),
    (20, &[0, 1, 2, 3, 4, 5, 6], 1),
    (15, &[0, 2, 4, 6], 2),
    (14, &[0, 2, 4], 2),
    (9, &[0, 4], 4),
    (5, &[0], 4),
    (0, &[0], 8),
];

pub struct Gpu {
    product: &'static str,
    architecture: &'static str,
    compute_capability: &'static str,
    /// Without MIG, which keeps some for itself.
    memory_mebibytes: u32,
    /// In the order of [`PLACEMENTS`], so that the last is the largest.
    profiles: [(&'static str, Amounts); PLACEMENTS.len()],
}

pub const A100: Gpu = Gpu {
    product: "NVIDIA A100-SXM4-80GB",
    architecture: "Ampere",
    compute_capability: "8.0.0",
    memory_mebibytes: 81920,
    profiles: [
        ("1g.10gb", [9728, 14, 1, 0, 0, 0, 0]),
        ("1g.10gb+me", [9728, 14, 1, 1, 0, 1, 1]),
        ("1g.20gb", [19968, 14, 1, 1, 0, 0, 0]),
        ("2g.20gb", [19968, 28, 2, 1, 0, 0, 0]),
        ("3g.40gb", [40192, 42, 3, 2, 0, 0, 0]),
        ("4g.40gb", [40192, 56, 4, 2, 0, 0, 0]),
        ("7g.80gb", [80640, 98, 7, 5, 0, 1, 1]),
    ],
};

pub const A100_40GB: Gpu = Gpu {
    product: "NVIDIA A100-SXM4-40GB",
    memory_mebibytes: 40960,
    profiles: [
        ("1g.5gb", [4864, 14, 1, 0, 0, 0, 0]),
        ("1g.5gb+me", [4864, 14, 1, 1, 0, 1, 1]),
        ("1g.10gb", [9856, 14, 1, 1, 0, 0, 0]),
        ("2g.10gb", [9856, 28, 2, 1, 0, 0, 0]),
        ("3g.20gb", [19968, 42, 3, 2, 0, 0, 0]),
        ("4g.20gb", [19968, 56, 4, 2, 0, 0, 0]),
        ("7g.40gb", [40192, 98, 7, 5, 0, 1, 1]),
    ],
    ..A100
};

pub const H100: Gpu = Gpu {
    product: "NVIDIA H100 80GB HBM3",
    architecture: "Hopper",
    compute_capability: "9.0.0",
    memory_mebibytes: 81559,
    profiles: [
        ("1g.10gb", [9984, 16, 1, 1, 0, 1, 0]),
        ("1g.10gb+me", [9984, 16, 1, 1, 0, 1, 1]),
        ("1g.20gb", [20096, 26, 1, 1, 0, 1, 0]),
        ("2g.20gb", [20096, 32, 2, 2, 0, 2, 0]),
        ("3g.40gb", [40448, 60, 3, 3, 0, 3, 0]),
        ("4g.40gb", [40448, 64, 4, 4, 0, 4, 0]),
        ("7g.80gb", [81152, 132, 8, 7, 0, 7, 1]),
    ],
};

impl Gpu {
    pub fn family(&self, name: &str, place: Place, with_mig: bool) -> Family {
        let mut common = Bus::of_gpu(place.index).standard_attributes(0);
        common.extend(strings([
            ("productName", self.product),
            ("brand", "Nvidia"),
            ("architecture", self.architecture),
        ]));
        let versions = [
            ("cudaComputeCapability", self.compute_capability),
            ("driverVersion", "580.126.20"),
            ("cudaDriverVersion", "13.0.0"),
        ];
        common.extend(
            versions.map(|(name, text)| (name.into(), TypedAttribute::new("version", text))),
        );
        let uuid = format!("GPU-{}", place.uuid(name));
        let mut whole = Member {
            name: name.into(),
            defaults: common.clone(),
            capacity: [(
                "memory".into(),
                Quantity::mebi(self.memory_mebibytes).into(),
            )]
            .into(),
            ..Member::default()
        };
        whole
            .defaults
            .extend(strings([("type", "gpu"), ("uuid", &uuid)]));

        let (mut counter_set, mut parts) = (None, Vec::new());
        if with_mig {
            let set = format!("{name}-counter-set");
            let consuming = |counters| Some(json!([{ "counterSet": set, "counters": counters }]));
            let [.., (_, largest)] = self.profiles;
            let all = counters(largest, 0..MEMORY_SLICES);
            counter_set = Some(json!({ "name": set, "counters": all }));
            (whole.capacity, whole.consumes_counters) = (capacities(largest), consuming(all));
            for ((profile, amounts), (id, starts, size)) in
                self.profiles.into_iter().zip(PLACEMENTS)
            {
                let mut defaults = common.clone();
                defaults.extend(strings([
                    ("type", "mig"),
                    ("profile", profile),
                    ("parentUUID", &uuid),
                ]));
                let label = names::dns_label(&profile.replace('.', ""));
                parts.extend(starts.iter().map(|&start| Member {
                    name: format!("{name}-mig-{label}-{id}-{start}"),
                    defaults: defaults.clone(),
                    overrides: None,
                    capacity: capacities(amounts),
                    consumes_counters: consuming(counters(amounts, start..start + size)),
                }));
            }
        }
        Family {
            name: name.into(),
            capacity: whole.capacity.clone(),
            counter_set,
            members: [whole].into_iter().chain(parts).collect(),
        }
    }
}

fn quantities(amounts: Amounts) -> [Quantity; RESOURCES.len()] {
    let mut quantities = amounts.map(Quantity::from);
    quantities[0] = Quantity::mebi(amounts[0]);
    quantities
}

fn capacities(amounts: Amounts) -> Capacities {
    let resources = RESOURCES.into_iter().zip(quantities(amounts));
    resources
        .map(|((name, _), amount)| (name.into(), amount.into()))
        .collect()
}

/// Each memory slice is a counter of one, which keeps overlapping placements apart.
fn counters(amounts: Amounts, slices: Range<u32>) -> Value {
    let resources = RESOURCES.map(|(_, counter)| counter.to_owned());
    let slices = slices.map(|slice| (format!("memory-slice-{slice}"), Quantity::from(1)));
    let all = resources.into_iter().zip(quantities(amounts)).chain(slices);
    all.map(|(name, amount)| (name, json!({ "value": amount })))
        .collect()
}
