//! The narrowest grants that the settings need.
//!
//! The host judges a path after resolving its links, and no file is reachable in `describe`.
//! So whether a path is a link, and where it may lead, has to be told from its name.

use wasdra_sdk::Grants;

use crate::settings::{PathMatch, PathType, Settings};
use crate::{pci, usb};

/// Nodes with no hardware behind them, which nothing can take over.
#[rustfmt::skip]
const VIRTUAL: &[&str] = &[
    "cuse", "full", "fuse", "kmsg", "kvm", "loop", "loop-control", "net/tun", "null", "ppp",
    "random", "sev", "sgx_enclave", "sgx_provision", "uhid", "uinput", "urandom", "vhost-net",
    "vhost-vsock", "vsock", "zero",
];

/// The kernel's names for other nodes, without their numbers. These are never links.
#[rustfmt::skip]
const KERNEL_NAMED: &[&str] = &[
    "apex_", "gpiochip", "gpiomem", "hidraw", "i2c-", "kfd", "md", "media", "mmcblk", "nbd",
    "nvidia", "nvidia-modeset", "nvidia-uvm", "nvidiactl", "pps", "ptp", "rfcomm", "sg", "spidev",
    "sr", "tpm", "tpmrm", "ttyACM", "ttyAMA", "ttyS", "ttyUSB", "video", "watchdog",
];

/// Folders that hold only the kernel's own names, apart from `by-*`.
#[rustfmt::skip]
const KERNEL_FOLDERS: &[&str] = &[
    "accel", "bus", "dri", "dvb", "infiniband", "input", "snd", "usb", "vfio",
];

#[rustfmt::skip]
const DISKS: &[&str] = &[
    "/dev/dm-*", "/dev/md*", "/dev/mmcblk*", "/dev/nvme*", "/dev/sd*", "/dev/sr*", "/dev/vd*",
    "/dev/xvd*",
];

/// Where the links of people's own udev rules, such as `/dev/zigbee`, nearly always lead.
const USUAL_TARGETS: &[&str] = &[
    "/dev/bus/usb",
    "/dev/hidraw*",
    "/dev/tty[A-Z]*",
    "/dev/video*",
];

pub fn needed(settings: &Settings) -> Grants {
    let mut grants = Grants::new();
    for (_, group) in settings.groups() {
        grants = group.paths.iter().chain(&group.nodes).fold(grants, add);
        if !group.usb.is_empty() {
            grants = grants.read(usb::BUS).read("/sys/devices");
            if group.nodes.is_empty() {
                grants = add(grants, &PathMatch::implied(usb::OWN_NODES));
            }
        }
        if !group.pci.is_empty() {
            grants = grants.read(pci::BUS).read("/sys/devices");
            if group.nodes.is_empty() {
                grants = grants.read(pci::IOMMU_GROUPS);
                grants = grants.read(pci::VFIO).device(pci::VFIO);
            }
        }
    }
    grants
}

fn add(mut grants: Grants, wanted: &PathMatch) -> Grants {
    let pattern = wanted.path.text();
    let targets = match (&wanted.target, wanted.path_type) {
        (Some(target), _) => vec![target.text()],
        (None, PathType::Device) => likely_targets(&pattern),
        (None, PathType::Mount) => Vec::new(),
    };
    for path in std::iter::once(&pattern).chain(&targets) {
        grants = grants.read(path);
        grants = match wanted.path_type {
            PathType::Mount if wanted.read_only => grants.mount(path),
            PathType::Mount => grants.writable_mount(path),
            PathType::Device if is_virtual(path) => grants.device(path),
            PathType::Device => (grants.device(path).read("/sys/dev"))
                .read("/sys/devices")
                .read(usb::BUS),
        };
    }
    grants
}

pub fn is_virtual(path: &str) -> bool {
    (path.strip_prefix("/dev/")).is_some_and(|name| is_one_of(name, VIRTUAL))
}

/// Whether `name` is one of `stems`, followed by no more than a number or a wildcard.
fn is_one_of(name: &str, stems: &[&str]) -> bool {
    let is_number = |rest: &str| (rest.chars()).all(|c| c.is_ascii_digit() || "*?[]-.".contains(c));
    (stems.iter()).any(|stem| name.strip_prefix(stem).is_some_and(is_number))
}

fn likely_targets(path: &str) -> Vec<String> {
    let name = path.strip_prefix("/dev/").unwrap_or(path);
    let (folder, rest) = name.split_once('/').unwrap_or((name, ""));
    let targets: &[&str] = match folder {
        "serial" => &["/dev/tty[A-Z]*"],
        "v4l" => &["/dev/media*", "/dev/v4l-subdev*", "/dev/video*"],
        "disk" => DISKS,
        "mapper" => &["/dev/dm-*"],
        _ if KERNEL_FOLDERS.contains(&folder) && rest.starts_with("by-") => {
            return vec![format!("/dev/{folder}")];
        }
        _ if KERNEL_FOLDERS.contains(&folder) || is_virtual(path) => &[],
        _ if is_one_of(name, KERNEL_NAMED) => &[],
        _ if (DISKS.iter()).any(|disk| path.starts_with(disk.trim_end_matches('*'))) => &[],
        _ => USUAL_TARGETS,
    };
    targets.iter().map(ToString::to_string).collect()
}
