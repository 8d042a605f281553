//! `status`: prints a host's state. Problems come last, where the user sees them first.

pub mod cluster;

use anyhow::Result;

use super::calls::call_table;
use super::{fault, listed};
use crate::admin::{AdminClient, DriverStatus, Request, Status};
use crate::agent::topology::Zone;
use crate::cli::output::{Format, OutputArgs, print, print_json, table};
use crate::model::text::one_line;
use crate::model::{DriverName, Health};
use crate::observe::problems::Problem;

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Only this driver
    #[arg(long, value_name = "NAME")]
    driver: Option<DriverName>,

    /// Also show the CPUs and devices of each NUMA zone
    #[arg(long)]
    topology: bool,

    #[command(flatten)]
    output: OutputArgs,
}

pub async fn run(host: &AdminClient, args: StatusArgs) -> Result<()> {
    let request = Request::Status {
        driver: args.driver,
        topology: args.topology,
    };
    let status: Status = host.ask(&request).await?;
    match args.output.output {
        Format::Json => print_json(&status),
        Format::Table => print(sections(&status)?.join("\n\n")),
    }
}

fn sections(status: &Status) -> Result<Vec<String>> {
    let mut sections = vec![format!("Node {}, wasdra {}", status.node, status.version)];
    if status.drivers.is_empty() {
        sections.push("No drivers.".into());
    }
    for driver in &status.drivers {
        sections.push(summary(driver));
        if !driver.devices.is_empty() {
            sections.push(device_table(driver)?);
        }
        if !driver.claims.is_empty() {
            sections.push(claim_table(driver)?);
        }
    }
    if let Some(zones) = &status.topology {
        sections.push(zone_table(zones)?);
    }
    if let Some(error) = &status.pod_resources_error {
        sections.push(format!("Containers are unknown: {}", one_line(error)));
    }
    if status.faults_allowed {
        sections.push(fault::describe(status.policy.as_ref(), &status.faults)?);
    }
    for (title, calls) in [
        ("Calls in flight", &status.in_flight),
        ("Last errors", &status.last_errors),
    ] {
        if !calls.is_empty() {
            sections.push(format!("{title}\n{}", call_table(calls)?));
        }
    }
    if !status.problems.is_empty() {
        let problems: Vec<_> = status.problems.iter().map(problem).collect();
        sections.push(format!("Problems\n{}", problems.join("\n")));
    }
    Ok(sections)
}

fn summary(driver: &DriverStatus) -> String {
    let mut module = format!(
        "{} ({}), {} {}",
        driver.module,
        driver.digest.short(),
        driver.guest_name,
        driver.guest_version
    );
    if driver.changed_over_admin_socket {
        module += ", changed over the admin socket";
    }
    let mut facts = vec![("Module", module)];
    if driver.retiring {
        let why = "removed from the config; it serves until its claims are unprepared";
        facts.push(("Retiring", why.into()));
    }
    let with_cause = |state: &str, cause: &Option<String>| match cause {
        Some(cause) => format!("{state}: {cause}"),
        None => state.to_owned(),
    };
    if driver.standing_by {
        facts.push((
            "Kubelet",
            "standing by until the older wasdra process stops".into(),
        ));
    }
    if let Some(registration) = &driver.registration {
        let state = match (registration.registered, &registration.error) {
            (true, _) => "registered",
            (false, Some(_)) => "NOT REGISTERED",
            (false, None) => "NOT REGISTERED yet; is the kubelet up, and --kubelet-dir its folder?",
        };
        facts.push(("Kubelet", with_cause(state, &registration.error)));
    }
    if let Some(slices) = &driver.slices {
        let state = match slices.published {
            true => format!("{} published", slices.slices),
            false => "NOT PUBLISHED".into(),
        };
        facts.push(("Slices", with_cause(&state, &slices.last_error)));
    }
    if !driver.withheld_grants.is_empty() {
        facts.push((
            "Withheld",
            serde_json::json!(driver.withheld_grants).to_string(),
        ));
    }
    if driver.devices.is_empty() {
        facts.push(("Devices", "none".into()));
    }
    facts.extend(driver.notes.iter().map(|note| ("Note", note.clone())));
    let mut text = format!("Driver {} ({})", driver.name, driver.api);
    for (name, fact) in facts {
        text += &format!("\n  {name:8}  {}", one_line(&fact));
    }
    text
}

fn device_table(driver: &DriverStatus) -> Result<String> {
    let rows = driver.devices.iter().map(|device| {
        let health = match device.health {
            Health::Healthy => "healthy",
            Health::Unhealthy => "UNHEALTHY",
            Health::Unknown => "unknown",
        };
        let containers = (device.containers.iter())
            .map(|holder| format!("{}/{}/{}", holder.namespace, holder.pod, holder.container));
        [
            device.name.clone(),
            device.pool.clone(),
            health.into(),
            listed(&device.claims),
            listed(containers),
            device.message.clone(),
        ]
    });
    let header = [
        "DEVICE",
        "POOL",
        "HEALTH",
        "CLAIMS",
        "CONTAINERS",
        "MESSAGE",
    ];
    table(header, rows)
}

fn claim_table(driver: &DriverStatus) -> Result<String> {
    let rows = driver.claims.iter().map(|held| {
        [
            held.claim.to_string(),
            held.claim.uid.to_string(),
            held.phase.clone(),
            listed(held.devices.iter().map(|device| &device.name)),
            listed(held.consumers.iter().map(|consumer| &consumer.name)),
        ]
    });
    table(["CLAIM", "UID", "PHASE", "DEVICES", "RESERVED FOR"], rows)
}

fn zone_table(zones: &[Zone]) -> Result<String> {
    let rows = zones.iter().flat_map(|zone| {
        zone.resources.iter().map(|resource| {
            [
                zone.name.clone(),
                resource.name.clone(),
                resource.capacity.to_string(),
                resource.allocatable.to_string(),
                resource.available.to_string(),
            ]
        })
    });
    table(
        ["ZONE", "RESOURCE", "CAPACITY", "ALLOCATABLE", "FREE"],
        rows,
    )
}

/// Problems are not shown as a table, since a message may have several lines.
fn problem(problem: &Problem) -> String {
    let about = [&problem.reason, &problem.driver, &problem.subject].map(|part| one_line(part));
    let about: Vec<_> = about.into_iter().filter(|part| !part.is_empty()).collect();
    let mut text = format!("  {}, since {}", about.join(" "), problem.since);
    for line in problem.message.lines() {
        text += &format!("\n    {}", one_line(line));
    }
    text
}
