//! Real hardware, with the names and attributes that its vendor's DRA driver publishes.
//! `docs/simulating.md` names the sources.

mod amd;
mod nvidia;
mod sriov;

use serde::Deserialize;
use wasdra_sdk::prelude::*;

use crate::device::{Family, Place};
use crate::settings::{Attributes, Kind, Partitions, TypedAttribute};

/// The made-up server has eight PCIe roots. Each takes a GPU and a network card.
const ROOT_BUSES: [u32; 8] = [0x16, 0x28, 0x38, 0x5a, 0x98, 0xa8, 0xb8, 0xd8];
const ROOTS_PER_NUMA_NODE: u32 = 4;

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum Preset {
    #[serde(rename = "a100")]
    A100,
    #[serde(rename = "a100-40gb")]
    A100With40Gb,
    #[serde(rename = "h100")]
    H100,
    #[serde(rename = "mi300x")]
    Mi300x,
    #[serde(rename = "connectx-6-dx")]
    ConnectX6Dx,
}

impl Preset {
    pub fn driver_name(self) -> &'static str {
        match self {
            Self::A100 | Self::A100With40Gb | Self::H100 => "gpu.nvidia.com",
            Self::Mi300x => "gpu.amd.com",
            Self::ConnectX6Dx => sriov::DRIVER,
        }
    }

    pub fn prefix(self) -> &'static str {
        match self {
            Self::ConnectX6Dx => "nic",
            _ => "gpu",
        }
    }

    /// Refuses the fields that would contradict the preset.
    pub fn check(self, kind: &Kind) -> Result<()> {
        let (allowed, mend) = match self {
            Self::ConnectX6Dx => (
                1..=sriov::MAX_FUNCTIONS,
                format!(
                    "give the number of virtual functions, from 1 to {}",
                    sriov::MAX_FUNCTIONS
                ),
            ),
            _ => (
                0..=0,
                "this preset takes only 0, for whole GPUs alone".into(),
            ),
        };
        match &kind.partitions {
            None => {}
            Some(Partitions::Equal(count)) if allowed.contains(count) => {}
            Some(_) => return Err(Error::setting("partitions", mend)),
        }
        let has_mig = self.gpu().is_some() && kind.partitions.is_none();
        let named = "cannot go with `preset`, whose devices have the vendor's names";
        let counted = "would contradict MIG's counters; add `partitions: 0` for whole GPUs alone";
        for (field, is_given, cause) in [
            ("name", kind.name.is_some(), named),
            ("prefix", kind.prefix.is_some(), named),
            ("capacity", has_mig && !kind.capacity.is_empty(), counted),
            (
                "consumesCounters",
                has_mig && kind.consumes_counters.is_some(),
                counted,
            ),
            (
                "partsFirst",
                !has_mig && kind.parts_first,
                "needs a device with partitions",
            ),
        ] {
            if is_given {
                return Err(Error::setting(field, cause));
            }
        }
        Ok(())
    }

    /// The devices of one GPU or card. `name` is its prefix and index.
    pub fn family(self, kind: &Kind, name: &str, place: Place, api: Api) -> Family {
        let mut family = match (self.gpu(), self) {
            // The device plugin API has no counters to keep MIG devices apart.
            (Some(gpu), _) => gpu.family(name, place, kind.partitions.is_none() && api == Api::Dra),
            (None, Self::Mi300x) => amd::mi300x(place),
            (None, _) => sriov::connectx_6_dx(name, place, kind.partitions.as_ref()),
        };
        family.capacity.extend(kind.capacity.clone());
        for member in &mut family.members {
            member.capacity.extend(kind.capacity.clone());
        }
        family
    }

    fn gpu(self) -> Option<&'static nvidia::Gpu> {
        match self {
            Self::A100 => Some(&nvidia::A100),
            Self::A100With40Gb => Some(&nvidia::A100_40GB),
            Self::H100 => Some(&nvidia::H100),
            Self::Mi300x | Self::ConnectX6Dx => None,
        }
    }
}

pub fn numa_node(index: u32) -> u32 {
    index % ROOT_BUSES.len() as u32 / ROOTS_PER_NUMA_NODE
}

/// A bus below the PCIe root of the device with some index.
#[derive(Clone, Copy)]
struct Bus {
    domain: u32,
    root: u32,
    number: u32,
}

impl Bus {
    fn of_gpu(index: u32) -> Self {
        Self::below_root(index, 2)
    }

    fn of_card(index: u32) -> Self {
        Self::below_root(index, 3)
    }

    fn below_root(index: u32, offset: u32) -> Self {
        let root = ROOT_BUSES[index as usize % ROOT_BUSES.len()];
        Self {
            domain: index / ROOT_BUSES.len() as u32,
            root,
            number: root + offset,
        }
    }

    /// Functions are counted through the bus's devices, which have eight each.
    fn address(self, function: u32) -> String {
        let Self { domain, number, .. } = self;
        format!(
            "{domain:04x}:{number:02x}:{:02x}.{}",
            function / 8,
            function % 8
        )
    }

    fn standard_attributes(self, function: u32) -> Attributes {
        let root = format!("pci{:04x}:{:02x}", self.domain, self.root);
        strings([
            ("resource.kubernetes.io/pciBusID", &self.address(function)),
            ("resource.kubernetes.io/pcieRoot", &root),
        ])
    }
}

fn strings<const N: usize>(pairs: [(&str, &str); N]) -> Attributes {
    pairs
        .map(|(name, text)| (name.into(), TypedAttribute::string(text)))
        .into()
}
