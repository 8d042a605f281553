//! Made-up hardware, with the folders and relative links that the kernel gives it. The unit tests
//! of `plugins/hostdev` use it too.

/// The USB controller that all adapters hang from.
const CONTROLLER: &str = "/sys/devices/pci0000:00/0000:00:14.0";

#[derive(Clone)]
pub enum Entry {
    File(String),
    Link(String),
    CharDevice(u32, u32),
}

/// What a piece of hardware adds to the tree, with sysfs before `/dev` as the kernel has it.
#[derive(Clone, Default)]
pub struct Hardware {
    /// Its own folder in sysfs.
    pub folder: String,
    pub entries: Vec<(String, Entry)>,
}

impl Hardware {
    fn at(folder: String) -> Self {
        let entries = Vec::new();
        Self { folder, entries }
    }

    fn attribute(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        let path = format!("{}/{name}", self.folder);
        self.entries.push((path, Entry::File(format!("{value}\n"))));
        self
    }

    pub fn link(mut self, path: &str, target: &str) -> Self {
        let folders = path.split('/').count() - 1;
        let pairs = path.split('/').take(folders).zip(target.split('/'));
        let common = pairs.take_while(|(a, b)| a == b).count();
        let rest: Vec<_> = target.split('/').skip(common).collect();
        let relative = "../".repeat(folders - common) + &rest.join("/");
        self.entries.push((path.into(), Entry::Link(relative)));
        self
    }

    fn on_bus(self, bus: &str) -> Self {
        let folder = self.folder.clone();
        let name = folder.rsplit('/').next().unwrap();
        self.link(&format!("/sys/bus/{bus}/devices/{name}"), &folder)
    }

    /// A node `/dev/<name>`, described by the folder `below` this hardware's own.
    pub fn node(self, below: &str, name: &str, major: u32, minor: u32) -> Self {
        let folder = format!("{}/{below}", self.folder);
        self.attribute(&format!("{below}/dev"), format!("{major}:{minor}"))
            .link(&format!("/sys/dev/char/{major}:{minor}"), &folder)
            .bare_node(name, major, minor)
    }

    pub fn bare_node(mut self, name: &str, major: u32, minor: u32) -> Self {
        let node = Entry::CharDevice(major, minor);
        self.entries.push((format!("/dev/{name}"), node));
        self
    }

    /// A USB serial port on one interface.
    pub fn tty(self, interface: u32, number: u32) -> Self {
        let device = self.folder.rsplit('/').next().unwrap().to_owned();
        let (interface, tty) = (format!("{device}:1.{interface}"), format!("ttyUSB{number}"));
        let folder = format!("{}/{interface}", self.folder);
        self.link(&format!("/sys/bus/usb/devices/{interface}"), &folder)
            .node(&format!("{interface}/{tty}/tty/{tty}"), &tty, 188, number)
    }

    pub fn bound_to(self, driver: &str) -> Self {
        let link = format!("{}/driver", self.folder);
        self.link(&link, &format!("/sys/bus/pci/drivers/{driver}"))
    }

    pub fn in_iommu_group(self, number: u32) -> Self {
        let (folder, group) = (
            self.folder.clone(),
            format!("/sys/kernel/iommu_groups/{number}"),
        );
        let address = folder.rsplit('/').next().unwrap();
        self.link(&format!("{folder}/iommu_group"), &group)
            .link(&format!("{group}/devices/{address}"), &folder)
    }
}

/// The USB controller, on NUMA node 0, with its root hub as bus number `bus`.
pub fn usb_controller(bus: u32) -> Hardware {
    let mut controller = pci_at(CONTROLLER.into(), "8086:a36d", "0c0330", 0);
    controller.folder = format!("{CONTROLLER}/usb{bus}");
    let hub = controller.attribute("idVendor", "1d6b");
    hub.attribute("idProduct", "0002").on_bus("usb")
}

/// An FTDI adapter (0403:6001) at `port`, such as `1-2`. An empty `serial` means none.
pub fn adapter(port: &str, address: u32, serial: &str) -> Hardware {
    let bus: u32 = port.split('-').next().unwrap().parse().unwrap();
    let mut device = Hardware::at(format!("{CONTROLLER}/usb{bus}/{port}"))
        .attribute("idVendor", "0403")
        .attribute("idProduct", "6001")
        .attribute("manufacturer", "FTDI")
        .attribute("product", "FT232R USB UART");
    if !serial.is_empty() {
        device = device.attribute("serial", serial);
    }
    let (name, minor) = (
        format!("bus/usb/{bus:03}/{address:03}"),
        (bus - 1) * 128 + address - 1,
    );
    device.on_bus("usb").node(".", &name, 189, minor)
}

/// A PCI function behind a bridge of root `pci0000:40`, on NUMA node 1.
pub fn pci(address: &str, ids: &str, class: &str) -> Hardware {
    let folder = format!("/sys/devices/pci0000:40/0000:40:01.0/{address}");
    pci_at(folder, ids, class, 1)
}

fn pci_at(folder: String, ids: &str, class: &str, numa_node: u32) -> Hardware {
    let (vendor, device) = ids.split_once(':').unwrap();
    Hardware::at(folder)
        .attribute("vendor", format!("0x{vendor}"))
        .attribute("device", format!("0x{device}"))
        .attribute("class", format!("0x{class}"))
        .attribute("numa_node", numa_node)
        .on_bus("pci")
}

/// The nodes that VFIO makes for a group.
pub fn vfio_nodes(group: u32) -> Hardware {
    Hardware::at("/sys/devices/virtual/vfio".into())
        .node(&group.to_string(), &format!("vfio/{group}"), 243, group)
        .bare_node("vfio/vfio", 10, 196)
}
