//! `wasdra fleet`: its flags, and what it serves beside its nodes.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::path::{PathBuf, absolute};

use anyhow::{Context, Result, ensure};
use tokio_util::sync::CancellationToken;

use super::run_flags::{FaultArgs, HostArgs};
use crate::admin::AdminServer;
use crate::agent::AgentOptions;
use crate::agent::config::{Config, ConfigFile};
use crate::cluster::Cluster;
use crate::cluster::fleet::FLEET_LABEL;
use crate::model::shared::quantity::parse_nanos;
use crate::model::text::quoted;
use crate::model::{DriverName, is_dns_label, is_label_key, is_label_value};
use crate::observe;
use crate::os::tasks;
use crate::tools::fleet::{Fleet, FleetOptions, MAX_NODES, MadeNodes, Members, NodePool, remove};

/// Leaves room for a node's number in its label `kubernetes.io/hostname`.
const MAX_NAME_BYTES: usize = 58;

type Pairs = BTreeMap<String, String>;

#[derive(clap::Args)]
pub struct FleetArgs {
    #[command(flatten)]
    host: HostArgs,

    #[command(flatten)]
    nodes: MemberArgs,

    #[command(flatten)]
    faults: FaultArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Fleet")]
struct MemberArgs {
    /// Make so many Nodes, named NAME-0 and onward, and remove them at the end
    #[arg(long, value_name = "N", value_parser = parse_count,
          required_unless_present_any = ["node_selector", "remove"], conflicts_with = "node_selector")]
    nodes: Option<usize>,

    /// Serve the Nodes with these labels, which something else simulates, such as type=kwok
    #[arg(long, value_name = "LABELS", value_parser = parse_selector)]
    node_selector: Option<String>,

    /// Tells this fleet from others in the cluster
    #[arg(long, default_value = "fleet", value_parser = parse_name)]
    name: String,

    /// More labels for every Node that it makes
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = parse_labels, conflicts_with = "node_selector")]
    node_label: Vec<Pairs>,

    /// More labels for the next COUNT of the Nodes, such as 50:pool=b; repeat it for each pool
    #[arg(long, value_name = "COUNT:KEY=VALUE,...", value_parser = parse_pool, conflicts_with = "node_selector")]
    node_pool: Vec<NodePool>,

    /// Each Node's capacity [default: cpu=256,memory=2Ti,ephemeral-storage=10Ti,pods=256]
    #[arg(long, value_name = "NAME=QUANTITY,...", value_parser = parse_capacity, conflicts_with = "node_selector")]
    node_capacity: Vec<Pairs>,

    /// The most requests a second to the API server, apart from those for leases
    #[arg(long, env = "WASDRA_KUBE_API_QPS", value_name = "N", default_value_t = 1000,
          value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    kube_api_qps: u32,

    /// The socket that `status` and the other commands talk to
    #[arg(long, env = "WASDRA_ADMIN_SOCKET", value_name = "PATH", default_value = crate::admin::DEFAULT_SOCKET)]
    admin_socket: PathBuf,

    /// Where the folder NAME.fleet holds the nodes' files while the fleet runs
    /// [default: beside the admin socket, and named after it]
    #[arg(long, env = "WASDRA_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// Remove what a fleet of this name left behind, and exit
    #[arg(long)]
    remove: bool,

    /// With --remove and --node-selector: the drivers whose slices go
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', requires_all = ["remove", "node_selector"])]
    drivers: Vec<DriverName>,
}

pub async fn run(
    FleetArgs {
        host,
        nodes,
        faults,
    }: FleetArgs,
    stop: &CancellationToken,
) -> Result<()> {
    if nodes.remove {
        let removed = stop.run_until_cancelled(nodes.remove(&host)).await;
        return removed.context("told to stop before all was removed")?;
    }
    let (options, limits) = (
        nodes.options(&host, faults.allow_faults)?,
        host.limits.limits(),
    );
    let read = async { anyhow::Ok((host.config().await?, faults.policy(&limits).await?)) };
    let Some((config, policy)) = stop.run_until_cancelled(read).await.transpose()? else {
        return Ok(());
    };
    let with_policy = |config: Config| Config {
        policy: config.policy.or_else(|| policy.clone()),
        ..config
    };
    let cluster = Cluster::connect(host.kubeconfig.as_deref()).await?;
    let admin = AdminServer::bind(&nodes.admin_socket).await?;
    let port = match &host.listen {
        Some(address) => Some(observe::bind(address).await?),
        None => None,
    };
    let fleet = Fleet::new(options, cluster, with_policy(config.clone())).await?;
    let _probes = port.map(|port| {
        tasks::spawn(
            "probes",
            observe::serve(port, fleet.clone(), fleet.problems().clone()),
        )
    });
    let follow = async {
        let Some(path) = &host.config else {
            return pending::<Infallible>().await;
        };
        let mut file = ConfigFile::follow(path, limits, config);
        loop {
            fleet.set_config(with_policy(file.changed(fleet.problems()).await));
        }
    };
    tokio::select! {
        never = follow => match never {},
        ended = fleet.run(admin, stop) => ended,
    }
}

impl MemberArgs {
    fn options(&self, host: &HostArgs, allow_faults: bool) -> Result<FleetOptions> {
        let folder = match &self.state_dir {
            Some(folder) => absolute(folder)
                .context("--state-dir is empty")?
                .join(&self.name),
            None => absolute(&self.admin_socket).context("--admin-socket is empty")?,
        };
        let mut host = AgentOptions {
            allow_faults,
            ..host.nodeless_options()?
        };
        host.protected.extend(absolute(&self.admin_socket));
        Ok(FleetOptions {
            name: self.name.clone(),
            members: self.members()?,
            folder: folder.with_added_extension("fleet"),
            requests_per_second: self.kube_api_qps,
            host,
        })
    }

    async fn remove(&self, host: &HostArgs) -> Result<()> {
        let selected = (self.node_selector.as_deref()).map(|selector| (selector, &*self.drivers));
        ensure!(
            selected.is_none() || !self.drivers.is_empty(),
            "the Nodes may have slices of others too; name the fleet's own with --drivers"
        );
        let cluster = Cluster::connect(host.kubeconfig.as_deref()).await?;
        remove(&cluster.paced(self.kube_api_qps), &self.name, selected).await
    }

    fn members(&self) -> Result<Members> {
        let Some(count) = self.nodes else {
            let selector = self.node_selector.clone();
            return Ok(Members::Selected(
                selector.context("give --nodes or --node-selector")?,
            ));
        };
        let in_pools: usize = self.node_pool.iter().map(|pool| pool.count).sum();
        ensure!(
            in_pools <= count,
            "the pools of --node-pool have {in_pools} nodes, but --nodes is {count}"
        );
        Ok(Members::Made(MadeNodes {
            count,
            labels: self.node_label.iter().flat_map(Pairs::clone).collect(),
            pools: self.node_pool.clone(),
            capacity: self.node_capacity.iter().flat_map(Pairs::clone).collect(),
        }))
    }
}

fn parse_count(text: &str) -> Result<usize, String> {
    (text
        .parse()
        .ok()
        .filter(|count| (1..=MAX_NODES).contains(count)))
    .ok_or_else(|| format!("give a number of nodes from 1 to {MAX_NODES}"))
}

fn parse_name(name: &str) -> Result<String, String> {
    match is_dns_label(name) && name.len() <= MAX_NAME_BYTES {
        true => Ok(name.into()),
        false => Err(format!(
            "use at most {MAX_NAME_BYTES} lower-case letters, digits and inner '-'"
        )),
    }
}

/// The API server judges the syntax. It would take an empty selector for every Node.
fn parse_selector(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("give a label selector, such as type=kwok".into()),
        selector => Ok(selector.into()),
    }
}

fn parse_pool(text: &str) -> Result<NodePool, String> {
    let (count, labels) = text
        .split_once(':')
        .ok_or("give a count and labels, such as 50:pool=b")?;
    Ok(NodePool {
        count: parse_count(count)?,
        labels: parse_labels(labels)?,
    })
}

fn parse_labels(text: &str) -> Result<Pairs, String> {
    let labels = parse_pairs(text, "a label such as pool=b", is_label_value)?;
    match [FLEET_LABEL, "kubernetes.io/hostname"]
        .iter()
        .find(|key| labels.contains_key(**key))
    {
        Some(key) => Err(format!("the fleet sets {key} itself, from --name")),
        None => Ok(labels),
    }
}

fn parse_capacity(text: &str) -> Result<Pairs, String> {
    let is_quantity = |value: &str| parse_nanos(value).is_some_and(|nanos| nanos >= 0);
    parse_pairs(text, "a capacity such as memory=512Gi", is_quantity)
}

fn parse_pairs(text: &str, what: &str, is_value: impl Fn(&str) -> bool) -> Result<Pairs, String> {
    let parse = |pair: &str| {
        (pair.trim().split_once('='))
            .filter(|(key, value)| is_label_key(key) && is_value(value))
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .ok_or_else(|| format!("{} is not {what}", quoted(pair)))
    };
    text.split(',').map(parse).collect()
}
