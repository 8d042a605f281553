//! What a start and the kubelet's calls cost.
//!
//! The drivers and the floor take turns at each kind of work, so that all see the same machine.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;
use wasdra::internal::model::ClaimRef;
use wasdra::internal::rehearsal::DraClient;

use crate::api::Api;
use crate::figures::{Column, Samples, compare, print};
use crate::floor;
use crate::subject::{Running, Subject, cpu_of};

const FULL_NODE: usize = 110;
const STARTS: usize = 21;
const EMPTY_ROUNDS: usize = 1000;
const FILLINGS: usize = 4;
const BURSTS: usize = 11;
const COLD_BURSTS: usize = 3;
const BURST_WIDTH: usize = 32;

#[derive(Default)]
struct Costs {
    empty: Samples,
    filling: Samples,
    bursts: Samples,
    cpu: Duration,
}

/// A driver being measured.
struct Trial {
    running: Running,
    client: DraClient,
    claims: Vec<ClaimRef>,
    starts: Samples,
    idle_memory: f64,
    idle_heap: f64,
    bare_calls: Samples,
    first_filling_ms: Option<f64>,
    costs: Costs,
}

pub async fn measure(api: &Api, subjects: &[Subject], chart: Option<&Path>) -> Result<()> {
    let mut trials = Vec::new();
    for (subject, starts) in subjects.iter().zip(starts(subjects)?) {
        trials.push(Trial::begin(api, subject, starts).await?);
    }
    let (mut least, claims) = (Costs::default(), trials[0].claims.clone());

    for round in 0..EMPTY_ROUNDS {
        let claim = &claims[round % FULL_NODE];
        for trial in &mut trials {
            // Before each driver, so that none runs in another's wake.
            least.empty.time(floor::prepare(api, claim)).await?;
            floor::unprepare(claim)?;
            trial.cycle(round % FULL_NODE).await?;
        }
    }
    for _ in 0..FILLINGS {
        let before = cpu_of(std::process::id())?;
        for claim in &claims {
            least.filling.time(floor::prepare(api, claim)).await?;
        }
        claims.iter().try_for_each(floor::unprepare)?;
        least.cpu += cpu_of(std::process::id())? - before;
        for trial in &mut trials {
            trial.fill().await?;
        }
    }
    for _ in 0..BURSTS {
        let gets = burst(&claims, async |claim| api.get_claim(claim).await);
        least.bursts.time(gets).await?;
        for trial in &mut trials {
            trial.burst().await?;
        }
    }

    print(
        "Floor: one GET and one synced write, median (ms)",
        least.empty.median_ms(),
    );
    print(
        "  while filling to 110 claims, median (ms)",
        least.filling.median_ms(),
    );
    print(
        "  110 GETs alone, 32 at a time, median (ms)",
        least.bursts.median_ms(),
    );
    print("  CPU for 440 (s)", least.cpu.as_secs_f64());
    let mut columns = Vec::new();
    for (trial, subject) in trials.into_iter().zip(subjects) {
        let (mut column, claims) = (trial.column(&least)?, trial.claims.clone());
        drop(trial);
        let cold = cold_bursts(subject, &claims).await?;
        column.push((
            "110 prepares, 32 at a time, just after a start, median (ms)",
            cold.median_ms(),
        ));
        columns.push(column);
    }
    compare(&columns);
    if let (Some(path), [ours, theirs]) = (chart, &columns[..]) {
        std::fs::write(path, crate::chart::svg(ours, theirs)?)?;
    }
    Ok(())
}

/// As after a reboot: no connections or threads are ready, and wasdra has no spare files.
async fn cold_bursts(subject: &Subject, claims: &[ClaimRef]) -> Result<Samples> {
    let mut samples = Samples::default();
    for _ in 0..COLD_BURSTS {
        let _running = subject.start()?;
        sleep(Duration::from_secs(2)).await;
        let client = subject.client().await?;
        samples
            .time(burst(claims, async |claim| client.prepare_one(claim).await))
            .await?;
        unprepare_all(&client, claims).await?;
    }
    Ok(samples)
}

fn starts(subjects: &[Subject]) -> Result<Vec<Samples>> {
    let mut starts = Vec::new();
    for subject in subjects {
        // The first start fills the cache.
        drop(subject.start()?);
        starts.push(Samples::default());
    }
    for _ in 0..STARTS {
        for (subject, starts) in subjects.iter().zip(&mut starts) {
            starts.push(subject.start()?.start_time);
            // The kubelet and the API server are still busy with the driver that left.
            std::thread::sleep(Duration::from_millis(100));
        }
    }
    Ok(starts)
}

async fn burst<T>(
    claims: &[ClaimRef],
    work: impl AsyncFn(&ClaimRef) -> Result<T>,
) -> Result<Vec<T>> {
    let calls = stream::iter(claims).map(|claim| work(claim));
    calls.buffer_unordered(BURST_WIDTH).try_collect().await
}

pub async fn unprepare_all(client: &DraClient, claims: &[ClaimRef]) -> Result<()> {
    for claim in claims {
        client.unprepare_one(claim).await?;
    }
    Ok(())
}

impl Trial {
    async fn begin(api: &Api, subject: &Subject, starts: Samples) -> Result<Self> {
        let running = subject.start()?;
        let claims = api.claims(&subject.driver, FULL_NODE).await?;
        sleep(Duration::from_secs(3)).await;
        Ok(Self {
            idle_memory: running.megabytes("VmRSS")?,
            idle_heap: running.megabytes("RssAnon")?,
            client: subject.client().await?,
            running,
            claims,
            starts,
            bare_calls: Samples::default(),
            first_filling_ms: None,
            costs: Costs::default(),
        })
    }

    async fn cycle(&mut self, number: usize) -> Result<()> {
        let (client, claim) = (&self.client, &self.claims[number]);
        self.costs.empty.time(client.prepare_one(claim)).await?;
        client.unprepare_one(claim).await?;
        self.bare_calls.time(client.prepare(&[])).await.map(drop)
    }

    async fn fill(&mut self) -> Result<()> {
        let before = self.running.cpu()?;
        for claim in &self.claims {
            self.costs
                .filling
                .time(self.client.prepare_one(claim))
                .await?;
        }
        unprepare_all(&self.client, &self.claims).await?;
        self.costs.cpu += self.running.cpu()? - before;
        self.first_filling_ms
            .get_or_insert(self.costs.filling.median_ms());
        Ok(())
    }

    async fn burst(&mut self) -> Result<()> {
        let prepares = burst(&self.claims, async |claim| {
            self.client.prepare_one(claim).await
        });
        self.costs.bursts.time(prepares).await?;
        unprepare_all(&self.client, &self.claims).await
    }

    fn column(&self, floor: &Costs) -> Result<Column> {
        let Costs {
            empty,
            filling,
            bursts,
            cpu,
        } = &self.costs;
        Ok(vec![
            (
                "A call with no claims, median (ms)",
                self.bare_calls.median_ms(),
            ),
            ("Prepare on an empty node, median (ms)", empty.median_ms()),
            ("  p99 (ms)", empty.quantile_ms(0.99)),
            (
                "  median over the floor's",
                empty.median_ms() / floor.empty.median_ms(),
            ),
            (
                "Prepare while filling to 110 claims, median (ms)",
                filling.median_ms(),
            ),
            ("  p99 (ms)", filling.quantile_ms(0.99)),
            (
                "  median over the floor's",
                filling.median_ms() / floor.filling.median_ms(),
            ),
            (
                "  median of the first filling alone (ms)",
                self.first_filling_ms.unwrap_or(f64::NAN),
            ),
            (
                "110 prepares, 32 at a time, median (ms)",
                bursts.median_ms(),
            ),
            (
                "  over the GETs alone",
                bursts.median_ms() / floor.bursts.median_ms(),
            ),
            ("CPU for 440 prepares and unprepares (s)", cpu.as_secs_f64()),
            ("  over the floor's", cpu.div_duration_f64(floor.cpu)),
            (
                "Start to registration socket, median (ms)",
                self.starts.median_ms(),
            ),
            ("Resident memory, idle (MB)", self.idle_memory),
            ("  of that, not mapped from files (MB)", self.idle_heap),
            (
                "Resident memory, peak (MB)",
                self.running.megabytes("VmHWM")?,
            ),
        ])
    }
}
