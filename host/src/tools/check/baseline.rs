//! What the paths that a guest uses held before it changed anything. Every function blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};

use super::sysfs::{self, DRIVER_LINK};
use crate::guest::{Content, FileState, FileUse, Inspector};
use crate::model::format_size;
use crate::model::text::{clipped, quoted};

const MAX_PATHS: usize = 200_000;
const MAX_BYTES: usize = 256 << 20;

/// How a guest has used a path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// The guest only looked at it, so a difference is a side effect of some other change.
    Seen,
    /// The `driver` link of a device that the guest bound or unbound.
    Binding,
    Changed,
    /// A write-only file. Its content means nothing.
    Command,
}

struct Entry {
    was: FileState,
    role: Role,
    /// Whether the guest had changed something else by the time that `was` was noted.
    is_late: bool,
}

#[derive(Default)]
pub struct Baseline {
    entries: BTreeMap<String, Entry>,
    /// Every path that was used, with whether its content was. Some came too late for an entry.
    used: BTreeMap<String, bool>,
    bytes: usize,
    /// How many changes the guest has begun since the baseline was made.
    pub changes: usize,
}

/// A path that is not as it was.
#[derive(Clone)]
pub struct Difference {
    pub path: String,
    pub was: FileState,
    pub now: FileState,
    pub role: Role,
}

impl Baseline {
    /// A baseline of the paths that were used under `earlier`. Without them, it would miss those
    /// that a guest looks at only after its first change.
    pub fn after(earlier: &Self, files: &Inspector) -> Result<Self> {
        files.settle();
        let mut next = Self::default();
        for (path, with_content) in &earlier.used {
            next.note(files, path, *with_content, Role::Seen)?;
        }
        next.used.clear();
        Ok(next)
    }

    /// Notes what a guest is about to use, and what that may change.
    pub fn before_use(&mut self, files: &Inspector, path: &str, file_use: FileUse) -> Result<()> {
        match file_use {
            FileUse::Lookup => self.note(files, path, false, Role::Seen),
            FileUse::Read => self.note(files, path, true, Role::Seen),
            FileUse::SetMode => self.note(files, path, false, Role::Changed),
            FileUse::Write(content) => self.before_write(files, path, content),
            FileUse::MakeFolder => {
                for folder in Path::new(path).ancestors().filter_map(Path::to_str) {
                    if files.state(folder, false)? == FileState::Absent {
                        self.note(files, folder, false, Role::Changed)?;
                    }
                }
                Ok(())
            }
            FileUse::Remove => {
                let mut pending = vec![path.to_owned()];
                while let Some(path) = pending.pop() {
                    self.note(files, &path, true, Role::Changed)?;
                    if let FileState::Folder { .. } = files.state(&path, false)? {
                        pending.extend(files.entries(&path)?);
                    }
                }
                Ok(())
            }
        }
    }

    fn before_write(&mut self, files: &Inspector, path: &str, content: &[u8]) -> Result<()> {
        let Some(bus) = sysfs::bus_of_command(path) else {
            return self.note(files, path, true, Role::Changed);
        };
        self.note(files, path, true, Role::Command)?;
        let device = String::from_utf8_lossy(content.trim_ascii());
        if device.contains(['/', '\0']) {
            return Ok(());
        }
        let link = files.locate(&format!("{bus}/devices/{device}/{DRIVER_LINK}"))?;
        self.note(files, &link, false, Role::Binding)
    }

    fn note(
        &mut self,
        files: &Inspector,
        path: &str,
        with_content: bool,
        role: Role,
    ) -> Result<()> {
        ensure!(
            self.used.len() < MAX_PATHS && self.bytes < MAX_BYTES,
            "`wasdra check` cannot follow more than {MAX_PATHS} paths or {} of files",
            format_size(MAX_BYTES)
        );
        *self.used.entry(path.into()).or_default() |= with_content;
        if role == Role::Seen && self.changes > 0 {
            return Ok(());
        }
        if !self.entries.contains_key(path) {
            let was = match self.lies_in_new_folder(path) {
                true => FileState::Absent,
                false => files.state(path, false)?,
            };
            // The change that is about to happen has been counted already.
            let is_late = self.changes > 1;
            (self.entries).insert(path.into(), Entry { was, role, is_late });
        }
        let entry = self.entries.get_mut(path).expect("it was just inserted");
        entry.role = entry.role.max(role);
        let FileState::File { content, .. } = &mut entry.was else {
            return Ok(());
        };
        if with_content
            && *content == Content::NotAsked
            && let FileState::File { content: found, .. } = files.state(path, true)?
        {
            *content = found;
            if let Content::Bytes(bytes) = content {
                self.bytes += bytes.len();
            }
        }
        let is_command = match content {
            Content::WriteOnly => sysfs::is_kernel_file(path),
            Content::Bytes(bytes) => sysfs::stands_for_command(path, bytes),
            Content::NotAsked | Content::Unknown => false,
        };
        if is_command && entry.role == Role::Changed {
            entry.role = Role::Command;
        }
        Ok(())
    }

    fn lies_in_new_folder(&self, path: &str) -> bool {
        let folders = Path::new(path).ancestors().filter_map(Path::to_str);
        (folders.filter_map(|folder| self.entries.get(folder)))
            .any(|folder| folder.was == FileState::Absent)
    }

    /// The paths that differ in any way, each folder before its entries.
    pub fn differences(&self, files: &Inspector) -> Result<Vec<Difference>> {
        files.settle();
        let mut differences = Vec::new();
        for (path, entry) in self.entries.iter().filter(|_| self.changes > 0) {
            let with_content = !matches!(
                &entry.was,
                FileState::File {
                    content: Content::NotAsked,
                    ..
                }
            ) && (entry.role != Role::Seen || entry.was != FileState::Absent);
            let now = files.state(path, with_content)?;
            // A device that the guest made, such as a virtual function, takes its files with it.
            let (folder, _) = path.rsplit_once('/').unwrap_or_default();
            let went_with_its_device = || {
                let may_have = entry.is_late && sysfs::is_kernel_file(path);
                anyhow::Ok(may_have && files.state(folder, false)? == FileState::Absent)
            };
            if now != entry.was && !went_with_its_device()? {
                differences.push(Difference {
                    path: path.clone(),
                    was: entry.was.clone(),
                    now,
                    role: entry.role,
                });
            }
        }
        Ok(differences)
    }

    /// The files that the guest wrote to, and of which nobody can tell what that changed.
    pub fn blind_writes(&self) -> BTreeSet<String> {
        let is_blind = |(path, entry): &(&String, &Entry)| match (&entry.was, entry.role) {
            (_, Role::Command) => sysfs::bus_of_command(path).is_none(),
            (FileState::File { content, .. }, Role::Changed) => {
                matches!(content, Content::Unknown | Content::WriteOnly)
            }
            _ => false,
        };
        let blind = self.entries.iter().filter(is_blind);
        blind.map(|(path, _)| path.clone()).collect()
    }
}

impl Difference {
    /// Whether a driver could tell the difference, which it cannot for a line break or a command.
    pub fn matters(&self) -> bool {
        match (&self.was, &self.now) {
            _ if self.role == Role::Command => false,
            (
                FileState::File {
                    mode,
                    content: Content::Bytes(was),
                },
                FileState::File {
                    mode: new_mode,
                    content: Content::Bytes(now),
                },
            ) => mode != new_mode || sysfs::value(&self.path, was) != sysfs::value(&self.path, now),
            _ => true,
        }
    }

    /// Whether the guest itself made the path.
    pub fn is_leftover(&self) -> bool {
        self.was == FileState::Absent && self.role == Role::Changed
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mode = |state: &FileState| match state {
            FileState::File { mode, .. } | FileState::Folder { mode } => Some(*mode),
            _ => None,
        };
        let modes = mode(&self.was).zip(mode(&self.now));
        let (was_mode, now_mode) = modes.filter(|(was, now)| was != now).unzip();
        let describe = |state: &FileState, mode: Option<u32>| {
            let what = match state {
                FileState::Absent => "absent".into(),
                FileState::Folder { .. } => "a folder".into(),
                FileState::Link(target) => format!("a link to {}", quoted(target)),
                FileState::File {
                    content: Content::Bytes(bytes),
                    ..
                } => quoted(&clipped(
                    &String::from_utf8_lossy(bytes.trim_ascii_end()),
                    80,
                )),
                FileState::File { .. } => "a file".into(),
                FileState::Special => "a device node or socket".into(),
            };
            match mode {
                Some(mode) => format!("{what} with the mode {mode:o}"),
                None => what,
            }
        };
        write!(
            f,
            "{} was {}, and is now {}",
            quoted(&self.path),
            describe(&self.was, was_mode),
            describe(&self.now, now_mode)
        )
    }
}

/// The first few items, each on a line of its own after a line break.
pub fn listed(items: &[impl fmt::Display]) -> String {
    const MAX_SHOWN: usize = 8;
    let shown = items.iter().take(MAX_SHOWN);
    let mut text: String = shown.map(|item| format!("\n{item}")).collect();
    if items.len() > MAX_SHOWN {
        text += &format!("\nand {} more", items.len() - MAX_SHOWN);
    }
    text
}
