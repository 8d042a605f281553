//! Makes the running drivers match a config, one entry at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::served::{Served, Source};
use super::{Agent, overlap};
use crate::agent::config::{Config, DriverEntry, PolicyEntry};
use crate::calls::LoadedPolicy;
use crate::claims::ledger::Ledger;
use crate::driver::{Catalog, Driver, Version, state_dir};
use crate::guest::source::ModuleRef;
use crate::model::{Api, Digest, DriverName};
use crate::observe::metrics;
use crate::os::sync::lock;

/// What the host was last told to run. Holding it is the right to add, swap or remove a driver.
#[derive(Default)]
pub(super) struct Wanted {
    pub config: Config,
    /// The drivers that the config names. Unknown while an entry without a name fails to load.
    pub names: Option<BTreeSet<DriverName>>,
    pub failures: Vec<Failure>,
    pub is_serving: bool,
    policy: Option<(PolicyEntry, Digest)>,
}

/// A part of the config that is not in force.
pub(super) struct Failure {
    /// Empty for the policy, and for an entry whose name is unknown.
    pub driver: String,
    pub subject: String,
    pub error: anyhow::Error,
}

impl Agent {
    /// One entry's failure stops no other, and leaves what ran before.
    pub(super) async fn apply(&self, wanted: &mut Wanted) {
        let config = wanted.config.clone();
        let (mut failures, mut unserved) = (Vec::new(), Vec::new());
        if let Err(error) = self.apply_policy(wanted, config.policy.as_ref()).await {
            failures.push(Failure {
                driver: String::new(),
                subject: "policy".into(),
                error,
            });
        }

        let (mut names, mut all_named) = (BTreeSet::new(), true);
        let named: BTreeSet<_> = config
            .drivers
            .iter()
            .filter_map(|entry| entry.name.clone())
            .collect();
        self.retire_early(&config, &named);
        for entry in &config.drivers {
            let taken = if entry.name.is_some() {
                names.clone()
            } else {
                &names | &named
            };
            match self.apply_entry(entry, &taken, wanted.is_serving).await {
                Ok(name) => drop(names.insert(name)),
                Err(error) => {
                    let name = entry
                        .name
                        .clone()
                        .or_else(|| self.last_name_of(&entry.module, &taken));
                    let error = self
                        .fall_back(name.as_ref(), error, wanted.is_serving)
                        .await;
                    let driver = name.as_ref().map(ToString::to_string).unwrap_or_default();
                    failures.push(Failure {
                        driver,
                        subject: entry.module.to_string(),
                        error,
                    });
                    if name
                        .as_ref()
                        .is_none_or(|name| self.driver(Some(name)).is_err())
                    {
                        unserved.push(format!("{} did not load", entry.module));
                    }
                    all_named &= name.is_some();
                    names.extend(name);
                }
            }
        }

        for old in std::mem::replace(&mut wanted.failures, failures) {
            if !wanted
                .failures
                .iter()
                .any(|new| new.driver == old.driver && new.subject == old.subject)
            {
                self.problems
                    .of(&old.driver)
                    .clear("LoadFailed", &old.subject);
            }
        }
        for served in self.drivers() {
            let is_named = names.contains(served.driver().name());
            served
                .driver()
                .set_retiring(!is_named && (all_named || served.driver().is_retiring()));
        }
        *lock(&self.unserved) = unserved;
        wanted.names = all_named.then_some(names);
        if wanted.is_serving {
            self.report_failures(wanted);
        }
    }

    /// Where the names alone show that a driver goes, its devices are free for its successor.
    fn retire_early(&self, config: &Config, named: &BTreeSet<DriverName>) {
        if named.len() == config.drivers.len() {
            let going = self
                .drivers()
                .into_iter()
                .filter(|served| !named.contains(served.driver().name()));
            going.for_each(|served| served.driver().set_retiring(true));
        }
    }

    pub(super) fn report_failures(&self, wanted: &Wanted) {
        for Failure {
            driver,
            subject,
            error,
        } in &wanted.failures
        {
            self.problems
                .of(driver)
                .report("LoadFailed", subject, format!("{error:#}"));
        }
    }

    async fn apply_policy(&self, wanted: &mut Wanted, entry: Option<&PolicyEntry>) -> Result<()> {
        let Some(entry) = entry else {
            if wanted.policy.take().is_some() {
                self.faults.set_configured_policy(None).await?;
            }
            return Ok(());
        };
        let applied = wanted
            .policy
            .as_ref()
            .filter(|(applied, _)| applied == entry)
            .map(|(_, digest)| digest);
        if applied.is_some() && !matches!(entry.module, ModuleRef::Path(_)) {
            return Ok(());
        }
        let module = self
            .fetcher
            .fetch(&entry.module, entry.sha256.as_ref())
            .await?;
        if applied != Some(&module.digest) {
            let policy = LoadedPolicy::load(self.sandbox(), &module, &entry.settings).await?;
            self.faults.set_configured_policy(Some(policy)).await?;
            wanted.policy = Some((entry.clone(), module.digest));
        }
        Ok(())
    }

    async fn apply_entry(
        &self,
        entry: &DriverEntry,
        taken: &BTreeSet<DriverName>,
        serve: bool,
    ) -> Result<DriverName> {
        let applied = self.drivers().into_iter().find_map(|served| {
            let (_, digest) = lock(&served.source)
                .applied
                .clone()
                .filter(|(applied, _)| applied == entry)?;
            Some((served.driver().name().clone(), digest))
        });
        // An entry that did not change is left alone, and with it any swap over the admin socket.
        if let Some((name, _)) = applied
            .clone()
            .filter(|_| !matches!(entry.module, ModuleRef::Path(_)))
        {
            return Ok(name);
        }
        let module = self
            .fetcher
            .fetch(&entry.module, entry.sha256.as_ref())
            .await?;
        if let Some((name, _)) = applied.filter(|(_, digest)| *digest == module.digest) {
            return Ok(name);
        }

        let version = Version::load(self.sandbox(), &self.env.node, module, entry).await?;
        let (name, source) = (version.name.clone(), Source::new(Some(entry), &version));
        ensure!(
            !taken.contains(&name),
            "two drivers are named {name}; give {} a `name` of its own",
            version.origin
        );
        ensure!(
            version.api == Api::Dra
                || !Ledger::has_claims(&state_dir(&self.options.kubelet_dir, &name)),
            "{name} still holds DRA claims; keep it on the dra API, or remove it, until their pods are gone"
        );
        let served = match self.driver(Some(&name)) {
            Ok(served) if served.driver().api() == version.api => {
                self.swap_version(&served, version).await?;
                *lock(&served.source) = source;
                served
            }
            other_api => {
                // Should the new one fail even after these checks, the last good one is revived.
                if let Ok(served) = other_api {
                    self.backend.check_serves(version.api)?;
                    self.options.endpoint().check(&name, version.api).await?;
                    self.check_overlap(
                        &*Catalog::discover(version.clone(), None, self.env.call_time).await?,
                    )?;
                    self.remove(&served).await;
                }
                self.add(version, source, false, serve).await?
            }
        };
        if serve {
            self.remember(&served).await;
        }
        Ok(name)
    }

    pub(super) async fn swap_version(&self, served: &Served, version: Arc<Version>) -> Result<()> {
        let (name, origin) = (served.driver().name(), version.origin.clone());
        let swapped = served
            .driver()
            .swap(version, |catalog| self.check_overlap(catalog))
            .await;
        metrics::swap(name.as_str(), swapped.is_ok());
        swapped.inspect(|()| tracing::info!(driver = %name, module = origin, "swapped"))
    }

    pub(super) async fn add(
        &self,
        version: Arc<Version>,
        source: Source,
        retiring: bool,
        serve: bool,
    ) -> Result<Arc<Served>> {
        self.options
            .endpoint()
            .check(&version.name, version.api)
            .await?;
        let driver = Driver::open(self.env.clone(), version, &self.problems).await?;
        self.backend.check_serves(driver.api())?;
        driver.set_retiring(retiring);
        if !retiring {
            self.check_overlap(&driver.catalog())?;
        }
        let served = Served::new(self, driver, source).await;
        if serve {
            served.serve(self).await?;
        }
        lock(&self.served).insert(served.driver().name().clone(), served.clone());
        Ok(served)
    }

    pub(super) fn check_overlap(&self, catalog: &Catalog) -> Result<()> {
        for other in self.drivers().iter().map(|served| served.driver()) {
            if !other.is_retiring() || !other.claims().is_empty() {
                overlap::check(catalog, &other.catalog())?;
            }
        }
        Ok(())
    }

    /// Runs the driver's last good version, unless one is running. Adds the outcome to `error`.
    async fn fall_back(
        &self,
        name: Option<&DriverName>,
        error: anyhow::Error,
        serve: bool,
    ) -> anyhow::Error {
        let Some(name) = name else { return error };
        let last_good = self
            .remembered()
            .into_iter()
            .find(|known| known.name == *name);
        if let (Err(_), Some(last_good)) = (self.driver(Some(name)), last_good)
            && let Err(also) = self
                .revive(&last_good, false, serve)
                .await
                .context("cannot run the last good version")
        {
            tracing::warn!(driver = %name, "{also:#}");
        }
        match self.driver(Some(name)) {
            Ok(_) => error.context(format!("{name} keeps its last good version")),
            Err(_) => error,
        }
    }
}
