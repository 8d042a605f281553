//! A copy of the node that is filled as guests look at it.
//!
//! Guests work on the copy alone. That lets `check` try a guest's writes without making them on the
//! node. A copy that no guest has changed is a `capture`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags};

use super::made_up::{FakeDevice, write_devices};
use super::{KEEP_FILE, is_bookkeeping};
use crate::guest::capabilities::files::tree::{RealTree, Tree, describe};
use crate::guest::capabilities::paths::join_path;
use crate::guest::runtime::bindings::node::Metadata;
use crate::os::folder::absent_as_none;
use crate::os::sync::lock;

/// How far one path has been copied.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    /// The folder is there, and its entries are copied as they are asked for.
    Folder,
    /// An empty file is there, which is filled when it is read.
    EmptyFile,
    /// Like `EmptyFile`, but the last attempt to read the original failed.
    Unreadable,
    Device(FakeDevice),
    /// The copy is complete, or a guest has changed it, so the original no longer matters.
    Done,
}

pub struct CopiedTree {
    original: Arc<dyn Tree>,
    copy: RealTree,
    progress: Mutex<BTreeMap<Vec<String>, Progress>>,
}

impl CopiedTree {
    /// `copy` must be empty. `original` may be a copy itself, which is then filled as this one is.
    pub fn new(original: Arc<dyn Tree>, copy: RealTree) -> Self {
        Self {
            original,
            copy,
            progress: Mutex::new([(Vec::new(), Progress::Folder)].into()),
        }
    }

    /// Copies one name, without a file's content or a folder's entries.
    fn copy_name(&self, path: &[String]) -> io::Result<Progress> {
        self.original.before_lookup(path)?;
        let (original, copy) = (
            self.original.on_disk().real_path(path),
            self.copy.real_path(path),
        );
        let Some(found) = absent_as_none(original.symlink_metadata())? else {
            return Ok(Progress::Done);
        };
        if found.is_dir() {
            return fs::create_dir(copy).map(|()| Progress::Folder);
        }
        if found.is_symlink() {
            return symlink(original.read_link()?, copy).map(|()| Progress::Done);
        }
        let mode = found.mode() & 0o755 | 0o600;
        File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(copy)?;
        let found = cap_std::fs::Metadata::from_just_metadata(found);
        Ok(
            match FakeDevice::of(&self.original.describe(path, &found)) {
                Some(device) => Progress::Device(device),
                None if found.is_file() => Progress::EmptyFile,
                // A socket or FIFO stays an empty file, so that a mount of it still has a source.
                None => Progress::Done,
            },
        )
    }

    fn read_original(&self, path: &[String], max_bytes: u64) -> io::Result<Vec<u8>> {
        self.original.before_read(path, max_bytes)?;
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = rustix::fs::open(
            self.original.on_disk().real_path(path),
            flags,
            Mode::empty(),
        )?;
        let mut content = Vec::new();
        File::from(file).take(max_bytes).read_to_end(&mut content)?;
        Ok(content)
    }
}

impl Tree for CopiedTree {
    fn on_disk(&self) -> &RealTree {
        &self.copy
    }

    fn describe(&self, path: &[String], found: &cap_std::fs::Metadata) -> Metadata {
        match lock(&self.progress).get(path) {
            Some(Progress::Device(device)) if found.is_file() => device.metadata(),
            _ => describe(found),
        }
    }

    fn add_device(&self, path: &[String], device: FakeDevice) -> io::Result<()> {
        lock(&self.progress).insert(path.to_vec(), Progress::Device(device));
        Ok(())
    }

    fn hides(&self, path: &[String]) -> bool {
        is_bookkeeping(path)
    }

    fn before_lookup(&self, path: &[String]) -> io::Result<()> {
        let mut progress = lock(&self.progress);
        let parent = path
            .split_last()
            .and_then(|(_, parent)| progress.get(parent));
        if parent == Some(&Progress::Folder) && !progress.contains_key(path) {
            progress.insert(path.to_vec(), self.copy_name(path)?);
        }
        Ok(())
    }

    fn before_list(&self, path: &[String], visible: &dyn Fn(&[String]) -> bool) -> io::Result<()> {
        if lock(&self.progress).get(path) != Some(&Progress::Folder) {
            return Ok(());
        }
        self.original.before_list(path, visible)?;
        for entry in fs::read_dir(self.original.on_disk().real_path(path))? {
            if let Ok(name) = entry?.file_name().into_string() {
                let child = [path, &[name]].concat();
                if visible(&child) {
                    self.before_lookup(&child)?;
                }
            }
        }
        Ok(())
    }

    fn before_read(&self, path: &[String], max_bytes: u64) -> io::Result<()> {
        let mut progress = lock(&self.progress);
        if let Some(state @ (Progress::EmptyFile | Progress::Unreadable)) = progress.get_mut(path) {
            *state = Progress::Unreadable;
            fs::write(
                self.copy.real_path(path),
                self.read_original(path, max_bytes)?,
            )?;
            *state = Progress::Done;
        }
        Ok(())
    }

    fn before_replace(&self, path: &[String]) {
        (lock(&self.progress).range_mut(path.to_vec()..))
            .take_while(|(known, _)| known.starts_with(path))
            .for_each(|(_, state)| *state = Progress::Done);
    }

    fn finish_capture(&self) -> io::Result<()> {
        let mut devices = BTreeMap::new();
        // Backwards, so that a folder comes after its entries.
        for (path, state) in lock(&self.progress).iter().rev() {
            let copy = self.copy.real_path(path);
            match state {
                Progress::Device(device) => drop(devices.insert(join_path(path), *device)),
                // An absent file is nearer to an unreadable one than an empty file is.
                Progress::Unreadable => fs::remove_file(copy)?,
                Progress::Folder if fs::read_dir(&copy)?.next().is_none() => {
                    fs::write(copy.join(KEEP_FILE), "")?
                }
                _ => {}
            }
        }
        if devices.is_empty() {
            return Ok(());
        }
        write_devices(&self.copy, &devices)
    }
}
