//! Groups of `pci`: one device for each VFIO IOMMU group, or with `nodes` for each function.

use wasdra_sdk::node;

use crate::files::{self, ancestors, attribute, try_link_name};
use crate::hardware::Hardware;
use crate::scan::Scan;
use crate::settings::{Group, PciMatch};
use crate::unit::{Access, Attributes, Member, Source, Unit};
use crate::values::Address;

pub const BUS: &str = "/sys/bus/pci/devices";
pub const IOMMU_GROUPS: &str = "/sys/kernel/iommu_groups";
pub const VFIO: &str = "/dev/vfio";

pub struct Function {
    folder: String,
    vendor: String,
    device: String,
    class: String,
}

/// The folder of the nearest PCI function at or above `folder`.
pub fn function_above(folder: &str) -> Option<&str> {
    ancestors(folder).find(|above| is_address(files::name(above)))
}

pub fn is_address(name: &str) -> bool {
    let is_hex = |text: &str| text.bytes().all(|b| b.is_ascii_hexdigit());
    let parts: Vec<_> = name.split([':', '.']).collect();
    let lengths: Vec<_> = parts.iter().map(|part| part.len()).collect();
    matches!(lengths[..], [4..=8, 2, 2, 1]) && parts.into_iter().all(is_hex)
}

/// Adds what a function shares with everything behind it.
pub fn add_locality(attributes: &mut Attributes, function: &str) {
    // Without NUMA the kernel says -1.
    let numa_node = attribute(function, "numa_node").parse().ok();
    attributes.number("numaNode", numa_node);
    attributes.number("resource.kubernetes.io/numaNode", numa_node);
    let is_root = |part: &&str| part.starts_with("pci") && part.contains(':');
    let root = function.split('/').find(is_root).unwrap_or_default();
    attributes.text("resource.kubernetes.io/pcieRoot", root);
}

impl Function {
    pub fn read(path: &str) -> Option<Self> {
        let folder = node::resolve(path).ok()?;
        let hex = |name| Some(attribute(&folder, name).strip_prefix("0x")?.to_owned());
        Some(Self {
            vendor: hex("vendor")?,
            device: hex("device")?,
            class: hex("class")?,
            folder,
        })
    }

    fn address(&self) -> &str {
        files::name(&self.folder)
    }

    /// The IDs are part of it, so that another card in the same slot is another device.
    pub fn identity(&self) -> String {
        format!("pci:{}:{}@{}", self.vendor, self.device, self.address())
    }

    /// The address of the physical function, if this is a virtual one.
    fn parent(&self) -> Option<String> {
        let parent = try_link_name(&self.folder, "physfn").ok();
        parent.filter(|address| !address.is_empty())
    }

    fn matches(&self, wanted: &PciMatch) -> bool {
        let is_parent = |wanted: &Address| self.parent().is_some_and(|own| wanted.matches(&own));
        (wanted.vendor.as_ref()).is_none_or(|id| id.0 == self.vendor)
            && (wanted.device.as_ref()).is_none_or(|id| id.0 == self.device)
            && (wanted.class.as_ref()).is_none_or(|class| self.class.starts_with(&class.0))
            && (wanted.address.as_ref()).is_none_or(|address| address.matches(self.address()))
            && wanted.parent.as_ref().is_none_or(is_parent)
    }

    pub fn attributes(&self) -> Attributes {
        let mut attributes = Attributes::default();
        attributes.text("bus", "pci");
        attributes.text("vendor", &self.vendor);
        attributes.text("model", &self.device);
        attributes.text("class", &self.class);
        attributes.text("parent", &self.parent().unwrap_or_default());
        attributes.text(
            "driver",
            &try_link_name(&self.folder, "driver").unwrap_or_default(),
        );
        attributes.text("resource.kubernetes.io/pciBusID", self.address());
        add_locality(&mut attributes, &self.folder);
        attributes
    }
}

pub fn units(scan: &mut Scan, kind: &str, group: &Group) -> Vec<Unit> {
    let matched: Vec<_> = (files::names(BUS).iter())
        .filter_map(|address| Function::read(&format!("{BUS}/{address}")))
        .filter(|function| group.pci.iter().any(|wanted| function.matches(wanted)))
        .collect();
    let found = scan.matches_of_each(group.own_nodes());
    if found.is_empty() {
        // Binding a function makes a node in one of these, though not on every kernel.
        scan.watch.extend([VFIO.into(), format!("{VFIO}/devices")]);
    }
    let mut units: Vec<Unit> = Vec::new();
    for function in &matched {
        let address = function.address();
        if (units.iter()).any(|unit| unit.pci_addresses.iter().any(|a| a == address)) {
            continue;
        }
        let unit = if found.is_empty() {
            vfio_group(function, &matched)
        } else {
            Scan::members_below(&found, &function.folder).map(|members| Unit {
                identity: function.identity(),
                members,
                attributes: function.attributes(),
                ..Unit::default()
            })
        };
        match unit {
            Ok(unit) if unit.members.is_empty() => {}
            Ok(unit) => units.push(unit),
            Err(cause) => {
                let note = format!("{kind}: PCI device {address} is left out: {cause}");
                scan.notes.insert(note);
            }
        }
    }
    units
}

/// The functions that `path` gives control of, if it is the VFIO node of an IOMMU group.
pub fn behind_vfio_node(path: &str) -> Vec<Hardware> {
    if files::parent(path) != VFIO {
        return Vec::new();
    }
    let number = files::name(path).trim_start_matches("noiommu-");
    let folder = format!("{IOMMU_GROUPS}/{number}/devices");
    (files::names(&folder).iter())
        .filter_map(|address| Function::read(&format!("{folder}/{address}")))
        .map(|function| Hardware::named(function.identity()))
        .collect()
}

/// The whole IOMMU group of `first`, if VFIO can hand it out.
fn vfio_group(first: &Function, matched: &[Function]) -> Result<Unit, String> {
    let number = try_link_name(&first.folder, "iommu_group").map_err(|error| error.message)?;
    if number.is_empty() {
        return Err("it has no IOMMU group; turn the IOMMU on, or give `nodes`".into());
    }
    let folder = format!("{IOMMU_GROUPS}/{number}/devices");
    let mut pci_addresses = Vec::new();
    // A function that cannot be read may be in use by the kernel, so it keeps the group back.
    for entry in node::list(&folder).map_err(|error| error.message)? {
        let address = entry.name;
        let driver = try_link_name(&format!("{folder}/{address}"), "driver");
        let driver = driver.map_err(|error| error.message)?;
        let is_matched = matched.iter().any(|function| function.address() == address);
        let state = match driver.as_str() {
            // Vendors' variants have names such as mlx5_vfio_pci.
            vfio if vfio.contains("vfio") => {
                pci_addresses.push(address);
                continue;
            }
            // The kernel lets these share a group that is in use, since they do no DMA.
            "" | "pci-stub" | "pcieport" if !is_matched => continue,
            "" => "has no driver".to_owned(),
            other => format!("is bound to {other}"),
        };
        return Err(format!(
            "in its IOMMU group {number}, {address} {state}; bind that to vfio-pci"
        ));
    }

    let identity = first.identity();
    let node = |name: &str, shared| {
        let path = format!("{VFIO}/{name}");
        let file = files::find(&path).map_err(|_| format!("{path} is missing"))?;
        Ok::<_, String>(Member {
            identity: identity.clone(),
            source: Source {
                hardware: Hardware::named(if shared { &path } else { &identity }),
                path: path.clone(),
                container_path: path.clone(),
            },
            metadata: file.metadata,
            access: Access::Node {
                permissions: "rw".into(),
                numbers: file.numbers(),
            },
            path: file.path,
            container_path: path,
            shared,
        })
    };
    let group_node = node(&number, false)
        .or_else(|cause| node(&format!("noiommu-{number}"), false).map_err(|_| cause))?;
    let members = vec![group_node, node("vfio", true)?];
    let mut attributes = first.attributes();
    attributes.number("iommuGroup", number.parse().ok());
    Ok(Unit {
        identity,
        members,
        attributes,
        pci_addresses,
    })
}
