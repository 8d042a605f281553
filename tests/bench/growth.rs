//! How the costs grow with claims, devices, drivers and time.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::sleep;
use wasdra::internal::model::ClaimRef;
use wasdra::internal::rehearsal::DraClient;

use crate::api::{Api, SLICES};
use crate::calls::unprepare_all;
use crate::figures::print;
use crate::subject::Subject;

const DEVICES_PER_SLICE: usize = 128;

pub async fn all(api: &Api, cycles: usize) -> Result<()> {
    claims(api, cycles).await?;
    for count in [1000, 20_000] {
        devices(api, count).await?;
    }
    drivers(api).await
}

async fn claims(api: &Api, cycles: usize) -> Result<()> {
    const LANES: usize = 8;
    let subject = Subject::wasdra("claims.wasdra.local", 1001, "");
    let running = subject.start()?;
    let claims = api.claims(&subject.driver, 1001).await?;
    let client = subject.client().await?;
    for held in [1, 1000] {
        for claim in &claims[1..=held] {
            client.prepare_one(claim).await?;
        }
        let before = running.cpu()?;
        cycle(&client, &claims[0], 1000).await?;
        let name = format!("CPU for a prepare and unprepare, {held} claims held (ms)");
        print(&name, (running.cpu()? - before).as_secs_f64());
    }
    unprepare_all(&client, &claims).await?;

    for quarter in 1..=4 {
        try_join_all(
            claims[..LANES]
                .iter()
                .map(|claim| cycle(&client, claim, cycles / 4 / LANES)),
        )
        .await?;
        print(
            &format!("Resident memory after {} cycles (MB)", cycles / 4 * quarter),
            running.megabytes("VmRSS")?,
        );
    }
    drop(running);
    api.wipe(&subject.driver).await
}

async fn cycle(client: &DraClient, claim: &ClaimRef, times: usize) -> Result<()> {
    for _ in 0..times {
        client.prepare_one(claim).await?;
        client.unprepare_one(claim).await?;
    }
    Ok(())
}

fn with_config(name: &str, drivers: &[Value]) -> Result<Subject> {
    fs::write(
        format!("{name}.json"),
        json!({"drivers": drivers}).to_string(),
    )?;
    Ok(Subject::wasdra_with(name, &format!("--config {name}.json")))
}

async fn devices(api: &Api, count: usize) -> Result<()> {
    let driver = format!("devices-{count}.wasdra.local");
    let config = |last_model: &str| {
        let kinds =
            json!([{"count": count - 1}, {"count": 1, "attributes": {"model": last_model}}]);
        with_config(
            &driver,
            &[json!({"module": "builtin:sim", "name": driver, "settings": {"devices": kinds}})],
        )
    };
    ensure!(
        slice_count(api).await? == 0,
        "another driver's slices would be counted"
    );
    let begun = Instant::now();
    let running = config("a")?.start()?;
    all_published(api, count).await?;
    let publishing = begun.elapsed();
    api.devices(&driver, count).await?;
    print(
        &format!("Start to {count} devices published (s)"),
        publishing.as_secs_f64(),
    );
    print("  the host's CPU (s)", running.cpu()?.as_secs_f64());
    print("  resident memory (MB)", running.megabytes("VmRSS")?);

    let requests = api.requests().await?;
    config("b")?;
    sleep(Duration::from_secs(4)).await;
    println!(
        "  requests when one device changes: {}",
        api.requests().await?.since(&requests)
    );

    let wiped = Instant::now();
    api.wipe(&driver).await?;
    all_published(api, count).await?;
    print(
        "  from a wipe until all are back (s)",
        wiped.elapsed().as_secs_f64(),
    );
    print(
        "  peak memory through all that (MB)",
        running.megabytes("VmHWM")?,
    );
    drop(running);
    api.wipe(&driver).await
}

/// Counts every driver's slices by a list of one, which is cheap beside listing 10,000 devices again
/// and again. The server gives no count for a list with a selector.
async fn slice_count(api: &Api) -> Result<usize> {
    let path = format!("{SLICES}?limit=1");
    let list: Value = api.send("GET", &path, None).await?.parse()?;
    let listed = list["items"].as_array().map_or(0, Vec::len);
    let more = list["metadata"]["remainingItemCount"].as_u64();
    Ok(listed + usize::try_from(more.unwrap_or_default())?)
}

async fn all_published(api: &Api, devices: usize) -> Result<()> {
    let begun = Instant::now();
    while slice_count(api).await? < devices.div_ceil(DEVICES_PER_SLICE) {
        ensure!(
            begun.elapsed().as_secs() < 120,
            "not all slices were published"
        );
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

async fn drivers(api: &Api) -> Result<()> {
    let mut memory = Vec::new();
    for count in [1, 11] {
        let names: Vec<_> = (0..count)
            .map(|n| format!("many-{count}-{n}.wasdra.local"))
            .collect();
        let entries: Vec<_> = names
            .iter()
            .map(|name| json!({"module": "builtin:sim", "name": name}))
            .collect();
        let running = with_config(&names[0], &entries)?.start()?;
        for name in &names {
            api.devices(name, 8).await?;
        }
        sleep(Duration::from_secs(3)).await;
        memory.push(running.megabytes("VmRSS")?);
    }
    print(
        "Resident memory for each further driver (MB)",
        (memory[1] - memory[0]) / 10.0,
    );
    Ok(())
}
