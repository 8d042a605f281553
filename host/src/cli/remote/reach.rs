//! The flags that say which hosts a command talks to.

use std::io::{IsTerminal, Write, stderr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::admin::hosts::{Hosts, NodeChoice, Pace, PodSearch};
use crate::admin::{AdminClient, DEFAULT_SOCKET};
use crate::cli::output::CLEAR_LINE;
use crate::cluster::Cluster;
use crate::model::text::{abridged, one_line};
use crate::model::{LabelSelector, parse_time};
use crate::os::sync::blocking;

/// The name under which kubectl finds this binary as a plugin.
const PLUGIN_NAME: &str = "kubectl-wasdra";
const SOCKET_VARIABLE: &str = "WASDRA_ADMIN_SOCKET";
const POD_LABELS: &str = "app.kubernetes.io/name=wasdra";
const PARALLEL: u16 = 32;

/// Whether the binary was started as `kubectl wasdra`.
pub fn is_kubectl_plugin() -> bool {
    let program = std::env::args_os().next().unwrap_or_default();
    Path::new(&program).file_name() == Some(PLUGIN_NAME.as_ref())
}

#[derive(clap::Args)]
pub struct SocketArgs {
    /// The admin socket of the running wasdra process
    #[arg(
        long,
        global = true,
        env = SOCKET_VARIABLE,
        value_name = "PATH",
        default_value = DEFAULT_SOCKET
    )]
    pub admin_socket: PathBuf,
}

#[derive(clap::Args)]
pub struct HostArgs {
    #[command(flatten)]
    pub way: WayArgs,

    /// Only this node; may be repeated, and takes * and ?
    #[arg(long, global = true, value_name = "NAME", value_delimiter = ',')]
    #[arg(help_heading = "Many nodes", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node: Vec<String>,

    /// Only the nodes with these labels, such as pool=b,zone!=east
    #[arg(
        long,
        global = true,
        value_name = "LABELS",
        help_heading = "Many nodes"
    )]
    node_selector: Option<LabelSelector>,
}

#[derive(clap::Args)]
pub struct WayArgs {
    #[command(flatten)]
    pub socket: SocketArgs,

    /// Talk to every wasdra pod, through the API server
    #[arg(long, global = true, help_heading = "Many nodes")]
    cluster: bool,

    /// How to reach the API server [default: $KUBECONFIG, ~/.kube/config or the pod's account]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Many nodes")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: the current one]
    #[arg(long, global = true, value_name = "NAME", help_heading = "Many nodes")]
    pub context: Option<String>,

    /// Look for wasdra's pods only in this namespace [default: in all]
    #[arg(long, global = true, value_name = "NS", help_heading = "Many nodes")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    wasdra_namespace: Option<String>,

    /// The labels of wasdra's pods [default: the chart's, app.kubernetes.io/name=wasdra]
    #[arg(
        long,
        global = true,
        value_name = "LABELS",
        help_heading = "Many nodes"
    )]
    pod_selector: Option<LabelSelector>,

    /// How many pods are asked at once
    #[arg(long, global = true, value_name = "N", default_value_t = PARALLEL)]
    #[arg(help_heading = "Many nodes", value_parser = clap::value_parser!(u16).range(1..=1000))]
    parallel: u16,

    /// Give up on a node after this long [default: 60s, or 10m for swap, policy load and release]
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_time)]
    #[arg(help_heading = "Many nodes")]
    node_timeout: Option<Duration>,
}

/// The hosts of a command. Their number decides the form of its output.
pub enum Reach {
    /// The local host, and no flag that chooses nodes.
    One(AdminClient),
    Many(Hosts),
}

impl HostArgs {
    pub async fn reach(&self) -> Result<Reach> {
        let way = &self.way;
        if way.is_cluster()? {
            return Ok(Reach::Many(self.hosts().await?));
        }
        ensure!(
            way.kubeconfig.is_none() && way.context.is_none(),
            "--kubeconfig and --context have no use without --cluster"
        );
        let socket = way.greet().await?;
        if self.choice().is_all() && !socket.is_fleet() {
            return Ok(Reach::One(socket));
        }
        let hosts = Hosts::behind(socket, way.pace()).await?;
        Ok(Reach::Many(hosts.choose(&self.choice()).await?))
    }

    /// The chosen hosts, even if there is only the local one.
    pub async fn hosts(&self) -> Result<Hosts> {
        let hosts = match self.way.is_cluster()? {
            true => self.way.pods(self.way.connect().await?).await?,
            false => self.way.local().await?,
        };
        let hosts = hosts.choose(&self.choice()).await?;
        if !hosts.selected_without_host().is_empty() {
            super::many::warn(&format!(
                "these nodes match --node-selector, but have no wasdra pod: {}",
                abridged(hosts.selected_without_host())
            ));
        }
        Ok(hosts)
    }

    pub fn choice(&self) -> NodeChoice {
        NodeChoice {
            names: self.node.clone(),
            selector: self.node_selector.clone(),
        }
    }
}

impl WayArgs {
    /// Whether the hosts are reached through the API server. A kubectl plugin does so unasked.
    pub fn is_cluster(&self) -> Result<bool> {
        let usual = std::env::var_os(SOCKET_VARIABLE).unwrap_or(DEFAULT_SOCKET.into());
        let names_socket = self.socket.admin_socket != usual;
        ensure!(
            !(self.cluster && names_socket),
            "give --cluster or --admin-socket, not both"
        );
        Ok(self.cluster || (is_kubectl_plugin() && !names_socket))
    }

    /// Whether a flag says where the pods are.
    pub fn names_pods(&self) -> bool {
        self.wasdra_namespace.is_some() || self.pod_selector.is_some()
    }

    /// The kubeconfig's files, found as kubectl finds them.
    pub async fn kubeconfig(&self) -> Result<Option<PathBuf>> {
        let variable = std::env::var_os("KUBECONFIG").filter(|files| !files.is_empty());
        let given = self.kubeconfig.clone().or(variable.map(PathBuf::from));
        let at_home = std::env::home_dir().map(|home| home.join(".kube/config"));
        blocking(move || Ok(given.or(at_home.filter(|file| file.exists())))).await
    }

    pub async fn connect(&self) -> Result<Cluster> {
        let kubeconfig = self.kubeconfig().await?;
        ensure!(
            kubeconfig.is_some() || self.context.is_none(),
            "--context needs a kubeconfig: give --kubeconfig, or set KUBECONFIG"
        );
        Cluster::connect_to(kubeconfig.as_deref(), self.context.clone()).await
    }

    pub async fn pods(&self, cluster: Cluster) -> Result<Hosts> {
        let chart_labels = || POD_LABELS.parse().map_err(anyhow::Error::msg);
        let search = PodSearch {
            namespace: self.wasdra_namespace.clone(),
            labels: self.pod_selector.clone().map_or_else(chart_labels, Ok)?,
        };
        Hosts::in_cluster(cluster, &search, self.pace()).await
    }

    pub async fn local(&self) -> Result<Hosts> {
        Hosts::behind(self.greet().await?, self.pace()).await
    }

    async fn greet(&self) -> Result<AdminClient> {
        ensure!(
            !self.names_pods(),
            "--wasdra-namespace and --pod-selector have no use without --cluster"
        );
        AdminClient::new(&self.socket.admin_socket).greeted().await
    }

    fn pace(&self) -> Pace {
        Pace {
            parallel: self.parallel.into(),
            patience: self.node_timeout,
            progress: Some(match stderr().is_terminal() {
                true => (Duration::from_millis(250), overwrite_progress),
                false => (Duration::from_secs(5), append_progress),
            }),
        }
    }
}

fn overwrite_progress(line: Option<&str>) {
    let line = one_line(line.unwrap_or_default());
    write!(stderr(), "{CLEAR_LINE}{line}\r").ok();
}

fn append_progress(line: Option<&str>) {
    if let Some(line) = line {
        writeln!(stderr(), "{}", one_line(line)).ok();
    }
}
