//! The host's functions, played natively. `wasm::imports` is the real twin.

use std::cell::RefCell;
use std::time::Duration;

use super::tree::{File, TREE, Tree};
use crate::Claim;
use crate::log::Level;
use crate::node::{self, Entry, ErrorKind, FileError, FileKind, FileResult, Metadata};
use crate::shared::glob;

thread_local!(pub(super) static CALL: RefCell<Option<Call>> = const { RefCell::new(None) });

/// What the `TestHost` call in progress may do, and what it saved.
#[derive(Default)]
pub(super) struct Call {
    pub readable: Vec<String>,
    pub writable: Vec<String>,
    pub optional_grants: std::collections::BTreeMap<&'static str, Vec<crate::Value>>,
    pub may_change: bool,
    pub is_setup: bool,
    pub may_save: bool,
    pub saved: Option<String>,
    pub other_claims: Vec<Claim>,
    pub began: Duration,
    pub time_limit: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// Also allowed on the way to a granted path.
    Look,
    Read,
    Change,
}

fn is_allowed(resolved: &str, access: Access) -> bool {
    let parts = |path| str::split(path, '/').filter(|part| !part.is_empty());
    CALL.with_borrow(|call| {
        let Some(call) = call else { return true };
        let grants = match access {
            Access::Change => &call.writable,
            _ => &call.readable,
        };
        grants.iter().any(|grant| {
            let grant: Vec<_> = grant.split('/').filter(|part| !part.is_empty()).collect();
            let path: Vec<_> = parts(resolved).collect();
            glob::covers(&grant, &path)
                || access == Access::Look && glob::has_match_below(&grant, &path)
        })
    })
}

type Failure = (ErrorKind, &'static str);

const NOT_FOUND: Failure = (ErrorKind::NotFound, "no such file or folder");

fn other(cause: &'static str) -> Failure {
    (ErrorKind::Other, cause)
}

fn operate<T>(
    path: &str,
    access: Access,
    follow_last: bool,
    operation: impl FnOnce(&mut Tree, &str) -> Result<T, Failure>,
) -> FileResult<T> {
    TREE.with_borrow_mut(|tree| {
        let fail = |(kind, cause): Failure| FileError::new(kind, path, cause);
        let resolved = tree
            .resolve(path, follow_last)
            .map_err(other)
            .map_err(fail)?;
        if !is_allowed(&resolved, access) {
            let verb = if access == Access::Change {
                "change"
            } else {
                "read"
            };
            let cause = format!("no grant lets this call {verb} {resolved}");
            return Err(FileError::new(ErrorKind::Denied, path, &cause));
        }
        operation(tree, &resolved).map_err(fail)
    })
}

fn find<'a>(tree: &'a Tree, path: &str, kind: FileKind) -> Result<&'a File, Failure> {
    match (tree.files.get(path).ok_or(NOT_FOUND)?, kind) {
        (file, _) if file.metadata.kind == kind => Ok(file),
        (_, FileKind::Directory) => Err(other("not a folder")),
        (_, FileKind::Symlink) => Err(other("not a symbolic link")),
        _ => Err(other("not a regular file")),
    }
}

pub fn log(level: Level, message: &str) {
    // The test runner shows this when the test fails.
    eprintln!("{level:?}: {message}");
    TREE.with_borrow_mut(|tree| tree.log.push((level, message.into())));
}

pub fn save(state: &str) -> Result<(), String> {
    CALL.with_borrow_mut(|call| {
        let call = call.as_mut().filter(|call| call.may_save);
        call.ok_or("state can be saved only in prepare and unprepare, under DRA")?
            .saved = Some(state.into());
        Ok(())
    })
}

pub fn other_claims() -> Vec<Claim> {
    CALL.with_borrow(|call| call.as_ref().map(|call| call.other_claims.clone()))
        .unwrap_or_default()
}

pub fn read(path: &str) -> FileResult<Vec<u8>> {
    operate(path, Access::Read, true, |tree, path| {
        Ok(find(tree, path, FileKind::File)?.content.clone())
    })
}

pub fn list(path: &str) -> FileResult<Vec<Entry>> {
    operate(path, Access::Look, true, |tree, folder| {
        find(tree, folder, FileKind::Directory)?;
        let entries = tree
            .files
            .iter()
            .filter(|(path, _)| node::parent(path) == Some(folder))
            .filter(|(path, _)| is_allowed(path, Access::Look))
            .map(|(path, file)| Entry {
                name: node::file_name(path).into(),
                kind: file.metadata.kind,
            });
        Ok(entries.collect())
    })
}

pub fn stat(path: &str) -> FileResult<Metadata> {
    operate(path, Access::Look, true, |tree, path| {
        Ok(tree.files.get(path).ok_or(NOT_FOUND)?.metadata)
    })
}

pub fn read_link(path: &str) -> FileResult<String> {
    operate(path, Access::Read, false, |tree, path| {
        let link = find(tree, path, FileKind::Symlink)?;
        Ok(String::from_utf8_lossy(&link.content).into())
    })
}

pub fn resolve(path: &str) -> FileResult<String> {
    operate(path, Access::Look, true, |tree, path| {
        tree.files.get(path).map(|_| path.into()).ok_or(NOT_FOUND)
    })
}

pub fn write(path: &str, content: &[u8]) -> FileResult<()> {
    let stores = operate(path, Access::Change, true, |tree, path| {
        Ok(match find(tree, path, FileKind::File) {
            Ok(_) => tree.react(|reactions, tree| reactions.write(tree, path, content)),
            Err(_) => Ok(true),
        })
    })?;
    if !stores.map_err(|failure| super::reactions::file_error(path, failure))? {
        return Ok(());
    }
    operate(path, Access::Change, true, |tree, path| {
        find(tree, node::parent(path).unwrap_or("/"), FileKind::Directory)?;
        let mut file = File::new(FileKind::File, content);
        if tree.files.contains_key(path) {
            file.metadata = Metadata {
                size: file.metadata.size,
                ..find(tree, path, FileKind::File)?.metadata
            };
        }
        tree.files.insert(path.into(), file);
        Ok(())
    })
}

pub fn write_existing(path: &str, content: &[u8]) -> FileResult<()> {
    operate(path, Access::Change, true, |tree, path| {
        find(tree, path, FileKind::File).map(drop)
    })?;
    write(path, content)
}

pub fn make_dir(path: &str) -> FileResult<()> {
    operate(path, Access::Change, true, |tree, path| {
        tree.make_dir(path).map_err(other)
    })
}

pub fn set_mode(path: &str, mode: u32) -> FileResult<()> {
    operate(path, Access::Change, true, |tree, path| {
        let file = tree.files.get_mut(path).ok_or(NOT_FOUND)?;
        if file.metadata.kind.is_device() {
            return Err(other("not a regular file or folder"));
        }
        if mode & !0o1777 != 0 {
            return Err(other("set-user-ID and set-group-ID are refused"));
        }
        file.metadata.mode = mode;
        Ok(())
    })
}

pub fn remove(path: &str) -> FileResult<()> {
    operate(path, Access::Change, false, |tree, path| {
        tree.remove(path);
        Ok(())
    })
}
