//! What a node's calls, a policy and idleness cost.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::time::sleep;
use wasdra::admin::{AdminClient, ModuleSource, Request, Upload};
use wasdra::model::ClaimRef;
use wasdra::rehearsal::DraClient;

use crate::api::Api;
use crate::figures::{Column, Samples, print};
use crate::floor;
use crate::subject::{Subject, admin_socket};

const FULL_NODE: usize = 110;

pub async fn calls(api: &Api, subject: &Subject) -> Result<Column> {
    // The first start fills the cache.
    drop(subject.start()?);
    let mut starts = Samples::default();
    for _ in 0..20 {
        starts.push(subject.start()?.start_time);
    }

    let running = subject.start()?;
    let claims = api.claims(&subject.driver, FULL_NODE).await?;
    sleep(Duration::from_secs(3)).await;
    let idle_memory = running.megabytes("VmRSS")?;
    let idle_heap = running.megabytes("RssAnon")?;
    let client = subject.client().await?;

    // In turns, so that both see the same machine.
    let [mut floor, mut bare_call, mut empty] = std::array::from_fn(|_| Samples::default());
    for claim in claims.iter().cycle().take(500) {
        floor.time(floor::prepare(api, claim)).await?;
        floor::unprepare(claim)?;
        empty.time(client.prepare_one(claim)).await?;
        client.unprepare_one(claim).await?;
        bare_call.time(client.prepare(&[])).await?;
    }

    let (mut filling, cpu_before) = (Samples::default(), running.cpu()?);
    for _ in 0..4 {
        for claim in &claims {
            filling.time(client.prepare_one(claim)).await?;
        }
        unprepare_all(&client, &claims).await?;
    }
    let cpu = running.cpu()? - cpu_before;
    let floor_cpu = floor::cpu(api, &claims, 4).await?;

    let mut bursts = Samples::default();
    for _ in 0..7 {
        let burst = stream::iter(&claims)
            .map(|claim| client.prepare_one(claim))
            .buffer_unordered(32);
        bursts.time(burst.try_collect::<Vec<_>>()).await?;
        unprepare_all(&client, &claims).await?;
    }

    Ok(vec![
        (
            "Floor: one GET and one synced write, median (ms)",
            floor.median_ms(),
        ),
        ("A call with no claims, median (ms)", bare_call.median_ms()),
        ("Prepare on an empty node, median (ms)", empty.median_ms()),
        ("  p99 (ms)", empty.quantile_ms(0.99)),
        (
            "  median over the floor's",
            empty.median_ms() / floor.median_ms(),
        ),
        (
            "Prepare while filling to 110 claims, median (ms)",
            filling.median_ms(),
        ),
        ("  p99 (ms)", filling.quantile_ms(0.99)),
        (
            "110 prepares, 32 at a time, median (ms)",
            bursts.median_ms(),
        ),
        ("CPU for 440 prepares and unprepares (s)", cpu.as_secs_f64()),
        ("  the floor's (s)", floor_cpu.as_secs_f64()),
        (
            "  the driver's over the floor's",
            cpu.div_duration_f64(floor_cpu),
        ),
        (
            "Start to registration socket, median (ms)",
            starts.median_ms(),
        ),
        ("Resident memory, idle (MB)", idle_memory),
        ("  of that, not mapped from files (MB)", idle_heap),
        ("Resident memory, peak (MB)", running.megabytes("VmHWM")?),
    ])
}

pub async fn unprepare_all(client: &DraClient, claims: &[ClaimRef]) -> Result<()> {
    for claim in claims {
        client.unprepare_one(claim).await?;
    }
    Ok(())
}

/// Times the quickest call there is, an unprepare of no claims, so that the policy's part shows.
pub async fn policy(api: &Api) -> Result<()> {
    let subject = Subject::wasdra("policy.wasdra.local", 8, "--allow-faults");
    let _running = subject.start()?;
    api.devices(&subject.driver, 8).await?;
    let (client, admin) = (
        subject.client().await?,
        AdminClient::new(admin_socket(&subject.driver)),
    );
    let load = Request::LoadPolicy(Upload {
        module: ModuleSource::Builtin("rules".into()),
        sha256: None,
        settings: None,
    });
    let (mut without, mut with, mut swaps) =
        (Samples::default(), Samples::default(), Samples::default());
    for _ in 0..10 {
        admin.ask::<Value>(&Request::ClearPolicy).await?;
        for _ in 0..500 {
            without.time(client.unprepare(&[])).await?;
        }
        admin.ask::<Value>(&load).await?;
        for _ in 0..500 {
            with.time(client.unprepare(&[])).await?;
        }
        for _ in 0..20 {
            swaps.time(admin.ask::<Value>(&load)).await?;
        }
    }
    print(
        "A policy that passes the call, added to the median (µs)",
        (with.median_ms() - without.median_ms()) * 1e3,
    );
    print("Policy swap, median (ms)", swaps.median_ms());
    Ok(())
}

pub async fn idle(api: &Api, subject: &Subject) -> Result<()> {
    const MINUTE: Duration = Duration::from_secs(60);
    let running = subject.start()?;
    api.devices(&subject.driver, 128).await?;
    sleep(Duration::from_secs(3)).await;
    let (requests, cpu) = (api.requests().await?, running.cpu()?);
    sleep(MINUTE).await;
    print(
        "Idle for a minute, CPU (% of a core)",
        (running.cpu()? - cpu).div_duration_f64(MINUTE) * 100.0,
    );
    println!("  requests: {:?}", api.requests().await?.since(&requests));
    Ok(())
}
