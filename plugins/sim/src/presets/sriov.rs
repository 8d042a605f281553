//! The virtual functions of one port of NVIDIA's ConnectX-6 Dx.

use wasdra_sdk::prelude::*;

use super::{Bus, strings};
use crate::device::{Family, Member, Place};
use crate::settings::{Capacities, Partitions, TypedAttribute};

pub const DRIVER: &str = "sriovnetwork.k8snetworkplumbingwg.io";
pub const MAX_FUNCTIONS: u32 = 127;
const DEFAULT_FUNCTIONS: u32 = 8;
/// The card's two ports come first on its bus.
const FIRST_FUNCTION: u32 = 2;

pub fn connectx_6_dx(name: &str, place: Place, functions: Option<&Partitions>) -> Family {
    let functions = match functions {
        Some(Partitions::Equal(count)) => *count,
        _ => DEFAULT_FUNCTIONS,
    };
    let bus = Bus::of_card(place.index);
    let function = |id: u32| {
        let address = bus.address(FIRST_FUNCTION + id);
        let mut own = strings([
            ("vendor", "15b3"),
            ("deviceID", "101e"),
            ("pfDeviceID", "101d"),
            ("pciAddress", &address),
            ("pfPciAddress", &bus.address(0)),
            ("PFName", &format!("ens{}f0np0", place.index + 1)),
            ("EswitchMode", "legacy"),
            ("linkType", "ethernet"),
        ]);
        own.insert("vfID".into(), TypedAttribute::int(id));
        own.insert("rdmaCapable".into(), TypedAttribute::new("bool", true));

        let mut defaults = bus.standard_attributes(FIRST_FUNCTION + id);
        defaults.extend(
            own.into_iter()
                .map(|(name, value)| (format!("{DRIVER}/{name}"), value)),
        );
        defaults.extend(strings([("k8s.cni.cncf.io/deviceID", &address)]));
        let numa_node = place.numa_node.map(TypedAttribute::int);
        defaults.extend(numa_node.map(|numa_node| ("dra.net/numaNode".into(), numa_node)));
        Member {
            name: names::dns_label(&address),
            defaults,
            ..Member::default()
        }
    };
    Family {
        name: name.into(),
        capacity: Capacities::new(),
        counter_set: None,
        members: (0..functions).map(function).collect(),
    }
}
