//! The one loop that makes the running drivers match the config.
//!
//! Each entry of the config has a task of its own, so a slow one delays no other. A newer config
//! ends the tasks of the entries that it changes, and with them their compiles and pulls.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tokio::time::timeout;

use super::Agent;
use super::config::{Config, DriverEntry, PolicyEntry};
use super::overlap::Overlap;
use super::placing::Placing;
use crate::claims::PartlySetUp;
use crate::model::{Digest, DriverName};
use crate::observe::metrics;
use crate::os::backoff::Backoff;
use crate::os::sync::lock;
use crate::os::tasks::{self, Task};

const FIRST_RETRY: Duration = Duration::from_secs(20);
/// Another entry of the same config may be about to give up the device that two drivers offer.
const RETRY_AFTER_OVERLAP: Duration = Duration::from_secs(1);
/// The version that serves sets the node back, so each attempt rebuilds its devices.
const RETRY_AFTER_PARTIAL_SETUP: Duration = Duration::from_secs(3600);
const UPKEEP: Duration = Duration::from_secs(30);
const HANDOVER_POLL: Duration = Duration::from_secs(1);

/// The config, with the task of each entry. The policy's entry comes first.
#[derive(Default)]
pub(super) struct Wanted {
    pub placing: Placing,
    workers: Vec<Worker>,
    is_reloading: bool,
    /// Whether all of this config was in force before the Node's labels changed.
    pub was_in_force: bool,
}

#[derive(Clone, PartialEq)]
pub(super) enum Entry {
    Policy(Option<PolicyEntry>),
    Driver(Box<DriverEntry>),
    /// It depends on the Node's labels, which are still awaited, or are unknown for this reason.
    Unplaced(Box<DriverEntry>, Option<String>),
}

struct Worker {
    entry: Entry,
    progress: Arc<Mutex<Progress>>,
    _task: Task,
}

/// How far an entry has come.
#[derive(Clone, Default)]
pub(super) struct Progress {
    pub is_policy: bool,
    /// The entry's module, or `policy`.
    pub subject: String,
    /// A bundled guest may name itself, so this can be unknown until it has loaded.
    pub name: Option<DriverName>,
    /// The entry's `sha256`.
    pub pin: Option<Digest>,
    pub is_loading: bool,
    pub failure: Option<Failure>,
}

impl Progress {
    pub fn is_in_force(&self) -> bool {
        !self.is_loading && self.failure.is_none()
    }
}

#[derive(Clone)]
pub(super) struct Failure {
    pub message: String,
    pub is_overlap: bool,
}

impl Agent {
    /// Runs `config` from now on. What fails to load is reported, and what ran before stays.
    pub fn set_config(self: &Arc<Self>, mut config: Config) {
        if self.backend.is_publisher() {
            super::publishable::keep_publishable(&mut config);
        }
        self.place(&mut lock(&self.wanted).placing, config);
        self.update_workers(true);
    }

    /// Gives each entry of this node a worker. After a save, unchanged entries are applied again.
    pub(super) fn update_workers(self: &Arc<Self>, is_saved: bool) {
        {
            let (mut wanted, node) = (lock(&self.wanted), &self.options.node_name);
            let entries = wanted.placing.entries(node);
            let current = wanted.workers.iter().map(|worker| &worker.entry);
            if !current.eq(&entries) {
                wanted.placing.log(node);
            }
            let mut earlier = std::mem::take(&mut wanted.workers);
            let is_in_force = (earlier.iter()).all(|worker| lock(&worker.progress).is_in_force());
            wanted.was_in_force = !is_saved && (wanted.was_in_force || is_in_force);
            if is_saved {
                // In this order, since a worker that is woken may be done at once.
                earlier
                    .iter()
                    .for_each(|worker| lock(&worker.progress).is_loading = true);
                self.saved.send_replace(());
                wanted.is_reloading = !earlier.is_empty();
            }
            for entry in entries {
                let worker = match earlier.iter().position(|worker| worker.entry == entry) {
                    Some(unchanged) => earlier.swap_remove(unchanged),
                    None => self.start_worker(entry),
                };
                wanted.workers.push(worker);
            }
        }
        self.note_progress();
    }

    pub(super) fn progress(&self) -> Vec<Progress> {
        lock(&self.wanted)
            .workers
            .iter()
            .map(|worker| lock(&worker.progress).clone())
            .collect()
    }

    /// Gives an entry without a name the one that its guest chose, unless another entry has that.
    pub(super) fn take_name(
        &self,
        entry: &DriverEntry,
        progress: &Arc<Mutex<Progress>>,
        name: &DriverName,
    ) -> Result<()> {
        if entry.name.is_none() {
            let wanted = lock(&self.wanted);
            let mut others = wanted
                .workers
                .iter()
                .filter(|worker| !Arc::ptr_eq(&worker.progress, progress));
            let is_free = others.all(|other| lock(&other.progress).name.as_ref() != Some(name));
            lock(progress).name = is_free.then(|| name.clone());
            ensure!(
                is_free,
                "two drivers are named {name}; give {} a `name` of its own",
                entry.module
            );
        }
        self.note_progress();
        Ok(())
    }

    /// Reports what is not in force, and retires the drivers that the config no longer names.
    pub(super) async fn keep_reconciling(self: Arc<Self>) {
        let mut progressed = self.progressed.subscribe();
        let (mut reported, mut retirements) = (BTreeSet::new(), HashMap::<DriverName, Task>::new());
        loop {
            reported = self.report_failures(&reported);
            let (names, are_all_known) = self.configured_names();
            retirements.retain(|name, task| !task.is_finished() && !names.contains(name));
            let retiring = self
                .drivers()
                .into_iter()
                .filter(|driver| driver.devices().is_retiring());
            let mut leaving: Vec<_> = retiring.map(|driver| driver.name().clone()).collect();
            let mut pause = UPKEEP;
            if are_all_known {
                for (name, is_served) in self.removed_drivers(names).await {
                    if !is_served {
                        leaving.push(name);
                    } else if self.find(&name).is_none() {
                        // Its claims need this host as soon as the other has gone.
                        pause = HANDOVER_POLL;
                    }
                }
            }
            for name in leaving {
                let retire = self.clone().retire(name.clone());
                retirements
                    .entry(name)
                    .or_insert_with(|| tasks::spawn("retire", retire));
            }
            // A device plugged in later may be matched by two drivers.
            let overlap = self
                .drivers()
                .iter()
                .try_for_each(|driver| self.check_overlap(&driver.devices().catalog()));
            self.problems.track("OfferedThroughBothApis", "", overlap);
            timeout(pause, progressed.changed()).await.ok();
        }
    }

    fn start_worker(self: &Arc<Self>, entry: Entry) -> Worker {
        let progress = Arc::new(Mutex::new(match &entry {
            Entry::Policy(entry) => Progress {
                pin: entry.as_ref().and_then(|entry| entry.sha256.clone()),
                is_policy: true,
                subject: "policy".into(),
                is_loading: true,
                ..Progress::default()
            },
            Entry::Driver(entry) | Entry::Unplaced(entry, _) => Progress {
                subject: entry.module.to_string(),
                name: entry.name.clone(),
                pin: entry.sha256.clone(),
                is_loading: true,
                ..Progress::default()
            },
        }));
        let work = self.clone().keep_applying(entry.clone(), progress.clone());
        Worker {
            entry,
            progress,
            _task: tasks::spawn("config entry", work),
        }
    }

    /// Applies the entry, again whenever the config is saved, and again after a failure.
    async fn keep_applying(self: Arc<Self>, entry: Entry, progress: Arc<Mutex<Progress>>) {
        let (mut saved, mut backoff) = (self.saved.subscribe(), Backoff::new(FIRST_RETRY, UPKEEP));
        loop {
            let applied = match &entry {
                Entry::Policy(entry) => self.apply_policy(entry.as_ref()).await,
                Entry::Driver(entry) => self.apply_driver(entry, &progress).await,
                Entry::Unplaced(_, None) => std::future::pending().await,
                Entry::Unplaced(entry, Some(why)) => {
                    let error = anyhow!("cannot read the labels that `nodeSelector` needs: {why}");
                    Err(self.fall_back(entry, &progress, error).await)
                }
            };
            let is_partly_set_up = applied
                .as_ref()
                .is_err_and(anyhow::Error::is::<PartlySetUp>);
            let failure = applied.err().map(|error| Failure {
                is_overlap: error.is::<Overlap>(),
                message: format!("{error:#}"),
            });
            let pause = match (&failure, backoff.next_wait()) {
                (None, _) => {
                    backoff.reset();
                    Duration::MAX
                }
                (Some(failure), _) if failure.is_overlap && backoff.failures() == 1 => {
                    RETRY_AFTER_OVERLAP
                }
                (Some(_), _) if is_partly_set_up => RETRY_AFTER_PARTIAL_SETUP,
                (Some(_), pause) => pause,
            };
            {
                let mut progress = lock(&progress);
                if failure.is_some() {
                    metrics::load_failure(progress.name.as_ref().map_or("", DriverName::as_str));
                }
                progress.failure = failure;
                progress.is_loading = saved.has_changed().unwrap_or(false);
            }
            self.note_progress();
            timeout(pause, saved.changed()).await.ok();
        }
    }

    /// The names of the config's drivers, and whether each entry's name is known.
    fn configured_names(&self) -> (BTreeSet<DriverName>, bool) {
        let names: Vec<_> = self
            .progress()
            .into_iter()
            .filter(|entry| !entry.is_policy)
            .map(|entry| entry.name)
            .collect();
        (
            names.iter().flatten().cloned().collect(),
            names.iter().all(Option::is_some),
        )
    }

    /// A driver that goes is marked at once, so that its devices are free for its successor. While an
    /// entry's name is unknown none is marked, since that entry may be the one that seems to be gone.
    pub(super) fn note_progress(&self) {
        let (names, are_all_known) = self.configured_names();
        for driver in self.drivers().iter().filter(|_| !self.stop.is_cancelled()) {
            let devices = driver.devices();
            devices.set_retiring(
                !names.contains(devices.name()) && (are_all_known || devices.is_retiring()),
            );
        }
        self.progressed.send_replace(());
    }

    /// Gives the driver and subject of each problem that it reported.
    fn report_failures(&self, earlier: &BTreeSet<(String, String)>) -> BTreeSet<(String, String)> {
        let (entries, mut reported) = (self.progress(), BTreeSet::new());
        for Progress {
            name,
            subject,
            failure,
            ..
        } in &entries
        {
            if let Some(failure) = failure {
                let driver = name.as_ref().map(ToString::to_string).unwrap_or_default();
                self.problems
                    .of(&driver)
                    .report("LoadFailed", subject, &failure.message);
                reported.insert((driver, subject.clone()));
            }
        }
        for (driver, subject) in earlier.difference(&reported) {
            self.problems.of(driver).clear("LoadFailed", subject);
        }
        if entries.iter().all(|entry| !entry.is_loading)
            && std::mem::take(&mut lock(&self.wanted).is_reloading)
        {
            tracing::info!(failures = reported.len(), "config reloaded");
        }
        reported
    }
}
