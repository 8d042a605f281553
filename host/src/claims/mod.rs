//! The life of a driver's claims: prepare, unprepare and recovery.
//!
//! Work on a claim is a task. It waits for locks and for its turn without a thread, and takes a
//! thread only to touch files or to run the guest.

mod allocate;
pub mod cdi;
mod damage;
mod holders;
mod intent;
mod jobs;
pub mod ledger;
mod listing;
mod prepare;
mod release;
mod repair;
mod runtime_edits;
mod setup;
mod status;
mod unprepare;
mod versions;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

pub use allocate::Allocated;
pub use jobs::retrying_within_deadline;
pub use listing::HeldClaim;
pub use runtime_edits::{ContainerRuntime, NodeLedgers, RuntimeClaim, RuntimeClaims};
pub use setup::{PartlySetUp, SetupAtStart};

use self::cdi::{CdiFiles, MetadataFiles};
use self::damage::Damage;
use self::jobs::{Attempt, Jobs, OnePerClaim};
use self::ledger::{Ledger, LockedClaim};
use self::prepare::Arrivals;
use self::setup::NodeSetup;
use self::versions::Versions;
use crate::devices::{Catalog, Devices, LoadedGuest, NodeIdentity};
use crate::guest::source::signature::Keys;
use crate::guest::{Sandbox, Turn};
use crate::model::{Api, ClaimSource, ClaimUid, DriverName, NodeName, PodSource};
use crate::observe::problems::Problems;
use crate::os::sync::blocking;

/// What all the drivers of a host share.
pub struct Environment {
    pub sandbox: Arc<Sandbox>,
    /// They judge the stored modules too.
    pub keys: Keys,
    pub node: NodeIdentity,
    pub claims: Arc<dyn ClaimSource>,
    pub pods: Arc<dyn PodSource>,
    pub ledgers: Arc<NodeLedgers>,
    /// Absent on a simulated node, which has no containers.
    pub runtime: Option<Arc<dyn ContainerRuntime>>,
    pub kubelet_dir: PathBuf,
    pub cdi_dir: PathBuf,
    /// How long a claim must look abandoned before it is released.
    pub release_after: Duration,
    /// Set on a fleet's nodes, which keep their modules here together. No other process touches
    /// such a node's state, so its host neither looks for peers nor watches its files.
    pub fleet_store: Option<PathBuf>,
}

/// Where a driver keeps its ledger and its socket.
pub fn state_dir(kubelet_dir: &Path, name: &DriverName) -> PathBuf {
    kubelet_dir.join("plugins").join(name.as_str())
}

/// One driver's claims on this node.
pub struct Claims {
    env: Arc<Environment>,
    devices: Arc<Devices>,
    ledger: Arc<Ledger>,
    cdi: CdiFiles,
    metadata: MetadataFiles,
    setup: Arc<NodeSetup>,
    versions: Versions,
    damage: Damage,
    arrivals: Arrivals,
    jobs: Jobs,
    repairs: OnePerClaim,
    status_writes: OnePerClaim,
    problems: Problems,
}

impl Claims {
    /// Opens the driver's state, sets the node up and discovers its devices. Nothing runs until
    /// [`Self::start`].
    pub async fn open(
        env: Arc<Environment>,
        guest: Arc<LoadedGuest>,
        need: SetupAtStart,
        problems: Problems,
    ) -> Result<Arc<Self>> {
        let (folder, sandbox) = (
            state_dir(&env.kubelet_dir, &guest.name),
            env.sandbox.clone(),
        );
        let (cdi, api) = (CdiFiles::new(&env.cdi_dir, &guest.name), guest.api);
        let metadata = MetadataFiles::new(&folder, &env.cdi_dir, &guest.name);
        let fleet_store = env.fleet_store.clone();
        let (cdi, ledger) = blocking(move || {
            // The device plugin API serves nodes that have no CDI folder.
            if api == Api::Dra {
                cdi.check_writable()?;
            }
            Ok((
                cdi.clone(),
                Ledger::open(&folder, fleet_store.as_deref(), cdi, sandbox)?,
            ))
        })
        .await?;
        let setup = NodeSetup::new(
            ledger.clone(),
            cdi.clone(),
            &state_dir(&env.kubelet_dir, &guest.name),
            &env.node.boot_id,
        );
        setup.at_start(&guest, need, &problems).await?;
        let devices = Devices::open(guest.clone(), ledger.clone(), problems.clone()).await?;
        let claims = Arc::new(Self {
            versions: Versions::new(
                env.clone(),
                devices.clone(),
                ledger.clone(),
                problems.clone(),
            ),
            damage: Damage::new(ledger.clone(), problems.clone()),
            env,
            devices,
            ledger,
            cdi,
            metadata,
            setup,
            arrivals: Arrivals::default(),
            jobs: Jobs::default(),
            repairs: OnePerClaim::default(),
            status_writes: OnePerClaim::default(),
            problems,
        });
        claims.env.ledgers.add(&claims);
        claims.versions.keep(guest).await?;
        claims.versions.discover_older().await;
        if api == Api::Dra {
            claims.find_lost_records().await?;
        }
        Ok(claims)
    }

    /// Call it once the sockets are bound. From then on this host may lead, and repairs the state.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        self.ledger
            .on_thread(|ledger| ledger.presence.set_serving())
            .await?;
        let is_simulated = self.env.fleet_store.is_some();
        match is_simulated {
            true => self
                .jobs
                .spawn("repair", self.clone().keep_following_devices()),
            false => self.jobs.spawn("repair", self.clone().keep_repairing()),
        }
        if self.devices.api() == Api::Dra {
            if !is_simulated {
                self.jobs
                    .spawn("older versions", self.clone().keep_older_versions());
            }
            self.jobs.spawn("release", self.clone().keep_releasing());
            self.jobs.spawn("setup", self.clone().keep_set_up());
            self.ledger
                .all()
                .iter()
                .for_each(|record| self.write_status(record));
        }
        Ok(())
    }

    /// Ends the background work, and lets what has begun on a claim finish.
    pub async fn stop(&self) {
        self.jobs.stop(self.longest_job()).await;
    }

    pub fn devices(&self) -> &Arc<Devices> {
        &self.devices
    }

    pub fn node_name(&self) -> &NodeName {
        &self.env.node.node_name
    }

    /// Stores the guest's version, and then calls `swap`, which makes it the current one and gives the
    /// catalog that it replaced.
    pub async fn swap(
        &self,
        guest: Arc<LoadedGuest>,
        swap: impl FnOnce() -> Result<Arc<Catalog>>,
    ) -> Result<()> {
        self.versions.keep(guest).await?;
        self.versions.retire(swap()?).await;
        Ok(())
    }

    /// Records the current version as the one to fall back on, or with `None` that there is none.
    pub async fn set_last_good(&self, instance: Option<String>) -> Result<()> {
        self.versions.set_last_good(instance).await
    }

    /// Whether no newer host serves the driver.
    pub async fn leads(&self) -> Result<bool> {
        self.ledger
            .on_thread(|ledger| ledger.presence.leads())
            .await
    }

    /// Whether no older host of the driver lives.
    pub async fn is_oldest(&self) -> Result<bool> {
        self.ledger
            .on_thread(|ledger| ledger.presence.is_oldest())
            .await
    }

    /// Whether no claim is held or on its way to being held, and all CPUs have been given back.
    pub async fn is_idle(self: &Arc<Self>) -> Result<bool> {
        let had_no_work = self.jobs.is_idle();
        self.catch_up().await?;
        // The runtime's plugin reports why CPUs cannot be given back.
        Ok(had_no_work && self.count() == 0 && self.settle_cpus(false).await.is_ok())
    }

    /// Reads what another host of this driver changed.
    pub async fn catch_up(self: &Arc<Self>) -> Result<()> {
        self.on_thread(|claims| {
            claims
                .ledger
                .catch_up()
                .map(|_| claims.damage.review(&claims.cdi))
        })
        .await
    }

    fn name(&self) -> &DriverName {
        self.devices.name()
    }

    async fn on_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let claims = self.clone();
        self.ledger.on_thread(move |_| work(&claims)).await
    }

    async fn lock_claim(&self, attempt: &Attempt, uid: &ClaimUid) -> Result<LockedClaim> {
        attempt
            .wait("the claim's lock", self.ledger.lock_claim(uid))
            .await
    }

    /// A turn in the driver's queue. An older version gets its own limits where those are higher.
    async fn turn(&self, guest: &LoadedGuest) -> Result<Turn> {
        let runner = self.devices.guest().runner.allowing(guest.runner.limits());
        Ok(runner.turn().await?)
    }

    /// An attempt at work that the host starts by itself.
    fn own_attempt(&self) -> Attempt {
        Attempt::lasting(jobs::KUBELET_DEADLINE.max(self.longest_job()))
    }

    /// A job may undo an earlier prepare before it prepares.
    fn longest_job(&self) -> Duration {
        self.devices.guest().runner.limits().call_time * 2
    }
}
