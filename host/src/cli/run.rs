//! Commands that serve drivers: `run` on a node, and `publish` for shared pools.

use std::convert::Infallible;
use std::future::pending;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::run_flags::{HostArgs, PublishArgs, RunArgs};
use crate::admin::AdminServer;
use crate::agent::config::{Config, ConfigCopy, ConfigFile, PolicyEntry};
use crate::agent::topology;
use crate::agent::{Agent, Backend};
use crate::cluster::{Cluster, Scope};
use crate::observe::problems::Problems;
use crate::os::tasks;
use crate::{links, observe};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve drivers to this node's kubelet
    Run(Box<RunArgs>),
    /// Publish the pools that several nodes share, from anywhere, with no kubelet
    Publish(Box<PublishArgs>),
    /// Simulate many nodes with devices in one process, against a real control plane
    Fleet(Box<super::fleet::FleetArgs>),
    /// Move network links into pods for `wasdra run`, which then needs no privileges for that
    LinkMover {
        /// Where to listen; give the same path to `wasdra run --link-socket`
        #[arg(long, env = "WASDRA_LINK_SOCKET", value_name = "PATH")]
        socket: PathBuf,
    },
}

pub async fn run(command: Command) -> Result<ExitCode> {
    // A container's first process ignores a signal that it does not handle, so this comes first.
    let stop = CancellationToken::new();
    let (told_to_stop, token) = (stop_signal()?, stop.clone());
    let _listening = tasks::spawn("signals", async move {
        told_to_stop.await;
        token.cancel();
    });
    match command {
        Command::Run(args) => serve_node(*args, &stop).await?,
        Command::Fleet(args) => super::fleet::run(*args, &stop).await?,
        Command::LinkMover { socket } => {
            (stop.run_until_cancelled(links::serve(&socket)).await).unwrap_or(Ok(()))?;
        }
        Command::Publish(args) if args.withdraw => stop
            .run_until_cancelled(withdraw(args.host))
            .await
            .context("told to stop before the slices were withdrawn")??,
        Command::Publish(args) => publish(*args, &stop).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn serve_node(
    RunArgs { host, node, faults }: RunArgs,
    stop: &CancellationToken,
) -> Result<()> {
    let read = async {
        anyhow::Ok((
            host.config().await?,
            faults.policy(&host.limits.limits()).await?,
        ))
    };
    let Some((config, policy)) = stop.run_until_cancelled(read).await.transpose()? else {
        return Ok(());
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
    let agent = Agent::new(options, backend, Problems::default()).await?;
    let serve = async {
        let admin = AdminServer::bind(&node.admin_socket).await?;
        if let Some(cluster) = cluster.as_ref().filter(|_| !node.no_events) {
            cluster.send_events(agent.options().node_name.clone(), agent.problems());
        }
        agent.serve().await?;
        if let Some(cluster) = cluster {
            topology::publish(&topology, agent.clone(), cluster);
        }
        admin.serve(agent.clone()).await;
        Ok(())
    };
    host.run(&agent, config, policy, serve, stop).await
}

async fn publish(args: PublishArgs, stop: &CancellationToken) -> Result<()> {
    let PublishArgs { host, faults, .. } = &args;
    let read = async {
        anyhow::Ok((
            host.config().await?,
            faults.policy(&host.limits.limits()).await?,
        ))
    };
    let Some((config, policy)) = stop.run_until_cancelled(read).await.transpose()? else {
        return Ok(());
    };
    host.guest.check_publishable()?;
    let mut options = host.nodeless_options()?;
    options.allow_faults = faults.allow_faults;
    options
        .protected
        .extend(std::path::absolute(&args.admin_socket));
    let cluster = Cluster::connect(host.kubeconfig.as_deref()).await?;
    let agent = Agent::new(options, Backend::Publisher(cluster), Problems::default()).await?;
    let serve = async {
        // A publisher may run beside a node's host, so it takes the socket only when it is asked to.
        if faults.allow_faults {
            let admin = AdminServer::bind(&args.admin_socket).await?;
            agent.serve().await?;
            admin.serve(agent.clone()).await;
            return Ok(());
        }
        agent.serve().await?;
        pending().await
    };
    host.run(&agent, config, policy, serve, stop).await
}

async fn withdraw(host: HostArgs) -> Result<()> {
    if host.listen.is_some() {
        tracing::warn!("--listen has no effect with --withdraw, which exits when it is done");
    }
    let cluster = Cluster::connect(host.kubeconfig.as_deref()).await?;
    if let Some(name) = host.guest.driver_name {
        return cluster.withdraw(name, Scope::Shared).await;
    }
    let agent = host.publisher(cluster.clone()).await?;
    for entry in host.config().await?.drivers {
        let name = match entry.name {
            Some(name) => name,
            None => agent.load(&entry).await?.name.clone(),
        };
        cluster.withdraw(name, Scope::Shared).await?;
    }
    Ok(())
}

/// Listens from the moment that it is called, not only once it is awaited.
pub(super) fn stop_signal() -> Result<impl Future<Output = ()>> {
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
    async fn publisher(&self, cluster: Cluster) -> Result<Arc<Agent>> {
        Agent::new(
            self.nodeless_options()?,
            Backend::Publisher(cluster),
            Problems::default(),
        )
        .await
    }

    /// Loads the config and then runs `serve`, until that fails or the host is told to stop. The
    /// config file is followed from the start, so that a newer one can cancel a slow first load.
    async fn run(
        &self,
        agent: &Arc<Agent>,
        config: Config,
        policy: Option<PolicyEntry>,
        serve: impl Future<Output = Result<()>>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let set_config = |config: Config| {
            agent.set_config(Config {
                policy: config.policy.or_else(|| policy.clone()),
                ..config
            })
        };
        set_config(config.clone());
        let follow = async {
            let Some(path) = &self.config else {
                return pending::<Infallible>().await;
            };
            let mut file = ConfigFile::follow(path, self.limits.limits(), config)
                .with_copy(ConfigCopy::at(self.config_copy.clone()));
            loop {
                set_config(file.changed(agent.problems()).await);
            }
        };
        let serve = async {
            agent.loaded().await?;
            if let Some(address) = &self.listen {
                let probes = observe::serve(
                    observe::bind(address).await?,
                    agent.clone(),
                    agent.problems().clone(),
                );
                tasks::spawn_detached("probes", probes);
            }
            serve.await
        };
        let result = tokio::select! {
            () = stop.cancelled() => {
                tracing::info!("stopping");
                Ok(())
            }
            never = follow => match never {},
            failed = serve => failed,
        };
        agent.shutdown().await;
        result
    }
}
