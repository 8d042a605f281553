//! Commands that talk to a running host.

mod calls;
mod fault;
mod load;
mod many;
mod reach;
mod rule_flags;
mod scenario;
mod status;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use serde::de::DeserializeOwned;

pub use self::reach::is_kubectl_plugin;
use self::reach::{HostArgs, Reach, SocketArgs};
use super::output::print;
use crate::admin::{AdminClient, Request, relay};
use crate::model::DriverName;
use crate::model::text::one_line;

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one value in a process")]
pub enum Command {
    /// Show the drivers, devices, claims, faults and errors of a running wasdra process
    Status {
        #[command(flatten)]
        host: HostArgs,
        #[command(flatten)]
        args: status::StatusArgs,
    },
    /// List, count, follow or wait for the kubelet's calls
    Calls {
        #[command(flatten)]
        host: HostArgs,
        #[command(flatten)]
        args: calls::CallsArgs,
    },
    /// Inject faults into a running wasdra process
    Fault {
        #[command(flatten)]
        host: HostArgs,
        #[command(subcommand)]
        command: fault::Command,
    },
    /// Replace the fault policy of a running wasdra process
    Policy {
        #[command(flatten)]
        host: HostArgs,
        #[command(subcommand)]
        command: load::PolicyCommand,
    },
    /// Replace a running driver's module or settings
    Swap {
        #[command(flatten)]
        host: HostArgs,
        /// The driver to change, where there are several
        #[arg(long, value_name = "NAME")]
        driver: Option<DriverName>,
        #[command(flatten)]
        module: load::ModuleArgs,
    },
    /// Unprepare a claim that the kubelet forgot
    Release {
        #[command(flatten)]
        host: HostArgs,
        /// The claim's UID, or namespace/name
        claim: String,
        /// Only this driver's part of the claim
        #[arg(long, value_name = "NAME")]
        driver: Option<DriverName>,
        /// Even if a pod still uses the claim, or the guest's unprepare fails
        #[arg(long)]
        force: bool,
    },
    /// Recreate the registration socket, so that the kubelet registers the driver again
    Reregister {
        #[command(flatten)]
        host: HostArgs,
        /// Only this driver
        #[arg(long, value_name = "NAME")]
        driver: Option<DriverName>,
    },
    /// Explain why a pod is stuck
    Why(why::WhyArgs),
    /// Run a file of timed faults and expectations, on a fleet or a cluster
    Scenario(scenario::ScenarioArgs),
    /// Join standard input and output to the admin socket, for --cluster
    #[command(hide = true)]
    Relay(SocketArgs),
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Status { host, args } => match host.reach().await? {
            Reach::One(host) => status::run(&host, args).await?,
            Reach::Many(hosts) => status::cluster::run(&hosts, args).await?,
        },
        Command::Calls { host, args } => match host.reach().await? {
            Reach::One(host) => calls::run(&host, args).await?,
            Reach::Many(hosts) => calls::cluster::run(&hosts, args).await?,
        },
        Command::Fault { host, command } => match host.reach().await? {
            Reach::One(host) => fault::run(&host, command).await?,
            Reach::Many(hosts) => fault::cluster::run(&hosts, command).await?,
        },
        Command::Policy { host, command } => load::policy(&host.reach().await?, command).await?,
        Command::Swap {
            host,
            driver,
            module,
        } => load::swap(&host.reach().await?, driver, module).await?,
        Command::Release {
            host,
            claim,
            driver,
            force,
        } => {
            let request = Request::Release {
                claim,
                driver,
                force,
            };
            print_list(host.reach().await?, &request, String::clone).await?;
        }
        Command::Reregister { host, driver } => {
            let line = |name: &DriverName| format!("asked the kubelet to register {name} again");
            print_list(host.reach().await?, &Request::Reregister(driver), line).await?;
        }
        Command::Why(args) => why::run(args).await?,
        Command::Scenario(args) => return scenario::run(args).await,
        Command::Relay(socket) => relay(&AdminClient::new(socket.admin_socket)).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Makes a request whose reply is a list, and prints a line for each item.
async fn print_list<T: DeserializeOwned>(
    reach: Reach,
    request: &Request,
    line: impl Fn(&T) -> String,
) -> Result<()> {
    match reach {
        Reach::One(host) => {
            let items: Vec<T> = host.send(request, &[]).await?.next().await?;
            (items.iter()).try_for_each(|item| print(one_line(&line(item))))
        }
        Reach::Many(hosts) => {
            let answers = hosts.ask::<Vec<T>>(request).await;
            let printed = many::print_lines(&answers, |items| items.iter().map(&line).collect());
            many::finish(printed, &answers)
        }
    }
}

/// The items as one cell of a table.
fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() {
        return "-".into();
    }
    items.join(",")
}
