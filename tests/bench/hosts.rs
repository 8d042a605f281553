//! What many hosts ask of one API server.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use tokio::time::sleep;

use crate::api::Api;
use crate::figures::print;
use crate::subject::Subject;

const HOSTS: usize = 100;
const DEVICES: usize = 8;
const DRIVER: &str = "fleet.wasdra.local";

/// Each host has a Node but no kubelet, whose requests would drown its own.
pub async fn requests(api: &Api) -> Result<()> {
    for n in 0..HOSTS {
        api.send(
            "POST",
            "/api/v1/nodes",
            Some(&json!({"metadata": {"name": format!("fleet-{n}")}})),
        )
        .await?;
    }
    let mut before = api.requests().await?;
    let mut report = async |when: &str| -> Result<()> {
        let now = api.requests().await?;
        println!("{HOSTS} hosts, requests {when}: {}", now.since(&before));
        before = now;
        Ok(())
    };

    let start = |n| {
        let folders =
            format!("--kubelet-dir /run/f/{n} --cdi-dir /run/f/{n}/cdi --cache-dir /run/f/cache");
        let guest = format!("--module builtin:sim --driver-name {DRIVER} --node-name fleet-{n}");
        Subject::wasdra_with(&format!("fleet-{n}"), &format!("{guest} {folders}")).spawn()
    };
    // The first fills the cache for the rest.
    let _first = start(0)?;
    api.devices(DRIVER, DEVICES).await?;
    let _rest = (1..HOSTS).map(start).collect::<Result<Vec<_>>>()?;
    api.devices(DRIVER, HOSTS * DEVICES).await?;
    // The last hosts have yet to open their watches.
    sleep(Duration::from_secs(1)).await;
    report("at start (the LISTs beyond one a host are the benchmark's)").await?;

    sleep(Duration::from_secs(60)).await;
    report("in a minute at rest").await?;

    let wiped = Instant::now();
    api.wipe(DRIVER).await?;
    api.devices(DRIVER, HOSTS * DEVICES).await?;
    print(
        "From a wipe of all their slices until all are back (s)",
        wiped.elapsed().as_secs_f64(),
    );
    report("after the wipe (the LISTs and the DELETE are the benchmark's)").await
}
