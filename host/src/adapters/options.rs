//! Which services a driver offers to the kubelet, and the names of their sockets.
//!
//! Every name holds an `@`. The kubelet sends a socket's percent-encoded path as the HTTP/2
//! authority, and the `http` crate takes a `%` there only before an `@`, as part of a user name.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::model::{Api, Digest, DriverName, PodUid};
use crate::os::folder::DeletedMount;
use crate::os::sync::blocking;

/// What `sockaddr_un` holds, less the terminator.
const MAX_SOCKET_PATH_BYTES: usize = if cfg!(target_os = "linux") { 107 } else { 103 };
/// As many as fit beside the longest driver name under `/var/lib/kubelet`.
const HOST_TAG_DIGITS: usize = 8;

/// The options that shape what the kubelet sees.
#[derive(Debug, Clone, Default)]
pub struct EndpointArgs {
    /// Do not serve DRA gRPC v1.
    pub no_dra_v1: bool,
    /// Do not serve DRA gRPC v1beta1, which kubelets before 1.34 need.
    pub no_dra_v1beta1: bool,
    /// Do not serve DRA health v1.
    pub no_health_v1: bool,
    /// Do not serve DRA health v1alpha1, which kubelets before 1.37 use.
    pub no_health_v1alpha1: bool,
    /// File name of the DRA registration socket in plugins_registry. It needs an '@', so a name
    /// such as x.sock becomes x@reg.sock. The default is <driver>@reg.sock.
    pub registration_socket: Option<String>,
    /// Register device plugins through the kubelet's plugin watcher instead of its kubelet.sock.
    pub device_plugin_watcher: bool,
}

/// Where and how a driver meets the kubelet.
#[derive(Debug, Clone)]
pub struct EndpointOptions {
    pub kubelet_dir: PathBuf,
    /// Gives this host sockets of its own, so that two can serve one driver.
    pub pod_uid: Option<PodUid>,
    pub args: EndpointArgs,
    /// Set for a simulated kubelet, which needs no sockets. It hears here of changes in health.
    pub direct: Option<tokio::sync::watch::Sender<()>>,
}

impl EndpointOptions {
    /// Checks that a simulated kubelet can serve the API.
    pub fn check_direct(api: Api) -> Result<()> {
        ensure!(
            api == Api::Dra,
            "a fleet's kubelet speaks only DRA; run the driver with the dra API"
        );
        Ok(())
    }

    /// Checks that the sockets' paths fit and that their folders can be written. It makes the
    /// folders, but binds nothing.
    pub async fn check(&self, driver: &DriverName, api: Api) -> Result<()> {
        if self.direct.is_some() {
            return Self::check_direct(api);
        }
        let options = self.absolute()?;
        let sockets = match api {
            Api::Dra => {
                ensure!(
                    !(self.args.no_dra_v1 && self.args.no_dra_v1beta1),
                    "--no-dra-v1 with --no-dra-v1beta1 leaves nothing to serve: drop one of them"
                );
                vec![
                    options.service_socket(driver),
                    options.registration_socket(driver),
                ]
            }
            Api::DevicePlugin => vec![options.plugin_socket(driver.as_str())],
        };
        for socket in &sockets {
            ensure!(
                fits(socket),
                "the socket path {} has {} bytes, but only {MAX_SOCKET_PATH_BYTES} fit: \
                 use a shorter --kubelet-dir or name",
                socket.display(),
                socket.as_os_str().len()
            );
        }
        let state = options.driver_folder(driver);
        blocking(move || {
            let folders = sockets.iter().filter_map(|socket| socket.parent());
            folders
                .chain([state.as_path()])
                .try_for_each(check_writable)
        })
        .await
    }

    /// These options with an absolute folder, since the kubelet is told paths.
    pub(super) fn absolute(&self) -> Result<Self> {
        Ok(Self {
            kubelet_dir: std::path::absolute(&self.kubelet_dir).context("bad --kubelet-dir")?,
            ..self.clone()
        })
    }

    pub(super) fn driver_folder(&self, driver: &DriverName) -> PathBuf {
        self.kubelet_dir.join("plugins").join(driver.as_str())
    }

    pub(super) fn service_socket(&self, driver: &DriverName) -> PathBuf {
        let name = format!("dra@{}.sock", self.host_tag("main"));
        self.driver_folder(driver).join(name)
    }

    pub(super) fn registration_socket(&self, driver: &DriverName) -> PathBuf {
        let registry = self.kubelet_dir.join("plugins_registry");
        if let Some(name) = &self.args.registration_socket {
            return registry.join(name);
        }
        let [plain, hashed] = registration_prefixes(driver)
            .map(|prefix| registry.join(format!("{prefix}{}.sock", self.host_tag("reg"))));
        if fits(&plain) { plain } else { hashed }
    }

    /// The socket of one device plugin resource. Its length does not depend on the name.
    pub(super) fn plugin_socket(&self, resource: &str) -> PathBuf {
        let folder = match self.args.device_plugin_watcher {
            true => "plugins_registry",
            false => "device-plugins",
        };
        let name = format!("{}{}.sock", hashed_prefix(resource), self.host_tag("main"));
        self.kubelet_dir.join(folder).join(name)
    }

    fn host_tag(&self, when_alone: &str) -> String {
        match &self.pod_uid {
            Some(uid) => Digest::of(uid.as_str()).as_str()[..HOST_TAG_DIGITS].to_owned(),
            None => when_alone.to_owned(),
        }
    }
}

/// How the registration sockets of all of a driver's hosts begin.
pub(super) fn registration_prefixes(driver: &DriverName) -> [String; 2] {
    [format!("{driver}@"), hashed_prefix(driver.as_str())]
}

pub(super) fn hashed_prefix(name: &str) -> String {
    format!("wasdra-{}@", Digest::of(name).short())
}

fn fits(socket: &Path) -> bool {
    socket.as_os_str().len() <= MAX_SOCKET_PATH_BYTES
}

fn check_writable(folder: &Path) -> Result<()> {
    use rustix::fs::{Access, access};
    fs::create_dir_all(folder)
        .and_then(|()| Ok(access(folder, Access::WRITE_OK | Access::EXEC_OK)?))
        .map_err(|error| DeletedMount::explain(error, folder))
        .with_context(|| {
            format!(
                "cannot write to {} (run as root, or name another --kubelet-dir)",
                folder.display()
            )
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn every_driver_name_fits_under_the_default_folder() {
        for pod_uid in [None, "0b9f1c1e-6a52-4d0c-9f55-3c1f4a7e2d10".parse().ok()] {
            let options = EndpointOptions {
                direct: None,
                kubelet_dir: "/var/lib/kubelet".into(),
                pod_uid,
                args: EndpointArgs::default(),
            };
            for length in 1..=63 {
                let driver = "a".repeat(length).parse().unwrap();
                for socket in [
                    options.service_socket(&driver),
                    options.registration_socket(&driver),
                    options.plugin_socket(&format!("{driver}/{driver}")),
                ] {
                    assert!(fits(&socket), "{socket:?}");
                    assert!(socket.file_name().unwrap().to_str().unwrap().contains('@'));
                }
            }
        }
    }
}
