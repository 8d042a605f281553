//! `fault`: edits the rules of `builtin:rules`, which is also what checks them.

pub mod cluster;

use std::io::{Write, stderr};

use anyhow::Result;

use serde_json::{Value, json};

use super::rule_flags::Rule;
use crate::admin::{AdminClient, Request};
use crate::calls::{FaultList, PolicyStatus, rule_warning};
use crate::cli::output::{Format, OutputArgs, print, print_json, table};

use crate::model::text::{lines, one_line};

const HEADER: [&str; 7] = ["ID", "POINT", "EFFECT", "FILTERS", "SEEN", "HITS", "STATE"];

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

pub async fn run(host: &AdminClient, command: Command) -> Result<()> {
    match command {
        Command::Add { rule, output } => {
            // The first rule may wait for the guest to be compiled.
            let mut replies = host.send(&Request::AddFault(rule.to_json()?), &[]).await?;
            let id: String = replies.next().await?;
            warn_if_not_running(host, rule.driver()).await;
            warn_about_rule(host, &id).await;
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
async fn warn_if_not_running(host: &AdminClient, driver: Option<&str>) {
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

/// Not an error either, since a device may yet appear. The rule is added, so its ID is printed
/// whatever goes wrong here.
async fn warn_about_rule(host: &AdminClient, id: &str) {
    let warning = match host.ask::<FaultList>(&Request::ListFaults).await {
        Ok(list) => (list.faults.iter().find(|fault| fault["id"] == id)).and_then(rule_warning),
        Err(error) => Some(one_line(&format!(
            "cannot tell what the rule matches: {error}"
        ))),
    };
    if let Some(warning) = warning {
        writeln!(stderr(), "warning: {warning}").ok();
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
    text += &format!("\n{}", table(HEADER, faults.iter().map(row))?);
    for warning in faults.iter().filter_map(rule_warning) {
        text += &format!("\nWarning: {warning}");
    }
    Ok(text)
}

fn row(fault: &Value) -> [String; 7] {
    HEADER.map(|column| match &fault[column.to_lowercase()] {
        Value::String(text) if !text.is_empty() => text.clone(),
        Value::String(_) | Value::Null => "-".into(),
        other => other.to_string(),
    })
}
