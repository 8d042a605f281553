//! `fault` on many nodes.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Command, HEADER, row};
use crate::admin::Request;
use crate::admin::hosts::{Answers, Hosts, grouped};
use crate::calls::{FaultList, rule_warning};
use crate::cli::output::{Format, print};
use crate::cli::remote::many::{finish, node_table, print_nodes, tell, warn};
use crate::model::JsonObject;
use crate::model::text::{one_line, quoted};

pub async fn run(hosts: &Hosts, command: Command) -> Result<()> {
    match command {
        Command::Add { rule, output } => add(hosts, rule.to_json()?, output.output).await,
        Command::List(output) => {
            let answers: Answers<FaultList> = hosts.ask(&Request::ListFaults).await;
            let printed = match output.output {
                Format::Json => print_nodes(json!({}), &answers),
                Format::Table => print(describe(&answers)?),
            };
            finish(printed, &answers)
        }
        Command::Remove { ids } => {
            // A host removes all of a request's rules or none, and each node may have other ones.
            let mut removed = Ok(());
            for id in ids {
                let done = tell(hosts, &Request::RemoveFaults(vec![id.clone()])).await;
                removed =
                    removed.and(done.with_context(|| format!("cannot remove {}", quoted(&id))));
            }
            removed
        }
        Command::Clear => tell(hosts, &Request::ClearFaults).await,
    }
}

async fn add(hosts: &Hosts, mut rule: JsonObject, format: Format) -> Result<()> {
    // Left to itself, each host would give the rule another ID.
    let drawn = || format!("r-{:06x}", fastrand::u32(..1 << 24)).into();
    let id = rule.entry("id").or_insert_with(drawn).clone();
    let answers: Answers<String> = hosts.ask(&Request::AddFault(rule.clone())).await;
    let answers = answers.map(|id| json!({ "id": id }));
    let added: Vec<_> = answers.replies().map(|(target, _)| &*target.node).collect();
    if !added.is_empty() {
        warn_if_idle(&hosts.only(|node| added.contains(&node)), &rule).await;
    }
    let printed = match format {
        Format::Json => print_nodes(json!({ "id": id }), &answers),
        Format::Table if added.is_empty() => Ok(()),
        Format::Table => print(one_line(id.as_str().unwrap_or_default())),
    };
    finish(printed, &answers)
}

/// Nodes differ, so a rule is suspect only if it can fire on none of them.
async fn warn_if_idle(hosts: &Hosts, rule: &JsonObject) {
    let driver = (rule.get("driver")).and_then(|name| name.as_str()?.parse().ok());
    if driver.is_some() {
        let topology = false;
        let answers: Answers<Value> = hosts.ask(&Request::Status { driver, topology }).await;
        if let (None, Some((_, why))) = (answers.replies().next(), answers.failures().next()) {
            return warn(&format!("the rule may never fire: {}", why.message));
        }
    }
    let narrows = ["device", "attributes", "nodes", "nodePercent"];
    if rule["point"] == "device" || narrows.iter().any(|key| rule.contains_key(*key)) {
        let lists: Answers<FaultList> = hosts.ask(&Request::ListFaults).await;
        let faults = lists.replies().flat_map(|(_, list)| &list.faults);
        let own = faults.filter(|one| one["id"] == rule["id"] && one["state"] != "elsewhere");
        let warnings: Option<Vec<_>> = own.map(|fault| fault["warning"].as_str()).collect();
        match warnings.as_deref() {
            Some([]) if lists.failures().next().is_none() => warn("the rule leaves out every node"),
            Some([warning, ..]) => warn(&format!("on every node, the rule {warning}")),
            _ => {}
        }
    }
}

fn describe(answers: &Answers<FaultList>) -> Result<String> {
    let rows = answers
        .replies()
        .flat_map(|(target, list)| list.faults.iter().map(move |fault| (target, row(fault))));
    // A policy that lists no faults, or fails to, would otherwise go unseen.
    let policies = answers.replies().filter_map(|(target, list)| {
        let policy = list.policy.as_ref()?;
        let (module, digest, failures) = (&policy.module, policy.digest.short(), policy.failures);
        (module != "builtin:rules" || failures > 0).then(|| {
            (
                target,
                format!("policy {module} ({digest}), failures: {failures}"),
            )
        })
    });
    let mut lines: Vec<_> = grouped(policies)
        .iter()
        .map(|line| one_line(line))
        .collect();
    lines.push(node_table(HEADER, rows)?);
    let warnings = answers.replies().flat_map(|(target, list)| {
        (list.faults.iter().filter_map(rule_warning)).map(move |warning| (target, warning))
    });
    lines.extend(
        grouped(warnings)
            .iter()
            .map(|line| one_line(&format!("Warning: {line}"))),
    );
    Ok(lines.join("\n"))
}
