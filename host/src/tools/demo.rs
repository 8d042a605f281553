//! `wasdra demo`: one claim's life on a rehearsed node, told on one screen.

use std::path::Path;

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::agent::config::{Config, DriverEntry};
use crate::model::document::Document;
use crate::model::{ClaimConfig, ClaimRef, ConfigSource, DeviceId};
use crate::tools::rehearsal::{self, Registered, Rehearsal};

const MODULE: &str = "builtin:sim";
const FAULT: &str = "the GPU fell off the bus";

/// Shows one line of the demo to the user.
pub type Print = fn(&str) -> Result<()>;

pub async fn run(print: Print) -> Result<()> {
    print(&format!(
        "wasdra runs {MODULE}, a sandboxed WASM driver, against a fake"
    ))?;
    print("kubelet, over real sockets in a temporary folder.")?;
    let settings =
        json!({"count": 2, "attributes": {"model": "A100"}, "capacity": {"memory": "80Gi"}});
    let driver = DriverEntry {
        settings: Document::from_value("the demo", settings),
        ..DriverEntry::new(MODULE.parse().map_err(anyhow::Error::msg)?)
    };
    let config = Config {
        drivers: vec![driver],
        policy: None,
    };
    let node = Rehearsal::start(config, |options| options.allow_faults = true).await?;
    let shown = show(&node, print).await;
    node.stop().await;
    shown?;
    print(&format!("\nOn a node:        wasdra run --module {MODULE}"))?;
    print("Your own driver:  wasdra new NAME")
}

async fn show(node: &Rehearsal, print: Print) -> Result<()> {
    let registered = node.kubelet().registrations().pop();
    let demo = Demo {
        node,
        print,
        driver: registered.context("the driver did not register")?,
    };
    demo.registration()?;
    let [first, second] = demo.devices()?;
    let claims = [
        demo.claim("training", first),
        demo.claim("inference", second),
    ];

    print("\n3. Prepare")?;
    demo.prepare(&claims[0]).await?;
    demo.cdi_file()?;
    demo.fault_and_recovery(&claims[1]).await?;
    demo.unprepare(&claims).await
}

struct Demo<'a> {
    node: &'a Rehearsal,
    driver: Registered,
    print: Print,
}

impl Demo<'_> {
    fn print(&self, line: &str) -> Result<()> {
        (self.print)(line)
    }

    fn registration(&self) -> Result<()> {
        let kubelet_dir = &self.node.agent().options().kubelet_dir;
        let socket: &Path = self.driver.socket.strip_prefix(kubelet_dir)?;
        self.print("\n1. Registration")?;
        self.print(&format!(
            "   {} as a {} on {}",
            self.driver.name,
            self.driver.kind,
            socket.display()
        ))
    }

    fn devices(&self) -> Result<[DeviceId; 2]> {
        self.print("\n2. Devices")?;
        let inventory = self.node.agent().driver(None)?.offered();
        let mut ids = Vec::new();
        for (id, device) in inventory.devices() {
            let published = Value::from(device.published.read().into_owned());
            let model = text(&published["attributes"]["model"]["string"]);
            let memory = text(&published["capacity"]["memory"]["value"]);
            self.print(&format!("   {}  model={model}  memory={memory}", id.name))?;
            ids.push(id);
        }
        ids.try_into()
            .ok()
            .context("the driver did not offer two devices")
    }

    /// Plays the scheduler.
    fn claim(&self, name: &str, device: DeviceId) -> (ClaimRef, DeviceId) {
        let mut claim = rehearsal::claim(name, std::slice::from_ref(&device));
        claim.config.push(ClaimConfig {
            source: ConfigSource::Claim,
            requests: Vec::new(),
            parameters: json!({"mode": "fast"}),
        });
        (self.node.claims().insert(claim), device)
    }

    async fn prepare(&self, (claim, _): &(ClaimRef, DeviceId)) -> Result<()> {
        let started = Instant::now();
        let answer = self
            .node
            .kubelet()
            .prepare(&self.driver.name, claim)
            .await?;
        let took = started.elapsed().as_millis();
        let names: Vec<_> = answer
            .iter()
            .map(|answered| answered.device.name.as_str())
            .collect();
        self.print(&format!(
            "   claim {claim} has {}, after {took} ms",
            names.join(", ")
        ))
    }

    fn cdi_file(&self) -> Result<()> {
        let (name, spec) = self
            .node
            .cdi_files()?
            .pop_first()
            .context("no CDI file was written")?;
        self.print("\n4. The CDI file, from which the runtime edits the container")?;
        self.print(&format!("   {name}"))?;
        let devices = spec["devices"].as_array().into_iter().flatten();
        let variables = devices.filter_map(|device| device["containerEdits"]["env"].as_array());
        let variables: Vec<_> = variables.flatten().map(text).collect();
        self.print(&format!("   env: {}", variables.join(" ")))
    }

    async fn fault_and_recovery(&self, claim: &(ClaimRef, DeviceId)) -> Result<()> {
        let agent = self.node.agent();
        self.print("\n5. A fault, swapped in with no restart")?;
        self.print(&format!("   $ wasdra fault add prepare --error '{FAULT}'"))?;
        let rule = [("point", "prepare"), ("error", FAULT)];
        let rule = rule
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value.into()));
        agent
            .faults()
            .add_rule(agent.sandbox(), rule.collect())
            .await?;
        match self
            .node
            .kubelet()
            .prepare(&self.driver.name, &claim.0)
            .await
        {
            Ok(_) => bail!("the prepare passed in spite of the fault"),
            Err(error) => self.print(&format!("   claim {} fails: {error:#}", claim.0))?,
        }

        self.print("\n6. Recovery")?;
        self.print("   $ wasdra fault clear")?;
        agent.faults().clear_rules().await?;
        self.prepare(claim).await
    }

    async fn unprepare(&self, claims: &[(ClaimRef, DeviceId)]) -> Result<()> {
        self.print("\n7. Unprepare")?;
        for (claim, device) in claims {
            self.node
                .kubelet()
                .unprepare(&self.driver.name, claim)
                .await?;
            let left = self.node.cdi_files()?.len();
            self.print(&format!(
                "   claim {claim} lets go of {}; CDI files left: {left}",
                device.name
            ))?;
        }
        ensure!(
            self.node.cdi_files()?.is_empty(),
            "a CDI file was left behind"
        );
        Ok(())
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
