//! Resolves a node path one component at a time, as if the host root were `/`.
//!
//! The kernel never follows a link for us, and each folder is held open. So the file that was
//! checked is the one that is then opened, whatever a container renames meanwhile.

use std::collections::VecDeque;
use std::fs::File;
use std::io;

use cap_std::fs::{Dir, Metadata, MetadataExt};
use rustix::fs::{Mode, OFlags};

use super::FileError;
use crate::guest::capabilities::paths::split_path;
use crate::guest::capabilities::pattern::Pattern;

const MAX_LINKS: usize = 40;
const MAX_DEPTH: usize = 128;

/// Names a file without opening it, where the system can.
#[cfg(target_os = "linux")]
const HANDLE: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const HANDLE: OFlags = OFlags::RDONLY;

/// Where a path leads.
pub struct Place {
    /// The node path, with its links resolved as far as it exists.
    pub path: Vec<String>,
    /// The path as the guest wrote it.
    written: Vec<String>,
    /// The last folder that the walk entered.
    pub folder: Dir,
    /// The names from that folder on. Empty if the path is that folder, or can never be made.
    pub remaining: Vec<String>,
    found: io::Result<Metadata>,
}

enum Step {
    Link(String),
    Folder(Dir, Metadata),
    End(io::Result<Metadata>),
}

/// Decides where a walk may go.
pub trait Guard {
    fn before_lookup(&self, _path: &[String]) -> io::Result<()> {
        Ok(())
    }

    /// Called for each name on the way, with the file if one was found. An error ends the walk.
    fn check(&self, _path: &[String], _found: Option<&Metadata>) -> Result<(), FileError> {
        Ok(())
    }

    /// Whether a `..` in the path as it was written may leave this folder.
    fn may_leave(&self, _path: &[String]) -> bool {
        true
    }
}

/// Whether the error shows that this process can go no further along a path. Any other error, such
/// as a lack of file descriptors, leaves open where the path leads.
pub fn is_dead_end(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound, PermissionDenied};
    matches!(
        error.kind(),
        NotFound | NotADirectory | PermissionDenied | InvalidFilename
    )
}

/// Finds where `path` leads below `root`. With `follow`, a link at its end is resolved too.
pub fn walk(root: &Dir, path: &str, follow: bool, guard: &impl Guard) -> Result<Place, FileError> {
    let written = split_path(path);
    // Each name is paired with whether the guest wrote it, or a link gave it.
    let mut pending: VecDeque<_> = written.iter().map(|name| (name.clone(), true)).collect();
    let mut path = Vec::new();
    let mut folders: Vec<Dir> = Vec::new();
    let mut links = 0;
    let take_last = |mut folders: Vec<Dir>| folders.pop().map_or_else(|| root.try_clone(), Ok);

    while let Some((name, is_written)) = pending.pop_front() {
        if name == ".." {
            if is_written && !guard.may_leave(&path) {
                return Err(FileError::Denied(
                    "it passes through a folder that no grant covers".into(),
                ));
            }
            path.pop();
            folders.pop();
            continue;
        }
        path.push(name.clone());
        let folder = folders.last().unwrap_or(root);
        let step = guard
            .before_lookup(&path)
            .and_then(|()| step(folder, &name, pending.is_empty(), follow));
        let step = match step {
            Err(error) if is_dead_end(&error) => Step::End(Err(error)),
            step => step?,
        };
        match step {
            Step::Link(target) => {
                guard.check(&path, None)?;
                links += 1;
                if links > MAX_LINKS {
                    return Err(FileError::invalid(
                        "it has too many levels of symbolic links",
                    ));
                }

                path.pop();
                if target.starts_with('/') {
                    path.clear();
                    folders.clear();
                }
                for name in split_path(&target).into_iter().rev() {
                    pending.push_front((name, false));
                }
            }
            Step::Folder(folder, found) => {
                guard.check(&path, Some(&found))?;

                folders.push(folder);
            }
            Step::End(found) => {
                let depth = folders.len();
                let can_be_made = pending.iter().all(|(name, _)| name != "..");
                if can_be_made {
                    path.extend(pending.into_iter().map(|(name, _)| name));
                }
                check_depth(&path)?;
                guard.check(&path, found.as_ref().ok())?;
                let remaining = if can_be_made {
                    path[depth..].to_vec()
                } else {
                    Vec::new()
                };
                return Ok(Place {
                    path,
                    written,
                    folder: take_last(folders)?,
                    remaining,
                    found,
                });
            }
        }
        check_depth(&path)?;
    }
    let folder = take_last(folders)?;
    Ok(Place {
        path,
        written,
        found: folder.dir_metadata(),
        folder,
        remaining: Vec::new(),
    })
}

fn check_depth(path: &[String]) -> Result<(), FileError> {
    match path.len() <= MAX_DEPTH {
        true => Ok(()),
        false => Err(FileError::Invalid(format!(
            "it is more than {MAX_DEPTH} folders deep"
        ))),
    }
}

fn step(folder: &Dir, name: &str, is_last: bool, follow: bool) -> io::Result<Step> {
    let found = folder.symlink_metadata(name)?;
    Ok(if found.is_symlink() && (follow || !is_last) {
        Step::Link(link_text(folder, name)?)
    } else if is_last {
        Step::End(Ok(found))
    } else {
        Step::Folder(open_folder(folder, name)?, found)
    })
}

fn link_text(folder: &Dir, name: &str) -> io::Result<String> {
    let text = folder.read_link_contents(name)?.into_os_string();
    text.into_string()
        .map_err(|_| io::Error::other("a symbolic link's text is not UTF-8"))
}

/// Enters a folder, and fails on a link.
pub fn open_folder(parent: &Dir, name: impl rustix::path::Arg) -> io::Result<Dir> {
    open_at(parent, name, HANDLE | OFlags::DIRECTORY).map(Dir::from_std_file)
}

/// Opens one name in a folder, and fails on a link.
pub fn open_at(folder: &Dir, name: impl rustix::path::Arg, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(0o644))?.into())
}

impl Place {
    /// The last component, as `folder` knows it.
    pub fn name(&self) -> &str {
        self.remaining.first().map_or(".", String::as_str)
    }

    /// Whether the path in a grant covers this place, as it was written or as it was resolved.
    pub fn is_named_by(&self, grant: &str) -> bool {
        Pattern::parse(grant)
            .is_ok_and(|grant| grant.covers(&self.path) || grant.covers(&self.written))
    }

    pub fn metadata(&self) -> Result<&Metadata, FileError> {
        self.found.as_ref().map_err(FileError::from)
    }

    /// A handle that names the very file that the walk found, without opening it.
    pub fn handle(&self) -> Result<File, FileError> {
        self.metadata()?;
        self.require_same_file(open_at(&self.folder, self.name(), HANDLE)?)
    }

    pub fn link_text(&self) -> Result<String, FileError> {
        if !self.metadata()?.is_symlink() {
            return Err(FileError::invalid("it is not a symbolic link"));
        }
        Ok(link_text(&self.folder, self.name())?)
    }

    /// Opens the very file that the walk found.
    pub fn open(&self, access: OFlags) -> Result<File, FileError> {
        let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY;
        // Reopening a checked handle never opens a file that was swapped in. That needs /proc.
        #[cfg(target_os = "linux")]
        {
            use std::os::fd::AsRawFd;
            let handle = self.handle()?;
            let by_handle = format!("/proc/self/fd/{}", handle.as_raw_fd());
            match rustix::fs::open(by_handle, flags | OFlags::CLOEXEC, Mode::empty()) {
                Err(rustix::io::Errno::NOENT) => {}
                opened => return Ok(opened.map_err(io::Error::from)?.into()),
            }
        }
        self.require_same_file(open_at(&self.folder, self.name(), flags)?)
    }

    fn require_same_file(&self, file: File) -> Result<File, FileError> {
        let identity = |found: &Metadata| (found.dev(), found.ino(), found.file_type());
        match identity(&Metadata::from_file(&file)?) == identity(self.metadata()?) {
            true => Ok(file),
            false => Err(FileError::Failed(
                "it was replaced while it was being opened".into(),
            )),
        }
    }
}
