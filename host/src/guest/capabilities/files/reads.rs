//! The file operations that only look at the node.

use std::io::{self, Read};
use std::path::PathBuf;

use rustix::fs::OFlags;

use super::walk::open_folder;
use super::{FileError, FileUse, Files, Place};
use crate::guest::capabilities::paths::join_path;
use crate::guest::capabilities::pattern::Pattern;
use crate::guest::runtime::bindings::node::{Entry, Metadata};
use crate::model::format_size;
use crate::model::text::quoted;

impl Files<'_> {
    pub fn read(&self, path: &str) -> Result<Vec<u8>, FileError> {
        let place =
            self.resolve_granted(path, true, "`read`", |path| self.grants.may_read(path))?;
        self.mark_read(&place);
        self.read_at(&place)
    }

    /// Reads a regular file, whatever the grants say.
    pub fn read_at(&self, place: &Place) -> Result<Vec<u8>, FileError> {
        self.require_regular(place)?;
        self.announce(&place.path, FileUse::Read)?;
        let _paused = self.kernel().map(|kernel| kernel.pause());
        // One byte more shows that the file is too large.
        let max_bytes = (self.call.limits.answer_size as u64).saturating_add(1);
        self.tree.before_read(&place.path, max_bytes)?;
        let mut content = Vec::new();
        place
            .open(OFlags::RDONLY)?
            .take(max_bytes)
            .read_to_end(&mut content)?;
        self.check_size(content.len())?;
        Ok(content)
    }

    pub fn list(&self, path: &str) -> Result<Vec<Entry>, FileError> {
        let place = self.resolve_visible(path, true)?;
        if !place.metadata()?.is_dir() {
            return Err(FileError::invalid("it is not a folder"));
        }
        let may_see = |path: &[String]| self.grants.may_see(path) && !self.is_off_limits(path);
        self.tree.before_list(&place.path, &may_see)?;
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for entry in open_folder(&place.folder, place.name())?.entries()? {
            self.call.check_time()?;
            let entry = entry?;
            // A guest could not name what is not UTF-8.
            let Ok(name) = entry.file_name().into_string() else {
                continue;
            };
            let path = [&place.path[..], std::slice::from_ref(&name)].concat();
            if !may_see(&path) {
                continue;
            }
            let found = match entry.metadata() {
                Ok(found) => found,
                // It was removed while we looked.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => {
                    return Err(FileError::Failed(format!(
                        "its entry {}: {error}",
                        quoted(&name)
                    )));
                }
            };
            if self.is_visible(&path, &found) && !self.protected.include(&found) {
                // A guest that matches a pattern may use its grant in no other way.
                let covers_entry =
                    |grant: &String| Pattern::parse(grant).is_ok_and(|grant| grant.covers(&path));
                (self.call).mark_used(|grants| grants.read.retain(|grant| !covers_entry(grant)));
                bytes += name.len() + size_of::<Entry>();
                self.check_size(bytes)?;
                entries.push(Entry {
                    name,
                    kind: self.tree.describe(&path, &found).kind,
                });
            }
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    pub fn stat(&self, path: &str) -> Result<Metadata, FileError> {
        self.describe(&self.resolve_visible(path, true)?)
    }

    pub fn read_link(&self, path: &str) -> Result<String, FileError> {
        self.resolve_visible(path, false)?.link_text()
    }

    pub fn resolve(&self, path: &str) -> Result<String, FileError> {
        let place = self.resolve_visible(path, true)?;
        place.metadata()?;
        Ok(join_path(&place.path))
    }

    /// Where this process finds a path that the guest may see. The path need not exist.
    pub fn real_path(&self, path: &str) -> Result<PathBuf, FileError> {
        Ok(self
            .tree
            .on_disk()
            .real_path(&self.resolve_visible(path, true)?.path))
    }

    /// Resolves a path that is readable, or is on the way to one that is.
    fn resolve_visible(&self, path: &str, follow: bool) -> Result<Place, FileError> {
        let place =
            self.resolve_granted(path, follow, "`read`", |path| self.grants.may_see(path))?;
        self.mark_read(&place);
        match place.metadata() {
            Ok(found) if !self.is_visible(&place.path, found) => {
                Err(FileError::denied("no `read` grant covers it"))
            }
            _ => Ok(place),
        }
    }

    /// Only a folder or a link can be on the way to a granted path.
    fn is_visible(&self, path: &[String], found: &cap_std::fs::Metadata) -> bool {
        match found.is_dir() || found.is_symlink() {
            true => self.grants.may_see(path),
            false => self.grants.may_read(path),
        }
    }

    fn mark_read(&self, place: &Place) {
        self.call.mark_used(|grants| {
            grants.read.retain(|grant| !place.is_named_by(grant));
            // On a node that is set up already, `setup` only looks.
            (grants.setup).retain(|grant| !(self.call.is_setup && place.is_named_by(grant)));
        });
    }

    fn check_size(&self, bytes: usize) -> Result<(), FileError> {
        let limit = self.call.limits.answer_size;
        match bytes <= limit {
            true => Ok(()),
            false => Err(FileError::Invalid(format!(
                "it is larger than the limit of {} ({})",
                format_size(limit),
                self.call.limits.answer_size_setting()
            ))),
        }
    }
}
