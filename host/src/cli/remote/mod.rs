//! Commands that talk to a running host.

mod calls;
mod fault;
mod load;
mod rule_flags;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::output::print;
use crate::admin::{AdminClient, DEFAULT_SOCKET, Request};
use crate::model::DriverName;
use crate::model::text::one_line;

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one value in a process")]
pub enum Command {
    /// Show a running host's drivers, devices, claims, faults and errors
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
    /// Inject faults into a running host
    Fault {
        #[command(flatten)]
        host: HostArgs,
        #[command(subcommand)]
        command: fault::Command,
    },
    /// Replace a running host's fault policy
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
    /// Make the registration socket anew, so that the kubelet registers the driver again
    Reregister {
        #[command(flatten)]
        host: HostArgs,
        /// Only this driver
        #[arg(long, value_name = "NAME")]
        driver: Option<DriverName>,
    },
}

#[derive(clap::Args)]
pub struct HostArgs {
    /// The running host's socket
    #[arg(
        long,
        global = true,
        env = "WASDRA_ADMIN_SOCKET",
        value_name = "PATH",
        default_value = DEFAULT_SOCKET
    )]
    admin_socket: PathBuf,
}

impl HostArgs {
    fn client(self) -> AdminClient {
        AdminClient::new(self.admin_socket)
    }
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Status { host, args } => status::run(&host.client(), args).await?,
        Command::Calls { host, args } => calls::run(&host.client(), args).await?,
        Command::Fault { host, command } => fault::run(&host.client(), command).await?,
        Command::Policy { host, command } => load::policy(&host.client(), command).await?,
        Command::Swap {
            host,
            driver,
            module,
        } => load::swap(&host.client(), driver, module).await?,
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
            let mut replies = host.client().send(&request, &[]).await?;
            for line in replies.next::<Vec<String>>().await? {
                print(one_line(&line))?;
            }
        }
        Command::Reregister { host, driver } => {
            let request = Request::Reregister(driver);
            for driver in host.client().ask::<Vec<DriverName>>(&request).await? {
                print(format_args!("asked the kubelet to register {driver} again"))?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The items as one cell of a table.
fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() {
        return "-".into();
    }
    items.join(",")
}
