//! Groups of `usb`, and what tells one USB device from another.

use wasdra_sdk::node;

use crate::files::{self, ancestors, attribute};
use crate::pci;
use crate::scan::Scan;
use crate::settings::{Group, PathMatch, UsbMatch};
use crate::unit::{Attributes, Unit};

pub const BUS: &str = "/sys/bus/usb/devices";
/// The nodes through which libusb reaches devices.
pub const OWN_NODES: &str = "/dev/bus/usb/*/*";

pub struct UsbDevice {
    pub folder: String,
    pub identity: String,
    /// Why the serial number or an ID could not be read. The identity is then unknown.
    pub read_error: Option<String>,
    /// Whether another device has the same IDs and serial number.
    pub has_twin: bool,
    vendor: String,
    product: String,
    serial: String,
}

/// Whether `name` is that of a device (`1-2.4`) or root hub (`usb1`), and not of an interface.
pub fn is_device_name(name: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    match name.split_once('-') {
        Some((bus, ports)) => is_number(bus) && ports.split('.').all(is_number),
        None => name.strip_prefix("usb").is_some_and(is_number),
    }
}

pub fn list() -> Vec<UsbDevice> {
    let names = files::names(BUS).into_iter().filter(|n| is_device_name(n));
    let mut devices: Vec<_> = names.filter_map(|name| UsbDevice::read(&name)).collect();
    let all_ids: Vec<_> = devices.iter().map(UsbDevice::ids).collect();
    for (device, own) in devices.iter_mut().zip(&all_ids) {
        device.has_twin = all_ids.iter().filter(|ids| *ids == own).count() > 1;
        device.identity = match device.has_twin || is_placeholder(&device.serial) {
            true => format!(
                "usb:{}:{}@{}:",
                device.vendor,
                device.product,
                device.port()
            ),
            false => format!("usb:{own}:"),
        };
    }
    devices.sort_by(|a, b| a.identity.cmp(&b.identity));
    devices
}

impl UsbDevice {
    fn read(name: &str) -> Option<Self> {
        let folder = node::resolve(format!("{BUS}/{name}")).ok()?;
        let mut read_error = None;
        let mut read = |name| {
            files::try_attribute(&folder, name).unwrap_or_else(|error| {
                read_error = Some(error.message);
                String::new()
            })
        };
        Some(Self {
            vendor: read("idVendor"),
            product: read("idProduct"),
            serial: read("serial"),
            read_error,
            has_twin: false,
            identity: String::new(),
            folder,
        })
    }

    pub fn ids(&self) -> String {
        format!("{}:{}:{}", self.vendor, self.product, self.serial)
    }

    /// The controller, its USB version and the chain of ports. Bus numbers change at a reboot.
    pub fn port(&self) -> String {
        let is_root_hub = |folder: &&str| files::name(folder).starts_with("usb");
        let hub = (ancestors(&self.folder).find(is_root_hub)).unwrap_or(&self.folder);
        let ports = files::name(&self.folder).split_once('-');
        let (controller, version) = (files::parent(hub), attribute(hub, "idProduct"));
        format!("{controller}/{version}/{}", ports.unwrap_or_default().1)
    }

    fn matches(&self, wanted: &UsbMatch) -> bool {
        (&self.vendor, &self.product) == (&wanted.vendor.0, &wanted.product.0)
            && (wanted.serial.0.is_empty() || wanted.serial.0 == self.serial)
    }

    pub fn attributes(&self) -> Attributes {
        let mut attributes = Attributes::default();
        attributes.text("bus", "usb");
        attributes.text("vendor", &self.vendor);
        attributes.text("model", &self.product);
        attributes.text("serial", &self.serial);
        attributes.text("vendorName", &attribute(&self.folder, "manufacturer"));
        attributes.text("modelName", &attribute(&self.folder, "product"));
        if let Some(controller) = pci::function_above(&self.folder) {
            pci::add_locality(&mut attributes, controller);
        }
        attributes
    }
}

/// Whether `serial` is absent, or of the sort that a factory leaves in a whole batch.
fn is_placeholder(serial: &str) -> bool {
    let number = serial.trim_start_matches('0').to_ascii_uppercase();
    matches!(
        number.as_str(),
        "" | "1" | "123456789ABCDEF" | "123456789ABC"
    )
}

pub fn units(scan: &mut Scan, kind: &str, group: &Group) -> Vec<Unit> {
    let bus_node = PathMatch::implied(OWN_NODES);
    let by_default = group.own_nodes().next().is_none().then_some(&bus_node);
    let found = scan.matches_of_each(group.own_nodes().chain(by_default));
    let (mut units, mut notes) = (Vec::new(), Vec::new());
    let is_wanted = |device: &&UsbDevice| group.usb.iter().any(|wanted| device.matches(wanted));
    for device in scan.usb_devices().iter().filter(is_wanted) {
        match Scan::members_below(&found, &device.folder) {
            Ok(members) if members.is_empty() => {}
            Ok(members) => units.push(Unit {
                identity: device.identity.clone(),
                members,
                attributes: device.attributes(),
                ..Unit::default()
            }),
            Err(cause) => notes.push(format!(
                "{kind}: USB device {} is left out: {cause}",
                files::name(&device.folder)
            )),
        }
    }
    scan.notes.extend(notes);
    if group.separate {
        units
    } else {
        merge(group, units).into_iter().collect()
    }
}

/// All matches as one device, as generic-device-plugin has it. It is named for what was asked,
/// since under a new name the members that one claim holds would be offered to a second.
fn merge(group: &Group, units: Vec<Unit>) -> Option<Unit> {
    let mut merged = units.into_iter().reduce(|mut merged, unit| {
        merged.attributes.keep_common(&unit.attributes);
        merged.members.extend(unit.members);
        merged
    })?;
    let asked = |m: &UsbMatch| format!("usb:{}:{}:{} ", m.vendor.0, m.product.0, m.serial.0);
    merged.identity = group.usb.iter().map(asked).collect();
    Some(merged)
}
