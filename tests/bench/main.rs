//! Measures the release binary on a real node. `docs/performance.md` has the method.

mod api;
mod background;
mod calls;
mod chart;
mod figures;
mod fleet;
mod floor;
mod growth;
mod hosts;
mod pods;
mod reactions;
mod subject;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use wasdra_harness::folders::repository;
use wasdra_harness::{Component, Node};

use self::api::Api;
use self::subject::{BINARY_VARIABLE, Subject};

/// Measures wasdra on a real node. It needs root, and takes about 20 minutes after the release build
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// Another DRA driver to measure in the parts `calls` and `pods`: a program's absolute path, and arguments
    /// that give it at least 110 devices. It runs on the node, with NODE_NAME and KUBECONFIG set
    #[arg(long, value_name = "COMMAND", requires = "peer_driver")]
    peer: Option<String>,
    /// That driver's name
    #[arg(long, value_name = "NAME", requires = "peer")]
    peer_driver: Option<String>,
    /// Draw the part `calls` beside the peer into this SVG file, named from the repository's root
    #[arg(long, value_name = "FILE", requires = "peer")]
    chart: Option<PathBuf>,
    /// The wasdra binary to measure, such as a release's
    /// [default: the release build]
    #[arg(long, env = "WASDRA_TEST_BINARY", value_name = "FILE")]
    binary: Option<PathBuf>,
    /// The parts to run
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "calls,pods,nri,policy,idle,reactions,growth,hosts,fleet200,fleet1000,fleet-mig,fleet-h100,fleet-pods"
    )]
    parts: Vec<Part>,
    /// Prepares and unprepares over which memory must stay flat
    #[arg(long, default_value_t = 100_000)]
    cycles: usize,
    /// Set when the benchmark starts itself again inside a node, to run this part
    #[arg(long, hide = true, requires = "scratch")]
    inside: Option<Part>,
    #[arg(long, hide = true)]
    scratch: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Start, prepare, CPU and memory, beside the floor and a peer
    Calls,
    /// From a pod's creation to its container's start, beside a peer
    Pods,
    /// What the NRI plugin adds to the creation of a container
    Nri,
    /// What a fault policy adds to a call, and its swap
    Policy,
    /// A minute with nothing to do
    Idle,
    /// How soon slices follow a hot-plug and a wipe
    Reactions,
    /// Many claims, cycles, devices and drivers
    Growth,
    /// The requests of 100 hosts to one API server
    Hosts,
    /// `wasdra fleet` with 200 nodes of 8 devices
    Fleet200,
    /// `wasdra fleet` with 1,000 nodes of 8 devices
    Fleet1000,
    /// `wasdra fleet` with 200 nodes of 152 devices
    FleetMig,
    /// `wasdra fleet` with 200 nodes of eight H100s and all their MIG devices
    FleetH100,
    /// Pods through the real scheduler onto `wasdra fleet`
    FleetPods,
}

impl Part {
    fn start_node(self) -> Node {
        let unlimited = |options: wasdra_harness::Options, component| {
            let options = options.arg(component, "--kube-api-qps=5000");
            options.arg(component, "--kube-api-burst=5000")
        };
        let node = match self {
            // At their usual 20 and 50 requests a second, these two would be all that is measured.
            Self::FleetPods => {
                let components = [Component::ControllerManager, Component::Scheduler];
                return components
                    .into_iter()
                    .fold(Node::options(), unlimited)
                    .start();
            }
            Self::Pods => return Node::start(),
            Self::Nri => return Node::options().nri().start(),
            Self::FleetMig | Self::FleetH100 => {
                Node::options().gates(&["DRAPartitionableDevices"]).start()
            }
            _ => Node::start(),
        };
        // The claims are allocated by hand, and these two would only add noise by watching them.
        node.stop_component(Component::Scheduler);
        node.stop_component(Component::ControllerManager);
        node
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let (Some(part), Some(scratch)) = (options.inside, &options.scratch) {
        std::env::set_current_dir(scratch)?;
        return tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(measure(part, &options));
    }
    let built = PathBuf::from(env!("CARGO_BIN_EXE_wasdra"));
    let binary = options.binary.as_ref().unwrap_or(&built);
    let binary =
        (binary.canonicalize()).with_context(|| format!("cannot find {}", binary.display()))?;
    // Each part has a node of its own, so that none counts the clean-up after another.
    for part in &options.parts {
        let name = part.to_possible_value().context("a part has no name")?;
        let node = part.start_node();
        let mut inside = node.command(std::env::current_exe()?);
        inside
            .env(BINARY_VARIABLE, &binary)
            .args(std::env::args_os().skip(1))
            .args(["--inside", name.get_name(), "--scratch"])
            .arg(node.scratch());
        ensure!(
            inside.status()?.success(),
            "the part {} failed",
            name.get_name()
        );
        println!();
    }
    Ok(())
}

async fn measure(part: Part, options: &Options) -> Result<()> {
    let api = Api::connect().await?;
    // A peer may watch the usual CDI folder, and would then work for each of wasdra's claims too.
    let ours = Subject::wasdra("bench.wasdra.local", 128, "--cdi-dir /run/bench-cdi");
    let with_peer = |ours| {
        let peer = options.peer_driver.clone().zip(options.peer.clone());
        let peer = peer.map(|(driver, command)| Subject { driver, command });
        [ours].into_iter().chain(peer).collect::<Vec<_>>()
    };
    match part {
        Part::Calls => {
            let chart = options.chart.as_ref().map(|file| repository().join(file));
            calls::measure(&api, &with_peer(ours), chart.as_deref()).await
        }
        Part::Pods => pods::starts(&api, &with_peer(Subject::wasdra(&ours.driver, 128, ""))).await,
        Part::Nri => pods::creations(&api).await,
        Part::Policy => background::policy(&api).await,
        Part::Idle => background::idle(&api, &ours).await,
        Part::Reactions => reactions::all(&api).await,
        Part::Growth => growth::all(&api, options.cycles).await,
        Part::Hosts => hosts::requests(&api).await,
        Part::Fleet200 => fleet::nodes(&api, 200, fleet::GPUS).await,
        Part::Fleet1000 => fleet::nodes(&api, 1000, fleet::GPUS).await,
        Part::FleetMig => fleet::nodes(&api, 200, fleet::PARTITIONED).await,
        Part::FleetH100 => fleet::nodes(&api, 200, fleet::H100).await,
        Part::FleetPods => fleet::pods(&api).await,
    }
}
