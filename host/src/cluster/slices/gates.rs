//! The feature gates behind a slice's fields. Paths are written as in `fields.rs`.

pub const TAINTS: &str = "devices.taints";
pub const PER_DEVICE_NODES: &str = "perDeviceNodeSelection";

/// A feature gate of the API server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gate {
    pub name: &'static str,
    /// The minor version of the first Kubernetes that has it.
    pub since: u32,
    pub fields: &'static [&'static str],
}

pub const PARTITIONABLE: Gate = Gate {
    name: "DRAPartitionableDevices",
    since: 33,
    fields: &[
        "sharedCounters",
        PER_DEVICE_NODES,
        "devices.consumesCounters",
        "devices.nodeName",
        "devices.nodeSelector",
        "devices.allNodes",
    ],
};

pub const LISTS: Gate = Gate {
    name: "DRAListTypeAttributes",
    since: 36,
    fields: &[
        "devices.attributes.*.ints",
        "devices.attributes.*.bools",
        "devices.attributes.*.strings",
        "devices.attributes.*.versions",
    ],
};

const GATES: [Gate; 9] = [
    PARTITIONABLE,
    LISTS,
    Gate {
        name: "DRADeviceTaints",
        since: 33,
        fields: &[TAINTS],
    },
    Gate {
        name: "DRAConsumableCapacity",
        since: 34,
        fields: &[
            "devices.allowMultipleAllocations",
            "devices.capacity.*.requestPolicy",
        ],
    },
    Gate {
        name: "DRADeviceBindingConditions",
        since: 34,
        fields: &[
            "devices.bindsToNode",
            "devices.bindingConditions",
            "devices.bindingFailureConditions",
        ],
    },
    Gate {
        name: "DRANodeAllocatableResources",
        since: 36,
        fields: &[
            "devices.nodeAllocatableResourceMappings",
            "devices.nodeAllocatableResources",
        ],
    },
    Gate {
        name: "DRAOptionalNodeOperations",
        since: 37,
        fields: &["skipNodeOperations"],
    },
    Gate {
        name: "DRAPartitionableDevicesType",
        since: 37,
        fields: &["partitionTypeAttribute"],
    },
    Gate {
        name: "DRADeviceCompatibilityGroups",
        since: 37,
        fields: &["devices.consumesCounters.compatibilityGroups"],
    },
];

impl Gate {
    pub fn of(path: &str) -> Option<Self> {
        GATES.into_iter().find(|gate| gate.fields.contains(&path))
    }

    /// What the operator of Kubernetes 1.`minor` must do to get the gate's fields.
    pub fn mend(self, minor: u32) -> String {
        let Self { name, since, .. } = self;
        match minor < since {
            true => format!("they need Kubernetes 1.{since} and the feature gate {name}"),
            false => format!("turn on the feature gate {name}"),
        }
    }
}
