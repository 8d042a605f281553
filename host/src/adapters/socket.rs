//! gRPC servers on socket files that other processes may delete, replace or leave behind.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinHandle;
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;

/// Tells a file from a later one at the same path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileId {
    inode: (u64, u64),
    /// An inode number is used again once its file is gone.
    modified: (i64, i64),
}

impl FileId {
    /// Of the socket at `path`, if there is one.
    pub fn of_socket(path: &Path) -> Option<Self> {
        let file = fs::symlink_metadata(path).ok()?;
        file.file_type().is_socket().then(|| Self {
            inode: (file.dev(), file.ino()),
            modified: (file.mtime(), file.mtime_nsec()),
        })
    }
}

/// A running server. Dropping it removes the socket and lets the calls in flight finish.
pub struct Server {
    path: PathBuf,
    file: FileId,
    closing: CancellationToken,
    task: Option<JoinHandle<()>>,
}

impl Server {
    /// Binds `path`, replacing a stale file but never a live socket, and serves on one of `tasks`.
    ///
    /// `closing` is cancelled when the server is dropped, so that streams can end with it.
    pub async fn start(
        path: &Path,
        routes: Routes,
        closing: CancellationToken,
        tasks: &TaskTracker,
    ) -> Result<Self> {
        if is_live(path).await {
            bail!(
                "another host already serves {}: stop it, or give each host its own --pod-uid \
                 (and --registration-socket, if that is set)",
                path.display()
            );
        }
        // A kubelet that is starting empties `device-plugins`, hidden names included.
        let (listener, file) = bind(path)
            .or_else(|_| bind(path))
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        let incoming = UnixListenerStream::new(listener).then(|connection| async {
            if connection.is_err() {
                // Out of file descriptors, most likely. Trying again at once would spin.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            connection
        });
        let serving = tonic::transport::Server::builder()
            .add_routes(routes)
            .serve_with_incoming_shutdown(incoming, closing.clone().cancelled_owned());
        let task = tasks.spawn(async {
            if let Err(error) = serving.await {
                tracing::error!(%error, "a gRPC server stopped");
            }
        });
        Ok(Self {
            path: path.to_owned(),
            file,
            closing,
            task: Some(task),
        })
    }

    /// Whether the path still leads to this server.
    pub fn is_reachable(&self) -> bool {
        // The listener keeps its inode in use, and a `touch` must not count as a new file.
        FileId::of_socket(&self.path).is_some_and(|file| file.inode == self.file.inode)
    }

    /// Closes the server, and waits up to `patience` for its clients to leave.
    pub async fn close(mut self, patience: Duration) {
        let task = self.task.take();
        drop(self);
        if let Some(task) = task {
            tokio::time::timeout(patience, task).await.ok();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.is_reachable() {
            fs::remove_file(&self.path).ok();
        }
        self.closing.cancel();
    }
}

/// A socket that is bound but not yet listening looks dead, and another host would remove it.
/// So it is made under a hidden name, which neither hosts nor the kubelet's watcher look at.
fn bind(path: &Path) -> io::Result<(UnixListener, FileId)> {
    let folder = path.parent().unwrap_or(path);
    let mut hidden = tempfile::Builder::new();
    hidden.prefix(".").rand_bytes(6);
    let staged = hidden.make_in(folder, |path| UnixListener::bind(path))?;
    // Whoever can connect can unprepare a running pod's claims.
    fs::set_permissions(staged.path(), fs::Permissions::from_mode(0o600))?;
    let file = FileId::of_socket(staged.path()).ok_or(ErrorKind::NotFound)?;
    // Only a removal makes the kubelet forget what a stale socket had registered.
    fs::remove_file(path).ok();
    Ok((staged.persist(path)?, file))
}

/// Whether a process may be listening at `path`. In doubt it is, so that its socket stays.
pub async fn is_live(path: &Path) -> bool {
    FileId::of_socket(path).is_some()
        && !UnixStream::connect(path).await.is_err_and(|error| {
            matches!(
                error.kind(),
                ErrorKind::ConnectionRefused | ErrorKind::NotFound
            )
        })
}

/// The sockets directly in `folder`, in order of name.
pub fn sockets_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut sockets: Vec<_> = entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket()))
        .map(|entry| entry.path())
        .collect();
    sockets.sort();
    sockets
}

/// Looks at the sockets beside `own` whose names begin with one of `prefixes`. Removes those that
/// dead hosts left, and gives the rest.
pub async fn sweep_beside(own: &Path, prefixes: &[String]) -> Vec<PathBuf> {
    let mut live = Vec::new();
    for socket in sockets_in(own.parent().unwrap_or(own)) {
        let name = socket.file_name().unwrap_or_default().to_string_lossy();
        if socket == own || !prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            continue;
        }
        let probed = FileId::of_socket(&socket);
        if is_live(&socket).await {
            live.push(socket);
        } else if FileId::of_socket(&socket) == probed && fs::remove_file(&socket).is_ok() {
            tracing::info!(socket = %socket.display(), "removed the socket of a dead host");
        }
    }
    live
}
