//! `status` on many nodes: a row for each node and driver.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{StatusArgs, zone_table};
use crate::admin::hosts::{Answers, Hosts, Target, grouped};
use crate::admin::{DriverStatus, Request, Status};
use crate::calls::MAX_LAST_ERRORS;
use crate::cli::output::{Format, print};
use crate::cli::remote::many::{finish, node_table, print_nodes};
use crate::model::text::one_line;
use crate::model::{DriverName, Health};
use crate::observe::problems::Problem;

const HEADER: [&str; 9] = [
    "DRIVER",
    "MODULE",
    "DIGEST",
    "DEVICES",
    "UNHEALTHY",
    "CLAIMS",
    "ERRORS",
    "FAULTS",
    "STATE",
];

pub async fn run(hosts: &Hosts, args: StatusArgs) -> Result<()> {
    // A host refuses to report on a driver that does not run, which would hide why it does not.
    let request = Request::Status {
        driver: None,
        topology: args.topology,
    };
    let mut answers: Answers<Status> = hosts.ask(&request).await;
    if let Some(driver) = &args.driver {
        answers.0.retain_mut(|answer| match &mut answer.reply {
            Ok(status) => narrow(status, driver),
            Err(_) => true,
        });
        ensure!(
            !answers.0.is_empty(),
            "no wasdra process runs the driver {driver}"
        );
    }
    let problems = problem_lines(hosts, &answers);
    let printed = match args.output.output {
        Format::Table => text(&answers, &problems).and_then(print),
        Format::Json => {
            let ok = problems.is_empty() && answers.failures().next().is_none();
            let summary = json!({"ok": ok, "fleetProblems": hosts.fleet_problems()});
            print_nodes(summary, &answers)
        }
    };
    let verdict = || {
        ensure!(problems.is_empty(), "some nodes have problems");
        printed
    };
    finish(verdict(), &answers)
}

/// Keeps what is about this driver, and says whether there is any.
fn narrow(status: &mut Status, driver: &DriverName) -> bool {
    status.drivers.retain(|one| one.name == *driver);
    status
        .in_flight
        .retain(|call| call.driver == driver.as_str());
    (status.last_errors).retain(|call| call.driver == driver.as_str());
    (status.problems).retain(|problem| [driver.as_str(), ""].contains(&&*problem.driver));
    !status.drivers.is_empty() || status.problems.iter().any(|one| !one.driver.is_empty())
}

fn text(answers: &Answers<Status>, problems: &[String]) -> Result<String> {
    let rows = answers.0.iter().flat_map(|answer| {
        let rows = match &answer.reply {
            Ok(status) => rows(status),
            Err(_) => vec![row_without_driver("-", "NO ANSWER".into())],
        };
        rows.into_iter().map(|row| (&answer.target, row))
    });
    let mut sections = vec![node_table(HEADER, rows)?];
    for (target, status) in answers.replies() {
        if let Some(zones) = &status.topology {
            let name = one_line(&target.to_string());
            sections.push(format!("Node {name}\n{}", zone_table(zones)?));
        }
    }
    if !problems.is_empty() {
        let lines: Vec<_> = problems.iter().map(|line| one_line(line)).collect();
        sections.push(format!("Problems\n  {}", lines.join("\n  ")));
    }
    Ok(sections.join("\n\n"))
}

fn rows(status: &Status) -> Vec<[String; 9]> {
    let troubles = status.troubles();
    let state = |driver: &str| {
        let own = (troubles.iter()).filter(|problem| [driver, ""].contains(&&*problem.driver));
        let reasons: BTreeSet<_> = own.map(|problem| &*problem.reason).collect();
        Some(Vec::from_iter(reasons).join(",")).filter(|reasons| !reasons.is_empty())
    };
    let mut rows: Vec<_> = (status.drivers.iter())
        .map(|driver| driver_row(status, driver, state(driver.name.as_str())))
        .collect();
    let not_running: BTreeSet<_> = (troubles.iter().map(|problem| &*problem.driver))
        .filter(|name| !name.is_empty() && !rows.iter().any(|row| row[0] == *name))
        .collect();
    for name in not_running {
        rows.push(row_without_driver(name, state(name).unwrap_or_default()));
    }
    if rows.is_empty() {
        rows.push(row_without_driver("-", state("").unwrap_or("ok".into())));
    }
    rows
}

fn driver_row(status: &Status, driver: &DriverStatus, trouble: Option<String>) -> [String; 9] {
    let unhealthy = (driver.devices.iter()).filter(|device| device.health == Health::Unhealthy);
    let errors = (status.last_errors.iter()).filter(|call| call.driver == driver.name.as_str());
    let state = match (driver.retiring, driver.changed_over_admin_socket) {
        (true, _) => "retiring",
        _ if driver.standing_by => "standby",
        (false, true) => "swapped",
        (false, false) => "ok",
    };
    [
        driver.name.to_string(),
        driver.module.clone(),
        driver.digest.short().into(),
        driver.devices.len().to_string(),
        unhealthy.count().to_string(),
        driver.claims.len().to_string(),
        error_count(errors.count(), status.last_errors.len()),
        status.active_faults().count().to_string(),
        trouble.unwrap_or(state.into()),
    ]
}

/// A status lists only the latest errors, so a full list may hide more of any driver's.
fn error_count(of_driver: usize, listed: usize) -> String {
    let more = if listed >= MAX_LAST_ERRORS { "+" } else { "" };
    format!("{of_driver}{more}")
}

fn row_without_driver(name: &str, state: String) -> [String; 9] {
    let mut row = HEADER.map(|_| "-".to_owned());
    (row[0], row[8]) = (name.into(), state);
    row
}

/// Nodes with the same problem share a line.
fn problem_lines(hosts: &Hosts, answers: &Answers<Status>) -> Vec<String> {
    let of_host = |(target, status): (_, &Status)| -> Vec<(&Target, String)> {
        let troubles = status.troubles();
        troubles
            .iter()
            .map(|one| (target, one.to_string()))
            .collect()
    };
    let of_fleet = |problem: &Problem| format!("the fleet: {problem}");
    let fleets = hosts.fleet_problems().iter().map(of_fleet);
    fleets
        .chain(grouped(answers.replies().flat_map(of_host)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_of_errors_that_may_be_cut_short_says_so() {
        assert_eq!(error_count(9, 9), "9");
        assert_eq!(error_count(10, 10), "10+");
        assert_eq!(error_count(3, 10), "3+");
    }
}
