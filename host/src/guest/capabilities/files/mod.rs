//! The node's files, as far as one call of one guest may reach them.

mod changes;
mod mirror;
mod protected;
mod root;
mod stand_ins;
mod trace;
mod walk;

use std::cell::OnceCell;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use cap_std::fs::{FileTypeExt, MetadataExt};
use rustix::fs::OFlags;

pub use root::NodeRoot;
pub use stand_ins::{DeviceKind, STAND_INS_FILE, StandIn};
pub use trace::Trace;

use super::grants::{CompiledGrants, PathGrant, components, joined};
use crate::guest::ClaimStore;
use crate::guest::runtime::bindings::node::{Entry, FileKind, Metadata};
use crate::guest::runtime::clock::CallClock;
use crate::model::format_size;
use crate::model::text::quoted;
use protected::Protected;
use walk::Place;

/// Why a file operation did not happen.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it does not exist")]
    NotFound,
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Other(String),
}

impl Refusal {
    /// The kind as the WIT names it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::NotFound => "not-found",
            Self::Denied(_) => "denied",
            Self::Other(_) => "other",
        }
    }

    fn other(message: impl ToString) -> Self {
        Self::Other(message.to_string())
    }
}

impl From<&io::Error> for Refusal {
    fn from(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            _ => Self::other(error),
        }
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        (&error).into()
    }
}

/// One call's access to the node.
pub struct Files {
    root: Arc<NodeRoot>,
    rules: Arc<CompiledGrants>,
    clock: Arc<CallClock>,
    max_bytes: usize,
    /// Present where the call may change the node.
    changes: Option<Arc<dyn ClaimStore>>,
    /// Found anew in each call that needs it, since the host makes folders as it goes.
    protected: OnceCell<Protected>,
}

impl Files {
    pub fn new(
        root: Arc<NodeRoot>,
        rules: Arc<CompiledGrants>,
        clock: Arc<CallClock>,
        max_bytes: usize,
        changes: Option<Arc<dyn ClaimStore>>,
    ) -> Self {
        Self {
            root,
            rules,
            clock,
            max_bytes,
            changes,
            protected: OnceCell::new(),
        }
    }

    pub fn rules(&self) -> &CompiledGrants {
        &self.rules
    }

    /// The grants of every driver in this host, this one's included.
    pub fn all_rules(&self) -> Vec<Arc<CompiledGrants>> {
        self.root.all_rules()
    }

    /// Whether a container may still have `path`, or a folder above it, as a writable mount.
    pub fn is_held_writable(&self, path: &[String]) -> bool {
        self.root.held_mounts.cover(path)
    }

    /// Whether something that no grant reaches lies below `path`.
    pub fn holds_protected(&self, path: &[String]) -> bool {
        self.protected().lies_below(path)
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>, Refusal> {
        let place = self.judged(path, true, PathGrant::Read, |path| {
            self.rules.may_read(path)
        })?;
        self.require_regular(&place)?;
        let enough = (self.max_bytes as u64).saturating_add(1);
        if let Some(mirror) = self.root.mirror() {
            mirror.copy_content(&place.path, enough)?;
        }
        let mut content = Vec::new();
        place
            .open(OFlags::RDONLY)?
            .take(enough)
            .read_to_end(&mut content)?;
        if content.len() > self.max_bytes {
            return Err(self.too_large());
        }

        Ok(content)
    }

    pub fn list(&self, path: &str) -> Result<Vec<Entry>, Refusal> {
        let place = self.visible(path, true)?;
        if !place.metadata()?.is_dir() {
            return Err(Refusal::other("it is not a folder"));
        }
        if let Some(mirror) = self.root.mirror() {
            mirror.copy_entries(&place.path, |path| {
                self.rules.may_see(path) && !self.protected().covers(path, None)
            })?;
        }
        let folder = walk::open_folder(&place.folder, place.name())?;
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for entry in folder.entries()? {
            self.check_time()?;
            let entry = entry?;
            // A guest could not name what is not UTF-8, and an entry may go while we look.
            let (Ok(name), Ok(found)) = (entry.file_name().into_string(), entry.metadata()) else {
                continue;
            };
            let path = [&place.path[..], std::slice::from_ref(&name)].concat();
            if name == mirror::KEEP_FILE
                || !self.shows(&path, &found)
                || self.protected().covers(&path, Some(&found))
            {
                continue;
            }
            bytes += name.len() + size_of::<Entry>();
            if bytes > self.max_bytes {
                return Err(self.too_large());
            }
            entries.push(Entry {
                name,
                kind: self.metadata(&path, &found).kind,
            });
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    pub fn stat(&self, path: &str) -> Result<Metadata, Refusal> {
        self.describe(&self.visible(path, true)?)
    }

    pub fn read_link(&self, path: &str) -> Result<String, Refusal> {
        let place = self.visible(path, false)?;
        if !place.metadata()?.is_symlink() {
            return Err(Refusal::other("it is not a symbolic link"));
        }
        Ok(walk::link_text(&place.folder, place.name())?)
    }

    pub fn resolve(&self, path: &str) -> Result<String, Refusal> {
        let place = self.visible(path, true)?;
        place.metadata()?;
        Ok(joined(&place.path))
    }

    /// Where a path that the guest may see is found in this process. It need not exist.
    pub fn real_path(&self, path: &str) -> Result<PathBuf, Refusal> {
        Ok(self.root.real_path(&self.visible(path, true)?.path))
    }

    /// Resolves a path, and refuses it unless `is_granted` accepts where it leads.
    pub fn judged(
        &self,
        path: &str,
        follow: bool,
        grant: PathGrant,
        is_granted: impl Fn(&[String]) -> bool,
    ) -> Result<Place, Refusal> {
        let place = self.walk(path, follow)?;
        if is_granted(&place.path) {
            if let Some(trace) = self.root.trace() {
                trace.note_path(grant, path.to_owned());
                trace.note_path(grant, joined(&place.path));
            }
            return Ok(place);
        }
        // Where a link leads is told only to a guest whose grant names the link.
        let written = components(path);
        let names_link = is_granted(&written) && !written.iter().any(|name| name == "..");
        Err(Refusal::Denied(match names_link {
            true => format!(
                "it leads to {}, which no {grant} grant covers",
                quoted(&joined(&place.path))
            ),
            false => format!("no {grant} grant covers it"),
        }))
    }

    /// What is at a place, as the guest is told.
    pub fn describe(&self, place: &Place) -> Result<Metadata, Refusal> {
        Ok(self.metadata(&place.path, place.metadata()?))
    }

    fn visible(&self, path: &str, follow: bool) -> Result<Place, Refusal> {
        let place = self.judged(path, follow, PathGrant::Read, |path| {
            self.rules.may_see(path)
        })?;
        match place.metadata() {
            Ok(found) if !self.shows(&place.path, found) => {
                Err(Refusal::Denied("no `read` grant covers it".into()))
            }
            _ => Ok(place),
        }
    }

    /// Only a folder or a link can be on the way to a granted path.
    fn shows(&self, path: &[String], found: &cap_std::fs::Metadata) -> bool {
        match found.is_dir() || found.is_symlink() {
            true => self.rules.may_see(path),
            false => self.rules.may_read(path),
        }
    }

    fn metadata(&self, path: &[String], found: &cap_std::fs::Metadata) -> Metadata {
        let file_type = found.file_type();
        let kind = [
            (file_type.is_file(), FileKind::File),
            (file_type.is_dir(), FileKind::Directory),
            (file_type.is_symlink(), FileKind::Symlink),
            (file_type.is_char_device(), FileKind::CharDevice),
            (file_type.is_block_device(), FileKind::BlockDevice),
        ];
        let device = found.rdev() as rustix::fs::Dev;
        let metadata = Metadata {
            kind: kind
                .iter()
                .find(|(is, _)| *is)
                .map_or(FileKind::Other, |(_, kind)| *kind),
            size: found.len(),
            mode: found.mode() & 0o7777,
            uid: found.uid(),
            gid: found.gid(),
            major: rustix::fs::major(device),
            minor: rustix::fs::minor(device),
        };
        match self.root.stand_in(path) {
            Some(stand_in) if file_type.is_file() => stand_in.metadata(),
            _ => metadata,
        }
    }

    /// Opening a FIFO could block, and opening a device could act on it.
    fn require_regular(&self, place: &Place) -> Result<(), Refusal> {
        match self.describe(place)?.kind {
            FileKind::File => Ok(()),
            _ => Err(Refusal::other("it is not a regular file")),
        }
    }

    fn protected(&self) -> &Protected {
        self.protected.get_or_init(|| self.root.find_protected())
    }

    fn check_time(&self) -> Result<(), Refusal> {
        match self.clock.is_up() {
            false => Ok(()),
            true => Err(Refusal::other("the call's time is up")),
        }
    }

    fn too_large(&self) -> Refusal {
        Refusal::Other(format!(
            "it is larger than the limit of {} (--max-answer-size)",
            format_size(self.max_bytes)
        ))
    }
}
