//! Which services a driver offers to the kubelet, and the names of their sockets.
//!
//! Every name holds an `@`. The kubelet sends a socket's percent-encoded path as the HTTP/2
//! authority, and the `http` crate takes a `%` there only before an `@`, as part of a user name.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::plugin_folder::{self, DevicePluginDir};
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
    pub device_plugin_dir: DevicePluginDir,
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
        let (options, driver) = (self.absolute()?, driver.clone());
        blocking(move || options.check_folders(&driver, api)).await
    }

    fn check_folders(&self, driver: &DriverName, api: Api) -> Result<()> {
        let sockets = match api {
            Api::Dra => {
                ensure!(
                    !(self.args.no_dra_v1 && self.args.no_dra_v1beta1),
                    "--no-dra-v1 with --no-dra-v1beta1 leaves nothing to serve: drop one of them"
                );
                vec![
                    self.service_socket(driver),
                    self.registration_socket(driver),
                ]
            }
            Api::DevicePlugin => vec![self.new_plugin_socket(driver.as_str())?],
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
        let state = self.driver_folder(driver);
        let folders = sockets.iter().filter_map(|socket| socket.parent());
        (folders.chain([state.as_path()])).try_for_each(check_writable)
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

    /// The folders in which the kubelet may have its socket for device plugins.
    pub fn device_plugin_folders(&self) -> Vec<PathBuf> {
        self.args.device_plugin_dir.candidates(&self.kubelet_dir)
    }

    /// A socket for one registration of a device plugin's resource. Newer kubelets refuse a path
    /// to which they are still connected, so each has a name of its own. Its length does not depend
    /// on the resource. It blocks.
    pub(super) fn new_plugin_socket(&self, resource: &str) -> Result<PathBuf> {
        let folder = match self.args.device_plugin_watcher {
            true => self.kubelet_dir.join("plugins_registry"),
            false => plugin_folder::choose(self.device_plugin_folders())?,
        };
        let (stem, serial) = (self.plugin_socket_stem(resource), fastrand::u32(..1 << 24));
        Ok(folder.join(format!("{stem}-{serial:06x}.sock")))
    }

    /// Whether a resource's socket is that of a host with this one's pod UID, or like it with none.
    pub(super) fn names_this_host(&self, resource: &str, socket: &Path) -> bool {
        let name = socket.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(&self.plugin_socket_stem(resource))
    }

    fn plugin_socket_stem(&self, resource: &str) -> String {
        format!("{}{}", hashed_prefix(resource), self.host_tag("main"))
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
                "cannot write to {}, which is in the kubelet's folder (--kubelet-dir)",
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
                    options
                        .new_plugin_socket(&format!("{driver}/{driver}"))
                        .unwrap(),
                ] {
                    assert!(fits(&socket), "{socket:?}");
                    assert!(socket.file_name().unwrap().to_str().unwrap().contains('@'));
                }
            }
        }
    }
}
