//! The API server, as the benchmark uses it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use wasdra::internal::cluster::Cluster;
use wasdra::internal::model::ClaimRef;

pub const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";
const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";

pub struct Api(kube::Client);

impl Api {
    pub async fn connect() -> Result<Self> {
        Ok(Self(Cluster::connect(None).await?.client()))
    }

    pub async fn send(&self, method: &str, path: &str, body: Option<&Value>) -> Result<String> {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", "application/json");
        let body = body
            .map(|body| body.to_string().into_bytes())
            .unwrap_or_default();
        Ok(self.0.request_text(request.body(body)?).await?)
    }

    pub async fn get_claim(&self, claim: &ClaimRef) -> Result<String> {
        self.send("GET", &format!("{CLAIMS}/{}", claim.name), None)
            .await
    }

    pub async fn slices(&self, driver: &str) -> Result<Vec<Value>> {
        let list = self
            .send(
                "GET",
                &format!("{SLICES}?fieldSelector=spec.driver%3D{driver}"),
                None,
            )
            .await?;
        Ok(serde_json::from_value(
            list.parse::<Value>()?["items"].take(),
        )?)
    }

    pub async fn wipe(&self, driver: &str) -> Result<()> {
        let path = format!("{SLICES}?fieldSelector=spec.driver%3D{driver}");
        self.send("DELETE", &path, None).await.map(drop)
    }

    /// Waits until the driver has published that many devices, and gives each with its pool.
    pub async fn devices(&self, driver: &str, count: usize) -> Result<Vec<(Value, Value)>> {
        let start = Instant::now();
        loop {
            let mut devices = Vec::new();
            for slice in self.slices(driver).await? {
                let spec = &slice["spec"];
                let names = spec["devices"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|device| device["name"].clone());
                devices.extend(names.map(|name| (spec["pool"]["name"].clone(), name)));
            }
            if devices.len() >= count {
                return Ok(devices);
            }
            ensure!(
                start.elapsed().as_secs() < 120,
                "{driver} published {} of {count} devices",
                devices.len()
            );
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Makes claims, each allocated a device of its own.
    pub async fn claims(&self, driver: &str, count: usize) -> Result<Vec<ClaimRef>> {
        let mut claims = Vec::new();
        for (pool, device) in self.devices(driver, count).await?.into_iter().take(count) {
            let request = json!({"name": "r", "exactly": {"deviceClassName": driver}});
            let claim = json!({"metadata": {"generateName": "bench-"}, "spec": {"devices": {"requests": [request]}}});
            let mut claim: Value = self.send("POST", CLAIMS, Some(&claim)).await?.parse()?;
            let result = json!({"request": "r", "driver": driver, "pool": pool, "device": device});
            claim["status"] = json!({"allocation": {"devices": {"results": [result]}}});
            let id: ClaimRef = serde_json::from_value(claim["metadata"].clone())?;
            self.send("PUT", &format!("{CLAIMS}/{}/status", id.name), Some(&claim))
                .await?;
            claims.push(id);
        }
        Ok(claims)
    }

    /// The requests that the server has finished, and the watches that are open, from its own
    /// metrics. Those for nodes include the kubelet's. Discovery is not counted.
    pub async fn requests(&self) -> Result<Requests> {
        let mut counts = BTreeMap::new();
        let metrics = self.send("GET", "/metrics", None).await?;
        for line in metrics.lines() {
            let label = |name: &str| line.split(&format!(",{name}=\"")).nth(1)?.split('"').next();
            let state = match line.split('{').next() {
                Some("apiserver_request_total") => "",
                Some("apiserver_longrunning_requests") => "open ",
                _ => continue,
            };
            let Some(
                subject @ ("resourceslices" | "resourceclaims" | "nodes" | "events" | "leases"),
            ) = label("resource")
            else {
                continue;
            };
            let count: f64 = line
                .rsplit(' ')
                .next()
                .context("a metric has no value")?
                .parse()?;
            let verb = label("verb").unwrap_or_default();
            *counts
                .entry(format!("{state}{verb} {subject}"))
                .or_default() += count as u64;
        }
        Ok(Requests(counts))
    }
}

pub struct Requests(BTreeMap<String, u64>);

impl Requests {
    /// What was added, in words.
    pub fn since(&self, earlier: &Self) -> String {
        let added = self.0.iter().filter_map(|(kind, now)| {
            let count = now.saturating_sub(*earlier.0.get(kind).unwrap_or(&0));
            (count > 0).then(|| format!("{count} {kind}"))
        });
        added
            .reduce(|all, next| format!("{all}, {next}"))
            .unwrap_or("none".into())
    }
}
