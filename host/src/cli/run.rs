//! Commands that serve drivers: `run` on a node, and `publish` for shared pools.

use std::path::{Path, PathBuf, absolute};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::BoolishValueParser;
use tokio::signal::unix::{SignalKind, signal};

use crate::adapters::EndpointArgs;
use crate::admin::AdminServer;
use crate::agent::config::{Config, ConfigFile, GuestArgs, PolicyEntry};
use crate::agent::labels::LabelArgs;
use crate::agent::topology::{self, TopologyArgs};
use crate::agent::{Agent, AgentOptions, Backend, SharedPools};
use crate::cli::limits::LimitArgs;
use crate::cluster::{Cluster, Scope};
use crate::guest::source::ModuleRef;
use crate::guest::source::oci::RegistryArgs;
use crate::model::document::Document;
use crate::model::{Limits, NodeName, PodUid, parse_time};
use crate::observe::problems::Problems;
use crate::observe::{self, Observed};

const RETRY_FAILED_LOADS: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve drivers to this node's kubelet
    Run(Box<RunArgs>),
    /// Publish the pools that several nodes share, from anywhere, with no kubelet
    Publish(Box<PublishArgs>),
}

/// What both commands take.
#[derive(clap::Args)]
struct HostArgs {
    /// The driver: builtin:NAME, a path, or oci://REFERENCE
    #[arg(long, env = "WASDRA_MODULE")]
    module: Option<ModuleRef>,

    #[command(flatten)]
    guest: GuestArgs,

    /// Several drivers and a policy, as YAML or JSON; reloaded when it changes
    #[arg(long, env = "WASDRA_CONFIG", value_name = "FILE",
          conflicts_with_all = ["module", "driver_name", "settings", "settings_json", "grants", "api", "sha256"])]
    config: Option<PathBuf>,

    /// How to reach the API server [default: $KUBECONFIG, else the pod's own account]
    #[arg(long, env = "WASDRA_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Where the node's own / is, for guests
    #[arg(
        long,
        env = "WASDRA_HOST_ROOT",
        value_name = "DIR",
        default_value = "/"
    )]
    host_root: PathBuf,

    /// Keeps compiled and pulled modules [default for `run`: KUBELET_DIR/plugins/wasdra.cache]
    #[arg(long, env = "WASDRA_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,

    /// Modules compiled by `wasdra precompile`; only read
    #[arg(long, env = "WASDRA_PRECOMPILED_DIR", value_name = "DIR")]
    precompiled_dir: Option<PathBuf>,

    /// Serve /healthz, /readyz and /metrics here, such as :8080
    #[arg(long, env = "WASDRA_LISTEN", value_name = "ADDR")]
    listen: Option<String>,

    #[command(flatten)]
    registry: RegistryArgs,

    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    host: HostArgs,

    #[command(flatten)]
    node: NodeArgs,

    #[command(flatten)]
    faults: FaultArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Node")]
struct NodeArgs {
    /// This node's name in Kubernetes; WASDRA_NODE_NAME gives it too
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node_name: Option<NodeName>,

    /// The kubelet's root folder, at the same path as the kubelet sees it
    #[arg(
        long,
        env = "WASDRA_KUBELET_DIR",
        value_name = "DIR",
        default_value = "/var/lib/kubelet"
    )]
    kubelet_dir: PathBuf,

    /// Where the container runtime reads CDI files
    #[arg(
        long,
        env = "WASDRA_CDI_DIR",
        value_name = "DIR",
        default_value = "/var/run/cdi"
    )]
    cdi_dir: PathBuf,

    /// The socket that `status` and the other commands talk to
    #[arg(long, env = "WASDRA_ADMIN_SOCKET", value_name = "PATH", default_value = crate::admin::DEFAULT_SOCKET)]
    admin_socket: PathBuf,

    /// This pod's UID, which lets two hosts serve one driver during a rolling update
    #[arg(long, env = "WASDRA_POD_UID", value_name = "UID")]
    pod_uid: Option<PodUid>,

    /// Tells this host's config from others on the node [default: the config's path]
    #[arg(long, env = "WASDRA_INSTANCE", value_name = "NAME")]
    instance: Option<String>,

    /// How long a claim must be gone, and its pods too, before it is released without the kubelet
    #[arg(long, env = "WASDRA_RELEASE_AFTER", value_name = "TIME", default_value = "10m", value_parser = parse_time)]
    release_after: Duration,

    /// Do not send problems to the API server as Events
    #[arg(long, env = "WASDRA_NO_EVENTS", value_parser = BoolishValueParser::new())]
    no_events: bool,

    #[command(flatten)]
    endpoint: EndpointArgs,

    #[command(flatten)]
    labels: LabelArgs,

    #[command(flatten)]
    topology: TopologyArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Faults")]
struct FaultArgs {
    /// Let `wasdra fault` and `wasdra policy` inject faults
    #[arg(long, env = "WASDRA_ALLOW_FAULTS", value_parser = BoolishValueParser::new())]
    allow_faults: bool,

    /// A fault policy to start with, unless the config names one; implies --allow-faults
    #[arg(long, env = "WASDRA_POLICY", value_name = "MODULE")]
    policy: Option<ModuleRef>,

    /// The policy's settings, as YAML or JSON
    #[arg(
        long,
        env = "WASDRA_POLICY_SETTINGS",
        value_name = "FILE",
        requires = "policy"
    )]
    policy_settings: Option<PathBuf>,

    /// The policy's settings themselves, instead of a file
    #[arg(
        long,
        env = "WASDRA_POLICY_SETTINGS_JSON",
        value_name = "TEXT",
        requires = "policy",
        conflicts_with = "policy_settings"
    )]
    policy_settings_json: Option<String>,
}

#[derive(clap::Args)]
pub struct PublishArgs {
    /// Delete the shared slices and exit; --driver-name alone is enough for this
    #[arg(long)]
    withdraw: bool,

    #[command(flatten)]
    host: HostArgs,
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(args) => serve_node(*args).await?,
        Command::Publish(args) if args.withdraw => withdraw(args.host).await?,
        Command::Publish(args) => publish(args.host).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn serve_node(RunArgs { host, node, faults }: RunArgs) -> Result<()> {
    let told_to_stop = stop_signal()?;
    tokio::pin!(told_to_stop);
    let config = host.config()?;
    let policy = faults.policy(&host.limits.limits())?;
    let with_policy = |config: Config| Config {
        policy: config.policy.or_else(|| policy.clone()),
        ..config
    };
    let options = node.options(&host, faults.allow_faults)?;
    let needs_cluster =
        host.kubeconfig.is_some() || node.labels.label_node || node.topology.publish_topology;
    let (cluster, backend) = match Cluster::connect(host.kubeconfig.as_deref()).await {
        Ok(cluster) => (Some(cluster.clone()), Backend::Cluster(cluster)),
        Err(error) if needs_cluster => return Err(error),
        Err(error) => (None, Backend::NoCluster(format!("{error:#}"))),
    };
    let problems = Problems::default();

    let open = Agent::open(
        options,
        backend,
        with_policy(config.clone()),
        problems.clone(),
    );
    let agent = tokio::select! {
        agent = open => agent?,
        () = &mut told_to_stop => return Ok(()),
    };
    host.listen(agent.clone()).await?;
    let admin = AdminServer::bind(&node.admin_socket).await?;
    if let Some(cluster) = cluster.as_ref().filter(|_| !node.no_events) {
        cluster.send_events(agent.options().node_name.clone(), &problems);
    }
    agent.serve().await?;
    if let Some(cluster) = cluster {
        topology::publish(&node.topology, agent.clone(), cluster);
    }

    let reload = async {
        let Some(path) = &host.config else {
            return std::future::pending().await;
        };
        let mut file = ConfigFile::follow(path, host.limits.limits(), config);
        loop {
            agent
                .reload(with_policy(file.changed(&problems).await))
                .await;
        }
    };
    tokio::select! {
        () = told_to_stop => tracing::info!("stopping"),
        () = reload => {}
        _ = admin.serve(agent.clone()) => {}
    }
    agent.shutdown().await;
    Ok(())
}

async fn publish(host: HostArgs) -> Result<()> {
    let told_to_stop = stop_signal()?;
    let mut config = host.config()?;
    let problems = Problems::default();
    let cluster = Cluster::connect(host.kubeconfig.as_deref()).await?;
    let pools = Arc::new(SharedPools::new(
        &host.nodeless_options()?,
        cluster,
        problems.clone(),
    )?);
    let mut file = host
        .config
        .as_ref()
        .map(|path| ConfigFile::follow(path, host.limits.limits(), config.clone()));
    let serve = async {
        let mut applied = pools.apply(&config).await;
        if applied.is_err() && pools.is_empty() {
            return applied;
        }
        host.listen(pools.clone()).await?;
        let Some(file) = &mut file else {
            return std::future::pending().await;
        };
        loop {
            let failed = problems.track("LoadFailed", "", applied).is_none();
            tokio::select! {
                changed = file.changed(&problems) => config = changed,
                () = tokio::time::sleep(RETRY_FAILED_LOADS), if failed => {}
            }
            applied = pools.apply(&config).await;
        }
    };
    tokio::select! {
        result = serve => result,
        () = told_to_stop => Ok(()),
    }
}

async fn withdraw(host: HostArgs) -> Result<()> {
    let cluster = Cluster::connect(host.kubeconfig.as_deref()).await?;
    if let Some(name) = host.guest.driver_name {
        return cluster.withdraw(name, Scope::Shared).await;
    }
    let pools = SharedPools::new(
        &host.nodeless_options()?,
        cluster.clone(),
        Problems::default(),
    )?;
    for entry in host.config()?.drivers {
        let name = match entry.name {
            Some(name) => name,
            None => pools.load(&entry).await?.name.clone(),
        };
        cluster.withdraw(name, Scope::Shared).await?;
    }
    Ok(())
}

/// Listens from the moment that it is called, not only once it is awaited.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

impl HostArgs {
    fn config(&self) -> Result<Config> {
        match (&self.config, &self.module) {
            (Some(path), _) => Config::read(path, &self.limits.limits()),
            (None, Some(module)) => Ok(Config {
                drivers: vec![self.guest.entry(module.clone(), &self.limits.limits())?],
                policy: None,
            }),
            (None, None) => {
                bail!("nothing to run; give --module (try builtin:sim) or --config FILE")
            }
        }
    }

    fn options(&self, node_name: NodeName) -> AgentOptions {
        let from_environment = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let at_home = std::env::home_dir().map(|home| home.join(".kube"));
        let secrets = std::env::split_paths(&from_environment)
            .chain(at_home)
            .chain(self.kubeconfig.clone());
        AgentOptions {
            host_root: self.host_root.clone(),
            cache_dir: self.cache_dir.clone(),
            precompiled_dir: self.precompiled_dir.clone(),
            compiler: std::env::current_exe().ok(),
            protected: secrets
                .chain(self.config.clone())
                .flat_map(absolute)
                .collect(),
            registry: self.registry.clone(),
            limits: self.limits.limits(),
            ..AgentOptions::in_folder(Path::new("/var/lib"), node_name)
        }
    }

    fn nodeless_options(&self) -> Result<AgentOptions> {
        Ok(self.options("publisher".parse()?))
    }

    async fn listen(&self, observed: Arc<dyn Observed>) -> Result<()> {
        if let Some(address) = &self.listen {
            tokio::spawn(observe::serve(observe::bind(address).await?, observed));
        }
        Ok(())
    }
}

impl NodeArgs {
    fn options(&self, host: &HostArgs, allow_faults: bool) -> Result<AgentOptions> {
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
            allow_faults,
            release_after: self.release_after,
            endpoint: self.endpoint.clone(),
            labels: self.labels.clone(),
            ..options
        })
    }
}

impl FaultArgs {
    fn policy(&self, limits: &Limits) -> Result<Option<PolicyEntry>> {
        let settings = match (&self.policy_settings, &self.policy_settings_json) {
            (Some(path), _) => Document::read(path, limits)?,
            (None, Some(text)) => {
                Document::parse("--policy-settings-json", text.as_bytes(), limits)?
            }
            (None, None) => Document::empty(),
        };
        Ok(self.policy.clone().map(|module| PolicyEntry {
            module,
            sha256: None,
            settings,
        }))
    }
}
