//! A copy of the node that fills itself as guests look at it.
//!
//! Guests then work on the copy alone. That lets `check` try a guest's writes without making them
//! on the node, and what a guest leaves unchanged is a `capture`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cap_std::fs::Dir;
use rustix::fs::{Mode, OFlags};

use super::root::below;
use super::{DeviceKind, STAND_INS_FILE, StandIn};
use crate::guest::capabilities::grants::joined;
use crate::os::sync::lock;

/// Keeps an empty folder in git. Guests never see it.
pub const KEEP_FILE: &str = ".wasdra-keep";

#[derive(Clone, Copy, PartialEq)]
enum Copied {
    /// Its entries are copied as they are asked for.
    Folder,
    /// An empty file, filled when it is read.
    Placeholder,
    Device(StandIn),
    /// Complete, absent or changed by a guest: the original no longer matters.
    Settled,
}

pub struct Mirror {
    source: PathBuf,
    source_stand_ins: BTreeMap<String, StandIn>,
    pub path: PathBuf,
    pub folder: Dir,
    copied: Mutex<BTreeMap<Vec<String>, Copied>>,
    unreadable: Mutex<Vec<PathBuf>>,
}

impl Mirror {
    pub fn new(
        source: &Path,
        stand_ins: BTreeMap<String, StandIn>,
        empty_folder: &Path,
    ) -> io::Result<Self> {
        Ok(Self {
            source: source.to_owned(),
            source_stand_ins: stand_ins,
            path: empty_folder.canonicalize()?,
            folder: Dir::open_ambient_dir(empty_folder, cap_std::ambient_authority())?,
            copied: Mutex::new([(Vec::new(), Copied::Folder)].into()),
            unreadable: Mutex::default(),
        })
    }

    /// Copies one name, without a file's content. Its folder must have been copied before.
    pub fn copy_name(&self, path: &[String]) -> io::Result<()> {
        let mut copied = lock(&self.copied);
        let parent = path.split_last().and_then(|(_, parent)| copied.get(parent));
        if parent == Some(&Copied::Folder) && !copied.contains_key(path) {
            copied.insert(path.to_vec(), self.make(path)?);
        }
        Ok(())
    }

    /// Copies the names in a folder that `is_wanted` accepts.
    pub fn copy_entries(
        &self,
        path: &[String],
        is_wanted: impl Fn(&[String]) -> bool,
    ) -> io::Result<()> {
        if lock(&self.copied).get(path) != Some(&Copied::Folder) {
            return Ok(());
        }
        for entry in fs::read_dir(below(&self.source, path))? {
            if let Ok(name) = entry?.file_name().into_string() {
                let child = [path, &[name]].concat();
                if is_wanted(&child) {
                    self.copy_name(&child)?;
                }
            }
        }
        Ok(())
    }

    /// Fills a file with at most `max_bytes` of its original.
    pub fn copy_content(&self, path: &[String], max_bytes: u64) -> io::Result<()> {
        let mut copied = lock(&self.copied);
        let Some(state @ Copied::Placeholder) = copied.get_mut(path) else {
            return Ok(());
        };
        let read = || {
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let original = File::from(rustix::fs::open(
                below(&self.source, path),
                flags,
                Mode::empty(),
            )?);
            let mut content = Vec::new();
            original
                .take(max_bytes)
                .read_to_end(&mut content)
                .map(|_| content)
        };
        let copy = below(&self.path, path);
        let content = read().inspect_err(|_| lock(&self.unreadable).push(copy.clone()))?;
        *state = Copied::Settled;
        fs::write(copy, content)
    }

    /// Takes note that a guest replaces or removes `path`, with all below it.
    pub fn settle(&self, path: &[String]) {
        let mut copied = lock(&self.copied);
        let affected = copied
            .range_mut(path.to_vec()..)
            .take_while(|(known, _)| known.starts_with(path));
        affected.for_each(|(_, state)| *state = Copied::Settled);
    }

    pub fn stand_in(&self, path: &[String]) -> Option<StandIn> {
        match lock(&self.copied).get(path) {
            Some(Copied::Device(stand_in)) => Some(*stand_in),
            _ => None,
        }
    }

    /// Makes the copy a host root of its own.
    pub fn seal(&self) -> io::Result<()> {
        // An absent file is nearer to an unreadable one than an empty file is.
        for path in lock(&self.unreadable).drain(..) {
            fs::remove_file(path).ok();
        }
        let mut stand_ins = BTreeMap::new();
        for (path, state) in lock(&self.copied).iter() {
            let copy = below(&self.path, path);
            match state {
                Copied::Device(stand_in) => drop(stand_ins.insert(joined(path), *stand_in)),
                Copied::Folder if fs::read_dir(&copy)?.next().is_none() => {
                    fs::write(copy.join(KEEP_FILE), "")?
                }
                _ => {}
            }
        }
        if stand_ins.is_empty() {
            return Ok(());
        }
        fs::write(
            self.path.join(STAND_INS_FILE),
            serde_json::to_string_pretty(&stand_ins)? + "\n",
        )
    }

    fn make(&self, path: &[String]) -> io::Result<Copied> {
        let (original, copy) = (below(&self.source, path), below(&self.path, path));
        let found = match original.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Copied::Settled),
            found => found?,
        };
        let kind = found.file_type();
        if kind.is_dir() {
            return fs::create_dir(copy).map(|()| Copied::Folder);
        }
        if kind.is_symlink() {
            return symlink(original.read_link()?, copy).map(|()| Copied::Settled);
        }
        File::options()
            .write(true)
            .create_new(true)
            .mode(found.mode() & 0o755 | 0o600)
            .open(copy)?;
        let device = |kind| {
            let number = found.rdev() as rustix::fs::Dev;
            Copied::Device(StandIn {
                kind,
                major: rustix::fs::major(number),
                minor: rustix::fs::minor(number),
                mode: found.mode() & 0o777,
                uid: found.uid(),
                gid: found.gid(),
            })
        };
        Ok(if kind.is_char_device() {
            device(DeviceKind::Char)
        } else if kind.is_block_device() {
            device(DeviceKind::Block)
        } else if kind.is_file() {
            self.source_stand_ins
                .get(&joined(path))
                .copied()
                .map_or(Copied::Placeholder, Copied::Device)
        } else {
            // A socket or FIFO stays an empty file, so that a mount of it still has a source.
            Copied::Settled
        })
    }
}
