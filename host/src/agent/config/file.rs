//! The config file.

use std::path::Path;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde::de::value::StringDeserializer;
use serde_json::value::RawValue;

use super::Placement;
use super::limits::FileLimits;
use super::overrides::{FileOverride, NodeSelector};
use crate::guest::Grants;
use crate::guest::source::ModuleRef;
use crate::model::document::{Document, read_limited};
use crate::model::shared::json::in_plain_words;
use crate::model::{Api, Digest, DriverLimits, DriverName, InvalidName, Limits};

/// Each driver has its own sockets, file watches and API watch.
const MAX_DRIVERS: usize = 100;

/// The drivers and the policy.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Config {
    pub drivers: Vec<DriverEntry>,
    pub policy: Option<PolicyEntry>,
}

/// One driver, as the operator asked for it.
#[derive(Debug, Clone, PartialEq)]
pub struct DriverEntry {
    pub module: ModuleRef,
    /// Only a bundled guest may go without.
    pub name: Option<DriverName>,
    pub api: Api,
    pub sha256: Option<Digest>,
    pub settings: Document,
    /// If absent, a bundled guest gets what it asks for, and any other nothing.
    pub grants: Option<Grants>,
    /// Whether a guest that asks for more than `grants` runs without the rest, instead of being refused.
    pub partial_grants: bool,
    /// Whether containers get a file that describes their devices.
    pub device_metadata: bool,
    pub limits: DriverLimits,
    pub placement: Placement,
}

impl DriverEntry {
    /// The module with every default.
    pub fn new(module: ModuleRef) -> Self {
        Self {
            module,
            name: None,
            api: Api::Dra,
            sha256: None,
            settings: Document::empty(),
            grants: None,
            partial_grants: false,
            device_metadata: false,
            limits: DriverLimits::default(),
            placement: Placement::default(),
        }
    }
}

/// The fault policy, as the operator asked for it.
#[derive(Debug, Clone, PartialEq)]
pub struct PolicyEntry {
    pub module: ModuleRef,
    pub sha256: Option<Digest>,
    pub settings: Document,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with `drivers`")]
struct File {
    // No default: a file caught empty while it is being saved must not remove every driver.
    drivers: Vec<FileDriver>,
    policy: Option<FilePolicy>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a mapping with `module`"
)]
struct FileDriver {
    module: ModuleRef,
    name: Option<DriverName>,
    api: Option<String>,
    sha256: Option<String>,
    settings: Option<Box<RawValue>>,
    grants: Option<Grants>,
    partial_grants: Option<bool>,
    device_metadata: Option<bool>,
    limits: Option<FileLimits>,
    node_selector: Option<NodeSelector>,
    overrides: Option<Vec<FileOverride>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with `module`")]
struct FilePolicy {
    module: ModuleRef,
    sha256: Option<String>,
    settings: Option<Box<RawValue>>,
}

impl Config {
    /// Reads a config file.
    pub fn read(path: &Path, limits: &Limits) -> Result<Self> {
        Self::parse(path, &read_limited(path, limits.config_size)?, limits)
    }

    /// Parses the content of the file at `path`. Relative module paths start at its folder.
    pub fn parse(path: &Path, bytes: &[u8], limits: &Limits) -> Result<Self> {
        let document = Document::parse(&path.display().to_string(), bytes, limits)?;
        Self::from_document(path, &document)
    }

    /// Like [`Self::parse`], for content that is parsed already.
    pub fn from_document(path: &Path, document: &Document) -> Result<Self> {
        let folder = path.parent().unwrap_or(Path::new(""));
        let (reader, file) = (Reader { document, folder }, document.deserialize::<File>()?);
        if file.drivers.len() > MAX_DRIVERS {
            bail!(reader.error(
                "drivers",
                &format!("one wasdra process runs at most {MAX_DRIVERS} drivers")
            ));
        }
        let mut config = Self::default();
        for (index, driver) in file.drivers.into_iter().enumerate() {
            let at = format!("drivers[{index}]");
            let entry = reader.driver(&at, driver)?;
            let same = |other: &DriverEntry| {
                other.name == entry.name && (other.name.is_some() || other.module == entry.module)
            };
            if let Some(first) = config.drivers.iter().position(same) {
                bail!(reader.error(
                    &at,
                    &format!(
                        "has the same name as drivers[{first}]; give each its own `name`, or \
                         vary one entry with `overrides`"
                    )
                ));
            }
            config.drivers.push(entry);
        }
        if let Some(policy) = file.policy {
            config.policy = Some(PolicyEntry {
                module: reader.module("policy", policy.module)?,
                sha256: reader.pin("policy", policy.sha256)?,
                settings: reader.settings("policy", policy.settings),
            });
        }
        Ok(config)
    }

    /// The digest of the file that this was parsed from. A config with no entries does not know it.
    pub fn text_digest(&self) -> Option<&Digest> {
        let policy = self.policy.iter().map(|policy| &policy.settings);
        let drivers = self.drivers.iter().map(|driver| &driver.settings);
        drivers.chain(policy).next()?.text_digest()
    }
}

/// Checks the parts of one file. Each method takes the path of the entry that it reads.
pub(super) struct Reader<'a> {
    document: &'a Document,
    folder: &'a Path,
}

impl Reader<'_> {
    fn driver(&self, at: &str, driver: FileDriver) -> Result<DriverEntry> {
        let module = self.module(at, driver.module)?;
        let sha256 = self.pin(at, driver.sha256)?;
        if driver.name.is_none() && !matches!(module, ModuleRef::Builtin(_)) {
            bail!(self.error(
                at,
                "a driver that is not bundled needs a `name`, such as gpu.example.com"
            ));
        }
        // Read as a string first, so that the error for any other type says what was found.
        let api = driver
            .api
            .map(|api| Api::deserialize(StringDeserializer::new(api)));
        let api = api.transpose().map_err(|error: serde::de::value::Error| {
            self.error(&format!("{at}.api"), &in_plain_words(&error.to_string()))
        })?;
        let mut entry = DriverEntry {
            module,
            name: driver.name,
            api: api.unwrap_or_default(),
            sha256,
            settings: self.settings(at, driver.settings),
            grants: driver.grants,
            partial_grants: driver.partial_grants.unwrap_or_default(),
            device_metadata: driver.device_metadata.unwrap_or_default(),
            limits: driver.limits.unwrap_or_default().into(),
            placement: Placement::default(),
        };
        entry.placement = Placement {
            node_selector: driver.node_selector.unwrap_or_default().0,
            overrides: self.overrides(at, &entry, driver.overrides.unwrap_or_default())?,
        };
        Ok(entry)
    }

    pub(super) fn module(&self, at: &str, module: ModuleRef) -> Result<ModuleRef> {
        match module {
            ModuleRef::Stdin => bail!(self.error(
                &format!("{at}.module"),
                "standard input cannot be used here"
            )),
            ModuleRef::Path(path) => Ok(ModuleRef::Path(self.folder.join(path))),
            other => Ok(other),
        }
    }

    pub(super) fn pin(&self, at: &str, sha256: Option<String>) -> Result<Option<Digest>> {
        let pin = sha256.as_deref().map(parse_pin).transpose();
        pin.map_err(|error| self.error(&format!("{at}.sha256"), &error.to_string()))
    }

    pub(super) fn settings(&self, at: &str, json: Option<Box<RawValue>>) -> Document {
        let json = json.as_deref().map_or("{}", RawValue::get);
        self.document.part(&format!("{at}.settings"), json)
    }

    pub(super) fn error(&self, field: &str, message: &str) -> anyhow::Error {
        anyhow::Error::msg(self.document.explain(Some(field), message))
    }
}

/// Reads a digest as tools print it: in either case, with or without `sha256:`.
pub fn parse_pin(text: &str) -> Result<Digest, InvalidName> {
    text.to_ascii_lowercase()
        .trim_start_matches("sha256:")
        .parse()
}
