//! Where a host runs, and how.

use std::path::{Path, PathBuf, absolute};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::adapters::{EndpointArgs, EndpointOptions};
use crate::agent::Simulated;
use crate::agent::labels::LabelArgs;
use crate::guest::source::Fetcher;
use crate::guest::source::oci::RegistryArgs;
use crate::guest::source::signature::Keys;
use crate::guest::{Sandbox, SandboxOptions};
use crate::links::{self, LinkMover};
use crate::model::{FactSource, Limits, NodeName, PodUid};

/// All that stays fixed while a host runs.
#[derive(Clone)]
pub struct AgentOptions {
    pub node_name: NodeName,
    pub kubelet_dir: PathBuf,
    pub cdi_dir: PathBuf,
    pub host_root: PathBuf,
    pub cache_dir: Option<PathBuf>,
    pub precompiled_dir: Option<PathBuf>,
    /// The binary that compiles modules in a child process.
    pub compiler: Option<PathBuf>,
    /// Credentials and sockets that no guest may reach, beyond the folders above.
    pub protected: Vec<PathBuf>,
    /// Used instead of a sandbox made from the fields above.
    pub sandbox: Option<Arc<Sandbox>>,
    /// The container runtime's socket. Without it, CPUs and links are checked and never applied.
    pub nri_socket: Option<PathBuf>,
    /// That of a `wasdra link-mover`. Without it, this process moves links.
    pub link_socket: Option<PathBuf>,
    pub pod_uid: Option<PodUid>,
    /// Whether a device plugin waits for older hosts of its driver to stop.
    pub device_plugin_standby: bool,
    /// Whether the host is ready only once all of its config has loaded.
    pub strict_readiness: bool,
    pub allow_faults: bool,
    /// Files of public keys. If there are any, a module runs only if one of them has signed it.
    pub verify_keys: Vec<PathBuf>,
    /// Whether the admin socket takes no module, be it a driver or a policy.
    pub no_swap: bool,
    /// Stands in for the kernel's.
    pub boot_id: Option<String>,
    /// Names the config file's drivers in the state folders. With it a driver falls back on its
    /// last good version, and one that was removed while the host was down still gets unprepared.
    pub instance: Option<String>,
    pub release_after: Duration,
    pub endpoint: EndpointArgs,
    pub registry: RegistryArgs,
    pub labels: LabelArgs,
    pub limits: Limits,
    /// Set for a host in a fleet.
    pub simulated: Option<Simulated>,
}

impl AgentOptions {
    /// The defaults, with everything that the host writes inside `folder`.
    pub fn in_folder(folder: &Path, node_name: NodeName) -> Self {
        Self {
            node_name,
            kubelet_dir: folder.join("kubelet"),
            cdi_dir: folder.join("cdi"),
            host_root: "/".into(),
            cache_dir: None,
            precompiled_dir: None,
            compiler: None,
            protected: Vec::new(),
            sandbox: None,
            nri_socket: None,
            link_socket: None,
            pod_uid: None,
            device_plugin_standby: false,
            strict_readiness: false,
            allow_faults: false,
            verify_keys: Vec::new(),
            no_swap: false,
            boot_id: None,
            instance: None,
            release_after: Duration::from_secs(600),
            endpoint: EndpointArgs::default(),
            registry: RegistryArgs::default(),
            labels: LabelArgs::default(),
            limits: Limits::default(),
            simulated: None,
        }
    }

    pub fn sandbox(&self, facts: Arc<dyn FactSource>) -> Result<Arc<Sandbox>> {
        if let Some(sandbox) = &self.sandbox {
            return Ok(sandbox.clone());
        }
        // The kubelet's folder holds every pod's secrets, and a runtime reads both CDI folders.
        let always = [
            "/etc/cdi",
            "/run/cdi",
            "/var/run/cdi",
            "/run/secrets",
            "/var/run/secrets",
        ]
        .map(PathBuf::from);
        let keys: Vec<_> = self.verify_keys.iter().flat_map(absolute).collect();
        let own = [&self.kubelet_dir, &self.cdi_dir]
            .into_iter()
            .chain(&self.cache_dir)
            .chain(&self.precompiled_dir)
            .chain(&self.nri_socket)
            .chain(&self.link_socket);
        let loans = self.link_socket.as_deref().map(links::loans_beside);
        let link_mover = self.nri_socket.as_ref().map(|_| match &self.link_socket {
            Some(socket) => LinkMover::at(socket.clone()),
            None => LinkMover::here(self.kubelet_dir.join("plugins/wasdra.links")),
        });
        Sandbox::new(SandboxOptions {
            host_root: self.host_root.clone(),
            cache_dir: self.cache_dir.clone(),
            precompiled_dir: self.precompiled_dir.clone(),
            compiler: self.compiler.clone(),
            protected: own
                .chain(&self.protected)
                .chain(&keys)
                .chain([&self.labels.nfd_dir])
                .chain(&loans)
                .chain(&always)
                .cloned()
                .chain(self.endpoint().device_plugin_folders())
                .collect(),
            may_reach_helpers: true,
            facts,
            link_mover: link_mover.map(Arc::new),
            limits: self.limits,
        })
    }

    /// It blocks.
    pub(super) fn fetcher(&self) -> Result<Fetcher> {
        Ok(Fetcher {
            limits: self.limits,
            cache_dir: self.cache_dir.clone(),
            registry: self.registry.clone(),
            keys: Keys::read(&self.verify_keys)?,
        })
    }

    pub(super) fn endpoint(&self) -> EndpointOptions {
        EndpointOptions {
            kubelet_dir: self.kubelet_dir.clone(),
            pod_uid: self.pod_uid.clone(),
            args: self.endpoint.clone(),
            direct: (self.simulated.as_ref()).map(|simulated| simulated.health_changed.clone()),
        }
    }
}
