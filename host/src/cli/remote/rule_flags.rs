//! The flags of `fault add`. `builtin:rules` is what checks them.

use std::ops::Not;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::calls::Point;
use crate::model::JsonObject;
use crate::model::text::quoted;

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

    /// End the wasdra process at once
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
#[serde(rename_all = "camelCase")]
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

    /// Only claims that are reserved for this pod: a name or namespace/name
    #[arg(long)]
    pod: Option<String>,

    /// Only this device and its partitions: a name or pool/name
    #[arg(long)]
    device: Option<String>,

    /// Only devices with this attribute, and their partitions; may be repeated
    #[arg(long = "attribute", alias = "attributes", value_name = "NAME=VALUE", value_parser = parse_attribute)]
    #[serde(skip)]
    attributes: Vec<(String, String)>,

    /// Only on these nodes, of those that get the rule
    #[arg(
        id = "rule_nodes",
        long = "nodes",
        value_name = "NAME,...",
        value_delimiter = ','
    )]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<String>,

    /// Only on this share of the nodes, picked by their names and the seed
    #[arg(long, value_name = "P", value_parser = parse_percent)]
    node_percent: Option<f64>,

    /// Let the first N matches pass
    #[arg(long, value_name = "N")]
    after: Option<u32>,

    /// Fire at most N times
    #[arg(long, value_name = "N")]
    times: Option<u32>,

    /// Fire on this share of the matches
    #[arg(long, value_name = "P", value_parser = parse_percent)]
    percent: Option<f64>,

    /// Picks the lots of --percent, --node-percent, --jitter and --draw [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// What the lots depend on: the order of the calls, or names alone [default: sequence]
    #[arg(long, value_parser = ["sequence", "names"])]
    draw: Option<String>,

    /// Begin after this long, such as 30s, or at this time, such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "WHEN")]
    start: Option<String>,

    /// End the rule this long after it begins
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

fn parse_attribute(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text
        .split_once('=')
        .ok_or("write NAME=VALUE, such as model=A100")?;
    Ok((name.into(), value.into()))
}

impl Rule {
    pub fn driver(&self) -> Option<&str> {
        self.filters.driver.as_deref()
    }

    /// The rule as the guest's settings have it.
    pub fn to_json(&self) -> Result<JsonObject> {
        let mut rule: JsonObject = serde_json::from_value(serde_json::to_value(self)?)?;
        rule.retain(|_, value| !value.is_null());
        let mut attributes = JsonObject::new();
        for (name, value) in &self.filters.attributes {
            let earlier = attributes.insert(name.clone(), value.as_str().into());
            ensure!(
                earlier.is_none(),
                "--attribute {} is given twice; add a rule for each value",
                quoted(name)
            );
        }
        if !attributes.is_empty() {
            rule.insert("attributes".into(), attributes.into());
        }
        Ok(rule)
    }
}
