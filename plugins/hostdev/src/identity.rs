//! Tells which hardware a device node belongs to, in words that outlast a replug or a reboot.
//!
//! Device names are made from these words, so a change here renames devices that claims hold.

use wasdra_sdk::node::{FileKind, resolve};

use crate::files::{self, File, ancestors, attribute};
use crate::hardware::Hardware;
use crate::scan::Scan;
use crate::unit::Attributes;
use crate::{links, pci, usb};

#[derive(Default)]
pub struct Origin {
    pub identity: String,
    /// The sysfs folder of the nearest USB device or PCI function above the node, if any.
    pub owner: String,
    pub attributes: Attributes,
    pub hardware: Hardware,
}

impl Origin {
    /// For whatever has no hardware behind it.
    pub fn path(path: &str) -> Self {
        Self {
            identity: path.to_owned(),
            hardware: Hardware::named(path),
            ..Self::default()
        }
    }
}

/// How the path in the settings leads to a folder in sysfs.
#[derive(Clone, Copy, PartialEq)]
enum Reached {
    Node,
    LinkToNode,
    /// The folder itself is mounted. Its name may be an address, as that of `gpio17` is.
    Mount,
}

pub fn of_node(scan: &Scan, path: &str, node: &File) -> Origin {
    if links::is_virtual(&node.path) {
        return Origin::path(path);
    }
    let kind = if node.kind() == FileKind::BlockDevice {
        "block"
    } else {
        "char"
    };
    let (major, minor) = node.numbers();
    let folder = resolve(format!("/sys/dev/{kind}/{major}:{minor}")).ok();
    let reached = match node.path == path {
        true => Reached::Node,
        false => Reached::LinkToNode,
    };
    let origin = folder.and_then(|folder| in_sysfs(scan, &folder, reached));
    origin.unwrap_or_else(|| Origin::path(path))
}

/// A mount is named by its path. But a link such as `/sys/class/hwmon/hwmon0` can change hands.
pub fn of_mount(scan: &Scan, path: &str, source: &File) -> Origin {
    let mut origin = Origin::path(path);
    if source.path != path
        && let Some(behind) = in_sysfs(scan, &source.path, Reached::Mount)
    {
        origin.hardware = behind.hardware;
    }
    origin
}

fn in_sysfs(scan: &Scan, folder: &str, reached: Reached) -> Option<Origin> {
    let below = folder.strip_prefix("/sys/devices/")?;
    (!below.starts_with("virtual/"))
        .then(|| on_usb(scan, folder, reached).unwrap_or_else(|| built_in(folder, reached)))
}

/// The USB device, the interface, and the node's place among that interface's nodes.
fn on_usb(scan: &Scan, folder: &str, reached: Reached) -> Option<Origin> {
    let is_linked = reached == Reached::LinkToNode;
    let owner = ancestors(folder).find(|above| usb::is_device_name(files::name(above)))?;
    let device = scan.usb_devices().iter().find(|d| d.folder == owner)?;
    let mut steps: Vec<_> = ancestors(folder).take_while(|f| *f != owner).collect();
    let interface = steps.pop().map(files::name).unwrap_or_default();
    let mut part = interface
        .split_once(':')
        .map_or("", |(_, number)| number)
        .to_owned();
    part.extend(steps.into_iter().rev().map(|step| {
        match reached == Reached::Mount && step == folder {
            true => by_name(step),
            false => place(step),
        }
    }));
    let identity = format!("{}{part}", device.identity);
    let (ids, port) = (device.ids(), device.port());
    Some(Origin {
        hardware: Hardware {
            identity: identity.clone(),
            at_port: Some(format!("{ids}@{port}:{part}")),
            behind_link: (is_linked && !device.has_twin).then(|| format!("{ids}:{part}")),
        },
        identity,
        owner: owner.to_owned(),
        attributes: device.attributes(),
    })
}

/// A disk by its serial number, and anything else by where it is attached.
fn built_in(folder: &str, reached: Reached) -> Origin {
    let function = pci::function_above(folder);
    let card = function.and_then(pci::Function::read);
    let mut attributes =
        (card.as_ref()).map_or_else(Attributes::default, pci::Function::attributes);
    let (identity, hardware) = if let Some((serial, partition)) = disk_serial(folder) {
        attributes.text("serial", &serial);
        let identity = format!("disk:{serial}:{partition}");
        (identity.clone(), identity)
    } else {
        // The kernel numbers the node itself, and a sound card above it, in the order of probing.
        let sound = ancestors(folder).find(|above| files::parent(above).ends_with("/sound"));
        let attached = files::parent(sound.unwrap_or(folder));
        let steps: Vec<_> = ancestors(folder).take_while(|f| *f != attached).collect();
        let places: String = steps.into_iter().rev().map(place).collect();

        let mut above: Vec<_> = ancestors(attached).map(without_counter).collect();
        above.reverse();
        let own = match reached {
            Reached::Mount => &folder[attached.len()..],
            _ => &places,
        };
        // Another model in the same slot has the same name, but is other hardware.
        let model = card.map(|card| card.identity()).unwrap_or_default();
        (
            format!("{attached}{places}"),
            format!("{}{own} {model}", above.concat()),
        )
    };
    Origin {
        hardware: Hardware::named(hardware),
        identity,
        owner: function.unwrap_or_default().to_owned(),
        attributes,
    }
}

fn disk_serial(folder: &str) -> Option<(String, String)> {
    if !folder.contains("/block/") && !folder.contains("/nvme/") {
        return None;
    }
    let partition = attribute(folder, "partition");
    let disk = match partition.as_str() {
        "" => folder,
        _ => files::parent(folder),
    };
    let mut serials = (["wwid", "device/wwid", "serial"].iter()).map(|name| attribute(disk, name));
    Some((serials.find(|serial| !serial.is_empty())?, partition))
}

fn by_name(folder: &str) -> String {
    format!("/{}", files::name(folder))
}

/// A folder's name without any number that the kernel draws anew when a driver is loaded again.
fn without_counter(folder: &str) -> String {
    let name = files::name(folder);
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let is_counted = |stem: &&str| name.strip_prefix(*stem).is_some_and(is_number);
    if ["hci", "host", "input", "rc"].iter().any(is_counted) {
        return place(folder);
    }
    match name.split([':', '.']).collect::<Vec<_>>()[..] {
        // A HID device has its bus, vendor and product, and then a counter.
        [bus, vendor, product, counter]
            if [bus, vendor, product, counter]
                .iter()
                .all(|part| part.len() == 4) =>
        {
            format!("/{bus}:{vendor}:{product}{}", place(folder))
        }
        // A SCSI target or device begins with its host's number.
        [host, channel, target] if host.starts_with("target") => {
            format!("/target:{channel}:{target}")
        }
        [host, channel, target, lun] if !name.contains('.') && is_number(host) => {
            format!("/:{channel}:{target}:{lun}")
        }
        _ => by_name(folder),
    }
}

/// A folder's name with the kernel's number replaced by its rank among its like, so that a
/// device's only tty is `/ttyUSB#0` even while it is called `ttyUSB7`.
fn place(folder: &str) -> String {
    let (parent, name) = (files::parent(folder), files::name(folder));
    let mut alike = files::names_of(parent, |kind| kind == FileKind::Directory);
    alike.retain(|other| stem(other) == stem(name));
    let earlier = |other: &&String| (other.len(), other.as_str()) < (name.len(), name);
    format!("/{}#{}", stem(name), alike.iter().filter(earlier).count())
}

fn stem(name: &str) -> &str {
    // Disks count in letters.
    let disk = ["sd", "vd", "xvd"]
        .into_iter()
        .find(|d| name.starts_with(d));
    disk.unwrap_or_else(|| {
        name.split(|c: char| c.is_ascii_digit())
            .next()
            .unwrap_or(name)
    })
}
