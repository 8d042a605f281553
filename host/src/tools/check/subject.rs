//! The guest that is being tried.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};

use crate::agent::config::DriverEntry;
use crate::devices::{LoadedGuest, NodeIdentity};
use crate::guest::source::Module;
use crate::guest::{Compiled, Description, Sandbox, SandboxOptions, World};
use crate::model::{Api, NodeName};

const FALLBACK_NAME: &str = "guest.example.com";

/// The module under test, with the settings and grants that the command line gave it.
#[derive(Clone)]
pub struct Subject {
    pub sandbox: Arc<Sandbox>,
    /// What the sandbox was made from.
    pub options: SandboxOptions,
    pub module: Module,
    pub entry: DriverEntry,
}

/// A module that compiled and accepted its settings.
pub struct DescribedGuest {
    pub compiled: Compiled,
    pub description: Description,
    /// With the guest's own name and grants where the command line gave none.
    pub entry: DriverEntry,
}

impl Subject {
    /// The same module and settings in another sandbox.
    pub(super) fn in_sandbox(&self, sandbox: Arc<Sandbox>) -> Self {
        Self {
            sandbox,
            ..self.clone()
        }
    }

    /// Compiles the module and has it describe itself.
    pub async fn load(&self) -> Result<DescribedGuest> {
        let compiled = self.sandbox.load(&self.module).await?;

        let origin = &self.module.origin;
        let turn = self
            .sandbox
            .runner(origin, *self.sandbox.limits())
            .turn()
            .await?;
        let description = compiled
            .describe(turn, &self.entry.settings.json())
            .await
            .map_err(|error| {
                if error.trapped {
                    return anyhow!("{origin} failed to describe itself: {error}");
                }
                let complaint = self
                    .entry
                    .settings
                    .explain(error.field.as_deref(), &error.message);
                anyhow!("{origin} rejects its settings: {complaint}")
            })?;
        ensure!(
            self.entry.api == Api::Dra || !description.needs_unprepare,
            "{origin} needs unprepare, which the device plugin API never calls"
        );

        let mut entry = self.entry.clone();
        if entry.name.is_none() && compiled.world() == World::Driver {
            entry.name = Some(
                description
                    .driver_name
                    .as_deref()
                    .unwrap_or(FALLBACK_NAME)
                    .parse()?,
            );
        }
        entry
            .grants
            .get_or_insert_with(|| description.grants.clone());
        Ok(DescribedGuest {
            compiled,
            description,
            entry,
        })
    }

    /// Says which driver name was chosen and why, if the command line gave none.
    pub fn chosen_name(&self, loaded: &DescribedGuest) -> Option<String> {
        let name = (loaded.entry.name.as_ref()).filter(|_| self.entry.name.is_none())?;
        Some(match loaded.description.driver_name {
            Some(_) => format!("named {name}, as the guest suggests"),
            None => format!(
                "named {name} as a placeholder, since neither the guest nor --driver-name gives a name"
            ),
        })
    }

    /// The guest as a driver on a node with this name and boot ID.
    pub async fn driver(
        &self,
        loaded: &DescribedGuest,
        node_name: NodeName,
        boot_id: &str,
    ) -> Result<Arc<LoadedGuest>> {
        let node = NodeIdentity {
            node_name,
            boot_id: boot_id.into(),
        };
        LoadedGuest::load(&self.sandbox, &node, self.module.clone(), &loaded.entry).await
    }
}
