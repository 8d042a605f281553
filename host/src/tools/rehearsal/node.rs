//! The real host and the rehearsal kubelet, together in a temporary folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use super::claims::new_uid;
use super::kubelet::PATIENCE;
use super::{Claims, Kubelet, cdi_files, short_tempdir};
use crate::adapters::client::within;
use crate::agent::config::Config;
use crate::agent::{Agent, AgentOptions, Backend};

/// The name of the node, and so of its own pool.
pub const NODE_NAME: &str = "rehearsal";

/// A node that needs no cluster and no root. Its folder is removed when it is dropped.
pub struct Rehearsal {
    agent: Arc<Agent>,
    kubelet: Kubelet,
    claims: Arc<Claims>,
    options: AgentOptions,
    config: Config,
    folder: TempDir,
}

impl Rehearsal {
    /// Starts the kubelet and the host, and returns once every driver is registered.
    /// `adjust` may change the host's options, which begin as [`AgentOptions::in_folder`].
    pub async fn start(config: Config, adjust: impl FnOnce(&mut AgentOptions)) -> Result<Self> {
        let folder = short_tempdir()?;
        let mut options = AgentOptions::in_folder(folder.path(), NODE_NAME.parse()?);
        options.boot_id = Some(new_uid());
        adjust(&mut options);
        let claims = Arc::new(Claims::default());
        let kubelet = Kubelet::start(&options.kubelet_dir).await?;
        let agent = start_agent(&options, &claims, &config).await?;
        Ok(Self {
            agent,
            kubelet,
            claims,
            options,
            config,
            folder,
        })
    }

    /// The running host. A restart or reboot replaces it.
    pub fn agent(&self) -> &Arc<Agent> {
        &self.agent
    }

    /// The running kubelet. A reboot replaces it.
    pub fn kubelet(&self) -> &Kubelet {
        &self.kubelet
    }

    /// The claims that the host can fetch. They outlast restarts and reboots.
    pub fn claims(&self) -> &Claims {
        &self.claims
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The CDI spec files, by name.
    pub fn cdi_files(&self) -> Result<BTreeMap<String, Value>> {
        cdi_files(&self.options.cdi_dir)
    }

    /// Stops the host and starts another, which knows only what is on disk.
    pub async fn restart(&mut self) -> Result<()> {
        self.agent.shutdown().await;
        self.agent = start_agent(&self.options, &self.claims, &self.config).await?;
        Ok(())
    }

    /// Restarts the host and the kubelet with a new boot ID, and without the CDI files.
    pub async fn reboot(&mut self) -> Result<()> {
        self.stop().await;
        for name in self.cdi_files()?.keys() {
            fs::remove_file(self.options.cdi_dir.join(name))?;
        }
        self.options.boot_id = Some(new_uid());
        self.kubelet = Kubelet::start(&self.options.kubelet_dir).await?;
        self.agent = start_agent(&self.options, &self.claims, &self.config).await?;
        Ok(())
    }

    /// Stops the host and the kubelet. The folder stays until this is dropped.
    pub async fn stop(&self) {
        self.agent.shutdown().await;
        self.kubelet.stop().await;
    }
}

async fn start_agent(
    options: &AgentOptions,
    claims: &Arc<Claims>,
    config: &Config,
) -> Result<Arc<Agent>> {
    let agent = Agent::start(
        options.clone(),
        Backend::Claims(claims.clone()),
        config.clone(),
    )
    .await?;
    let is_waiting = || {
        let drivers = agent.drivers();
        let mut registrations = drivers.iter().filter_map(|served| served.registration());
        registrations.any(|registration| !registration.registered)
    };
    let registered = within(PATIENCE, async {
        while is_waiting() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    });
    if let Err(error) = registered.await {
        agent.shutdown().await;
        return Err(error).context("wasdra did not register with the fake kubelet");
    }
    Ok(agent)
}
