//! A module with its settings and grants, ready to be called.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::agent::config::DriverEntry;
use crate::claims::ledger::{Kept, KeptVersion};
use crate::guest::source::{Module, ModuleRef};
use crate::guest::{
    Description, DriverGuest, Grants, GuestContext, Runner, Sandbox, World, grants_lacking,
};
use crate::model::document::Document;
use crate::model::{Api, Digest, DriverName, NodeName};
use crate::os::sync::blocking;

/// The node, as guests learn it.
#[derive(Debug, Clone)]
pub struct NodeIdentity {
    pub node_name: NodeName,
    pub boot_id: String,
}

impl NodeIdentity {
    /// Reads the boot ID under `host_root`, else from the running kernel, which a container shares.
    pub fn read(node_name: NodeName, host_root: &Path) -> Self {
        let read =
            |root: &Path| std::fs::read_to_string(root.join("proc/sys/kernel/random/boot_id"));
        let boot_id = read(host_root)
            .or_else(|_| read(Path::new("/")))
            .unwrap_or_default();
        Self {
            node_name,
            boot_id: boot_id.trim().into(),
        }
    }
}

/// One version of a driver. A swap is a change of which one is current.
pub struct Version {
    pub name: DriverName,
    pub api: Api,
    pub origin: String,
    pub digest: Digest,
    pub description: Description,
    /// What the guest runs with: all that it asked for, and no more.
    pub grants: Grants,
    pub settings: Document,
    pub(super) id: Digest,
    /// Makes one call at a time, so that calls stuck in a file operation do not pile up.
    pub(super) discovering: Runner,
    pub runner: Runner,
    module: Module,
    guest: Arc<DriverGuest>,
}

impl Version {
    /// Compiles the module, has it check its settings, and checks what it asks for.
    pub async fn load(
        sandbox: &Arc<Sandbox>,
        node: &NodeIdentity,
        module: Module,
        entry: &DriverEntry,
    ) -> Result<Arc<Self>> {
        let origin = module.origin.clone();
        let compiled = sandbox.load(&module).await?;
        ensure!(
            matches!(compiled.world(), World::Driver),
            "{origin} is a fault policy, not a driver; give it to --policy or `wasdra policy load`"
        );
        let settings = entry.settings.json();
        let limits = sandbox.limits().for_driver(&entry.limits)?;
        let described = compiled
            .describe(sandbox.runner(&origin, limits).turn().await?, &settings)
            .await;
        let description = described.map_err(|error| match error.trapped {
            true => anyhow!("{origin} failed to describe itself: {error}"),
            false => {
                let complaint = entry
                    .settings
                    .explain(error.field.as_deref(), &error.message);
                anyhow!("{origin} rejects its settings: {complaint}")
            }
        })?;

        let name = choose_name(entry, &module, &description)?;
        ensure!(
            entry.api == Api::Dra || !description.needs_unprepare,
            "{origin} needs unprepare, which the device plugin API never calls; run it with the dra API"
        );
        match &entry.grants {
            None if module.bundled => {}
            granted => check_grants(
                &origin,
                &description.grants,
                &granted.clone().unwrap_or_default(),
            )?,
        }

        let grants = description.grants.clone();
        let NodeIdentity { node_name, boot_id } = node.clone();
        let context = GuestContext {
            settings: settings.into(),
            driver_name: name.clone(),
            node_name,
            boot_id,
            api: entry.api,
        };
        Ok(Arc::new(Self {
            discovering: sandbox.serial_runner(name.as_str(), module.digest.as_str(), limits),
            runner: sandbox.runner(name.as_str(), limits),
            guest: compiled
                .driver(context, &grants)
                .with_context(|| format!("cannot load {origin}"))?,
            id: KeptVersion::new(
                &module,
                entry.api,
                entry.settings.deserialize()?,
                grants.clone(),
            )
            .id()?,
            name,
            api: entry.api,
            origin,
            digest: module.digest.clone(),
            description,
            grants,
            settings: entry.settings.clone(),

            module,
        }))
    }

    /// Loads a version that was kept, with the grants that it had.
    pub async fn restore(
        sandbox: &Arc<Sandbox>,
        node: &NodeIdentity,
        name: &DriverName,
        state_dir: &Path,
        id: &Digest,
    ) -> Result<Arc<Self>> {
        let (kept, id) = (Kept::new(state_dir), id.clone());
        let (version, module) = blocking(move || kept.load(&id)).await?;
        let entry = DriverEntry {
            name: Some(name.clone()),
            api: version.api,
            settings: Document::from_value("kept settings", version.settings),
            grants: Some(version.grants),
            ..DriverEntry::new(ModuleRef::Stdin)
        };
        Self::load(sandbox, node, module, &entry).await
    }

    pub fn guest(&self) -> &Arc<DriverGuest> {
        &self.guest
    }

    /// Names this module, settings and grants in the ledger.
    pub fn id(&self) -> &Digest {
        &self.id
    }

    pub(super) fn keep(&self, kept: &Kept) -> Result<()> {
        let version = KeptVersion::new(
            &self.module,
            self.api,
            self.settings.deserialize()?,
            self.grants.clone(),
        );
        kept.keep(&version, &self.module)
    }
}

/// A stranger's module must not take another driver's name, and with it that driver's claims.
fn choose_name(
    entry: &DriverEntry,
    module: &Module,
    description: &Description,
) -> Result<DriverName> {
    let suggested = description
        .driver_name
        .as_deref()
        .and_then(|name| name.parse::<DriverName>().ok());
    match (&entry.name, suggested) {
        (Some(name), _) => Ok(name.clone()),
        (None, Some(name)) if module.bundled => Ok(name),
        (None, suggested) => bail!(
            "{} needs a driver name; give one, as in --driver-name {}",
            module.origin,
            suggested
                .as_ref()
                .map_or("gpu.example.com", DriverName::as_str)
        ),
    }
}

fn check_grants(origin: &str, asked: &Grants, granted: &Grants) -> Result<()> {
    let lacking = grants_lacking(asked, granted);
    ensure!(
        lacking.is_empty(),
        "{origin} asks for more than it is granted. If you trust it with the following, add it to the \
         --grants file, or under the driver's `grants` in the config:\n\n{}",
        serde_saphyr::to_string(&lacking)?.trim_end()
    );
    Ok(())
}
