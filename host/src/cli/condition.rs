//! `wasdra set-condition`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::output;
use crate::cluster::{Cluster, Condition, ConditionTarget};
use crate::model::text::{one_line, quoted};
use crate::model::{DriverName, is_dns_label, is_dns_subdomain};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a binding condition on a claim's devices, as a vendor's controller would
    SetCondition(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// The ResourceClaim, as NAME or NAMESPACE/NAME
    claim: String,

    /// TYPE, or TYPE=STATUS with a status of True (the default), False or Unknown
    #[arg(value_parser = parse_condition)]
    condition: (String, &'static str),

    /// The claim's namespace [default: that of the kubeconfig's context]
    #[arg(short, long, env = "WASDRA_NAMESPACE")]
    namespace: Option<String>,

    /// Set it on this driver's devices, instead of on those that wait for it
    #[arg(long, env = "WASDRA_DRIVER", value_name = "NAME")]
    driver: Option<DriverName>,

    /// Set it on this device, instead of on those that wait for it
    #[arg(long, env = "WASDRA_DEVICE", value_name = "NAME")]
    device: Option<String>,

    /// The condition's reason, in UpperCamelCase
    #[arg(long, env = "WASDRA_REASON", default_value = "SetByCommand")]
    reason: String,

    /// The condition's message
    #[arg(long, env = "WASDRA_MESSAGE", value_name = "TEXT")]
    message: Option<String>,

    /// How to reach the API server [default: the pod's service account]
    #[arg(long, env = "KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub async fn run(Command::SetCondition(args): Command) -> anyhow::Result<ExitCode> {
    let cluster = Cluster::connect(args.kubeconfig.as_deref()).await?;
    let client = cluster.client();
    let namespace = args
        .namespace
        .as_deref()
        .unwrap_or(client.default_namespace());
    let (namespace, claim) = args
        .claim
        .split_once('/')
        .unwrap_or((namespace, &args.claim));
    ensure!(
        is_dns_label(namespace) && is_dns_subdomain(claim),
        "{} cannot be a claim: give NAME or NAMESPACE/NAME, in lower case",
        quoted(&format!("{namespace}/{claim}"))
    );
    let target = ConditionTarget {
        namespace: namespace.into(),
        claim: claim.into(),
        driver: args.driver,
        device: args.device,
    };
    let (kind, status) = args.condition;
    let condition = Condition {
        kind: kind.clone(),
        status: status.into(),
        reason: args.reason,
        message: args.message.unwrap_or_default(),
    };
    let devices = cluster
        .set_condition(&target, &condition)
        .await
        .with_context(|| format!("cannot set the condition on claim {namespace}/{claim}"))?;
    for device in devices {
        output::print(one_line(&format!("{device}: {kind}={status}")))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn parse_condition(text: &str) -> Result<(String, &'static str), &'static str> {
    let (kind, status) = text.split_once('=').unwrap_or((text, "True"));
    ["True", "False", "Unknown"]
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(status) && !kind.is_empty())
        .map(|status| (kind.to_owned(), status))
        .ok_or("give TYPE, TYPE=True, TYPE=False or TYPE=Unknown")
}
