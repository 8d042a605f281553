//! `fault`: edits the rules of `builtin:rules`, which is also what checks them.

use std::io::{Write, stderr};
use std::ops::Not;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use crate::admin::{AdminClient, Request};
use crate::calls::{FaultList, Point, PolicyStatus};
use crate::cli::output::{Format, OutputArgs, print, print_json, table};
use crate::model::JsonObject;
use crate::model::text::{lines, one_line};

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one value in a process")]
pub enum Command {
    /// Add a rule, and print its ID
    #[command(override_usage = "wasdra fault add <POINT> <EFFECT> [FILTERS] [OPTIONS]")]
    Add {
        #[command(flatten)]
        output: OutputArgs,
        #[command(flatten)]
        rule: Rule,
    },
    /// Show the faults and their hits
    List(OutputArgs),
    /// Remove rules, letting go of the calls that they hold
    Remove {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Remove every rule
    Clear,
}

/// The flags are the keys of a rule in the guest's settings.
#[derive(clap::Args, Serialize)]
pub struct Rule {
    /// Where the fault strikes
    point: Point,

    /// The rule's name [default: r1, r2 and so on]
    #[arg(long)]
    id: Option<String>,

    #[command(flatten)]
    #[serde(flatten)]
    effect: Effect,

    #[command(flatten)]
    #[serde(flatten)]
    filters: Filters,
}

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
#[command(next_help_heading = "Effects")]
#[group(required = true, multiple = true)]
struct Effect {
    /// Fail the matching claims, or a call without claims
    #[arg(long, value_name = "MSG")]
    error: Option<String>,

    /// Fail the whole call
    #[arg(long, value_name = "MSG")]
    rpc_error: Option<String>,

    /// Wait this long first, such as 500ms or 2m
    #[arg(long, value_name = "TIME")]
    delay: Option<String>,

    /// Add up to this much to the delay
    #[arg(long, value_name = "TIME", requires = "delay")]
    jitter: Option<String>,

    /// Keep the call waiting until the rule goes or the caller gives up
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    hold: bool,

    /// Do the work, then fail the call
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    lose_reply: bool,

    /// End the host process at once
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    crash: bool,

    /// Leave the matching claims out of the answer
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    omit_claim: bool,

    /// Also answer for a claim that was not asked about
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    extra_claim: bool,

    /// Answer with a CDI ID that does not resolve
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    bad_cdi_id: bool,

    /// On `device`: report the device unhealthy
    #[arg(long, value_name = "MSG", num_args = 0..=1, default_missing_value = "")]
    unhealthy: Option<String>,

    /// On `device`: stop offering the device
    #[arg(long)]
    #[serde(skip_serializing_if = "Not::not")]
    vanish: bool,

    /// On `device`: add a taint, such as example.com/broken=true:NoSchedule
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT")]
    taint: Option<String>,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Filters (names take * and ?)")]
struct Filters {
    /// Only this driver
    #[arg(long, value_name = "NAME")]
    driver: Option<String>,

    /// Only claims in this namespace
    #[arg(long, value_name = "NS")]
    namespace: Option<String>,

    /// Only this claim: a name, namespace/name or UID
    #[arg(long)]
    claim: Option<String>,

    /// Only this device: a name or pool/name
    #[arg(long)]
    device: Option<String>,

    /// Let the first N matches pass
    #[arg(long, value_name = "N")]
    after: Option<u32>,

    /// Fire at most N times
    #[arg(long, value_name = "N")]
    times: Option<u32>,

    /// Fire on this share of the matches
    #[arg(long, value_name = "P", value_parser = parse_percent)]
    percent: Option<f64>,

    /// Picks the random sequence of --percent and --jitter [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// End the rule after this long
    #[arg(long = "for", value_name = "TIME")]
    #[serde(rename = "for")]
    lifetime: Option<String>,
}

/// JSON has no NaN, which would reach the guest as no filter at all.
fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    percent
        .filter(|percent| (0.0..=100.0).contains(percent))
        .ok_or("give a number from 0 to 100")
}

pub async fn run(host: &AdminClient, command: Command) -> Result<()> {
    match command {
        Command::Add { rule, output } => {
            let driver = rule.filters.driver.clone();
            let mut rule: JsonObject = serde_json::from_value(serde_json::to_value(rule)?)?;
            rule.retain(|_, value| !value.is_null());
            // The first rule may wait for the guest to be compiled.
            let mut replies = host.send(&Request::AddFault(rule), &[]).await?;
            let id: String = replies.next().await?;
            warn_if_not_running(host, driver).await;
            match output.output {
                Format::Table => print(one_line(&id)),
                Format::Json => print_json(&json!({ "id": id })),
            }
        }
        Command::List(output) => {
            let list: FaultList = host.ask(&Request::ListFaults).await?;
            if output.output == Format::Json {
                return print_json(&list);
            }
            print(describe(list.policy.as_ref(), &list.faults)?)?;
            match list.report {
                Value::Null => Ok(()),
                report => print(lines(&serde_json::to_string_pretty(&report)?)),
            }
        }
        Command::Remove { ids } => host.ask(&Request::RemoveFaults(ids)).await,
        Command::Clear => host.ask(&Request::ClearFaults).await,
    }
}

/// Not an error, since a config reload may yet add the driver. A pattern is no name, and is skipped.
async fn warn_if_not_running(host: &AdminClient, driver: Option<String>) {
    let Some(name) = driver.and_then(|name| name.parse().ok()) else {
        return;
    };
    let status = Request::Status {
        driver: Some(name),
        topology: false,
    };
    if let Err(error) = host.ask::<Value>(&status).await {
        let why = one_line(&error.to_string());
        writeln!(stderr(), "warning: the rule may never fire: {why}").ok();
    }
}

/// The policy on one line, and a table of its faults.
pub fn describe(policy: Option<&PolicyStatus>, faults: &[Value]) -> Result<String> {
    let Some(policy) = policy else {
        return Ok("No fault policy.".into());
    };
    let (module, digest) = (one_line(&policy.module), policy.digest.short());
    let mut text = format!("Policy {module} ({digest})");
    if policy.changed_over_admin_socket {
        text += ", changed over the admin socket";
    }
    if policy.failures > 0 {
        text += &format!(", failures: {}", policy.failures);
    }
    if faults.is_empty() {
        return Ok(text + ", no faults listed");
    }
    let header = ["ID", "POINT", "EFFECT", "FILTERS", "SEEN", "HITS", "STATE"];
    let rows = faults.iter().map(|fault| {
        header.map(|column| match &fault[column.to_lowercase()] {
            Value::String(text) if !text.is_empty() => text.clone(),
            Value::String(_) | Value::Null => "-".into(),
            other => other.to_string(),
        })
    });
    Ok(format!("{text}\n{}", table(header, rows)?))
}
