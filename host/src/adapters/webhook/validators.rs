//! The guests that judge parameters. They get no grant, and reach nothing of the machine.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::try_join_all;

use super::objects::Parameters;
use crate::agent::config::{Config, DriverEntry};
use crate::devices::{choose_name, describe_driver};
use crate::guest::source::Fetcher;
use crate::guest::{Compiled, GuestError, Runner, Sandbox};
use crate::model::document::Document;

use crate::model::{Api, DriverName};

/// The API server takes at most 10 KiB of parameters.
const MAX_PARAMETER_BYTES: usize = 64 << 10;

/// The drivers of a config that export `validate`, by name.
pub struct Validators {
    drivers: BTreeMap<String, Validator>,
    /// The drivers that do not export it.
    pub unable: Vec<DriverName>,
}

/// Which guests may choose their own driver name, where their entry gives none.
#[derive(Clone, Copy, PartialEq)]
pub enum Naming {
    /// As on a node. A stranger's module could otherwise refuse another driver's objects.
    BundledGuests,
    AnyGuest,
}

struct Validator {
    compiled: Compiled,
    settings: Document,
    runner: Runner,
}

/// What a guest said of one entry of parameters.
pub enum Verdict {
    Accepted,
    Refused {
        /// The parameter at fault, from the top of its object.
        field: String,
        message: String,
    },
    /// The guest crashed or broke a limit.
    Failed(String),
}

impl Validators {
    /// Loads each DRA driver as its entry is written, without its overrides.
    pub async fn load(
        sandbox: &Sandbox,
        fetcher: &Fetcher,
        config: &Config,
        naming: Naming,
    ) -> Result<Self> {
        let entries = config.drivers.iter().filter(|entry| entry.api == Api::Dra);
        let loads = entries.map(|entry| Validator::load(sandbox, fetcher, entry, naming));
        let (mut drivers, mut unable) = (BTreeMap::new(), Vec::new());
        for (name, validator) in try_join_all(loads).await? {
            if !validator.compiled.can_validate() {
                unable.push(name);
            } else {
                let earlier = drivers.insert(name.to_string(), validator);
                ensure!(earlier.is_none(), "two drivers are named {name}");
            }
        }
        Ok(Self { drivers, unable })
    }

    pub fn names(&self) -> Vec<&str> {
        self.drivers.keys().map(String::as_str).collect()
    }

    /// `None` if the parameters are for another driver.
    pub async fn judge(&self, parameters: &Parameters) -> Option<Verdict> {
        let validator = self.drivers.get(&parameters.driver)?;
        Some(match validator.ask(parameters).await {
            Ok(Ok(())) => Verdict::Accepted,
            Ok(Err(GuestError { field, message, .. })) => {
                let inner = field.as_deref().unwrap_or_default().trim_matches('.');
                let dot = if inner.is_empty() || inner.starts_with('[') {
                    ""
                } else {
                    "."
                };
                let field = format!("{}{dot}{inner}", parameters.path);
                Verdict::Refused { field, message }
            }
            Err(error) => Verdict::Failed(format!("{error:#}")),
        })
    }
}

impl Validator {
    async fn load(
        sandbox: &Sandbox,
        fetcher: &Fetcher,
        entry: &DriverEntry,
        naming: Naming,
    ) -> Result<(DriverName, Self)> {
        let module = fetcher.fetch(&entry.module, entry.sha256.as_ref()).await?;
        let limits = sandbox.limits().for_driver(&entry.limits)?;
        let (compiled, description) = describe_driver(sandbox, &module, entry, limits).await?;
        let name = match (&entry.name, &description.driver_name) {
            (None, Some(own)) if naming == Naming::AnyGuest => own.parse()?,
            _ => choose_name(entry, &module, &description)?,
        };
        let validator = Self {
            compiled,
            settings: entry.settings.clone(),
            runner: sandbox.runner(name.as_str(), limits),
        };
        Ok((name, validator))
    }

    async fn ask(&self, parameters: &Parameters) -> Result<Result<(), GuestError>> {
        let json = parameters.json.get();
        ensure!(
            json.len() <= MAX_PARAMETER_BYTES,
            "the parameters are larger than 64 KiB"
        );
        let value = serde_json::from_str(json).context("the parameters cannot be read")?;
        let (turn, settings) = (self.runner.turn().await?, self.settings.as_json());
        let verdict = (self.compiled).validate(turn, settings, parameters.source, &value);
        verdict.await.map_err(|error| anyhow!(error))
    }
}
