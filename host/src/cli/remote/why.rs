//! `why`: its flags, and its report as text.

use anyhow::{Result, ensure};

use super::listed;
use super::reach::WayArgs;
use crate::admin::hosts::Hosts;
use crate::cli::output::{Format, OutputArgs, print, print_json, table};
use crate::cluster::Cluster;
use crate::model::text::{one_line, quoted};
use crate::model::{is_dns_label, is_dns_subdomain};
use crate::os::sync::blocking;
use crate::tools::why::{DeviceReport, Report, explain};

/// JSON has all of them.
const MAX_ROWS: usize = 24;

#[derive(clap::Args)]
pub struct WhyArgs {
    /// The pod, as pod/NAME or NAME
    pod: String,

    /// The pod's namespace [default: that of the kubeconfig's context]
    #[arg(short, long, value_name = "NS")]
    namespace: Option<String>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    way: WayArgs,
}

pub async fn run(args: WhyArgs) -> Result<()> {
    let name = match args.pod.split_once('/') {
        Some(("pod" | "pods" | "po", name)) => name,
        _ => &args.pod,
    };
    ensure!(
        is_dns_subdomain(name),
        "{} is no pod: give pod/NAME, and its namespace with -n",
        quoted(&args.pod)
    );
    let is_cluster = args.way.is_cluster()? || args.way.names_pods();
    let cluster = args.way.connect().await?;
    let namespace = (args.namespace.as_deref()).unwrap_or(cluster.default_namespace());
    ensure!(
        is_dns_label(namespace),
        "{} is no namespace",
        quoted(namespace)
    );
    let hosts = async |node: Option<&str>| match is_cluster {
        true => args.way.pods(cluster.clone()).await,
        false => nearest_hosts(&args.way, &cluster, node).await,
    };
    let report = explain(&cluster, namespace, name, hosts).await?;
    match args.output.output {
        Format::Json => print_json(&report),
        Format::Table => print(text(&report)?),
    }
}

/// The local socket if there is one and it serves the pod's node, and else the cluster's pods.
async fn nearest_hosts(way: &WayArgs, cluster: &Cluster, node: Option<&str>) -> Result<Hosts> {
    let socket = way.socket.admin_socket.clone();
    if blocking(move || Ok(socket.exists())).await? {
        let local = way.local().await?;
        if node.is_none_or(|node| local.nodes().contains(node)) {
            return Ok(local);
        }
    }
    way.pods(cluster.clone()).await
}

fn text(report: &Report) -> Result<String> {
    let place = (report.node.as_ref()).map_or("no node yet".into(), |node| format!("node {node}"));
    let title = format!("Pod {} is {}, on {place}.", report.pod, report.phase);
    let mut sections = vec![one_line(&title)];
    let mut list = |title: &str, lines: &[String]| {
        let lines: Vec<_> = lines.iter().map(|line| one_line(line)).collect();
        if !lines.is_empty() {
            sections.push(format!("{title}\n  {}", lines.join("\n  ")));
        }
    };
    list("Why", &report.reasons);
    list("Could not be read", &report.unknown);
    list("Events", &report.events);
    list("wasdra on the nodes", &report.hosts);
    for claim in &report.claims {
        let mut lines = vec![format!("Claim {} is {}", claim.name, claim.state)];
        for request in &claim.requests {
            let (name, count, class) = (&request.name, &request.count, &request.class);
            lines.push(format!("  Request {name}: {count} of class {class}"));
            lines.extend(
                request
                    .selectors
                    .iter()
                    .map(|one| format!("    where {one}")),
            );
        }
        let lines: Vec<_> = lines.iter().map(|line| one_line(line)).collect();
        sections.push(lines.join("\n"));
    }
    if !report.devices.is_empty() {
        sections.push(device_table(&report.devices)?);
    }
    Ok(sections.join("\n\n"))
}

fn device_table(devices: &[DeviceReport]) -> Result<String> {
    // In a large cluster the few devices that are broken must not be lost among those that are held.
    let mut shown: Vec<_> = devices.iter().collect();
    if shown.len() > MAX_ROWS {
        shown.sort_by_key(|device| device.state);
        shown.truncate(MAX_ROWS);
    }
    let rows = shown.iter().map(|device| {
        [
            listed(&device.node),
            device.driver.clone(),
            device.name.clone(),
            device.state.as_str().into(),
            device.detail.clone(),
        ]
    });
    let table = table(["NODE", "DRIVER", "DEVICE", "STATE", "DETAIL"], rows)?;
    Ok(match devices.len() - shown.len() {
        0 => table,
        more => format!("{table}\n... and {more} more, which -o json lists"),
    })
}
