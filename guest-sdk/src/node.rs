//! The node's files, as far as they are [granted](crate::Grants). Paths are absolute, and are
//! judged after their links are resolved. Changes are allowed only in `prepare`, `unprepare`
//! and [`setup`](crate::Setup).
//!
//! ```
//! # use wasdra_sdk::{prelude::*, testing::FakeNode};
//! FakeNode::new()
//!     .char_device("/dev/ttyUSB0", 188, 0)
//!     .symlink("/dev/serial/by-id/modem", "../../ttyUSB0");
//! assert_eq!(node::glob("/dev/serial/*/m*")?, ["/dev/serial/by-id/modem"]);
//! assert_eq!(node::resolve("/dev/serial/by-id/modem")?, "/dev/ttyUSB0");
//! assert_eq!(node::stat("/dev/serial/by-id/modem")?.major, 188);
//! assert_eq!(node::optional(node::read("/etc/modem.conf"))?, None);
//! # Ok::<(), Error>(())
//! ```

use std::fmt;

use crate::{glob, imports};

/// The result of a file operation. `?` turns its error into the guest's.
pub type FileResult<T> = Result<T, FileError>;

/// Why a file operation failed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileError {
    /// The kind of failure.
    pub kind: ErrorKind,
    /// The kernel's answer, where it is one that a driver can act on. The kind is then
    /// [`ErrorKind::Other`].
    pub cause: Option<Cause>,
    /// The path and the cause.
    pub message: String,
}

/// What the kernel answered, in a [`FileError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The device is in use, or not ready (`EBUSY` or `EAGAIN`).
    Busy,
    /// The file does not take this value (`EINVAL`).
    Invalid,
    /// There is no such device, or the driver does not serve it (`ENODEV` or `ENXIO`).
    NoDevice,
}

/// The kinds of [`FileError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is nothing at the path.
    NotFound,
    /// No grant covers the path.
    Denied,
    /// Anything else.
    Other,
}

impl FileError {
    pub(crate) fn new(kind: ErrorKind, path: &str, cause: &str) -> Self {
        let message = if cause.contains(path) {
            cause.into()
        } else {
            format!("{path}: {cause}")
        };
        Self {
            kind,
            cause: None,
            message,
        }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for FileError {}

/// What is at a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    /// A regular file.
    File,
    /// A folder.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A character device node.
    CharDevice,
    /// A block device node.
    BlockDevice,
    /// A socket or a pipe.
    Other,
}

impl FileKind {
    /// Whether it is a device node of either kind.
    pub fn is_device(self) -> bool {
        matches!(self, Self::CharDevice | Self::BlockDevice)
    }
}

/// One name in a folder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The name, without the folder.
    pub name: String,
    /// What it is. A link is not followed.
    pub kind: FileKind,
}

/// What [`stat`] tells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Metadata {
    /// What the path leads to.
    pub kind: FileKind,
    /// In bytes.
    pub size: u64,
    /// Permission bits.
    pub mode: u32,
    /// The owner.
    pub uid: u32,
    /// The owning group.
    pub gid: u32,
    /// A device node's major number, else zero.
    pub major: u32,
    /// A device node's minor number, else zero.
    pub minor: u32,
}

/// Reads a whole regular file.
pub fn read(path: impl AsRef<str>) -> FileResult<Vec<u8>> {
    imports::read(path.as_ref())
}

/// Reads a whole regular file as text. Bytes that are not UTF-8 become U+FFFD.
pub fn read_text(path: impl AsRef<str>) -> FileResult<String> {
    Ok(String::from_utf8_lossy(&read(path)?).into_owned())
}

/// Lists a folder, sorted by name. A folder on the way to a granted path shows only the entries
/// that lead there.
pub fn list(path: impl AsRef<str>) -> FileResult<Vec<Entry>> {
    imports::list(path.as_ref())
}

/// Describes what the path leads to.
pub fn stat(path: impl AsRef<str>) -> FileResult<Metadata> {
    imports::stat(path.as_ref())
}

/// Whether the path leads to anything.
pub fn exists(path: impl AsRef<str>) -> FileResult<bool> {
    Ok(optional(stat(path))?.is_some())
}

/// The text of a symbolic link.
pub fn read_link(path: impl AsRef<str>) -> FileResult<String> {
    imports::read_link(path.as_ref())
}

/// The absolute path with every symbolic link resolved.
pub fn resolve(path: impl AsRef<str>) -> FileResult<String> {
    imports::resolve(path.as_ref())
}

/// Creates a regular file or replaces its content, in one write as sysfs expects.
pub fn write(path: impl AsRef<str>, content: impl AsRef<[u8]>) -> FileResult<()> {
    imports::write(path.as_ref(), content.as_ref())
}

/// Like [`write()`], but it fails with [`ErrorKind::NotFound`] instead of creating the file. Use it
/// for sysfs, where a missing file means that the device or driver is missing.
pub fn write_existing(path: impl AsRef<str>, content: impl AsRef<[u8]>) -> FileResult<()> {
    imports::write_existing(path.as_ref(), content.as_ref())
}

/// Makes a folder and its missing parents. A folder that exists is a success.
pub fn make_dir(path: impl AsRef<str>) -> FileResult<()> {
    imports::make_dir(path.as_ref())
}

/// Sets the permission bits of a regular file or folder. Set-user-ID and set-group-ID are refused.
pub fn set_mode(path: impl AsRef<str>, mode: u32) -> FileResult<()> {
    imports::set_mode(path.as_ref(), mode)
}

/// Removes a file, a link, or a folder with all in it. A missing path is a success.
pub fn remove(path: impl AsRef<str>) -> FileResult<()> {
    imports::remove(path.as_ref())
}

/// Turns "not found" into `None`, and keeps any other error.
pub fn optional<T>(result: FileResult<T>) -> FileResult<Option<T>> {
    match result {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The paths that match a [pattern](crate::glob), sorted component by component. It fails if the
/// part before the first wildcard is not granted; below that, what cannot be read does not match.
pub fn glob(pattern: impl AsRef<str>) -> FileResult<Vec<String>> {
    let parts = pattern.as_ref().split('/').filter(|part| !part.is_empty());
    let mut paths = vec![String::from("/")];
    let mut below_wildcard = false;
    let mut were_listed = false;
    for part in parts {
        were_listed = glob::is_pattern(part);
        let mut found = Vec::new();
        for folder in &paths {
            if !were_listed {
                found.push(join(folder, part));
                continue;
            }
            let entries = match optional(list(folder)) {
                Err(_) if below_wildcard => None,
                entries => entries?,
            };
            let names = entries.iter().flatten().map(|entry| &entry.name);
            let names = names.filter(|name| glob::matches(part, name));
            found.extend(names.map(|name| join(folder, name)));
        }
        below_wildcard |= were_listed;
        paths = found;
    }
    if below_wildcard {
        paths.retain(|path| were_listed || stat(path).is_ok());
    } else if !exists(&paths[0])? {
        paths.clear();
    }
    Ok(paths)
}

/// Puts one `/` between a folder and a name.
pub fn join(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}

/// The last component of a path.
pub fn file_name(path: &str) -> &str {
    let path = path.trim_end_matches('/');
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// The path without its last component. The root has none.
pub fn parent(path: &str) -> Option<&str> {
    let (parent, _) = path.trim_end_matches('/').rsplit_once('/')?;
    Some(if parent.is_empty() { "/" } else { parent })
}
