//! One look at the node: finds what a pattern matches, and gathers notes and folders to watch.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use wasdra_sdk::node::{ErrorKind, FileKind};

use crate::files::{self, File};
use crate::identity::{self, Origin};
use crate::settings::{Group, Kind, PathMatch, PathType};
use crate::unit::{Access, Member, Unit};
use crate::usb::UsbDevice;
use crate::{paths, pci, usb};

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

    fn units(&mut self, kind: &str, group: &Group) -> Vec<Unit> {
        if !group.usb.is_empty() {
            usb::units(self, kind, group)
        } else if !group.pci.is_empty() {
            pci::units(self, kind, group)
        } else {
            paths::units(self, group)
        }
    }

    pub fn usb_devices(&self) -> &[UsbDevice] {
        self.usb.get_or_init(usb::list)
    }

    fn matches(&mut self, wanted: &PathMatch) -> Vec<Match> {
        let paths = wanted.path.candidates(&mut self.watch).into_iter();
        paths.filter_map(|path| self.open(path, wanted)).collect()
    }

    fn open(&mut self, path: String, wanted: &PathMatch) -> Option<Match> {
        let file = match files::find(&path) {
            Ok(file) => file,
            Err(error) => {
                let cause = match error.kind {
                    ErrorKind::NotFound => return None,
                    ErrorKind::Denied => {
                        "it leads outside the grants; if it is a link, give its `target`"
                    }
                    _ => &error.message,
                };
                self.notes.insert(format!("{path} is left out: {cause}"));
                return None;
            }
        };
        let (origin, files) = match wanted.path_type {
            PathType::Mount => (Origin::path(&path), vec![(String::new(), file)]),
            PathType::Device if file.kind == FileKind::Directory => {
                (Origin::path(&path), self.nodes_in(&file.path))
            }
            PathType::Device if !file.kind.is_device() => {
                let note = format!("{path} is left out: it is no device node; use type Mount");
                self.notes.insert(note);
                return None;
            }
            PathType::Device => {
                let origin = identity::of_node(self, &path, &file);
                // Under a guessed name, hardware that a claim holds would be offered to a second.
                let usb = self.usb.get().into_iter().flatten();
                let mut owners = usb.filter(|device| device.folder == origin.owner);
                if let Some(cause) = owners.find_map(|device| device.read_error.as_ref()) {
                    self.notes.insert(format!("{path} is left out: {cause}"));
                    return None;
                }
                (origin, vec![(String::new(), file)])
            }
        };
        (!files.is_empty()).then_some(Match {
            path,
            origin,
            files,
        })
    }

    /// generic-device-plugin passes a folder such as `/dev/snd` to the runtime, which adds every
    /// node below it. CDI has no such rule, so the nodes are listed here.
    fn nodes_in(&mut self, root: &str) -> Vec<(String, File)> {
        let (mut nodes, mut folders) = (Vec::new(), vec![root.to_owned()]);
        while let Some(folder) = folders.pop() {
            for name in files::names_of(&folder, |kind| kind != FileKind::Symlink) {
                match files::find(&format!("{folder}/{name}")) {
                    Ok(file) if file.kind == FileKind::Directory => folders.push(file.path),
                    Ok(file) if file.kind.is_device() => {
                        nodes.push((format!("{}/{name}", &folder[root.len()..]), file))
                    }
                    _ => {}
                }
            }
            self.watch.insert(folder);
        }
        nodes
    }

    /// The members of the device at `owner` in sysfs, or the first pattern that it lacks.
    pub fn members_below(
        found: &[(&PathMatch, Vec<Match>)],
        owner: &str,
    ) -> Result<Vec<Member>, String> {
        let mut members = Vec::new();
        for (wanted, matches) in found {
            let mut own: Vec<_> = (matches.iter().filter(|m| m.origin.owner == owner)).collect();
            if own.is_empty() && !wanted.optional {
                return Err(wanted.path.text());
            }
            // Unlike their paths, identities keep their order when the device is plugged in again.
            own.sort_by_key(|found| &found.origin.identity);
            members.extend(own.iter().flat_map(|found| found.members(wanted, false)));
        }
        Ok(members)
    }

    pub fn matches_of_each<'a>(
        &mut self,
        patterns: &'a [PathMatch],
    ) -> Vec<(&'a PathMatch, Vec<Match>)> {
        (patterns.iter().map(|wanted| (wanted, self.matches(wanted)))).collect()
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
                    numbers: file.numbers,
                },
                PathType::Mount => Access::Mount {
                    writable: !wanted.read_only,
                },
            },
            shared,
        };
        self.files.iter().map(member).collect()
    }
}
