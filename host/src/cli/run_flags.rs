//! The flags of `run` and `publish`, and the config and options that they stand for.

use std::path::{Path, PathBuf, absolute};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::BoolishValueParser;

use super::flags::{
    EndpointFlags, GuestFlags, KeyFlags, LabelFlags, RegistryFlags, TopologyFlags, read_settings,
};
use super::limits::LimitArgs;
use crate::agent::AgentOptions;
use crate::agent::config::{Config, ConfigCopy, PolicyEntry};
use crate::guest::source::ModuleRef;
use crate::model::{Limits, NodeName, PodUid, parse_time};
use crate::os::sync::blocking;

/// What both commands take.
#[derive(clap::Args)]
pub struct HostArgs {
    /// The driver: builtin:NAME, a path, or oci://REFERENCE
    #[arg(long, env = "WASDRA_MODULE")]
    pub module: Option<ModuleRef>,

    #[command(flatten)]
    pub guest: GuestFlags,

    /// Several drivers and a policy, as YAML or JSON; reloaded when it changes
    #[arg(long, env = "WASDRA_CONFIG", value_name = "FILE",
          conflicts_with_all = ["module", "driver_name", "settings", "settings_json", "grants",
                                "partial_grants", "device_metadata", "api", "sha256"])]
    pub config: Option<PathBuf>,

    /// Keep a copy of the last valid config here, and use it while the file is missing
    #[arg(
        long,
        env = "WASDRA_CONFIG_COPY",
        value_name = "FILE",
        requires = "config",
        conflicts_with = "module"
    )]
    pub config_copy: Option<PathBuf>,

    /// Fail /readyz until all of the config has loaded, even if last good versions run
    #[arg(long, env = "WASDRA_STRICT_READINESS", value_parser = BoolishValueParser::new())]
    pub strict_readiness: bool,

    /// How to reach the API server [default: $KUBECONFIG, else the pod's own account]
    #[arg(long, env = "WASDRA_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Where the node's own / is, for guests
    #[arg(
        long,
        env = "WASDRA_HOST_ROOT",
        value_name = "DIR",
        default_value = "/"
    )]
    pub host_root: PathBuf,

    /// Keeps compiled and pulled modules [default for `run`: KUBELET_DIR/plugins/wasdra.cache]
    #[arg(long, env = "WASDRA_CACHE_DIR", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,

    /// Modules compiled by `wasdra precompile`; only read
    #[arg(long, env = "WASDRA_PRECOMPILED_DIR", value_name = "DIR")]
    pub precompiled_dir: Option<PathBuf>,

    /// Serve /healthz, /readyz and /metrics here, such as :8080
    #[arg(long, env = "WASDRA_LISTEN", value_name = "ADDR")]
    pub listen: Option<String>,

    /// Refuse `wasdra swap` and `wasdra policy load`
    #[arg(long, env = "WASDRA_NO_SWAP", value_parser = BoolishValueParser::new())]
    pub no_swap: bool,

    #[command(flatten)]
    pub keys: KeyFlags,

    #[command(flatten)]
    pub registry: RegistryFlags,

    #[command(flatten)]
    pub limits: LimitArgs,
}

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub host: HostArgs,

    #[command(flatten)]
    pub node: NodeArgs,

    #[command(flatten)]
    pub faults: FaultArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Node")]
pub struct NodeArgs {
    /// This node's name in Kubernetes; WASDRA_NODE_NAME gives it too
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    pub node_name: Option<NodeName>,

    /// The kubelet's root folder, at the same path as the kubelet sees it
    #[arg(
        long,
        env = "WASDRA_KUBELET_DIR",
        value_name = "DIR",
        default_value = "/var/lib/kubelet"
    )]
    pub kubelet_dir: PathBuf,

    /// Where the container runtime reads CDI files
    #[arg(
        long,
        env = "WASDRA_CDI_DIR",
        value_name = "DIR",
        default_value = "/var/run/cdi"
    )]
    pub cdi_dir: PathBuf,

    /// The container runtime's NRI socket, used only for drivers with CPUs or network links
    #[arg(long, env = "WASDRA_NRI_SOCKET", value_name = "PATH", default_value = crate::adapters::nri::DEFAULT_SOCKET)]
    pub nri_socket: PathBuf,

    /// Have the `wasdra link-mover` at this socket move network links [default: move them in this process]
    #[arg(long, env = "WASDRA_LINK_SOCKET", value_name = "PATH")]
    pub link_socket: Option<PathBuf>,

    /// The socket that `status` and the other commands talk to
    #[arg(long, env = "WASDRA_ADMIN_SOCKET", value_name = "PATH", default_value = crate::admin::DEFAULT_SOCKET)]
    pub admin_socket: PathBuf,

    /// This pod's UID, which lets two wasdra pods serve one driver during a rolling update
    #[arg(long, env = "WASDRA_POD_UID", value_name = "UID")]
    pub pod_uid: Option<PodUid>,

    /// Register no device plugin until every older wasdra process for its driver has stopped
    #[arg(long, env = "WASDRA_DEVICE_PLUGIN_STANDBY", value_parser = BoolishValueParser::new())]
    pub device_plugin_standby: bool,

    /// Tells this process's config apart from others on the node [default: the config's path]
    #[arg(long, env = "WASDRA_INSTANCE", value_name = "NAME")]
    pub instance: Option<String>,

    /// How long a claim must be gone, and its pods too, before it is released without the kubelet
    #[arg(long, env = "WASDRA_RELEASE_AFTER", value_name = "TIME", default_value = "10m", value_parser = parse_time)]
    pub release_after: Duration,

    /// Do not send problems and changes to the API server as Events
    #[arg(long, env = "WASDRA_NO_EVENTS", value_parser = BoolishValueParser::new())]
    pub no_events: bool,

    #[command(flatten)]
    pub endpoint: EndpointFlags,

    #[command(flatten)]
    pub labels: LabelFlags,

    #[command(flatten)]
    pub topology: TopologyFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Faults")]
pub struct FaultArgs {
    /// Let `wasdra fault` and `wasdra policy` inject faults
    #[arg(long, env = "WASDRA_ALLOW_FAULTS", value_parser = BoolishValueParser::new())]
    pub allow_faults: bool,

    /// A fault policy to start with, unless the config names one; implies --allow-faults
    #[arg(long, env = "WASDRA_POLICY", value_name = "MODULE")]
    pub policy: Option<ModuleRef>,

    /// The policy's settings, as YAML or JSON
    #[arg(
        long,
        env = "WASDRA_POLICY_SETTINGS",
        value_name = "FILE",
        requires = "policy"
    )]
    pub policy_settings: Option<PathBuf>,

    /// The policy's settings themselves, instead of a file
    #[arg(
        long,
        env = "WASDRA_POLICY_SETTINGS_JSON",
        value_name = "TEXT",
        requires = "policy",
        conflicts_with = "policy_settings"
    )]
    pub policy_settings_json: Option<String>,
}

#[derive(clap::Args)]
pub struct PublishArgs {
    /// Delete the shared slices and exit; --driver-name alone is enough for this
    #[arg(long)]
    pub withdraw: bool,

    /// With --allow-faults, the socket that `fault` and the other commands talk to
    #[arg(long, env = "WASDRA_ADMIN_SOCKET", value_name = "PATH", default_value = crate::admin::DEFAULT_SOCKET)]
    pub admin_socket: PathBuf,

    #[command(flatten)]
    pub host: HostArgs,

    #[command(flatten)]
    pub faults: FaultArgs,
}

impl HostArgs {
    pub async fn config(&self) -> Result<Config> {
        let limits = self.limits.limits();
        match (self.config.clone(), &self.module) {
            (Some(path), _) => {
                let copy = ConfigCopy::at(self.config_copy.clone());
                blocking(move || copy.read_config(&path, &limits)).await
            }
            (None, Some(module)) => Ok(Config {
                drivers: vec![self.guest.entry(module.clone(), limits).await?],
                policy: None,
            }),
            (None, None) => {
                bail!("nothing to run; give --module (try builtin:sim) or --config FILE")
            }
        }
    }

    pub fn options(&self, node_name: NodeName) -> AgentOptions {
        let from_environment = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let at_home = std::env::home_dir().map(|home| home.join(".kube"));
        let secrets = std::env::split_paths(&from_environment)
            .chain(at_home)
            .chain(self.kubeconfig.clone());
        AgentOptions {
            host_root: self.host_root.clone(),
            cache_dir: self.cache_dir.clone(),
            precompiled_dir: self.precompiled_dir.clone(),
            compiler: crate::cli::compile::compiler_program(),
            protected: secrets
                .chain(self.config.clone())
                .chain(self.config_copy.clone())
                .flat_map(absolute)
                .collect(),
            strict_readiness: self.strict_readiness,
            registry: self.registry.options(),
            verify_keys: self.keys.verify_key.clone(),
            no_swap: self.no_swap,
            limits: self.limits.limits(),
            ..AgentOptions::in_folder(Path::new("/var/lib"), node_name)
        }
    }

    pub fn nodeless_options(&self) -> Result<AgentOptions> {
        Ok(self.options("publisher".parse()?))
    }
}

impl NodeArgs {
    pub fn options(&self, host: &HostArgs, allow_faults: bool) -> Result<AgentOptions> {
        let node_name = match (&self.node_name, std::env::var("WASDRA_NODE_NAME")) {
            (Some(name), _) => name.clone(),
            (None, Ok(name)) => name.parse()?,
            (None, Err(_)) => {
                bail!("the node's name is unknown; give --node-name, or set NODE_NAME")
            }
        };
        let mut options = host.options(node_name);
        options.kubelet_dir = absolute(&self.kubelet_dir).context("--kubelet-dir is empty")?;
        options.cdi_dir = absolute(&self.cdi_dir).context("--cdi-dir is empty")?;
        options
            .cache_dir
            .get_or_insert(options.kubelet_dir.join("plugins/wasdra.cache"));
        options.protected.extend(absolute(&self.admin_socket));
        if let Some(config) = &host.config {
            options.instance = Some(
                self.instance
                    .clone()
                    .unwrap_or(absolute(config)?.display().to_string()),
            );
        }
        Ok(AgentOptions {
            pod_uid: self.pod_uid.clone(),
            device_plugin_standby: self.device_plugin_standby,
            allow_faults,
            nri_socket: Some(absolute(&self.nri_socket).context("--nri-socket is empty")?),
            link_socket: (self.link_socket.as_ref().map(absolute).transpose())
                .context("--link-socket is empty")?,
            release_after: self.release_after,
            endpoint: self.endpoint.options(),
            labels: self.labels.options(),
            ..options
        })
    }
}

impl FaultArgs {
    pub async fn policy(&self, limits: &Limits) -> Result<Option<PolicyEntry>> {
        let settings = read_settings(
            self.policy_settings.clone(),
            "--policy-settings-json",
            self.policy_settings_json.clone(),
            *limits,
        )
        .await?;
        Ok(self.policy.clone().map(|module| PolicyEntry {
            module,
            sha256: None,
            settings,
        }))
    }
}
