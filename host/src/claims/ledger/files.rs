//! The files of records, which are used again after their claims.
//!
//! Syncing a new file makes the file system commit its blocks and its inode. Syncing over an old
//! one writes only the data, so a removed record's file stays as a spare for a later write.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::sync::Mutex;

use anyhow::{Result, ensure};

use crate::os::folder::{Durability, Folder};
use crate::os::sync::lock;

const SPARE_PREFIX: &str = ".spare-";
/// Above the 110 pods of a full node.
const MAX_SPARES: usize = 128;
/// A larger spare is dropped, so that one large record does not slow all later ones.
const MAX_PADDING: u64 = 4096;
/// The sticky bit, which means nothing on a file and takes no room on the disk.
const MARK: u32 = 0o1000;

/// Tells whether a file was replaced or marked since it was read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
    pub is_marked: bool,
}

/// Writes and removes JSON files durably, each whole or not at all.
pub struct RecordFiles {
    folder: Folder,
    /// Only this host writes to these, and no power cut can give one its old name back.
    spares: Mutex<Vec<String>>,
}

impl RecordFiles {
    /// Removes other hosts' spares. One that still runs does without.
    pub fn new(folder: Folder) -> Result<Self> {
        for name in folder.all_names()? {
            if name.starts_with(SPARE_PREFIX) {
                fs::remove_file(folder.path().join(name)).ok();
            }
        }
        Ok(Self {
            folder,
            spares: Mutex::default(),
        })
    }

    /// The caller keeps other writers of this name away.
    pub fn write(&self, name: &str, json: &[u8]) -> Result<()> {
        let spare = lock(&self.spares).pop();
        if let Some(spare) = spare {
            if self.fill_and_rename(&spare, name, json).is_ok() {
                return self.folder.sync();
            }
            fs::remove_file(self.folder.path().join(spare)).ok();
        }
        self.folder.write(name, json, Durability::Synced)
    }

    /// An absent file is a success.
    pub fn remove(&self, name: &str) -> Result<()> {
        let spare = format!("{SPARE_PREFIX}{:032x}", fastrand::u128(..));
        if self.folder.put_away(name, &spare).is_err() {
            return self.folder.remove(name, Durability::Synced);
        }
        self.folder.sync()?;
        let mut spares = lock(&self.spares);
        if spares.len() < MAX_SPARES {
            spares.push(spare);
        } else {
            fs::remove_file(self.folder.path().join(spare)).ok();
        }
        Ok(())
    }

    /// Marks the file durably without writing to it. The next write removes the mark.
    pub fn mark(&self, name: &str) -> std::io::Result<()> {
        let file = fs::File::open(self.folder.path().join(name))?;
        file.set_permissions(fs::Permissions::from_mode(file.metadata()?.mode() | MARK))?;
        file.sync_all()
    }

    /// `None` if the file cannot be looked at, which never counts as unchanged.
    pub fn stamp(&self, name: &str) -> Option<Stamp> {
        let file = fs::symlink_metadata(self.folder.path().join(name)).ok()?;
        Some(Stamp {
            inode: file.ino(),
            size: file.size(),
            changed: (file.ctime(), file.ctime_nsec()),
            is_marked: file.mode() & MARK != 0,
        })
    }

    fn fill_and_rename(&self, spare: &str, name: &str, json: &[u8]) -> Result<()> {
        let path = self.folder.path().join(spare);
        let old = fs::symlink_metadata(&path)?;
        ensure!(old.is_file() && old.nlink() == 1, "it has another name");
        ensure!(old.mode() & MARK == 0, "it is marked");
        ensure!(
            old.len() <= json.len() as u64 + MAX_PADDING,
            "it is too large"
        );
        // A change of length would have to be committed, and JSON may end in spaces.
        let mut padded = json.to_vec();
        padded.resize(json.len().max(old.len().try_into()?), b' ');
        let file = fs::File::options().write(true).open(&path)?;
        file.write_all_at(&padded, 0)?;
        file.sync_data()?;
        Ok(fs::rename(&path, path.with_file_name(name))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open() -> (tempfile::TempDir, Folder, RecordFiles) {
        let place = tempfile::tempdir().unwrap();
        let folder = Folder::private(place.path());
        let files = RecordFiles::new(folder.clone()).unwrap();
        (place, folder, files)
    }

    #[test]
    fn a_removed_file_is_used_again_with_none_of_its_content() {
        let (_place, folder, files) = open();
        files.write("a", b"[1,2,3]").unwrap();
        files.remove("a").unwrap();
        assert_eq!(folder.names().unwrap(), [""; 0]);
        files.write("b", b"[4]").unwrap();
        assert_eq!(folder.read("b").unwrap().unwrap(), b"[4]    ");
        files.remove("b").unwrap();
        files.write("c", b"[5,6,7,8]").unwrap();
        assert_eq!(folder.read("c").unwrap().unwrap(), b"[5,6,7,8]");
        assert_eq!(folder.all_names().unwrap(), ["c"]);
    }

    #[test]
    fn a_write_does_without_a_spare_that_a_newer_host_removed() {
        let (_place, folder, files) = open();
        files.write("a", b"[1,2,3]").unwrap();
        files.remove("a").unwrap();
        RecordFiles::new(folder.clone()).unwrap();
        assert_eq!(folder.all_names().unwrap(), [""; 0]);
        files.write("b", b"[4]").unwrap();
        assert_eq!(folder.read("b").unwrap().unwrap(), b"[4]");
    }

    #[test]
    fn a_backup_by_hard_link_is_not_overwritten() {
        let (place, folder, files) = open();
        files.write("a", b"[1]").unwrap();
        fs::hard_link(place.path().join("a"), place.path().join("backup")).unwrap();
        files.remove("a").unwrap();
        files.write("b", b"[2]").unwrap();
        assert_eq!(folder.read("backup").unwrap().unwrap(), b"[1]");
    }

    #[test]
    fn a_mark_does_not_pass_to_the_next_record() {
        let (_place, _, files) = open();
        files.write("a", b"[1]").unwrap();
        files.mark("a").unwrap();
        assert!(files.stamp("a").unwrap().is_marked);
        files.remove("a").unwrap();
        files.write("b", b"[2]").unwrap();
        assert!(!files.stamp("b").unwrap().is_marked);
    }

    #[test]
    fn a_large_record_does_not_swell_the_next() {
        let (_place, folder, files) = open();
        files.write("a", &[b'1'; 5000]).unwrap();
        files.remove("a").unwrap();
        files.write("b", b"[2]").unwrap();
        assert_eq!(folder.read("b").unwrap().unwrap(), b"[2]");
        assert_eq!(folder.all_names().unwrap(), ["b"]);
    }

    #[test]
    fn spares_do_not_pile_up() {
        let (place, folder, files) = open();
        for number in 0..MAX_SPARES + 2 {
            fs::write(place.path().join(number.to_string()), "[]").unwrap();
            files.remove(&number.to_string()).unwrap();
        }
        assert_eq!(folder.all_names().unwrap().len(), MAX_SPARES);
    }
}
