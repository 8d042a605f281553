//! Commands that serve drivers: `run` on a node, and `publish` for shared pools.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use super::run_flags::{HostArgs, PublishArgs, RunArgs};
use crate::admin::AdminServer;
use crate::agent::config::{Config, ConfigFile};
use crate::agent::topology;
use crate::agent::{Agent, Backend, SharedPools};
use crate::cluster::{Cluster, Scope};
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
    let config = host.config().await?;
    let policy = faults.policy(&host.limits.limits()).await?;
    let with_policy = |config: Config| Config {
        policy: config.policy.or_else(|| policy.clone()),
        ..config
    };
    let options = node.options(&host, faults.allow_faults)?;
    let topology = node.topology.options();
    let needs_cluster =
        host.kubeconfig.is_some() || options.labels.label_node || topology.publish_topology;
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
    host.listen(agent.clone(), &problems).await?;
    let admin = AdminServer::bind(&node.admin_socket).await?;
    if let Some(cluster) = cluster.as_ref().filter(|_| !node.no_events) {
        cluster.send_events(agent.options().node_name.clone(), &problems);
    }
    agent.serve().await?;
    if let Some(cluster) = cluster {
        topology::publish(&topology, agent.clone(), cluster);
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
    let mut config = host.config().await?;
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
        host.listen(pools.clone(), &problems).await?;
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
    for entry in host.config().await?.drivers {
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
    async fn listen(&self, observed: Arc<dyn Observed>, problems: &Problems) -> Result<()> {
        if let Some(address) = &self.listen {
            let serving = observe::serve(observe::bind(address).await?, observed, problems.clone());
            crate::os::tasks::spawn_detached("probes", serving);
        }
        Ok(())
    }
}
