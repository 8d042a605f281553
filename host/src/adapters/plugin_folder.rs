//! The folder in which the kubelet and device plugins meet.
//!
//! Unlike the kubelet's other folders, `device-plugins` does not move with its `--root-dir`. Some
//! distributions move it all the same, with a link, a bind mount or a patch.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::os::socket::is_live;

pub(super) const KUBELET_SOCKET: &str = "kubelet.sock";
const UPSTREAM_FOLDER: &str = "/var/lib/kubelet/device-plugins";

/// Where to look for the kubelet's `device-plugins`.
#[derive(Debug, Clone, Default)]
pub enum DevicePluginDir {
    /// Only in the kubelet's folder, so that a stand-in for the kubelet is never mistaken for the real one.
    #[default]
    InKubeletDir,
    /// In the kubelet's folder, and then where an unpatched kubelet has it.
    WhereKubeletListens,
    Given(PathBuf),
}

impl DevicePluginDir {
    /// The folders in order of preference. There is at least one.
    pub fn candidates(&self, kubelet_dir: &Path) -> Vec<PathBuf> {
        let own = kubelet_dir.join("device-plugins");
        match self {
            Self::Given(folder) => vec![folder.clone()],
            Self::WhereKubeletListens if own != Path::new(UPSTREAM_FOLDER) => {
                vec![own, UPSTREAM_FOLDER.into()]
            }
            _ => vec![own],
        }
    }
}

/// The first folder in which a kubelet listens, or else the first. It blocks.
pub(super) fn choose(mut candidates: Vec<PathBuf>) -> Result<PathBuf> {
    if candidates.len() > 1 {
        for folder in &candidates {
            let socket = folder.join(KUBELET_SOCKET);
            if is_live(&socket)
                .or_else(out_of_reach)
                .with_context(|| format!("cannot check {}", socket.display()))?
            {
                return Ok(folder.clone());
            }
        }
    }
    Ok(candidates.swap_remove(0))
}

/// A host that is not root may serve a kubelet of its own beside one whose folder it cannot enter.
pub(super) fn out_of_reach<T: Default>(error: io::Error) -> io::Result<T> {
    match error.kind() {
        io::ErrorKind::PermissionDenied => Ok(T::default()),
        _ => Err(error),
    }
}
