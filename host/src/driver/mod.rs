//! One driver's devices, and the life of its claims. This is where the host keeps its promises.
//!
//! Work on a claim runs on one blocking thread, first under the claim's lock and then under its
//! devices' locks. Always taking them in that order rules out a deadlock.

mod allocate;
mod attempt;
mod catalog;
mod damage;
mod discovery;
mod holders;
mod prepare;
mod release;
mod repair;
mod rescan;
mod status;
mod store;
mod unprepare;
mod version;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use catalog::Catalog;
pub use prepare::PendingPrepare;
pub use rescan::Rescan;
pub use version::{NodeIdentity, Version};

use self::attempt::Attempt;
use crate::claims::cdi::CdiFiles;
use crate::claims::ledger::{Held, Ledger, Phase};
use crate::guest::Sandbox;
use crate::model::{
    Api, ClaimRef, ClaimSource, ClaimUid, Consumer, DeviceId, Digest, DriverName, Inventory,
    NodeName, PodSource,
};
use crate::observe::problems::Problems;
use crate::os::sync::{blocking, lock};

/// The kubelet's own deadline, used for work that the host starts by itself.
const OWN_DEADLINE: Duration = Duration::from_secs(45);

/// What all the drivers of a host share.
pub struct Environment {
    pub sandbox: Arc<Sandbox>,
    pub node: NodeIdentity,
    pub claims: Arc<dyn ClaimSource>,
    pub pods: Arc<dyn PodSource>,
    pub kubelet_dir: PathBuf,
    pub cdi_dir: PathBuf,
    pub call_time: Duration,
    /// How long a claim must look abandoned before it is released.
    pub release_after: Duration,
}

/// Where a driver keeps its ledger and its socket.
pub fn state_dir(kubelet_dir: &Path, name: &DriverName) -> PathBuf {
    kubelet_dir.join("plugins").join(name.as_str())
}

/// A claim in the ledger, for `status`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HeldClaim {
    pub claim: ClaimRef,
    /// `preparing`, `prepared`, `unpreparing`, `withheld` (its CDI file is) or `damaged`.
    pub phase: String,
    pub devices: Vec<DeviceId>,
    pub consumers: Vec<Consumer>,
    /// The module that prepared it, and will unprepare it.
    pub module: String,
}

/// A running driver.
pub struct Driver {
    name: DriverName,
    env: Arc<Environment>,
    problems: Problems,
    ledger: Arc<Ledger>,
    cdi: CdiFiles,
    catalog: Mutex<Arc<Catalog>>,
    /// What swapped-out versions find now. Only they can tell whether their claims' devices changed.
    older: Mutex<HashMap<Digest, Arc<Catalog>>>,
    /// The versions that anything still uses, whose kept files must stay.
    loaded: Mutex<HashMap<Digest, Weak<Version>>>,
    offered: watch::Sender<Arc<Inventory>>,
    /// Keeps discoveries and swaps in order.
    discovering: tokio::sync::Mutex<()>,
    swapped: Notify,
    arrivals: prepare::Arrivals,
    learnt: Mutex<HashMap<ClaimUid, damage::Learnt>>,
    retiring: AtomicBool,
    jobs: TaskTracker,
    stop: CancellationToken,
}

impl Driver {
    /// Opens the driver's state and discovers its devices. Nothing runs until [`Self::start`].
    pub async fn open(
        env: Arc<Environment>,
        version: Arc<Version>,
        problems: &Problems,
    ) -> Result<Arc<Self>> {
        let name = version.name.clone();
        let folder = state_dir(&env.kubelet_dir, &name);
        let cdi = CdiFiles::new(&env.cdi_dir, &name);
        if version.api == Api::Dra {
            cdi.check_writable()?;
        }
        let ledger = Arc::new(blocking(move || Ledger::open(&folder)).await?);
        let catalog = Catalog::discover(version, Some(ledger.clone()), env.call_time).await?;
        let driver = Arc::new(Self {
            problems: problems.of(&name),
            name,
            env,
            ledger,
            cdi,
            offered: watch::Sender::new(catalog.inventory.clone()),
            catalog: Mutex::new(catalog),
            older: Mutex::default(),
            loaded: Mutex::default(),
            discovering: tokio::sync::Mutex::default(),
            swapped: Notify::new(),
            arrivals: prepare::Arrivals::default(),
            learnt: Mutex::default(),
            retiring: AtomicBool::new(false),
            jobs: TaskTracker::new(),
            stop: CancellationToken::new(),
        });
        driver.keep(driver.version()).await?;
        driver.discover_older().await;
        driver.offer();
        // The device plugin API serves nodes that have no CDI folder.
        if driver.api() == Api::Dra {
            driver
                .offload(|driver, attempt| driver.find_lost_records(attempt))
                .await?;
        }
        Ok(driver)
    }

    /// Begins the driver's own work: discovery, repairs and the release of abandoned claims.
    pub fn start(self: &Arc<Self>) {
        self.spawn(self.clone().keep_discovering());
        if self.api() == Api::Dra {
            self.spawn(self.clone().keep_cdi_files());
            self.spawn(self.clone().keep_sweeping());
            self.ledger
                .all()
                .iter()
                .for_each(|record| self.write_status(record));
        }
    }

    /// Ends the driver's own work, and lets what has begun on a claim finish.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.jobs.close();
        tokio::time::timeout(self.env.call_time * 2, self.jobs.wait())
            .await
            .ok();
    }

    pub fn name(&self) -> &DriverName {
        &self.name
    }

    pub fn node_name(&self) -> &NodeName {
        &self.env.node.node_name
    }

    pub fn api(&self) -> Api {
        self.version().api
    }

    /// The version that prepares new claims.
    pub fn version(&self) -> Arc<Version> {
        self.catalog().version.clone()
    }

    /// The current version with what it last found, offered or not.
    pub fn catalog(&self) -> Arc<Catalog> {
        lock(&self.catalog).clone()
    }

    /// What the driver offers, as it changes.
    pub fn inventory(&self) -> watch::Receiver<Arc<Inventory>> {
        self.offered.subscribe()
    }

    /// Whether this host is the newest of those that serve the driver.
    pub fn leads(&self) -> bool {
        self.ledger.presence.leads()
    }

    /// Whether the driver was removed, and stays only to unprepare its claims.
    pub fn is_retiring(&self) -> bool {
        self.retiring.load(Ordering::SeqCst)
    }

    pub fn set_retiring(&self, retiring: bool) {
        self.retiring.store(retiring, Ordering::SeqCst);
        self.offer();
    }

    /// Whether no claim is held, or on its way to being held.
    pub async fn is_idle(self: &Arc<Self>) -> bool {
        let no_work = self.jobs.is_empty();
        self.catch_up().await.is_ok() && no_work && self.claims().is_empty()
    }

    /// Records the current version as the one to fall back on, or with `None` that there is none.
    pub async fn set_last_good(self: &Arc<Self>, instance: Option<String>) -> Result<()> {
        let _no_swap = self.discovering.lock().await;
        self.offload(move |driver, attempt| {
            match instance {
                Some(instance) => driver
                    .ledger
                    .kept
                    .set_last_good(&driver.version().id, &instance)?,
                None => driver.ledger.kept.forget_last_good()?,
            }
            driver.drop_unused_versions(attempt)
        })
        .await
    }

    /// Every claim in the ledger.
    pub fn claims(&self) -> Vec<HeldClaim> {
        let mut origins = HashMap::new();
        let mut claims = self.damaged_claims();
        for record in self.ledger.all() {
            let phase = match record.phase {
                Phase::Preparing => "preparing",
                Phase::Prepared if self.staleness(&record).is_some() => "withheld",
                Phase::Prepared => "prepared",
                Phase::Unpreparing => "unpreparing",
            };
            let origin = origins.entry(record.version.clone()).or_insert_with(|| {
                match self.loaded(&record.version) {
                    Some(version) => version.origin.clone(),
                    None => self
                        .ledger
                        .kept
                        .version(&record.version)
                        .map(|kept| kept.origin)
                        .unwrap_or_default(),
                }
            });
            let claim = &record.bound.claim;
            claims.push(HeldClaim {
                claim: claim.id.clone(),
                phase: phase.into(),
                devices: claim.devices().cloned().collect(),
                consumers: claim.consumers.clone(),
                module: origin.clone(),
            });
        }
        claims
    }

    /// The devices that the claim holds.
    pub fn devices_of(&self, uid: &ClaimUid) -> Vec<DeviceId> {
        self.ledger
            .get(uid)
            .map(|record| record.bound.claim.devices().cloned().collect())
            .unwrap_or_default()
    }

    /// Reads what another host of this driver changed.
    pub async fn catch_up(self: &Arc<Self>) -> Result<()> {
        let ledger = self.ledger.clone();
        blocking(move || ledger.catch_up().map(drop)).await
    }

    fn attempt(&self, deadline: Instant) -> Arc<Attempt> {
        Attempt::new(deadline)
    }

    /// Runs work that the host starts by itself.
    async fn offload<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>, &Attempt) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let driver = self.clone();
        let deadline = Instant::now() + OWN_DEADLINE.max(self.env.call_time * 2);
        self.attempt(deadline)
            .run(&self.jobs, move |attempt| work(&driver, attempt))
            .await
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// After this, the ledger's word on the claim is current and stays so.
    fn lock_claim(&self, attempt: &Attempt, uid: &ClaimUid) -> Result<Held<'_>> {
        let held = attempt.acquire(&self.ledger.locks, [format!("claim {uid}")].into())?;
        self.ledger.catch_up()?;
        Ok(held)
    }

    fn lock_devices<'a>(
        &self,
        attempt: &Attempt,
        version: &Version,
        devices: impl Iterator<Item = &'a DeviceId>,
    ) -> Result<Held<'_>> {
        let mut names: BTreeSet<_> = devices.map(|device| format!("device {device}")).collect();
        if version.description.one_at_a_time {
            names.insert("driver".into());
        }
        let held = attempt.acquire(&self.ledger.locks, names)?;
        self.ledger.catch_up()?;
        Ok(held)
    }

    fn loaded(&self, id: &Digest) -> Option<Arc<Version>> {
        lock(&self.loaded).get(id)?.upgrade()
    }

    async fn version_by_id(&self, id: &Digest) -> Result<Arc<Version>> {
        if let Some(version) = self.loaded(id) {
            return Ok(version);
        }
        let folder = state_dir(&self.env.kubelet_dir, &self.name);
        let version =
            Version::restore(&self.env.sandbox, &self.env.node, &self.name, &folder, id).await?;
        lock(&self.loaded).insert(id.clone(), Arc::downgrade(&version));
        Ok(version)
    }

    /// [`Self::version_by_id`], for a blocking thread.
    fn version_by_id_blocking(&self, id: &Digest) -> Result<Arc<Version>> {
        self.loaded(id)
            .map_or_else(|| Handle::current().block_on(self.version_by_id(id)), Ok)
    }
}
