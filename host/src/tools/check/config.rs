//! `wasdra check --config`: loads every entry of a config as a host would, and serves none.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};

use super::report::{Check, Verdict};
use super::{CheckOptions, Report, counted};
use crate::agent::config::{ChartValues, Config, DriverEntry, PolicyEntry};
use crate::calls::LoadedPolicy;
use crate::devices::{Catalog, LoadedGuest, NodeIdentity};
use crate::guest::source::signature::Keys;
use crate::guest::source::{Fetcher, Module, ModuleRef};
use crate::guest::{NoLedger, Sandbox, SandboxOptions};
use crate::model::document::{Document, read_limited};
use crate::model::{Digest, DriverName, Limits};
use crate::os::sync::blocking;

const FILE: Check = Check {
    name: "file",
    advice: "Mend the field that is named. No entry was loaded.",
};
const DRIVER: Check = Check {
    name: "driver",
    advice: "No node could load this. A module that only the image has must be under --module-root, and the --max-* flags must match the wasdra pod's.",
};
const POLICY: Check = Check {
    name: "policy",
    ..DRIVER
};
pub(super) const OVERRIDES: Check = Check {
    name: "overrides",
    advice: "The first override that matches a node wins, so put the narrower one first, or remove it.",
};

/// A config file or the chart's values, and what to load its modules with.
pub struct ConfigSubject {
    pub path: PathBuf,
    /// The folder that stands for `/` in the paths of modules.
    pub module_root: Option<PathBuf>,
    pub options: SandboxOptions,
    pub fetcher: Fetcher,
}

struct ReadFile {
    config: Config,
    limits: Limits,
    kind: &'static str,
    /// Those that the file itself names.
    keys: Option<Keys>,
}

/// An error means that the checks could not be run.
pub async fn check_config(subject: &ConfigSubject, options: &CheckOptions) -> Result<Report> {
    let mut report = Report::new(&subject.path.display().to_string(), options);
    let (path, limits) = (subject.path.clone(), subject.options.limits);
    let summary = |file: &ReadFile| {
        let drivers = counted(file.config.drivers.len(), "driver");
        format!("{}, with {drivers}", file.kind)
    };
    let reading = blocking(move || read(&path, limits));
    let Some(ReadFile {
        config,
        limits,
        keys,
        ..
    }) = report.run_and_keep(&FILE, reading, summary).await
    else {
        return Ok(report);
    };
    let mut fetcher = subject.fetcher.clone();
    let command_keys = keys.map(|keys| std::mem::replace(&mut fetcher.keys, keys));
    let mut loader = Loader {
        subject,
        fetcher,
        command_keys,
        sandbox: Sandbox::new(SandboxOptions {
            limits,
            // A file under review must not make this machine dial a socket that it names.
            may_reach_helpers: false,
            ..subject.options.clone()
        })?,
        names: BTreeMap::new(),
    };
    for (index, entry) in config.drivers.iter().enumerate() {
        for (position, variant) in entry.variants().enumerate() {
            report.run(&DRIVER, loader.driver(index, &variant)).await;
            report.rename_last(match position.checked_sub(1) {
                None => format!("drivers[{index}]"),
                Some(one) => format!("drivers[{index}].overrides[{one}]"),
            });
        }
    }
    if let Some(verdict) = judge_overrides(&config) {
        report.run_or_warn(&OVERRIDES, async { Ok(verdict) }).await;
    }
    if let Some(policy) = &config.policy {
        report.run(&POLICY, loader.policy(policy)).await;
    }
    Ok(report)
}

fn read(path: &Path, mut limits: Limits) -> Result<ReadFile> {
    let (origin, bytes) = (
        path.display().to_string(),
        read_limited(path, limits.config_size)?,
    );
    let document = Document::parse(&origin, &bytes, &limits)?;
    let mut keys = None;
    let (document, kind) = match ChartValues::recognises(&document)? {
        true => {
            // Helm reads YAML as kubectl does.
            let as_helm = Document::parse_manifests(&origin, &bytes, &limits)?.pop();
            let document = as_helm.unwrap_or(document);
            let values = ChartValues::from_document(&document)?;
            limits.total_memory = values.total_memory.unwrap_or(limits.total_memory);
            let read = (values.verify_keys).map(|pem| Keys::from_pem("verify.keys", &pem));
            keys = read.transpose().map_err(|error| {
                anyhow!(document.explain(Some("verify.keys"), &error.to_string()))
            })?;
            (values.config, "values for the chart")
        }
        false => (document, "a config"),
    };
    Ok(ReadFile {
        config: Config::from_document(path, &document)?,
        limits,
        kind,
        keys,
    })
}

/// Gives nothing for a config without overrides.
fn judge_overrides(config: &Config) -> Option<Verdict> {
    let (mut count, mut unreachable) = (0, Vec::new());
    for (index, DriverEntry { placement, .. }) in config.drivers.iter().enumerate() {
        count += placement.overrides.len();
        unreachable.extend((0..placement.overrides.len()).filter_map(|one| {
            let why = placement.why_unreachable(one)?;
            Some(format!(
                "no node gets drivers[{index}].overrides[{one}]: {why}"
            ))
        }));
    }
    (count > 0).then(|| match unreachable.is_empty() {
        true => Verdict::Pass(format!(
            "{}, none hidden by another",
            counted(count, "override")
        )),
        false => Verdict::Warn(unreachable.join("\n")),
    })
}

struct Loader<'a> {
    subject: &'a ConfigSubject,
    fetcher: Fetcher,
    /// Set if the fetcher has the file's keys instead. A file under review must not replace these.
    command_keys: Option<Keys>,
    sandbox: Arc<Sandbox>,
    /// The entry that took each name. A bundled guest may name itself, so the file alone cannot tell.
    names: BTreeMap<DriverName, usize>,
}

impl Loader<'_> {
    async fn driver(&mut self, index: usize, entry: &DriverEntry) -> Result<String> {
        let node = NodeIdentity {
            node_name: "node-1".parse()?,
            boot_id: "check".into(),
        };
        let module = self.fetch(&entry.module, entry.sha256.as_ref()).await?;
        let guest = LoadedGuest::load(&self.sandbox, &node, module, entry).await?;
        let first = *self.names.entry(guest.name.clone()).or_insert(index);
        ensure!(
            first == index,
            "drivers[{first}] is named {} too; give each its own `name`",
            guest.name
        );
        let mut seen = format!("{} loads {}", guest.name, guest.origin);
        if !guest.withheld.is_empty() {
            seen += &format!(", without {}", serde_json::to_string(&guest.withheld)?);
        }
        // What a guest finds on the machine that runs the check says nothing about a node.
        let has_node = self.subject.options.host_root != Path::new("/");
        if (guest.grants.is_empty() || has_node) && !guest.calls.has_setup() {
            let catalog = Catalog::discover(guest, Arc::new(NoLedger)).await?;
            let devices = counted(catalog.inventory.devices().count(), "device");
            seen += &format!(" and finds {devices}");
        }
        Ok(seen)
    }

    async fn policy(&self, entry: &PolicyEntry) -> Result<String> {
        let module = self.fetch(&entry.module, entry.sha256.as_ref()).await?;
        LoadedPolicy::load(&self.sandbox, &module, &entry.settings).await?;
        Ok(format!("{} takes its settings", module.origin))
    }

    async fn fetch(&self, module: &ModuleRef, pin: Option<&Digest>) -> Result<Module> {
        // A relative path has been joined to the file's folder by now.
        let folder = self
            .subject
            .path
            .parent()
            .filter(|folder| folder.parent().is_some());
        let is_beside_file = |path: &Path| folder.is_some_and(|folder| path.starts_with(folder));
        let module = match (module, &self.subject.module_root) {
            (ModuleRef::Path(path), Some(root)) if !is_beside_file(path) => {
                path.strip_prefix("/").map_or_else(
                    |_| module.clone(),
                    |inside| ModuleRef::Path(root.join(inside)),
                )
            }
            _ => module.clone(),
        };
        let module = self.fetcher.fetch(&module, pin).await?;
        match &self.command_keys {
            Some(keys) => keys.admit(module).await,
            None => Ok(module),
        }
    }
}
