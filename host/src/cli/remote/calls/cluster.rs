//! `calls` on many nodes: one list in the order of time, and the sum of the counts.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{CallsArgs, HEADER, count_table, row, row_printer};
use crate::admin::Request;
use crate::admin::hosts::{Answer, Answers, FailureKind, Hosts, Target};
use crate::calls::{CallFilter, CallRecord, Calls, MethodCount};
use crate::cli::output::{Format, print};
use crate::cli::remote::many::{finish, node_table, print_nodes, tell, warn};
use crate::model::JsonObject;

#[derive(Serialize)]
struct NodeCall {
    #[serde(flatten)]
    target: Target,
    #[serde(flatten)]
    call: CallRecord,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    calls: Vec<NodeCall>,
    counts: Vec<MethodCount>,
    counts_exact: bool,
}

pub async fn run(hosts: &Hosts, args: CallsArgs) -> Result<()> {
    if args.reset {
        return tell(hosts, &Request::ResetCalls).await;
    }
    let filter = args.filter.filter();
    ensure!(
        filter.since.is_none() || hosts.nodes().len() == 1,
        "each node numbers its own calls, so an ID for --since needs a single --node; or give a time"
    );
    if args.follow {
        return follow(hosts, filter, args.output.output).await;
    }
    let awaited = match args.wait {
        true => Some(wait(hosts, &filter, &args).await?),
        false => None,
    };
    let mut answers: Answers<Calls> = hosts.ask(&Request::Calls(filter.clone())).await;
    let mut calls = Vec::new();
    for Answer { target, reply } in &mut answers.0 {
        if let (true, Ok(journal)) = (args.counts, &reply)
            && let Err(error) = journal.check_counts(&filter)
        {
            *reply = Err((&error).into());
        }
        let own = reply.iter_mut().flat_map(|journal| journal.calls.drain(..));
        calls.extend(own.map(|call| NodeCall {
            target: target.clone(),
            call,
        }));
    }
    let mut calls = awaited.unwrap_or(calls);
    calls.sort_by(|a, b| a.call.time.cmp(&b.call.time));
    let counts = summed(&answers);
    let printed = match args.output.output {
        Format::Table if args.counts => print(count_table(&counts)?),
        Format::Table => {
            let rows = calls.iter().map(|one| (&one.target, row(&one.call)));
            print(node_table(HEADER, rows)?)
        }
        Format::Json => {
            let mut replies = answers.0.iter().map(|answer| answer.reply.as_ref());
            let counts_exact = replies.all(|reply| reply.is_ok_and(|journal| journal.counts_exact));
            print_nodes(
                Summary {
                    calls,
                    counts,
                    counts_exact,
                },
                &without_calls(&answers)?,
            )
        }
    };
    finish(printed, &answers)
}

/// Each node's counts and last ID. Its calls are in the common list.
fn without_calls(answers: &Answers<Calls>) -> Result<Answers<JsonObject>> {
    let answers = answers.0.iter().map(|Answer { target, reply }| {
        let reply = match reply {
            Ok(journal) => {
                let mut keys: JsonObject = serde_json::from_value(serde_json::to_value(journal)?)?;
                keys.remove("calls");
                Ok(keys)
            }
            Err(failure) => Err(failure.clone()),
        };
        let target = target.clone();
        Ok(Answer { target, reply })
    });
    answers.collect::<Result<_>>().map(Answers)
}

fn summed(answers: &Answers<Calls>) -> Vec<MethodCount> {
    let mut sums = BTreeMap::<_, MethodCount>::new();
    for count in answers.replies().flat_map(|(_, journal)| &journal.counts) {
        (sums.entry((&count.driver, count.point, &count.method)))
            .and_modify(|sum| {
                sum.calls += count.calls;
                sum.ok += count.ok;
                sum.errors += count.errors;
                sum.abandoned += count.abandoned;
                sum.in_flight += count.in_flight;
            })
            .or_insert_with(|| count.clone());
    }
    sums.into_values().collect()
}

/// The calls of all nodes together, each as it was when it last matched.
async fn wait(hosts: &Hosts, filter: &CallFilter, args: &CallsArgs) -> Result<Vec<NodeCall>> {
    let mut matched = BTreeMap::new();
    let collect = watch(hosts, filter.clone(), |calls| {
        matched.extend((calls.into_iter()).map(|one| ((one.target.clone(), one.call.id), one)));
        Ok(matched.len() >= args.count as usize)
    });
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

async fn follow(hosts: &Hosts, filter: CallFilter, format: Format) -> Result<()> {
    let width = hosts.nodes().iter().map(|node| node.len()).max();
    let mut print_row = row_printer();
    let lead = |node: &str| format!("{node:0$}  ", width.unwrap_or_default().max("NODE".len()));
    if format == Format::Table {
        print_row(&lead("NODE"), HEADER.map(str::to_owned))?;
    }
    watch(hosts, filter, |calls| {
        for one in calls {
            match format {
                Format::Json => print(serde_json::to_string(&one)?)?,
                Format::Table => print_row(&lead(&one.target.node), row(&one.call))?,
            }
        }
        Ok(false)
    })
    .await
}

/// Hands `is_enough` the calls as they come and change. A host that fails is named, and the others go on.
async fn watch(
    hosts: &Hosts,
    filter: CallFilter,
    mut is_enough: impl FnMut(Vec<NodeCall>) -> Result<bool>,
) -> Result<()> {
    let (sender, mut receiver) = mpsc::channel::<Answer<Vec<CallRecord>>>(16);
    let request = Request::Follow(filter);
    let listen = async {
        hosts.follow(&request, sender).await;
        std::future::pending().await
    };
    let read = async {
        while let Some(Answer { target, reply }) = receiver.recv().await {
            let named = |call| NodeCall {
                target: target.clone(),
                call,
            };
            match reply {
                Ok(calls) => {
                    if is_enough(calls.into_iter().map(named).collect())? {
                        return Ok(());
                    }
                }
                Err(failure) if failure.kind == FailureKind::Unconcerned => {}
                Err(failure) => warn(&format!("{target}: {}", failure.message)),
            }
        }
        bail!("no wasdra process is left to follow")
    };
    tokio::select! {
        done = read => done,
        never = listen => never,
    }
}
