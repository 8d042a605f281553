//! One look at the node: finds what a pattern matches, and gathers notes and folders to watch.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use wasdra_sdk::node::{ErrorKind, FileKind};

use crate::files::{self, File};
use crate::identity::{self, Origin};
use crate::settings::{Group, Kind, PathMatch, PathType};
use crate::unit::{Access, Member, Source, Unit};
use crate::usb::UsbDevice;
use crate::{paths, pci, usb};

/// What containerd skips in a folder of nodes, since each container has its own.
const PER_CONTAINER: [&str; 5] = ["console", "fd", "mqueue", "pts", "shm"];

#[derive(Default)]
pub struct Scan {
    pub notes: BTreeSet<String>,
    pub watch: BTreeSet<String>,
    usb: OnceCell<Vec<UsbDevice>>,
}

/// One path that a pattern matched.
pub struct Match {
    pub path: String,
    pub origin: Origin,
    /// The file itself, or for a folder of device nodes each node, with its path below the folder.
    files: Vec<(String, File)>,
}

/// A unit under its device name, and the group that found it.
pub struct Found<'a> {
    pub name: String,
    pub unit: Unit,
    pub group: &'a Group,
}

impl Scan {
    pub fn units_of<'a>(&mut self, kind: &'a Kind) -> Vec<Found<'a>> {
        let (mut found, mut names) = (Vec::new(), BTreeSet::new());
        for (index, group) in kind.groups.iter().enumerate() {
            for unit in self.units(&kind.name.0, group) {
                let name = unit.name(&kind.name.0);
                if names.insert(name.clone()) {
                    found.push(Found { name, unit, group });
                } else {
                    let note =
                        format!("{name} is offered once, though groups[{index}] finds it again");
                    self.notes.insert(note);
                }
            }
        }
        found
    }

    pub fn units(&mut self, kind: &str, group: &Group) -> Vec<Unit> {
        let mut units = if !group.usb.is_empty() {
            usb::units(self, kind, group)
        } else if !group.pci.is_empty() {
            pci::units(self, kind, group)
        } else {
            paths::units(self, group)
        };
        for (wanted, matches) in self.matches_of_each(group.shared_nodes()) {
            if matches.is_empty() && !wanted.optional && !units.is_empty() {
                let pattern = wanted.path.text();
                let note =
                    format!("{kind}: a group is left out: nothing matches its shared {pattern}");
                self.notes.insert(note);
                units.clear();
            }
            for unit in &mut units {
                (unit.members).extend(matches.iter().flat_map(|found| found.members(wanted, true)));
            }
        }
        units
    }

    pub fn usb_devices(&self) -> &[UsbDevice] {
        self.usb.get_or_init(usb::list)
    }

    fn matches(&mut self, wanted: &PathMatch) -> Vec<Match> {
        let paths = wanted.path.candidates(&mut self.watch).into_iter();
        let mut matches = Vec::new();
        for path in paths {
            let cause = match self.open(&path, wanted.path_type) {
                Ok(Some(found)) if found.files.is_empty() => {
                    "it is a folder without device nodes".into()
                }
                Ok(found) => {
                    matches.extend(found);
                    continue;
                }
                Err(cause) => cause,
            };
            self.notes.insert(format!("{path} is left out: {cause}"));
        }
        matches
    }

    /// What is at a path, if anything, or why it cannot be given to a container.
    pub fn open(&mut self, path: &str, path_type: PathType) -> Result<Option<Match>, String> {
        let file = match files::find(path) {
            Ok(file) => file,
            Err(error) => {
                return match error.kind {
                    ErrorKind::NotFound => Ok(None),
                    ErrorKind::Denied => Err(
                        "it leads outside the grants; if it is a link, give its `target`".into(),
                    ),
                    _ => Err(error.message),
                };
            }
        };
        let (origin, files) = match path_type {
            PathType::Mount if file.kind().is_device() => {
                return Err("it is a device node, which a container cannot open as a mount; use type Device".into());
            }
            PathType::Mount => (
                identity::of_mount(self, path, &file),
                vec![(String::new(), file)],
            ),
            PathType::Device if file.kind() == FileKind::Directory => {
                (Origin::path(path), self.nodes_in(&file.path))
            }
            PathType::Device if !file.kind().is_device() => {
                return Err("it is no device node; use type Mount".into());
            }
            PathType::Device => {
                let origin = identity::of_node(self, path, &file);
                // Under a guessed name, hardware that a claim holds would be offered to a second.
                let usb = self.usb.get().into_iter().flatten();
                let mut owners = usb.filter(|device| device.folder == origin.owner);
                if let Some(cause) = owners.find_map(|device| device.read_error.clone()) {
                    return Err(cause);
                }
                (origin, vec![(String::new(), file)])
            }
        };
        Ok(Some(Match {
            path: path.to_owned(),
            origin,
            files,
        }))
    }

    /// Under the device plugin API the runtime takes a folder such as `/dev/snd`, and adds every
    /// node below it. CDI has no such rule, so the nodes are listed here.
    fn nodes_in(&mut self, root: &str) -> Vec<(String, File)> {
        let (mut nodes, mut folders) = (Vec::new(), vec![root.to_owned()]);
        while let Some(folder) = folders.pop() {
            let mut names = files::names_of(&folder, |kind| kind != FileKind::Symlink);
            names.retain(|name| folder != "/dev" || !PER_CONTAINER.contains(&name.as_str()));
            for name in names {
                match files::find(&format!("{folder}/{name}")) {
                    Ok(file) if file.kind() == FileKind::Directory => folders.push(file.path),
                    Ok(file) if file.kind().is_device() => {
                        nodes.push((format!("{}/{name}", &folder[root.len()..]), file))
                    }
                    _ => {}
                }
            }
            self.watch.insert(folder);
        }
        nodes
    }

    /// The members of the device at `owner` in sysfs, or what it lacks.
    pub fn members_below(
        found: &[(&PathMatch, Vec<Match>)],
        owner: &str,
    ) -> Result<Vec<Member>, String> {
        let mut members = Vec::new();
        for (wanted, matches) in found {
            let mut own: Vec<_> = (matches.iter().filter(|m| m.origin.owner == owner)).collect();
            if own.is_empty() && !wanted.optional {
                let mut cause = format!("none of its nodes matches {}", wanted.path.text());
                if matches.iter().any(|found| found.origin.owner.is_empty()) {
                    cause += "; if every match needs that node, set `shared: true`";
                }
                return Err(cause);
            }
            // Unlike their paths, identities keep their order when the device is plugged in again.
            own.sort_by_key(|found| &found.origin.identity);
            members.extend(own.iter().flat_map(|found| found.members(wanted, false)));
        }
        Ok(members)
    }

    pub fn matches_of_each<'a>(
        &mut self,
        patterns: impl IntoIterator<Item = &'a PathMatch>,
    ) -> Vec<(&'a PathMatch, Vec<Match>)> {
        (patterns
            .into_iter()
            .map(|wanted| (wanted, self.matches(wanted))))
        .collect()
    }
}

impl Match {
    pub fn members(&self, wanted: &PathMatch, shared: bool) -> Vec<Member> {
        let container_path = wanted.mount_path.of(&self.path);
        let member = |(below, file): &(String, File)| Member {
            identity: self.origin.identity.clone(),
            path: file.path.clone(),
            container_path: format!("{container_path}{below}"),
            access: match wanted.path_type {
                PathType::Device => Access::Node {
                    permissions: wanted.permissions.0.clone(),
                    numbers: file.numbers(),
                },
                PathType::Mount => Access::Mount {
                    writable: !wanted.read_only,
                },
            },
            shared,
            source: Source {
                path: self.path.clone(),
                container_path: container_path.clone(),
                hardware: self.origin.hardware.clone(),
            },
            metadata: file.metadata,
        };
        self.files.iter().map(member).collect()
    }
}
