use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::imports::{CALL, Call};
use super::runtime::Runtime;
use super::tree::{TREE, Tree};
use crate::cpus::{CpuSet, ONLINE};
use crate::{
    AllocatedDevice, Api, Claim, Config, ConfigSource, Context, Description, Device, Driver, Error,
    Inventory, Prepared, Repeat, Result, Selection, Setup, Value, json, settings, wait,
};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(10);

/// Calls a driver as wasdra would: with fresh settings each time, the grants that it asks for,
/// and a ledger. The files are those of this thread's [`FakeNode`](super::FakeNode).
#[derive(Debug)]
pub struct TestHost<D> {
    /// What the driver is told: `test.example.com` on `node-1` under DRA, until you change it.
    pub context: Context,
    /// What the driver said of itself.
    pub description: Description,
    /// How long one call may wait on the virtual clock: 10 s, until you change it. A sleep past
    /// that panics.
    pub time_limit: Duration,
    settings: Value,
    ledger: Vec<Claim>,
    /// How each claim's last `prepare` went, by UID.
    runs: BTreeMap<String, Run>,
    runtime: Runtime,
    driver: std::marker::PhantomData<D>,
}

#[derive(Debug)]
struct Run {
    boot_id: String,
    not_finished: bool,
}

impl<D: Setup> TestHost<D> {
    /// Calls `setup`, which wasdra does before the first `discover`. A claim is in use if it was
    /// prepared under the context's present `boot_id`. Unlike wasdra, this refuses no change
    /// for touching such a claim's hardware, so that a test shows what the driver itself does.
    pub fn setup(&self) -> Result<()> {
        let granted = self.description.grants.optional.get("setup").into_iter();
        let writable = granted.flatten().filter_map(Value::as_str);
        let mut call = Call {
            writable: writable.map(String::from).collect(),
            may_change: true,
            is_setup: true,
            ..self.reading()
        };
        call.readable.extend(call.writable.clone());
        let mut in_use = self.ledger.clone();
        in_use.retain(|claim| self.run_in_this_boot(claim).is_some());
        during(call, || self.driver()?.setup(&self.context, &in_use)).0
    }
}

impl<D: Driver> TestHost<D> {
    /// Reads the settings and calls `describe`.
    pub fn new(settings: Value) -> Result<Self> {
        let driver: D = settings::from_value(&settings)?;
        let call = Call {
            time_limit: DEFAULT_TIME_LIMIT,
            ..Call::default()
        };
        Ok(Self {
            context: Context {
                driver_name: "test.example.com".into(),
                node_name: "node-1".into(),
                boot_id: "boot-1".into(),
                api: Api::Dra,
            },
            description: during(call, || driver.describe()).0?,
            time_limit: DEFAULT_TIME_LIMIT,
            settings,
            ledger: Vec::new(),
            runs: BTreeMap::new(),
            runtime: Runtime::default(),
            driver: std::marker::PhantomData,
        })
    }

    /// Calls `discover`.
    pub fn discover(&self) -> Result<Inventory> {
        during(self.reading(), || self.driver()?.discover(&self.context)).0
    }

    /// Calls `select`.
    pub fn select(&self, selection: &Selection) -> Result<Vec<usize>> {
        let select = || self.driver()?.select(&self.context, selection);
        during(self.reading(), select).0
    }

    /// Discovers the named devices and makes a new claim that holds them.
    pub fn claim(&self, devices: &[&str]) -> Result<Claim> {
        let inventory = self.discover()?;
        let find = |&name: &&str| {
            let mut pools = inventory.pools.iter();
            let found = pools.find_map(|pool| {
                let device = pool.devices.iter().find(|device| device.name == name)?;
                Some((&pool.name, device.clone()))
            });
            found.ok_or_else(|| Error::new(format!("the driver offers no device {name}")))
        };
        let found = devices.iter().map(find).collect::<Result<Vec<_>>>()?;
        let (pools, devices): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let mut claim = Claim::of(devices);
        for (held, pool) in claim.devices.iter_mut().zip(pools) {
            held.pool.clone_from(match pool.as_str() {
                "" => &self.context.node_name,
                _ => pool,
            });
        }
        Ok(claim)
    }

    /// Calls `prepare` once. A second call for one claim is a repeat with the saved state: as after
    /// a reboot, unless the first was [not finished](Error::not_finished) or the claim's `repeat` says
    /// otherwise. After a failure, call `unprepare` yourself.
    ///
    /// The claim's links then leave the fake node, and its exclusive CPUs leave
    /// [`shared_cpus`](Self::shared_cpus), until it is unprepared.
    pub fn prepare(&mut self, claim: &Claim) -> Result<Prepared> {
        self.runtime.undo(&claim.uid);
        let mut claim = claim.clone();
        if self
            .run_in_this_boot(&claim)
            .is_some_and(|run| run.not_finished)
        {
            claim.repeat.get_or_insert(Repeat::NotFinished);
        }
        if let Some(earlier) = self.forget(&claim.uid) {
            claim.repeat.get_or_insert(Repeat::Reboot);
            claim.state = earlier.state;
        }
        let prepare = || self.driver()?.prepare(&self.context, &claim);
        let (result, saved) = during(self.changing(), prepare);
        let result = result.and_then(|prepared| {
            (self.runtime).apply(&claim, &prepared, &self.description.grants)?;
            Ok(prepared)
        });
        let returned = result.as_ref().ok().and_then(|answer| answer.state.clone());
        claim.state = returned.or(saved).or(claim.state);
        let run = Run {
            boot_id: self.context.boot_id.clone(),
            not_finished: result.as_ref().is_err_and(Error::is_not_finished),
        };
        self.runs.insert(claim.uid.clone(), run);
        if self.context.api == Api::Dra {
            self.ledger.push(claim);
        }
        result
    }

    /// Calls `unprepare` with the claim as it was prepared, and its saved state.
    pub fn unprepare(&mut self, claim: &Claim) -> Result<()> {
        let mut claim = self.forget(&claim.uid).unwrap_or_else(|| claim.clone());
        claim.repeat = None;
        self.runtime.undo(&claim.uid);
        self.runs
            .entry(claim.uid.clone())
            .and_modify(|run| run.not_finished = false);
        let unprepare = || self.driver()?.unprepare(&self.context, &claim);
        let (result, saved) = during(self.changing(), unprepare);
        if result.is_err() {
            claim.state = saved.or(claim.state);
            self.ledger.push(claim);
        }
        result
    }

    /// The CPUs that a container with no claim runs on: those that the fake node has
    /// [online](crate::cpus::ONLINE), less those that prepared claims have exclusively.
    pub fn shared_cpus(&self) -> Result<CpuSet> {
        Ok(CpuSet::read(ONLINE)?.without(&self.runtime.exclusive_cpus()))
    }

    fn run_in_this_boot(&self, claim: &Claim) -> Option<&Run> {
        let run = self.runs.get(&claim.uid);
        run.filter(|run| run.boot_id == self.context.boot_id)
    }

    fn driver(&self) -> Result<D> {
        settings::from_value(&self.settings)
    }

    fn forget(&mut self, uid: &str) -> Option<Claim> {
        let position = self.ledger.iter().position(|claim| claim.uid == uid)?;
        Some(self.ledger.remove(position))
    }

    fn reading(&self) -> Call {
        let grants = &self.description.grants;
        Call {
            readable: [&grants.read[..], &grants.write].concat(),
            optional_grants: grants.optional.clone(),

            other_claims: self.ledger.clone(),
            time_limit: self.time_limit,
            ..Call::default()
        }
    }

    fn changing(&self) -> Call {
        Call {
            writable: self.description.grants.write.clone(),
            may_change: true,
            may_save: self.context.api == Api::Dra,
            ..self.reading()
        }
    }
}

impl<D: crate::Validate> TestHost<D> {
    /// Calls `validate` on one entry of parameters, with nothing of the node in reach.
    pub fn validate(&self, source: ConfigSource, parameters: Value) -> Result<()> {
        let config = Config { source, parameters };
        during(Call::default(), || self.driver()?.validate(&config)).0
    }
}

/// Runs `work` under the call's rules, and also gives the state that it saved.
fn during<T>(call: Call, work: impl FnOnce() -> T) -> (T, Option<String>) {
    TREE.with_borrow_mut(Tree::settle);
    CALL.set(Some(Call {
        began: wait::now(),
        ..call
    }));
    let result = work();
    (result, CALL.take().and_then(|call| call.saved))
}

/// Made-up claims, in native builds only.
impl Claim {
    /// A claim with a UID of its own, which holds these devices for the request `device`.
    pub fn of(devices: impl IntoIterator<Item = Device>) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let number = MADE.fetch_add(1, Ordering::Relaxed);
        let devices = devices.into_iter().enumerate();
        let devices = devices.map(|(index, device)| AllocatedDevice {
            index,
            request: "device".into(),
            pool: "node-1".into(),
            device,
            admin_access: false,
            share_id: None,
            config: Vec::new(),
            allocation: json!({}),
        });
        Self {
            uid: format!("00000000-0000-4000-8000-{number:012}"),
            namespace: "default".into(),
            name: format!("claim-{number}"),
            devices: devices.collect(),
            ..Self::default()
        }
    }

    /// Adds opaque parameters for all the claim's devices, above the earlier ones.
    pub fn with_config(mut self, source: ConfigSource, parameters: Value) -> Self {
        for held in &mut self.devices {
            let parameters = parameters.clone();
            held.config.push(Config { source, parameters });
        }
        self
    }
}
