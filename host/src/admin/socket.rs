//! The socket's file: private from its first moment, and never taken from a live host.

use std::fs::{self, DirBuilder, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use tokio::net::{UnixListener, UnixSocket, UnixStream};

const BACKLOG: u32 = 128;

/// Removes the file when dropped, unless another has taken its place.
pub(super) struct SocketFile {
    path: PathBuf,
    identity: (u64, u64),
}

pub(super) async fn listen(path: &Path) -> Result<(UnixListener, SocketFile)> {
    if let Some(folder) = path.parent() {
        (DirBuilder::new().recursive(true).mode(0o700)).create(folder)?;
    }
    remove_if_stale(path).await?;
    let socket = UnixSocket::new_stream()?;
    // Linux makes the file with the socket's own mode.
    #[cfg(target_os = "linux")]
    rustix::fs::fchmod(&socket, rustix::fs::Mode::from_raw_mode(0o600))?;
    socket.bind(path)?;
    let file = SocketFile {
        path: path.to_owned(),
        identity: identity(path)?,
    };
    // Elsewhere this is in time too, since nobody can connect before `listen`.
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok((socket.listen(BACKLOG)?, file))
}

async fn remove_if_stale(path: &Path) -> Result<()> {
    let found = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        found => found?,
    };
    ensure!(
        found.file_type().is_socket(),
        "another kind of file is there"
    );
    match UnixStream::connect(path).await {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(fs::remove_file(path)?),
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error.into()),
        _ => bail!("another host is listening on it"),
    }
}

fn identity(path: &Path) -> std::io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if identity(&self.path).is_ok_and(|found| found == self.identity) {
            fs::remove_file(&self.path).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn refusal(path: &Path) -> String {
        listen(path).await.err().unwrap().to_string()
    }

    #[tokio::test]
    async fn only_a_stale_socket_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("admin.sock");
        fs::write(&path, "notes").unwrap();
        assert!(refusal(&path).await.contains("another kind of file"));
        fs::remove_file(&path).unwrap();

        // Bound but not listening, as is the file of a host that was killed.
        UnixSocket::new_stream().unwrap().bind(&path).unwrap();
        let live = listen(&path).await.unwrap();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
        assert!(refusal(&path).await.contains("another host"));
        assert!(UnixStream::connect(&path).await.is_ok());
        drop(live);
        assert!(!path.exists());
    }

    #[tokio::test]
    async fn a_stopping_host_leaves_its_successors_socket() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/admin.sock");
        let old = listen(&path).await.unwrap();
        fs::remove_file(&path).unwrap();
        let _new = listen(&path).await.unwrap();
        drop(old);
        assert!(path.exists());
    }
}
