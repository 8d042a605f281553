//! A module with its settings and grants, ready to be called.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{NodeIdentity, VersionFile};
use crate::agent::config::DriverEntry;
use crate::guest::source::{Module, ModuleRef};
use crate::guest::{
    Compiled, Description, DriverGuest, Grants, GuestContext, Runner, Sandbox, World,
    grants_lacking, grants_within,
};
use crate::model::document::Document;
use crate::model::text::clipped;
use crate::model::{Api, Digest, DriverLimits, DriverName, Limits};

const MAX_LOGGED_BYTES: usize = 2048;

/// One version of a driver, ready to be called. A swap changes which one is current.
pub struct LoadedGuest {
    pub name: DriverName,
    pub api: Api,
    pub origin: String,
    pub module: Module,
    pub description: Description,
    /// What the guest runs with: never more than it asked for.
    pub grants: Grants,
    /// What it asked for and did not get in full, because its entry has partial grants.
    pub withheld: Grants,
    pub device_metadata: bool,
    pub settings: Document,
    pub limits: DriverLimits,
    pub version: VersionFile,
    pub calls: Arc<DriverGuest>,
    /// The driver's queue, which all its versions share.
    pub runner: Runner,
    /// A queue of its own, so that discovery does not wait behind a burst of prepares.
    pub(super) discovery_runner: Runner,
}

impl LoadedGuest {
    /// Compiles the module, has it check its settings, and checks what it asks for.
    pub async fn load(
        sandbox: &Sandbox,
        node: &NodeIdentity,
        module: Module,
        entry: &DriverEntry,
    ) -> Result<Arc<Self>> {
        Self::build(sandbox, node, module, entry)
            .await
            .map(Arc::new)
    }

    /// Loads a version that was stored, with the grants that it had.
    pub async fn restore(
        sandbox: &Sandbox,
        node: &NodeIdentity,
        name: &DriverName,
        limits: DriverLimits,
        (file, module): (VersionFile, Module),
    ) -> Result<Arc<Self>> {
        let version = file.decode()?;
        let entry = DriverEntry {
            name: Some(name.clone()),
            api: version.api,
            settings: Document::from_json("kept settings", version.settings.get()),
            grants: Some(version.grants),
            // It may have run with less than it asks for.
            partial_grants: true,
            device_metadata: version.device_metadata,
            limits,
            ..DriverEntry::new(ModuleRef::Stdin)
        };
        let guest = Self::build(sandbox, node, module, &entry).await?;
        // Encoded anew, a file that a later release wrote could get another ID.
        Ok(Arc::new(Self {
            version: file,
            ..guest
        }))
    }

    /// Names this module, settings and grants in the ledger.
    pub fn id(&self) -> &Digest {
        &self.version.id
    }

    async fn build(
        sandbox: &Sandbox,
        node: &NodeIdentity,
        module: Module,
        entry: &DriverEntry,
    ) -> Result<Self> {
        let origin = module.origin.clone();
        let limits = sandbox.limits().for_driver(&entry.limits)?;
        let (compiled, description) = describe_driver(sandbox, &module, entry, limits).await?;
        let name = choose_name(entry, &module, &description)?;
        ensure!(
            entry.api == Api::Dra || !description.needs_unprepare,
            "{origin} needs unprepare, which the device plugin API never calls; run it with the dra API"
        );
        ensure!(
            entry.api == Api::Dra || !entry.device_metadata,
            "device metadata describes claims, which the device plugin API lacks; switch it off, or use the dra API"
        );
        let (grants, withheld) = choose_grants(entry, &module, &description.grants)?;
        ensure!(
            entry.api == Api::Dra || !grants.need_nri(),
            "{origin} pins CPUs or moves links, which the device plugin API cannot carry; run it with the dra API"
        );
        if !withheld.is_empty() {
            let withheld = clipped(&serde_json::to_string(&withheld)?, MAX_LOGGED_BYTES);
            tracing::info!(driver = %name, "withheld from {origin}, wholly or in part: {withheld}");
        }
        let version = VersionFile::encode(&module, entry, &grants)?;
        let NodeIdentity { node_name, boot_id } = node.clone();
        let context = GuestContext {
            settings: entry.settings.as_json().into(),
            driver_name: name.clone(),
            node_name,
            boot_id,
            api: entry.api,
        };
        let calls = compiled
            .driver(context, &grants)
            .with_context(|| format!("cannot load {origin}"))?;
        ensure!(
            calls.has_setup() || grants.setup.is_empty(),
            "{origin} asks for a `setup` grant but exports no setup; with the SDK, add `export_setup!`"
        );
        ensure!(
            entry.api == Api::Dra || !calls.has_setup(),
            "{origin} has a setup, which must spare the devices in use, and the device plugin API never \
             says when a device is free; run it with the dra API"
        );
        Ok(Self {
            calls,
            runner: sandbox.runner(name.as_str(), limits),
            discovery_runner: sandbox.serial_runner(name.as_str(), version.id.as_str(), limits),
            name,
            api: entry.api,
            origin,
            module,
            description,
            grants,
            withheld,
            device_metadata: entry.device_metadata,
            settings: entry.settings.clone(),
            limits: entry.limits,
            version,
        })
    }
}

/// Compiles a driver's module, and has it check its settings.
pub async fn describe_driver(
    sandbox: &Sandbox,
    module: &Module,
    entry: &DriverEntry,
    limits: Limits,
) -> Result<(Compiled, Description)> {
    let origin = &module.origin;
    let compiled = sandbox.load(module).await?;
    ensure!(
        compiled.world() == World::Driver,
        "{origin} is a fault policy, not a driver; give it to --policy or `wasdra policy load`"
    );
    let owner = entry
        .name
        .as_ref()
        .map_or(origin.as_str(), DriverName::as_str);
    let turn = sandbox
        .serial_runner(owner, "describe", limits)
        .turn()
        .await?;
    let description = compiled
        .describe(turn, entry.settings.as_json())
        .await
        .map_err(|error| match error.trapped {
            true => anyhow!("{origin} failed to describe itself: {error}"),
            false => {
                let complaint = entry
                    .settings
                    .explain(error.field.as_deref(), &error.message);
                anyhow!("{origin} rejects its settings: {complaint}")
            }
        })?;

    Ok((compiled, description))
}

/// A stranger's module must not take another driver's name, and with it that driver's claims.
pub fn choose_name(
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
        (None, Some(name)) => bail!(
            "{} needs a driver name, since it is not bundled; to use the one that it suggests, give --driver-name {name}",
            module.origin
        ),
        (None, None) => bail!(
            "{} needs a driver name; give --driver-name with a DNS name of your choice",
            module.origin
        ),
    }
}

/// What the guest runs with, and what is withheld from it.
fn choose_grants(entry: &DriverEntry, module: &Module, asked: &Grants) -> Result<(Grants, Grants)> {
    let (origin, nothing) = (&module.origin, Grants::default());
    let granted = match &entry.grants {
        Some(granted) => granted,
        None if module.bundled && !entry.partial_grants => return Ok((asked.clone(), nothing)),
        None => &nothing,
    };
    let lacking = grants_lacking(asked, granted);
    if lacking.is_empty() {
        return Ok((asked.clone(), lacking));
    }
    ensure!(
        entry.partial_grants,
        "{origin} asks for more than it is granted. If you trust it with the following, {}:\n\n{}",
        how_to_grant(entry),
        serde_saphyr::to_string(&lacking)?.trim_end()
    );
    let within = grants_within(asked, granted)
        .with_context(|| format!("the grants of {origin} are malformed"))?;
    Ok((within, lacking))
}

/// Fits the advice to how the driver was given: in a config, or by flags with or without grants.
fn how_to_grant(entry: &DriverEntry) -> &'static str {
    match (entry.settings.is_part(), &entry.grants) {
        (true, _) => "add it to the driver's `grants` in the config",
        (false, Some(_)) => "add it to the grants that you gave the driver",
        (false, None) => "save it in a file and give that file to --grants",
    }
}
