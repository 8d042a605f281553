//! What `wasdra fleet` costs, and how fast it is beside the control plane that it talks to.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::stream::{self, StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::api::{Api, SLICES};
use crate::figures::print;
use crate::subject::{BINARY_VARIABLE, Running, Subject};

const DRIVER: &str = "sim.wasdra.local";
const PODS: &str = "/api/v1/namespaces/default/pods";
const PATIENCE: Duration = Duration::from_secs(1200);
/// As many requests as a fleet has open.
const AT_ONCE: usize = 32;

/// The settings of `builtin:sim`, and how many devices they give a node.
pub struct Hardware(&'static str, usize);

pub const GPUS: Hardware = Hardware(r#"{"preset": "h100", "count": 8, "partitions": 0}"#, 8);
pub const PARTITIONED: Hardware = Hardware(
    r#"{"count": 8, "partitions": 18, "capacity": {"memory": "72Gi"}}"#,
    152,
);

/// Every MIG device of eight H100s.
pub const H100: Hardware = Hardware(r#"{"preset": "h100", "count": 8}"#, 208);

pub async fn nodes(api: &Api, count: usize, hardware: Hardware) -> Result<()> {
    const MINUTE: Duration = Duration::from_secs(60);
    println!("{count} nodes of {} devices", hardware.1);
    let before = api.requests().await?;
    let (fleet, took) = start(count, &hardware).await?;
    print(
        "From the start until all slices are published (s)",
        took.as_secs_f64(),
    );
    print("  CPU of the fleet (s)", fleet.cpu()?.as_secs_f64());
    println!("  requests: {}", api.requests().await?.since(&before));

    // The first leases are made after the Nodes, and idle threads end after ten seconds.
    sleep(Duration::from_secs(15)).await;
    let (before, cpu) = (api.requests().await?, fleet.cpu()?);
    sleep(MINUTE).await;
    print(
        "At rest, CPU (% of a core)",
        (fleet.cpu()? - cpu).div_duration_f64(MINUTE) * 100.0,
    );
    print("  resident memory (MB)", fleet.megabytes("VmRSS")?);
    print(
        "  resident memory at its peak (MB)",
        fleet.megabytes("VmHWM")?,
    );
    println!(
        "  {} threads, {} open files",
        fleet.count("task")?,
        fleet.count("fd")?
    );
    println!(
        "  requests in a minute: {}",
        api.requests().await?.since(&before)
    );

    let selector = "?fieldSelector=spec.nodeName%3Dfleet-0";
    let slices: Value = api
        .send("GET", &format!("{SLICES}{selector}"), None)
        .await?
        .parse()?;
    let slices = slices["items"].as_array().context("no list of slices")?;
    let devices = slices
        .iter()
        .filter_map(|slice| slice["spec"]["devices"].as_array());
    let devices = devices.map(Vec::len).sum::<usize>();
    ensure!(devices == hardware.1, "a node has {devices} devices");
    let node: Value = api
        .send("GET", "/api/v1/nodes/fleet-0", None)
        .await?
        .parse()?;
    let stopped = Instant::now();
    drop(fleet);
    print(
        "From SIGTERM until all is removed (s)",
        stopped.elapsed().as_secs_f64(),
    );
    let took = floor(api, count, &node, slices).await?;
    print(
        "The floor: making only the same Nodes and slices (s)",
        took.as_secs_f64(),
    );
    Ok(())
}

/// How long the API server takes for the objects alone, with nobody watching them.
async fn floor(api: &Api, count: usize, node: &Value, slices: &[Value]) -> Result<Duration> {
    let make = async |index: usize| {
        let name = format!("floor-{index}");
        let node =
            json!({"metadata": {"name": name}, "spec": node["spec"], "status": node["status"]});
        api.send("POST", "/api/v1/nodes", Some(&node)).await?;
        for (position, slice) in slices.iter().enumerate() {
            let mut slice =
                json!({"metadata": {"name": format!("{name}-{position}")}, "spec": slice["spec"]});
            slice["spec"]["nodeName"] = name.as_str().into();
            api.send("POST", SLICES, Some(&slice)).await?;
        }
        anyhow::Ok(())
    };
    let began = Instant::now();
    let all = stream::iter(0..count).map(make).buffer_unordered(AT_ONCE);
    all.try_collect::<()>().await?;
    Ok(began.elapsed())
}

/// Each pod has one device, through a claim that the controller manager makes from a template.
pub async fn pods(api: &Api) -> Result<()> {
    const NODES: usize = 200;
    const COUNT: usize = 1000;
    println!("{COUNT} pods on {NODES} nodes of 8 devices");
    let (fleet, _) = start(NODES, &GPUS).await?;
    let group = "/apis/resource.k8s.io/v1";
    let class = json!({"metadata": {"name": DRIVER}, "spec": {}});
    api.send("POST", &format!("{group}/deviceclasses"), Some(&class))
        .await?;
    let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": DRIVER}}]);
    let template =
        json!({"metadata": {"name": "gpu"}, "spec": {"spec": {"devices": {"requests": requests}}}});
    let templates = format!("{group}/namespaces/default/resourceclaimtemplates");
    api.send("POST", &templates, Some(&template)).await?;
    let pod = json!({"metadata": {"generateName": "bench-"}, "spec": {
        "containers": [{"name": "main", "image": "none", "resources": {"claims": [{"name": "gpu"}]}}],
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}],
        "tolerations": [{"key": "wasdra.local/fleet", "operator": "Exists"}],
        "automountServiceAccountToken": false,
    }});

    let (began, cpu) = (Instant::now(), fleet.cpu()?);
    let create = |_| async { api.send("POST", PODS, Some(&pod)).await.map(drop) };
    stream::iter(0..COUNT)
        .map(create)
        .buffer_unordered(AT_ONCE)
        .try_collect::<()>()
        .await?;
    let rate = || COUNT as f64 / began.elapsed().as_secs_f64();
    wait_for_no_pod(api, "spec.nodeName%3D").await?;
    print("Bound by the scheduler (pods a second)", rate());
    wait_for_no_pod(api, "status.phase!%3DRunning").await?;
    print("Running (pods a second)", rate());
    print(
        "  CPU of the fleet for each (ms)",
        (fleet.cpu()? - cpu).as_secs_f64() * 1e3 / COUNT as f64,
    );
    print("  resident memory (MB)", fleet.megabytes("VmRSS")?);

    let log = fs::read_to_string("fleet.log")?;
    let warnings: Vec<_> = log.lines().filter(|line| line.contains("WARN")).collect();
    println!(
        "  {} warnings in the fleet's log; the first: {:?}",
        warnings.len(),
        warnings.first()
    );

    let began = Instant::now();
    api.send("DELETE", PODS, None).await?;
    wait_for_no_pod(api, "").await?;
    print(
        "Deleted, unprepared and gone (pods a second)",
        COUNT as f64 / began.elapsed().as_secs_f64(),
    );
    Ok(())
}

async fn wait_for_no_pod(api: &Api, selector: &str) -> Result<()> {
    let (path, began) = (
        format!("{PODS}?limit=1&fieldSelector={selector}"),
        Instant::now(),
    );
    while api.send("GET", &path, None).await?.parse::<Value>()?["items"][0].is_object() {
        ensure!(
            began.elapsed() < PATIENCE,
            "there are still pods with {selector}"
        );
        sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

/// The time is that of a start whose module is compiled already.
async fn start(count: usize, hardware: &Hardware) -> Result<(Running, Duration)> {
    let start = async |count: usize| {
        let command = format!(
            r#""${BINARY_VARIABLE}" fleet --nodes {count} --cache-dir /run/fleet-cache --module builtin:sim --driver-name {DRIVER} --settings-json '{}'"#,
            hardware.0
        );
        let began = Instant::now();
        let mut fleet = Subject {
            driver: "fleet".into(),
            command,
        }
        .spawn()?;
        loop {
            let log = fs::read_to_string("fleet.log")?;
            if log.contains("fleet ready") {
                return Ok((fleet, began.elapsed()));
            }
            ensure!(
                fleet.is_alive() && began.elapsed() < PATIENCE,
                "the fleet did not start: {log}"
            );
            sleep(Duration::from_millis(50)).await;
        }
    };
    drop(start(1).await?);
    start(count).await
}
