//! Where the links that the kernel and distributions make lead.
//!
//! The host judges a path after resolving its links, and no file is reachable in `describe`.
//! So whether a path is a link, and where it may lead, has to be told from its name.

use crate::settings::PathType;

/// Nodes with no hardware behind them, which nothing can take over.
#[rustfmt::skip]
const VIRTUAL: &[&str] = &[
    "cuse", "full", "fuse", "kmsg", "kvm", "loop", "loop-control", "net/tun", "null", "ppp",
    "random", "sev", "sgx_enclave", "sgx_provision", "uhid", "uinput", "urandom", "vhost-net",
    "vhost-vsock", "vsock", "zero",
];

/// The kernel's names for other nodes, without their numbers.
#[rustfmt::skip]
const KERNEL_NAMED: &[&str] = &[
    "apex_", "gpiochip", "gpiomem", "hidraw", "i2c-", "kfd", "md", "media", "mmcblk", "nbd",
    "nvidia", "nvidia-modeset", "nvidia-uvm", "nvidiactl", "pps", "ptp", "rfcomm", "sg", "spidev",
    "sr", "tpm", "tpmrm", "ttyACM", "ttyAMA", "ttyS", "ttyUSB", "video", "watchdog", "zfs",
];

/// Folders that hold only the kernel's own names, apart from `by-*`.
#[rustfmt::skip]
const KERNEL_FOLDERS: &[&str] = &[
    "accel", "bsg", "bus", "cpu", "dma_heap", "dri", "dsa", "dvb", "iax", "infiniband", "input",
    "net", "nvidia-caps", "nvidia-caps-imex-channels", "snd", "usb", "vfio",
];

#[rustfmt::skip]
const DISKS: &[&str] = &[
    "/dev/dm-*", "/dev/md*", "/dev/mmcblk*", "/dev/nvme*", "/dev/sd*", "/dev/sr*", "/dev/vd*",
    "/dev/xvd*",
];

#[rustfmt::skip]
const RARER_DISKS: &[&str] = &[
    "/dev/bcache[0-9]*", "/dev/dasd*", "/dev/loop[0-9]*", "/dev/nbd*", "/dev/pmem*",
    "/dev/rbd[0-9]*", "/dev/zd*", "/dev/zram*",
];

/// Where the links of people's own udev rules, such as `/dev/zigbee`, nearly always lead.
const USUAL_TARGETS: &[&str] = &[
    "/dev/bus/usb",
    "/dev/hidraw*",
    "/dev/tty[A-Z]*",
    "/dev/video*",
];

/// Links that all paths below them pass through, with where they lead.
const MOVED: &[(&str, &str)] = &[
    ("/dev/log", "/run/systemd/journal/dev-log"),
    ("/lib", "/usr/lib"),
    ("/lib64", "/usr/lib64"),
    ("/proc/device-tree", "/sys/firmware/devicetree/base"),
    ("/run/shm", "/dev/shm"),
    ("/var/lock", "/run/lock"),
    ("/var/run", "/run"),
];

/// Patterns for where the matches of `path` may lead.
pub fn likely_targets(path: &str, path_type: PathType) -> Vec<String> {
    let mut targets = match path_type {
        PathType::Device => of_node(path),
        PathType::Mount => in_sysfs(path).into_iter().collect(),
    };
    targets.extend(MOVED.iter().filter_map(|(link, target)| {
        let below = path.strip_prefix(link)?;
        (below.is_empty() || below.starts_with('/')).then(|| format!("{target}{below}"))
    }));
    targets
}

pub fn is_virtual(path: &str) -> bool {
    (path.strip_prefix("/dev/")).is_some_and(|name| is_one_of(name, VIRTUAL))
}

/// Whether `name` is one of `stems`, followed by no more than a number or a wildcard.
fn is_one_of(name: &str, stems: &[&str]) -> bool {
    let is_number = |rest: &str| (rest.chars()).all(|c| c.is_ascii_digit() || "*?[]-.".contains(c));
    (stems.iter()).any(|stem| name.strip_prefix(stem).is_some_and(is_number))
}

fn of_node(path: &str) -> Vec<String> {
    let name = path.strip_prefix("/dev/").unwrap_or(path);
    let (folder, rest) = name.split_once('/').unwrap_or((name, ""));
    let targets: &[&str] = match (folder, rest) {
        ("serial", _) => &["/dev/tty[A-Z]*"],
        ("v4l", _) => &["/dev/media*", "/dev/v4l-subdev*", "/dev/video*"],
        ("disk" | "block" | "root", _) => &[DISKS, RARER_DISKS].concat(),
        ("char", _) => &["/dev"],
        ("mapper", _) => &["/dev/dm-*"],
        ("sgx", _) => &["/dev/sgx_*"],
        ("tape", _) => &["/dev/nst*", "/dev/sch*", "/dev/sg[0-9]*", "/dev/st[0-9]*"],
        ("virtio-ports", _) => &["/dev/vport*"],
        ("zvol", _) => &["/dev/zd*"],
        ("fb" | "rtc", "") | ("md" | "media" | "mtd" | "rbd", _) => {
            return vec![format!("/dev/{folder}[0-9]*")];
        }
        // Raspberry Pi OS keeps this name for the chip that its kernels now number 0.
        ("gpiochip4", "") => &["/dev/gpiochip0"],
        ("ptmx", "") => &["/dev/pts/ptmx"],
        _ if name.starts_with("ptp_") => &["/dev/ptp[0-9]*"],
        _ if is_one_of(name, &["gpspps"]) => &["/dev/pps*"],
        _ if is_one_of(name, &["cdrom", "cdrw", "dvd", "dvdrw", "scd"]) => &["/dev/sr*"],
        _ if KERNEL_FOLDERS.contains(&folder) && rest.starts_with("by-") => {
            return vec![format!("/dev/{folder}")];
        }
        _ if KERNEL_FOLDERS.contains(&folder) || is_virtual(path) => &[],
        _ if is_one_of(name, KERNEL_NAMED) => &[],
        // LVM names a folder after each volume group.
        _ if !folder.is_empty() && !rest.is_empty() => &[USUAL_TARGETS, &["/dev/dm-*"]].concat(),
        _ if (DISKS.iter()).any(|disk| path.starts_with(disk.trim_end_matches('*'))) => &[],
        _ => USUAL_TARGETS,
    };
    targets.iter().map(ToString::to_string).collect()
}

/// The lists of devices in sysfs hold links into `/sys/devices`.
fn in_sysfs(path: &str) -> Option<String> {
    let parts: Vec<_> = path.strip_prefix("/sys/")?.split('/').collect();
    let from_link = match parts.as_slice() {
        ["dev", _, _, ..] => return Some("/sys/devices".into()),
        ["devices", "system", "cpu", _, "cpufreq", ..] => {
            return Some("/sys/devices/system/cpu/cpufreq".into());
        }
        // Under cgroup v1, `cpu` leads to `cpu,cpuacct`.
        ["fs", "cgroup", name] if !name.contains('*') => {
            return Some(format!("/sys/fs/cgroup/*{name}*"));
        }
        ["block", rest @ ..]
        | ["class", _, rest @ ..]
        | ["bus", _, "devices", rest @ ..]
        | ["bus", _, "drivers", _, rest @ ..]
        | ["kernel", "iommu_groups", _, "devices", rest @ ..] => rest,
        _ => return None,
    };
    match from_link {
        [] => None,
        [name] => Some(format!("/sys/devices/**/{name}")),
        // Further links, such as `device`, may follow.
        _ => Some("/sys/devices".into()),
    }
}
