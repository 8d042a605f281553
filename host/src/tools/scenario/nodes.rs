//! Chooses each step's nodes. A choice depends only on the seed and on names.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::Stage;
use super::file::{Nodes, Scenario};
use crate::admin::hosts::{Hosts, natural_order};
use crate::model::Digest;
use crate::model::shared::glob::name_matches;
use crate::model::text::quoted;

/// How many of the nodes are taken, at random.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub enum Pick {
    Count(usize),
    Percent(f64),
}

impl TryFrom<Value> for Pick {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, &'static str> {
        let count = value.as_u64().and_then(|count| count.try_into().ok());
        let percent = || value.as_str()?.strip_suffix('%')?.trim().parse().ok();
        match (count, percent()) {
            (Some(count @ 1..), _) => Ok(Self::Count(count)),
            (_, Some(percent)) if percent > 0.0 && percent <= 100.0 => Ok(Self::Percent(percent)),
            _ => Err("give a number of nodes, such as 3, or a share of them, such as 5%"),
        }
    }
}

/// The nodes of one step.
#[derive(Clone)]
pub struct Chosen {
    pub hosts: Hosts,
    /// Neither the step nor the command says anything of nodes.
    pub is_all: bool,
}

impl Chosen {
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.hosts.nodes().into_iter().map(str::to_owned).collect();
        names.sort_by_cached_key(|name| natural_order(name));
        names
    }
}

/// Orders things at random. It is a SHA-256, so that a seed means the same in every release.
pub fn lot(seed: u64, step: &str, name: &str) -> Digest {
    Digest::of(format!("{seed}\n{step}\n{name}"))
}

/// The nodes of each step, in order.
pub async fn choose(scenario: &Scenario, stage: &Stage, seed: u64) -> Result<Vec<Chosen>> {
    let all = &stage.hosts;
    let mut chosen: Vec<Chosen> = Vec::new();
    for (index, step) in scenario.steps.iter().enumerate() {
        let (choice, pick) = match &step.nodes {
            Nodes::Chosen(choice, pick) => (choice, pick),
            Nodes::SameAs(earlier) => {
                chosen.push(chosen[*earlier].clone());
                continue;
            }
        };
        let served = all.nodes();
        let is_served = |name: &&String| served.iter().any(|node| name_matches(name, node));
        if let Some(name) = choice.names.iter().find(|name| !is_served(name)) {
            let why = format!("no wasdra process serves a node named {}", quoted(name));
            return Err(scenario.mistake(index, "nodes", &why));
        }
        let mut hosts = (all.choose(choice).await)
            .map_err(|error| scenario.mistake(index, "nodeSelector", &format!("{error:#}")))?;
        if let Some(pick) = pick {
            let mut nodes = Vec::from_iter(hosts.real_nodes());
            let count = match *pick {
                Pick::Count(count) => count,
                Pick::Percent(percent) => {
                    ((nodes.len() as f64 * percent / 100.0).ceil() as usize).max(1)
                }
            };
            if count > nodes.len() {
                let why = format!("there are only {} nodes to pick from", nodes.len());
                return Err(scenario.mistake(index, "pick", &why));
            }
            nodes.sort_by_cached_key(|node| lot(seed, &step.name, node));
            let picked: BTreeSet<_> = nodes.into_iter().take(count).collect();
            hosts = hosts.only(|node| picked.contains(node));
        }
        let is_all = !stage.is_narrowed && choice.is_all() && pick.is_none();
        chosen.push(Chosen { hosts, is_all });
    }
    Ok(chosen)
}
