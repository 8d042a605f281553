//! Prints what many hosts answered. Those that failed are named last, and fail the command.

use std::io::{Write, stderr};

use anyhow::Result;
use serde::Serialize;

use crate::admin::Request;
use crate::admin::hosts::{Answer, Answers, Hosts, Target};
use crate::cli::output::{columns, print, print_json};
use crate::model::text::one_line;

/// The JSON of a command on many nodes.
#[derive(Serialize)]
struct Nodes<'a, T, Summary> {
    #[serde(flatten)]
    summary: Summary,
    nodes: &'a [Answer<T>],
}

/// Prints the keys of `summary`, and beside them each host's answer under `nodes`.
pub fn print_nodes<T: Serialize>(summary: impl Serialize, answers: &Answers<T>) -> Result<()> {
    let nodes = &answers.0;
    print_json(&Nodes { summary, nodes })
}

/// Ends a command. A host's failure counts even if nobody read the output.
pub fn finish<T>(printed: Result<()>, answers: &Answers<T>) -> Result<()> {
    answers.ensure_all_replied().and(printed)
}

/// Makes a request whose reply is empty.
pub async fn tell(hosts: &Hosts, request: &Request) -> Result<()> {
    hosts.ask::<()>(request).await.ensure_all_replied()
}

/// Prints each host's lines, behind its name.
pub fn print_lines<T>(answers: &Answers<T>, lines: impl Fn(&T) -> Vec<String>) -> Result<()> {
    answers.replies().try_for_each(|(target, reply)| {
        (lines(reply).iter()).try_for_each(|line| print(one_line(&format!("{target}: {line}"))))
    })
}

/// A table whose rows begin with the node, and with the pod if the hosts were reached through pods.
pub fn node_table<'a, const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = (&'a Target, [String; N])>,
) -> Result<String> {
    let rows: Vec<_> = rows.into_iter().collect();
    let has_pods = rows.iter().any(|(target, _)| target.pod.is_some());
    let row = |node: &str, pod: &str, cells: [String; N]| {
        let names = [node].into_iter().chain(has_pods.then_some(pod));
        names.map(str::to_owned).chain(cells).collect::<Vec<_>>()
    };
    let header = row("NODE", "POD", header.map(str::to_owned));
    let rows = (rows.into_iter())
        .map(|(target, cells)| row(&target.node, target.pod.as_deref().unwrap_or("-"), cells));
    columns([header].into_iter().chain(rows))
}

pub fn warn(text: &str) {
    writeln!(stderr(), "warning: {}", one_line(text)).ok();
}
