//! The host's functions in the SDK's types. `testing::imports` is the native twin.

pub use super::files::write_existing;
pub use super::resume::not_finished;
use super::{convert, wit};
use crate::Claim;
use crate::log::Level;
use crate::node::{Cause, Entry, ErrorKind, FileError, FileKind, FileResult, Metadata};

pub fn log(level: Level, message: &str) {
    let level = match level {
        Level::Debug => wit::log::Level::Debug,
        Level::Info => wit::log::Level::Info,
        Level::Warn => wit::log::Level::Warn,
        Level::Error => wit::log::Level::Error,
    };
    wit::log::log(level, message);
}

pub fn save(state: &str) -> Result<(), String> {
    wit::ledger::save(state)
}

pub fn other_claims() -> Vec<Claim> {
    let others = wit::ledger::other_claims().into_iter();
    others
        .map(|held| convert::claim(held.claim, held.state))
        .collect()
}

pub fn read(path: &str) -> FileResult<Vec<u8>> {
    at(path, wit::node::read(path))
}

pub fn list(path: &str) -> FileResult<Vec<Entry>> {
    let entries = at(path, wit::node::list(path))?.into_iter();
    let entries = entries.map(|entry| Entry {
        name: entry.name,
        kind: file_kind(entry.kind),
    });
    Ok(entries.collect())
}

pub fn stat(path: &str) -> FileResult<Metadata> {
    let found = at(path, wit::node::stat(path))?;
    Ok(Metadata {
        kind: file_kind(found.kind),
        size: found.size,
        mode: found.mode,
        uid: found.uid,
        gid: found.gid,
        major: found.major,
        minor: found.minor,
    })
}

pub fn read_link(path: &str) -> FileResult<String> {
    at(path, wit::node::read_link(path))
}

pub fn resolve(path: &str) -> FileResult<String> {
    at(path, wit::node::resolve(path))
}

pub fn write(path: &str, content: &[u8]) -> FileResult<()> {
    at(path, wit::node::write(path, content))
}

pub fn make_dir(path: &str) -> FileResult<()> {
    at(path, wit::node::make_dir(path))
}

pub fn set_mode(path: &str, mode: u32) -> FileResult<()> {
    at(path, wit::node::set_mode(path, mode))
}

pub fn remove(path: &str) -> FileResult<()> {
    at(path, wit::node::remove(path))
}

pub(super) fn at<T>(path: &str, result: Result<T, wit::node::FileError>) -> FileResult<T> {
    result.map_err(|error| {
        let kind = match error.kind.as_str() {
            "not-found" => ErrorKind::NotFound,
            "denied" => ErrorKind::Denied,
            _ => ErrorKind::Other,
        };
        let cause = match error.kind.as_str() {
            "busy" => Some(Cause::Busy),
            "invalid" => Some(Cause::Invalid),
            "no-device" => Some(Cause::NoDevice),
            _ => None,
        };
        FileError {
            cause,
            ..FileError::new(kind, path, &error.message)
        }
    })
}

fn file_kind(kind: wit::node::FileKind) -> FileKind {
    match kind {
        wit::node::FileKind::File => FileKind::File,
        wit::node::FileKind::Directory => FileKind::Directory,
        wit::node::FileKind::Symlink => FileKind::Symlink,
        wit::node::FileKind::CharDevice => FileKind::CharDevice,
        wit::node::FileKind::BlockDevice => FileKind::BlockDevice,
        wit::node::FileKind::Other => FileKind::Other,
    }
}
