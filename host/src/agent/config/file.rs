//! The config file.

use std::path::Path;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde::de::value::StringDeserializer;
use serde_json::value::RawValue;

use super::limits::FileLimits;
use crate::guest::Grants;
use crate::guest::source::ModuleRef;
use crate::model::document::{Document, read_limited};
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
        let folder = path.parent().unwrap_or(Path::new(""));
        let settings_at = |at: &str, json: Option<Box<RawValue>>| {
            let json = json.as_deref().map_or("{}", RawValue::get);
            document.part(&format!("{at}.settings"), json)
        };
        let file: File = document.deserialize()?;
        let error_at =
            |field: &str, message: &str| anyhow::Error::msg(document.explain(Some(field), message));
        let source = |at: &str, module, sha256: Option<String>| -> Result<_> {
            let module = match module {
                ModuleRef::Stdin => bail!(error_at(
                    &format!("{at}.module"),
                    "standard input cannot be used here"
                )),
                ModuleRef::Path(path) => ModuleRef::Path(folder.join(path)),
                other => other,
            };
            let pin = sha256.as_deref().map(parse_pin).transpose();
            Ok((
                module,
                pin.map_err(|error| error_at(&format!("{at}.sha256"), &error.to_string()))?,
            ))
        };

        if file.drivers.len() > MAX_DRIVERS {
            bail!(error_at(
                "drivers",
                &format!("one host runs at most {MAX_DRIVERS} drivers")
            ));
        }
        let mut config = Self::default();
        for (index, driver) in file.drivers.into_iter().enumerate() {
            let at = format!("drivers[{index}]");
            let (module, sha256) = source(&at, driver.module, driver.sha256)?;
            if driver.name.is_none() && !matches!(module, ModuleRef::Builtin(_)) {
                bail!(error_at(
                    &at,
                    "a driver that is not bundled needs a `name`, such as gpu.example.com"
                ));
            }
            let same = |other: &DriverEntry| {
                other.name == driver.name && (other.name.is_some() || other.module == module)
            };
            if let Some(first) = config.drivers.iter().position(same) {
                bail!(error_at(
                    &at,
                    &format!("has the same name as drivers[{first}]; give each its own `name`")
                ));
            }
            let settings = settings_at(&at, driver.settings);
            // serde_json would answer an enum of the wrong type with a bare "expected value".
            let api = driver
                .api
                .map(|api| Api::deserialize(StringDeserializer::new(api)));
            let api = api.transpose().map_err(|error: serde::de::value::Error| {
                error_at(&format!("{at}.api"), &error.to_string())
            })?;
            let (name, api, grants) = (driver.name, api.unwrap_or_default(), driver.grants);
            config.drivers.push(DriverEntry {
                module,
                name,
                api,
                sha256,
                settings,
                grants,
                partial_grants: driver.partial_grants.unwrap_or_default(),
                device_metadata: driver.device_metadata.unwrap_or_default(),
                limits: driver.limits.unwrap_or_default().into(),
            });
        }
        if let Some(policy) = file.policy {
            let (module, sha256) = source("policy", policy.module, policy.sha256)?;
            let settings = settings_at("policy", policy.settings);
            config.policy = Some(PolicyEntry {
                module,
                sha256,
                settings,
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

/// Reads a digest as tools print it: in either case, with or without `sha256:`.
pub fn parse_pin(text: &str) -> Result<Digest, InvalidName> {
    text.to_ascii_lowercase()
        .trim_start_matches("sha256:")
        .parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config> {
        Config::parse(Path::new("c.yaml"), text.as_bytes(), &Limits::default())
    }

    #[test]
    fn a_relative_module_is_found_beside_the_file() {
        let text = b"drivers: [{module: a.wasm, name: a.example.com}]";
        let config = Config::parse(Path::new("/etc/w/c.yaml"), text, &Limits::default()).unwrap();
        assert_eq!(
            config.drivers[0].module,
            ModuleRef::Path("/etc/w/a.wasm".into())
        );
        assert_eq!(config.drivers[0].settings.json(), "{}");
    }

    #[test]
    fn a_driver_may_set_any_of_its_own_limits() {
        let limits = |text: &str| {
            let config = parse(&format!(
                "drivers: [{{module: 'builtin:sim', limits: {text}}}]"
            ));
            config.unwrap().drivers[0].limits
        };
        assert_eq!(
            limits("{callTime: 250ms, memory: 64Mi, answerSize: 4096, concurrentCalls: 2}"),
            DriverLimits {
                call_time: Some(std::time::Duration::from_millis(250)),
                memory: Some(64 << 20),
                answer_size: Some(4096),
                concurrent_calls: Some(2),
            }
        );
        assert_eq!(limits("{}"), DriverLimits::default());
    }

    #[test]
    fn a_bad_limit_is_named_with_its_line_and_mend() {
        for (key, value, mend) in [
            ("callTime", "5", "such as 250ms"),
            ("callTime", "0s", "above zero"),
            ("memory", "-1", "such as 4096"),
            ("memory", "[1]", "such as 4096"),
            ("answerSize", "lots", "such as 4096"),
            ("concurrentCalls", "0", "from 1 to 1024"),
            ("concurrentCalls", "1025", "from 1 to 1024"),
            ("concurrentCalls", "1.5", "from 1 to 1024"),
            ("calltime", "5s", "`callTime`"),
        ] {
            let text = format!("drivers:\n- module: builtin:sim\n  limits:\n    {key}: {value}");
            let error = parse(&text).unwrap_err().to_string();
            let place = format!("c.yaml:4: drivers[0].limits.{key}: ");
            assert!(error.starts_with(&place) && error.contains(mend), "{error}");
        }
    }

    #[test]
    fn each_mistake_is_named_with_its_line_and_mend() {
        for (text, place, mend) in [
            ("", "c.yaml:", "missing field `drivers`"),
            (
                "drivers:\n- module: builtin:sim\n  setings: {}",
                "c.yaml:3:",
                "`settings`",
            ),
            (
                "drivers:\n- module: builtin:sim\n  api: deviceplugin",
                "c.yaml:3:",
                "`device-plugin`",
            ),
            (
                "drivers:\n- module: builtin:sim\n  name: GPU",
                "c.yaml:3:",
                "lower-case",
            ),
            ("drivers:\n- module: a.wasm", "c.yaml:2:", "needs a `name`"),
            (
                "drivers:\n- module: builtin:sim\n- module: builtin:sim",
                "c.yaml:3:",
                "its own `name`",
            ),
            (
                "drivers: []\npolicy: {module: '-'}",
                "c.yaml:2:",
                "standard input",
            ),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with(place) && error.contains(mend), "{error}");
        }
    }
}
