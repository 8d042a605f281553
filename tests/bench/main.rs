//! Measures the release binary on a real node. `docs/performance.md` has the method.

mod api;
mod background;
mod calls;
mod figures;
mod fleet;
mod floor;
mod growth;
mod reactions;
mod subject;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use wasdra_harness::{Component, Node};

use self::api::Api;
use self::subject::Subject;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// A shell command that starts another DRA driver with at least 110 devices, to measure too.
    /// It runs on the node, with NODE_NAME and KUBECONFIG set
    #[arg(long, value_name = "COMMAND", requires = "peer_driver")]
    peer: Option<String>,
    /// That driver's name
    #[arg(long, value_name = "NAME")]
    peer_driver: Option<String>,
    /// The parts to run
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "calls,policy,idle,reactions,growth,fleet"
    )]
    parts: Vec<Part>,
    /// Prepares and unprepares over which memory must stay flat
    #[arg(long, default_value_t = 100_000)]
    cycles: usize,
    /// Set when the benchmark starts itself again inside the node, with a folder to write in
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    Calls,
    Policy,
    Idle,
    Reactions,
    Growth,
    Fleet,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(folder) = &options.inside {
        std::env::set_current_dir(folder)?;
        return tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(measure(&options));
    }
    let node = Node::start();
    // The claims are allocated by hand, and these two would only add noise by watching them.
    node.stop_component(Component::Scheduler);
    node.stop_component(Component::ControllerManager);
    let mut inside = node.command(std::env::current_exe()?);
    inside
        .args(std::env::args_os().skip(1))
        .arg("--inside")
        .arg(node.scratch());
    ensure!(inside.status()?.success(), "the benchmark failed");
    Ok(())
}

async fn measure(options: &Options) -> Result<()> {
    let api = Api::connect().await?;
    let mut subjects = vec![Subject::wasdra("bench.wasdra.local", 128, "")];
    if let (Some(command), Some(driver)) = (&options.peer, &options.peer_driver) {
        subjects.push(Subject {
            driver: driver.clone(),
            command: command.clone(),
        });
    }
    for part in &options.parts {
        match part {
            Part::Calls => calls::measure(&api, &subjects).await?,
            Part::Policy => background::policy(&api).await?,
            Part::Idle => background::idle(&api, &subjects[0]).await?,
            Part::Reactions => reactions::all(&api).await?,
            Part::Growth => growth::all(&api, options.cycles).await?,
            Part::Fleet => fleet::requests(&api).await?,
        }
    }
    Ok(())
}
