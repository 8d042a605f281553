//! One script of writes to sysfs, played on the kernel and on the SDK's model of it.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};

use serde_json::json;
use wasdra_harness::machine::CARD;
use wasdra_sdk::node;
use wasdra_sdk::testing::FakeNode;

const FIRST: &str = "0000:01:10.0";
const SECOND: &str = "0000:01:10.2";

/// Each line has a file below `/sys/bus/pci` and what to write to it. `$` stands for a line break.
const SCRIPT: &str = "
    devices/CARD/sriov_numvfs 8
    devices/CARD/sriov_numvfs many
    devices/CARD/sriov_numvfs 0
    devices/CARD/sriov_numvfs 2$
    devices/CARD/sriov_numvfs 2
    devices/CARD/sriov_numvfs 3
    devices/FIRST/sriov_numvfs 1
    devices/FIRST/vendor 1

    drivers/vfio-pci/bind FIRST
    drivers/igbvf/bind FIRST
    drivers/vfio-pci/unbind FIRST
    drivers/igbvf/unbind 0000:77:00.0
    drivers/igbvf/bind nonsense
    drivers/unloaded/bind FIRST
    drivers_probe 0000:77:00.0
    drivers_probe FIRST

    devices/FIRST/driver_override vfio-pci$
    drivers/vfio-pci/bind FIRST
    drivers/igbvf/bind FIRST
    drivers/igbvf/unbind FIRST$
    drivers/igbvf/unbind FIRST
    devices/FIRST/driver/unbind FIRST
    drivers/igbvf/bind FIRST
    drivers_probe FIRST
    devices/FIRST/driver_override $
    devices/FIRST/driver/unbind FIRST
    drivers/vfio-pci/bind FIRST
    drivers/igb/bind FIRST
    drivers/igbvf/bind FIRST

    devices/FIRST/driver/unbind FIRST
    devices/FIRST/driver_override unloaded
    drivers_probe FIRST
    devices/FIRST/driver_override (null)$
    drivers_probe FIRST
    devices/FIRST/driver_override $
    drivers_probe FIRST

    devices/SECOND/driver_override vfio-pci
    devices/SECOND/driver/unbind SECOND
    drivers/vfio-pci/bind SECOND
    devices/CARD/sriov_numvfs 0

    devices/CARD/sriov_drivers_autoprobe 0
    devices/CARD/sriov_numvfs 1
    drivers_probe FIRST
    drivers/igbvf/bind FIRST
    devices/FIRST/driver_override igbvf
    drivers_probe FIRST
    devices/CARD/sriov_drivers_autoprobe 1

    drivers/igb/unbind CARD
    devices/CARD/sriov_numvfs 2
    devices/CARD/sriov_numvfs 0
    drivers_probe CARD
";

/// What is read of each function after each write. `sriov_totalvfs` is not, since a card's driver
/// may lower it while it is bound.
const ATTRIBUTES: [&str; 9] = [
    "vendor",
    "device",
    "class",
    "driver_override",
    "sriov_numvfs",
    "sriov_offset",
    "sriov_stride",
    "sriov_vf_device",
    "sriov_drivers_autoprobe",
];
const LINKS: [&str; 5] = ["driver", "physfn", "virtfn0", "virtfn1", "virtfn2"];

trait Files {
    /// Gives the error's number, or 0.
    fn write(&self, path: &str, content: &str) -> i32;
    fn text(&self, path: &str) -> Option<String>;
    fn link(&self, path: &str) -> Option<String>;
    fn names(&self, path: &str) -> Option<Vec<String>>;
}

struct Kernel;

impl Files for Kernel {
    fn write(&self, path: &str, content: &str) -> i32 {
        let file = File::options().write(true).open(path);
        let written = file.and_then(|mut file| file.write_all(content.as_bytes()));
        written.map_or_else(|error| error.raw_os_error().unwrap(), |()| 0)
    }

    fn text(&self, path: &str) -> Option<String> {
        match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            text => Some(text.unwrap()),
        }
    }

    fn link(&self, path: &str) -> Option<String> {
        Some(fs::read_link(path).ok()?.to_str()?.into())
    }

    fn names(&self, path: &str) -> Option<Vec<String>> {
        let entries = wasdra_harness::folders::entries(path.as_ref()).ok()?;
        let names = entries.iter().filter_map(|path| path.file_name()?.to_str());
        Some(names.map(String::from).collect())
    }
}

impl Files for FakeNode {
    fn write(&self, path: &str, content: &str) -> i32 {
        match node::write_existing(path, content) {
            Ok(()) => 0,
            Err(error) if error.kind == node::ErrorKind::NotFound => 2,
            Err(error) => {
                let (_, number) = error.message.split_once("(os error ").unwrap();
                number.trim_end_matches(')').parse().unwrap()
            }
        }
    }

    fn text(&self, path: &str) -> Option<String> {
        node::optional(node::read_text(path)).unwrap()
    }

    fn link(&self, path: &str) -> Option<String> {
        node::read_link(path).ok()
    }

    fn names(&self, path: &str) -> Option<Vec<String>> {
        let entries = node::list(path).ok()?;
        Some(entries.into_iter().map(|entry| entry.name).collect())
    }
}

/// What a driver could see. The numbers of IOMMU groups and the bridges above the card differ from
/// one machine to the next, so they are left out.
fn observe(files: &dyn Files) -> Vec<String> {
    let nodes = files.names("/dev/vfio").unwrap();
    let groups = nodes.iter().filter(|name| name.parse::<u32>().is_ok());
    let mut seen = vec![format!("{} VFIO groups", groups.count())];
    for address in [CARD, FIRST, SECOND] {
        let folder = format!("/sys/bus/pci/devices/{address}");
        let link_name = |name| {
            let target = files.link(&format!("{folder}/{name}"))?;
            Some(node::file_name(&target).to_owned())
        };
        for name in ATTRIBUTES {
            let text = files.text(&format!("{folder}/{name}"));
            seen.push(format!(
                "{address} {name} {:?}",
                text.as_deref().map(str::trim)
            ));
        }
        seen.extend(LINKS.map(|name| format!("{address} {name} {:?}", link_name(name))));
        let members = files.names(&format!("{folder}/iommu_group/devices"));
        let has_node = link_name("iommu_group").map(|group| nodes.contains(&group));
        seen.push(format!("{address} group {members:?}, node {has_node:?}"));
        for driver in ["igb", "igbvf", "vfio-pci"] {
            let link = files.link(&format!("/sys/bus/pci/drivers/{driver}/{address}"));
            seen.push(format!("{address} listed by {driver} {}", link.is_some()));
        }
    }
    seen
}

pub fn the_model_and_the_kernel_agree() {
    let functions = json!({"total": 7, "device": "10ca", "driver": "igbvf"});
    let card = json!({"address": CARD, "vendor": "8086", "device": "10c9", "driver": "igb", "functions": functions});
    let model = FakeNode::new();
    model.effects(json!({"pci": {"cards": [card]}}));

    let script = SCRIPT
        .replace("CARD", CARD)
        .replace("FIRST", FIRST)
        .replace("SECOND", SECOND);
    for (number, line) in script.lines().enumerate() {
        let Some((path, content)) = line.trim().split_once(' ') else {
            continue;
        };
        let [real, modelled] = [&Kernel as &dyn Files, &model].map(|files| {
            let errno = files.write(&format!("/sys/bus/pci/{path}"), &content.replace('$', "\n"));
            [vec![format!("error {errno}")], observe(files)].concat()
        });
        for (real, modelled) in real.iter().zip(&modelled) {
            assert_eq!(
                real, modelled,
                "the kernel is left; after line {number}:{line}"
            );
        }
    }
}
