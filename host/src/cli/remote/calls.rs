//! `calls`: reads the journal.

pub mod cluster;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use tokio::time::timeout;

use super::listed;
use crate::admin::{AdminClient, Request};
use crate::calls::{CallFilter, CallRecord, Calls, MethodCount, Outcome, Point};
use crate::cli::output::{Format, OutputArgs, print, print_json, table};
use crate::model::parse_time;
use crate::model::text::one_line;

const HEADER: [&str; 9] = [
    "ID", "TIME", "DRIVER", "POINT", "CLAIMS", "OUTCOME", "TOOK", "FAULTS", "ERROR",
];

#[derive(clap::Args)]
pub struct CallsArgs {
    /// Show how many calls each method has had, instead of the calls
    #[arg(long, conflicts_with_all = ["follow", "wait"])]
    counts: bool,

    /// Forget the calls that have ended, and start the counts from zero
    #[arg(long, conflicts_with_all = ["counts", "follow", "wait", "FilterFlags"])]
    reset: bool,

    /// Keep printing calls as they come and change
    #[arg(short, long, conflicts_with = "wait")]
    follow: bool,

    /// Return once enough calls have matched, earlier ones included
    #[arg(long)]
    wait: bool,

    /// How many calls to wait for
    #[arg(long, value_name = "N", default_value = "1", requires = "wait")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,

    /// Fail if they have not come after this long
    #[arg(long, value_name = "TIME", default_value = "60s", requires = "wait")]
    #[arg(value_parser = parse_time)]
    timeout: Duration,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
struct FilterFlags {
    /// Only this driver's calls
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    driver: Option<String>,

    /// Only calls at this point
    #[arg(long)]
    point: Option<Point>,

    /// Only this method, such as NodePrepareResources
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    method: Option<String>,

    /// Only calls with a claim in this namespace
    #[arg(long, value_name = "NS", value_parser = parse_name)]
    namespace: Option<String>,

    /// Only calls with this claim: a name, namespace/name or UID
    #[arg(long, value_parser = parse_name)]
    claim: Option<String>,

    /// Only calls with one of these outcomes
    #[arg(long, value_delimiter = ',')]
    outcome: Vec<Outcome>,

    /// Only calls that got a fault
    #[arg(long)]
    faulted: bool,

    /// Only calls after the one with this ID, in the last 5m, or from 2030-01-31T09:00:00Z on
    #[arg(long, value_name = "ID|TIME", value_parser = parse_since)]
    since: Option<Since>,
}

#[derive(Clone, Copy)]
enum Since {
    Id(u64),
    Time(SystemTime),
}

fn parse_since(text: &str) -> Result<Since, &'static str> {
    let ago = || SystemTime::now().checked_sub(parse_time(text).ok()?);
    let time = || {
        humantime::parse_rfc3339(text)
            .ok()
            .or_else(ago)
            .map(Since::Time)
    };
    (text.parse().ok().map(Since::Id).or_else(time)).ok_or(
        "give a call's ID, a duration such as 5m, or a time in UTC such as 2030-01-31T09:00:00Z",
    )
}

/// An unset variable leaves a filter empty, and a count of no calls would look like an answer.
fn parse_name(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("it has no value; give one, or leave the flag out"),
        _ => Ok(text.to_owned()),
    }
}

impl FilterFlags {
    fn filter(&self) -> CallFilter {
        let (since, since_time) = match self.since {
            None => (None, None),
            Some(Since::Id(id)) => (Some(id), None),
            Some(Since::Time(time)) => (
                None,
                Some(humantime::format_rfc3339_millis(time).to_string()),
            ),
        };
        CallFilter {
            driver: self.driver.clone(),
            point: self.point,
            method: self.method.clone(),
            namespace: self.namespace.clone(),
            claim: self.claim.clone(),
            outcome: self.outcome.clone(),
            faulted: self.faulted,
            since,
            since_time,
        }
    }
}

pub async fn run(host: &AdminClient, args: CallsArgs) -> Result<()> {
    if args.reset {
        return host.ask(&Request::ResetCalls).await;
    }
    if args.follow {
        return follow(host, args.filter.filter(), args.output.output).await;
    }
    let awaited = match args.wait {
        true => Some(wait(host, &args).await?),
        false => None,
    };
    let mut journal: Calls = host.ask(&Request::Calls(args.filter.filter())).await?;
    if args.counts {
        journal.check_counts(&args.filter.filter())?;
    }
    if let Some(awaited) = awaited {
        journal.calls = awaited;
    }
    match args.output.output {
        Format::Json => print_json(&journal),
        Format::Table if args.counts => print(count_table(&journal.counts)?),
        Format::Table => print(call_table(&journal.calls)?),
    }
}

/// The calls, each as it was when it last matched.
async fn wait(host: &AdminClient, args: &CallsArgs) -> Result<Vec<CallRecord>> {
    let mut matched = BTreeMap::new();
    let collect = async {
        let mut replies = (host.send(&Request::Follow(args.filter.filter()), &[])).await?;
        while matched.len() < args.count as usize {
            let calls: Vec<CallRecord> = replies.next().await?;
            matched.extend(calls.into_iter().map(|call| (call.id, call)));
        }
        anyhow::Ok(())
    };
    match timeout(args.timeout, collect).await {
        Ok(collected) => collected.map(|()| matched.into_values().collect()),
        Err(_) => bail!(
            "timed out after {}: {} of {} calls matched",
            humantime::format_duration(args.timeout),
            matched.len(),
            args.count
        ),
    }
}

async fn follow(host: &AdminClient, filter: CallFilter, format: Format) -> Result<()> {
    let mut replies = host.send(&Request::Follow(filter), &[]).await?;
    let mut print_row = row_printer();
    if format == Format::Table {
        print_row("", HEADER.map(str::to_owned))?;
    }
    loop {
        for call in replies.next::<Vec<CallRecord>>().await? {
            match format {
                Format::Json => print(serde_json::to_string(&call)?)?,
                Format::Table => print_row("", row(&call))?,
            }
        }
    }
}

/// Prints rows one by one, each behind some text, in columns that only ever widen.
fn row_printer() -> impl FnMut(&str, [String; 9]) -> Result<()> {
    let mut widths = [4, 24, 16, 10, 16, 9, 8, 12, 0];
    move |lead, cells| {
        let mut line = one_line(lead);
        for (cell, width) in cells.iter().zip(&mut widths) {
            let cell = one_line(cell);
            *width = cell.chars().count().clamp(*width, 64);
            line += &format!("{cell:width$}  ", width = *width);
        }
        print(line.trim_end())
    }
}

pub fn call_table(calls: &[CallRecord]) -> Result<String> {
    table(HEADER, calls.iter().map(row))
}

fn row(call: &CallRecord) -> [String; 9] {
    let claims = (call.claims.iter()).map(|claim| format!("{}/{}", claim.namespace, claim.name));
    let faults = (call.faults.iter()).map(|fault| format!("{}({})", fault.effect, fault.label));
    let policy_error = (call.policy_error.as_ref()).map(|why| format!("the policy failed: {why}"));
    [
        call.id.to_string(),
        call.time.clone(),
        call.driver.clone(),
        call.point.to_string(),
        listed(claims),
        call.outcome.to_string(),
        match call.duration_ms {
            ms if ms < 1000.0 => format!("{ms:.1}ms"),
            ms => format!("{:.1}s", ms / 1000.0),
        },
        listed(faults),
        call.error.clone().or(policy_error).unwrap_or_default(),
    ]
}

fn count_table(counts: &[MethodCount]) -> Result<String> {
    let header = [
        "DRIVER",
        "METHOD",
        "CALLS",
        "OK",
        "ERRORS",
        "ABANDONED",
        "IN FLIGHT",
    ];
    let rows = counts.iter().map(|count| {
        [
            count.driver.clone(),
            count.method.clone(),
            count.calls.to_string(),
            count.ok.to_string(),
            count.errors.to_string(),
            count.abandoned.to_string(),
            count.in_flight.to_string(),
        ]
    });
    table(header, rows)
}
