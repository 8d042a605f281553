//! Tries the config once, so that a mistake in it ends the fleet before any Node is made.

use std::sync::Arc;

use anyhow::Result;

use super::Fleet;
use super::node::SimulatedNode;
use crate::adapters::EndpointOptions;
use crate::agent::config::DriverEntry;
use crate::calls::LoadedPolicy;
use crate::devices::LoadedGuest;
use crate::model::NodeName;

impl Fleet {
    /// Loads each module with each of its settings. The code stays compiled while the result lives.
    pub(super) async fn preflight(&self) -> Result<(Vec<Arc<LoadedGuest>>, Option<LoadedPolicy>)> {
        let name: NodeName = format!("{}-0", self.options.name).parse()?;
        let node = SimulatedNode::open(self, name, self.folder.preflight()).await?;
        let (host, config) = (node.new_host(self).await?, self.config.borrow().clone());
        let mut guests = Vec::new();
        for entry in config.drivers.iter().flat_map(DriverEntry::variants) {
            EndpointOptions::check_direct(entry.api)?;
            guests.push(host.load(&entry).await?);
        }
        let mut policy = None;
        if let Some(entry) = &config.policy {
            let module = host.fetch(&entry.module, entry.sha256.as_ref()).await?;
            policy = Some(LoadedPolicy::load(host.sandbox(), &module, &entry.settings).await?);
        }
        Ok((guests, policy))
    }
}
