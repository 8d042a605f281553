//! Unix sockets whose files other processes may delete, replace or leave behind.
//!
//! Binding and connecting resolve a path, which can hang on a dead mount. So the plain functions
//! here belong on a blocking thread, and the async ones move to such a thread by themselves.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::stream::{self, BoxStream, StreamExt};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{UnixListener, UnixStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::folder::{DeletedMount, Folder, absent_as_none};
use super::sync::blocking;

const BACKLOG: i32 = 1024;
/// Whoever can connect can unprepare a running pod's claims.
const SOCKET_MODE: u32 = 0o600;
/// Accepting fails at once, again and again, while the process is out of descriptors.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(250);

/// Tells a socket file from a later one at the same path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileId {
    inode: (u64, u64),
    /// An inode number is used again once its file is gone.
    modified: (i64, i64),
}

impl FileId {
    /// The ID of the socket at `path`, or `None` if nothing or another kind of file is there.
    pub fn of_socket(path: &Path) -> io::Result<Option<Self>> {
        let file = absent_as_none(fs::symlink_metadata(path))?;
        let socket = file.filter(|file| file.file_type().is_socket());
        Ok(socket.map(|file| Self {
            inode: (file.dev(), file.ino()),
            modified: (file.mtime(), file.mtime_nsec()),
        }))
    }
}

/// The error of [`Listener::bind`] when a process listens at the path already.
#[derive(Debug, thiserror::Error)]
#[error("another wasdra process is listening on it")]
pub struct InUse;

/// A listening socket. Its file goes when it is closed or dropped, unless another has replaced it.
pub struct Listener {
    socket: Arc<UnixListener>,
    path: PathBuf,
    file: FileId,
    is_closed: bool,
}

impl Listener {
    /// Listens at `path`, which only the host's user can then connect to. It makes missing folders
    /// with `folder_mode`, and replaces any file but a live socket.
    pub async fn bind(path: &Path, folder_mode: u32) -> Result<Self> {
        let path = path.to_owned();
        blocking(move || {
            // A kubelet that is starting empties `device-plugins`, hidden names included, and
            // another host may be binding too. The second attempt sees how that ended.
            let attempt = || Self::try_bind(&path, folder_mode);
            match attempt().or_else(|_| attempt()) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => Err(InUse.into()),
                bound => bound.map_err(|error| DeletedMount::explain(error, &path)),
            }
        })
        .await
    }

    fn try_bind(path: &Path, folder_mode: u32) -> io::Result<Self> {
        // The rename below would accept a path that is too long for clients to connect to.
        SockAddr::unix(path)?;
        let folder = path.parent().unwrap_or(path);
        (DirBuilder::new().recursive(true).mode(folder_mode)).create(folder)?;
        // Only a removal makes the kubelet forget what a stale socket had registered.
        if remove_unless_live(path)? {
            return Err(ErrorKind::AddrInUse.into());
        }
        // A socket that is bound but not yet listening looks dead, and another host would remove
        // it. So it is made under a hidden name, which neither hosts nor the kubelet look at.
        let socket = new_socket()?;
        let staged = (tempfile::Builder::new().prefix(".").rand_bytes(6))
            .make_in(folder, |hidden| socket.bind(&SockAddr::unix(hidden)?))?;
        // Nobody can connect before `listen`, so the mode is set in time.
        fs::set_permissions(staged.path(), Permissions::from_mode(SOCKET_MODE))?;
        socket.listen(BACKLOG)?;
        let socket = Arc::new(UnixListener::from_std(socket.into())?);
        let file = FileId::of_socket(staged.path())?.ok_or(ErrorKind::NotFound)?;
        staged.persist_noclobber(path)?;
        Ok(Self {
            socket,
            path: path.to_owned(),
            file,
            is_closed: false,
        })
    }

    /// The clients as they connect. The stream never ends.
    pub fn incoming(&self) -> BoxStream<'static, UnixStream> {
        let accept = |(socket, path): (Arc<UnixListener>, PathBuf)| async move {
            loop {
                match socket.accept().await {
                    Ok((stream, _)) => return Some((stream, (socket, path))),
                    Err(error) => tracing::warn!("cannot accept on {}: {error}", path.display()),
                }
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
        };
        stream::unfold((self.socket.clone(), self.path.clone()), accept).boxed()
    }

    /// Whether the path still leads to this socket.
    pub async fn is_reachable(&self) -> Result<bool> {
        let (path, file) = (self.path.clone(), self.file);
        blocking(move || Ok(leads_to(&path, file)?))
            .await
            .with_context(|| format!("cannot look at {}", self.path.display()))
    }

    /// Returns once the file is gone.
    pub async fn close(mut self) {
        spawn_blocking(self.removal()).await.ok();
    }

    fn removal(&mut self) -> impl FnOnce() + use<> {
        self.is_closed = true;
        let removal = RemoveOnDrop {
            path: self.path.clone(),
            file: self.file,
            _socket: self.socket.clone(),
        };
        // A runtime that is shutting down drops queued work without running it.
        move || drop(removal)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        match Handle::try_current() {
            _ if self.is_closed => {}
            Ok(runtime) => drop(runtime.spawn_blocking(self.removal())),
            Err(_) => self.removal()(),
        }
    }
}

struct RemoveOnDrop {
    path: PathBuf,
    file: FileId,
    /// While the socket is open, no other file can have its inode number.
    _socket: Arc<UnixListener>,
}

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        let remove = || match leads_to(&self.path, self.file)? {
            true => fs::remove_file(&self.path),
            false => Ok(()),
        };
        if let Err(error) = absent_as_none(remove()) {
            tracing::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}

/// Compares only inodes, so that a `touch` does not count as a new file.
fn leads_to(path: &Path, own: FileId) -> io::Result<bool> {
    Ok(FileId::of_socket(path)?.is_some_and(|found| found.inode == own.inode))
}

/// Connects to the socket at `path`.
pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    // Callers give up on a dead mount and try again, but each attempt keeps its thread.
    static THREADS: Semaphore = Semaphore::const_new(16);
    let (path, thread) = (path.to_owned(), THREADS.acquire().await);
    let socket = spawn_blocking(move || {
        let _thread = thread;
        connect_now(&path)
    });
    UnixStream::from_std(socket.await??.into())
}

fn connect_now(path: &Path) -> io::Result<Socket> {
    let socket = new_socket()?;
    socket.connect(&SockAddr::unix(path)?)?;
    Ok(socket)
}

fn new_socket() -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Whether `path` is itself a socket, not a link to one, and a process listens on it.
///
/// Only a refusal shows that nobody listens. Any other failure, such as having no descriptor left
/// to connect with, is an error.
pub fn is_live(path: &Path) -> io::Result<bool> {
    if FileId::of_socket(path)?.is_none() {
        return Ok(false);
    }
    match connect_now(path) {
        Ok(_) => Ok(true),
        Err(error) => match error.kind() {
            // The listener's queue is full.
            ErrorKind::WouldBlock => Ok(true),
            ErrorKind::ConnectionRefused | ErrorKind::NotFound => Ok(false),
            _ => Err(error),
        },
    }
}

/// Removes the file at `path` unless it is a live socket. Returns whether it is one.
fn remove_unless_live(path: &Path) -> io::Result<bool> {
    if absent_as_none(fs::symlink_metadata(path))?.is_none() {
        return Ok(false);
    }
    let probed = FileId::of_socket(path)?;
    if is_live(path)? {
        return Ok(true);
    }
    // Another host may have put its own socket there during the probe.
    if FileId::of_socket(path)? != probed {
        return is_live(path);
    }
    if absent_as_none(fs::remove_file(path))?.is_some() {
        tracing::info!(socket = %path.display(), "removed the socket of a wasdra process that has ended");
    }
    Ok(false)
}

/// Looks at the sockets beside `own` whose names begin with one of `prefixes`. Removes those that
/// dead hosts left, and returns the others in order of name.
pub fn sweep_beside(own: &Path, prefixes: &[String]) -> Result<Vec<PathBuf>> {
    let mut names = Folder::private(own.parent().unwrap_or(own)).names()?;
    names.retain(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)));
    names.sort();
    let mut sockets: Vec<_> = names.iter().map(|name| own.with_file_name(name)).collect();
    sockets.retain(|path| {
        let is_peer = || Ok(FileId::of_socket(path)?.is_some() && remove_unless_live(path)?);
        path != own
            && is_peer().unwrap_or_else(|error: io::Error| {
                let path = path.display();
                tracing::warn!("cannot check {path}, so it counts as in use: {error}");
                true
            })
    });
    Ok(sockets)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Leaves a socket that is bound but not listening, like that of a host that was killed.
    fn leave_stale(path: &Path) {
        let address = SockAddr::unix(path).unwrap();
        new_socket().unwrap().bind(&address).unwrap();
    }

    #[tokio::test]
    async fn a_stale_socket_is_replaced_and_a_live_one_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.sock");
        leave_stale(&path);
        let live = Listener::bind(&path, 0o700).await.unwrap();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, SOCKET_MODE);

        let refusal = Listener::bind(&path, 0o700).await.err().unwrap();
        assert!(refusal.is::<InUse>(), "{refusal}");
        connect(&path).await.unwrap();
        live.close().await;
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn closing_leaves_a_successors_socket() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/a.sock");
        let old = Listener::bind(&path, 0o700).await.unwrap();
        fs::remove_file(&path).unwrap();
        let new = Listener::bind(&path, 0o700).await.unwrap();
        assert!(!old.is_reachable().await.unwrap());
        old.close().await;
        assert!(new.is_reachable().await.unwrap());
    }

    #[tokio::test]
    async fn only_a_refused_connection_shows_that_a_socket_is_dead() {
        let folder = tempfile::tempdir().unwrap();
        let [own, dead, unclear] = ["a@1", "a@2", "a@3"].map(|name| folder.path().join(name));
        leave_stale(&dead);
        // Connecting to a datagram socket fails, but not with a refusal.
        let _datagrams = std::os::unix::net::UnixDatagram::bind(&unclear).unwrap();

        assert!(is_live(&unclear).is_err());
        assert!(Listener::bind(&unclear, 0o700).await.is_err());
        assert_eq!(sweep_beside(&own, &["a@".into()]).unwrap(), [&*unclear]);
        assert!(unclear.exists() && !dead.exists());
    }

    #[test]
    fn a_folder_that_cannot_be_listed_is_not_empty() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let error = sweep_beside(&file.path().join("a@1"), &["a@".into()]).unwrap_err();
        assert!(error.to_string().contains("cannot list"), "{error}");
    }
}
