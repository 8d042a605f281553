//! The settings: generic-device-plugin's config file, and a few fields more.

use serde::Deserialize;
use serde::de::IgnoredAny;
use wasdra_sdk::settings::given;
use wasdra_sdk::shared::names::{is_dns_label, is_driver_name};
use wasdra_sdk::{Error, Result};

use crate::pattern::Pattern;
use crate::values::{
    Address, Class, ContainerPath, Id, Mode, Permissions, Text, Whole, or_default,
};

const MAX_COUNT: u32 = 10_000;
const MAX_RESCAN_SECONDS: u32 = 86_400;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    #[serde(default, deserialize_with = "or_default")]
    devices: Vec<Kind>,
    /// The same list under its other key. An alias would lose which one an error must name.
    #[serde(default, deserialize_with = "or_default")]
    device: Vec<Kind>,
    /// The default driver name.
    pub domain: Option<String>,
    pub rescan_seconds: Option<Whole>,

    // The process's own flags, which generic-device-plugin also takes from its config file.
    listen: Option<IgnoredAny>,
    #[serde(rename = "log-level")]
    log_level: Option<IgnoredAny>,
    #[serde(rename = "plugin-directory")]
    plugin_directory: Option<IgnoredAny>,
}

/// Devices that serve the same purpose, under one resource name.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kind {
    pub name: Text,
    #[serde(default, deserialize_with = "or_default")]
    pub groups: Vec<Group>,
    /// generic-device-plugin's help shows this field, but its code never reads it.
    count: Option<IgnoredAny>,
}

/// One way to find devices of a kind.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    count: Option<Whole>,
    #[serde(default, deserialize_with = "or_default")]
    pub paths: Vec<PathMatch>,
    #[serde(default, deserialize_with = "or_default")]
    pub usb: Vec<UsbMatch>,
    #[serde(default, deserialize_with = "or_default")]
    pub pci: Vec<PciMatch>,
    /// Makes each USB match a device of its own.
    #[serde(default)]
    pub separate: bool,
    /// Which device nodes of a USB or PCI match go into the container.
    #[serde(default, deserialize_with = "or_default")]
    pub nodes: Vec<PathMatch>,
    pub mode: Option<Mode>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PathMatch {
    pub path: Pattern,
    #[serde(default, alias = "mountpath", deserialize_with = "or_default")]
    pub mount_path: ContainerPath,
    #[serde(default, rename = "type", deserialize_with = "or_default")]
    pub path_type: PathType,
    #[serde(default, deserialize_with = "or_default")]
    pub permissions: Permissions,
    #[serde(default, alias = "readonly")]
    pub read_only: bool,
    limit: Option<Whole>,
    #[serde(default)]
    pub optional: bool,
    /// Where `path` leads, if it is a symbolic link.
    pub target: Option<Pattern>,
    /// In `nodes`: every match gets it, whichever hardware it belongs to.
    #[serde(default)]
    pub shared: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum PathType {
    #[default]
    Device,
    Mount,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UsbMatch {
    pub vendor: Id,
    pub product: Id,
    /// Empty matches any.
    #[serde(default, deserialize_with = "or_default")]
    pub serial: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PciMatch {
    #[serde(default, deserialize_with = "given")]
    pub vendor: Option<Id>,
    #[serde(default, deserialize_with = "given")]
    pub device: Option<Id>,
    #[serde(default, deserialize_with = "given")]
    pub class: Option<Class>,
    #[serde(default, deserialize_with = "given")]
    pub address: Option<Address>,
    /// The address of a virtual function's physical function.
    #[serde(default, deserialize_with = "given")]
    pub parent: Option<Address>,
}

impl Settings {
    pub fn kinds(&self) -> &[Kind] {
        if self.device.is_empty() {
            &self.devices
        } else {
            &self.device
        }
    }

    fn list_key(&self) -> &'static str {
        if self.device.is_empty() {
            "devices"
        } else {
            "device"
        }
    }

    /// Checks the rules that span fields.
    pub fn check(&self) -> Result<()> {
        require(
            self.device.is_empty() || self.devices.is_empty(),
            "device",
            "move these entries into devices",
        )?;
        require(
            !self.kinds().is_empty(),
            "devices",
            "list at least one, such as {name: fuse, groups: [{paths: [{path: /dev/fuse}]}]}",
        )?;
        require(
            self.domain.as_deref().is_none_or(is_driver_name),
            "domain",
            "use at most 63 lower-case letters, digits, '-' and '.'",
        )?;
        require(
            (self.rescan_seconds)
                .is_none_or(|seconds| (1..=MAX_RESCAN_SECONDS).contains(&seconds.0)),
            "rescanSeconds",
            &format!("give 1 to {MAX_RESCAN_SECONDS}"),
        )?;
        for (index, kind) in self.kinds().iter().enumerate() {
            let field = format!("{}[{index}]", self.list_key());
            kind.check(&field)?;
            require(
                !self.kinds()[..index].iter().any(|k| k.name == kind.name),
                &format!("{field}.name"),
                "an earlier entry has this name: list the groups of both under one",
            )?;
        }
        Ok(())
    }

    /// Every group, with the path of its field.
    pub fn groups(&self) -> impl Iterator<Item = (String, &Group)> {
        let key = self.list_key();
        self.kinds().iter().enumerate().flat_map(move |(k, kind)| {
            let groups = kind.groups.iter().enumerate();
            groups.map(move |(g, group)| (format!("{key}[{k}].groups[{g}]"), group))
        })
    }

    /// A note for each field that is accepted, but does nothing.
    pub fn idle_fields(&self) -> Vec<String> {
        let flags = [
            (self.listen, "listen", "--listen"),
            (self.log_level, "log-level", "--log-level"),
            (
                self.plugin_directory,
                "plugin-directory",
                "--device-plugin-dir",
            ),
        ];
        let flags =
            (flags.into_iter().filter(|(given, ..)| given.is_some())).map(|(_, field, flag)| {
                format!("{field} has no effect here: use wasdra's flag {flag}")
            });
        let counts = (self.kinds().iter().filter(|kind| kind.count.is_some()))
            .map(|kind| format!("{}: count has no effect outside a group", kind.name.0));
        let restrictions = self.groups().flat_map(|(field, group)| {
            let paths = group.paths.iter().chain(&group.nodes);
            paths.filter_map(move |path| Some(format!("{field}: {}", path.idle_restriction()?)))
        });
        flags.chain(counts).chain(restrictions).collect()
    }
}

impl Kind {
    fn check(&self, field: &str) -> Result<()> {
        require(
            is_dns_label(&self.name.0),
            &format!("{field}.name"),
            "use at most 63 lower-case letters, digits and inner '-'",
        )?;
        require(
            !self.groups.is_empty(),
            field,
            "give groups, such as [{paths: [{path: /dev/fuse}]}]",
        )?;
        let mut groups = self.groups.iter().enumerate();
        groups.try_for_each(|(index, group)| group.check(&format!("{field}.groups[{index}]")))
    }
}

impl Group {
    /// How many claims or containers may use each match at once.
    pub fn count(&self) -> u32 {
        self.count.map_or(1, |count| count.0.max(1))
    }

    pub fn own_nodes(&self) -> impl Iterator<Item = &PathMatch> {
        self.nodes.iter().filter(|node| !node.shared)
    }

    pub fn shared_nodes(&self) -> impl Iterator<Item = &PathMatch> {
        self.nodes.iter().filter(|node| node.shared)
    }

    fn check(&self, field: &str) -> Result<()> {
        let at = |name: &str| format!("{field}.{name}");
        let unused = [
            self.paths.is_empty(),
            self.usb.is_empty(),
            self.pci.is_empty(),
        ];
        require(
            unused.iter().filter(|unused| !**unused).count() == 1,
            field,
            "give exactly one of paths, usb and pci in each group",
        )?;
        require(
            self.count() <= MAX_COUNT,
            &at("count"),
            &format!("give at most {MAX_COUNT}"),
        )?;
        require(
            !self.separate || !self.usb.is_empty(),
            &at("separate"),
            "this applies only to usb: other matches are always separate",
        )?;
        require(
            self.nodes.is_empty() || self.paths.is_empty(),
            &at("nodes"),
            "this applies only to usb and pci: add these entries to paths",
        )?;
        for (index, node) in self.nodes.iter().enumerate() {
            require(
                (node.shared || node.path_type == PathType::Device) && node.limit.is_none(),
                &at(&format!("nodes[{index}]")),
                "limit applies only to paths, and type Mount only to paths and shared nodes",
            )?;
        }
        for (index, path) in self.paths.iter().enumerate() {
            require(
                !path.shared,
                &at(&format!("paths[{index}].shared")),
                "this applies only to nodes: use limit to pair one path with several",
            )?;
        }
        for (index, pci) in self.pci.iter().enumerate() {
            require(
                pci.vendor.is_some()
                    || pci.device.is_some()
                    || pci.class.is_some()
                    || pci.address.is_some()
                    || pci.parent.is_some(),
                &at(&format!("pci[{index}]")),
                "give at least one of vendor, device, class, address and parent",
            )?;
        }
        Ok(())
    }
}

impl PathMatch {
    /// How often each match may be reused, to pair with a pattern that has more matches.
    pub fn limit(&self) -> usize {
        self.limit.map_or(1, |limit| limit.0.max(1)) as usize
    }

    /// Says so if the entry seems to forbid writing, but with the key of the other `type`.
    fn idle_restriction(&self) -> Option<&'static str> {
        match (
            self.path_type,
            self.read_only,
            self.permissions.0.contains('w'),
        ) {
            (PathType::Device, true, true) => {
                Some("readOnly has no effect on a Device: use permissions: r")
            }
            (PathType::Mount, false, false) => {
                Some("permissions has no effect on a Mount: use readOnly: true")
            }
            _ => None,
        }
    }

    /// The match for a device node that the settings imply, but do not spell out.
    pub fn implied(pattern: &str) -> Self {
        Self {
            path: Pattern::parse(pattern).expect("a pattern in this crate is valid"),
            mount_path: ContainerPath::default(),
            path_type: PathType::Device,
            permissions: Permissions("rw".into()),
            read_only: false,
            limit: None,
            optional: false,
            target: None,
            shared: false,
        }
    }
}

pub fn require(holds: bool, field: &str, mend: &str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::setting(field, mend))
    }
}
