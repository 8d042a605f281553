//! The node's files. Devices are unplugged at any moment, and sysfs then fails in many ways, none
//! of which should cost the other devices. So here a file that cannot be read counts as absent.
//!
//! Where an absent file would rename a device or make it look safe, use the `try_` functions.

pub use wasdra_sdk::node::file_name as name;
use wasdra_sdk::node::{self, FileKind, FileResult, Metadata};
use wasdra_sdk::sysfs;

pub struct File {
    /// With links resolved.
    pub path: String,
    pub metadata: Metadata,
}

impl File {
    pub fn kind(&self) -> FileKind {
        self.metadata.kind
    }

    /// Major and minor.
    pub fn numbers(&self) -> (u32, u32) {
        (self.metadata.major, self.metadata.minor)
    }
}

pub fn find(path: &str) -> FileResult<File> {
    let path = node::resolve(path)?;
    let found = node::stat(&path)?;
    Ok(File {
        path,
        metadata: found,
    })
}

pub fn names(folder: &str) -> Vec<String> {
    names_of(folder, |_| true)
}

pub fn names_of(folder: &str, is_wanted: fn(FileKind) -> bool) -> Vec<String> {
    let entries = node::list(folder).unwrap_or_default().into_iter();
    let wanted = entries.filter(|entry| is_wanted(entry.kind));
    wanted.map(|entry| entry.name).collect()
}

pub fn parent(path: &str) -> &str {
    node::parent(path).unwrap_or("/")
}

/// `folder` and each folder above it, nearest first.
pub fn ancestors(folder: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(folder), |path| node::parent(path))
}

/// The trimmed text of a sysfs attribute, or nothing.
pub fn attribute(folder: &str, name: &str) -> String {
    try_attribute(folder, name).unwrap_or_default()
}

/// Like [`attribute`], but only a file that does not exist counts as absent.
pub fn try_attribute(folder: &str, name: &str) -> FileResult<String> {
    Ok(node::optional(sysfs::text(node::join(folder, name)))?.unwrap_or_default())
}

/// The last name in the target of a link such as `driver`, or nothing if there is no such link.
pub fn try_link_name(folder: &str, link: &str) -> FileResult<String> {
    let target = node::optional(node::read_link(node::join(folder, link)))?;
    Ok(name(&target.unwrap_or_default()).to_owned())
}
