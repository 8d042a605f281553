//! A driver as device plugins: one for each group of its devices, for as long as the group exists.

mod allocations;
mod edits;
mod offers;
mod resource;
mod service;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::{join_all, try_join_all};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use self::allocations::Allocations;
use self::offers::{Offer, offers};
use self::resource::Resource;
use super::PodResources;
use super::endpoint::Shared;
use super::registrar::{Registrar, Registration};
use crate::model::Inventory;

/// The kubelet never says when a container lets go of a device. So it is asked at this pace, but
/// only while a device that has gone is still held.
const HOLDER_RECHECK_PERIOD: Duration = Duration::from_secs(30);
const PROBLEM: &str = "DevicesNotOffered";

/// A resource that is being served.
#[derive(Clone)]
struct Running {
    offer: watch::Sender<Arc<Offer>>,
    registrar: Registrar,
}

type Resources = BTreeMap<String, Running>;

pub struct DevicePlugins {
    resources: watch::Receiver<Resources>,
    stopping: DropGuard,
    task: TaskTracker,
}

impl DevicePlugins {
    pub async fn start(shared: &Arc<Shared>) -> Result<Self> {
        let mut supervisor = Supervisor {
            shared: shared.clone(),
            inventory: shared.gate.inventory(),
            resources: watch::Sender::default(),
        };
        for (name, offer) in supervisor.present() {
            let offer = watch::Sender::new(Arc::new(offer));
            let resource = Resource::new(shared, &name, offer.subscribe());
            match Registrar::bind(shared, resource).await {
                Ok(registrar) => supervisor.add(name, Running { offer, registrar }),
                Err(error) => {
                    supervisor.stop().await;
                    return Err(error);
                }
            }
        }
        let resources = supervisor.resources.subscribe();
        let (stopping, task) = (CancellationToken::new(), TaskTracker::new());
        task.spawn(supervisor.run(stopping.clone()));
        task.close();
        Ok(Self {
            resources,
            stopping: stopping.drop_guard(),
            task,
        })
    }

    pub fn registration(&self) -> Registration {
        let states: Vec<_> = registrars(&self.resources.borrow())
            .iter()
            .map(Registrar::state)
            .collect();
        Registration {
            registered: states.iter().all(|state| state.registered),
            error: states.iter().find_map(|state| state.error.clone()),
            sockets: states.into_iter().flat_map(|state| state.sockets).collect(),
        }
    }

    pub async fn reregister(&self) -> Result<()> {
        let registrars = registrars(&self.resources.borrow());
        try_join_all(registrars.iter().map(Registrar::renew)).await?;
        Ok(())
    }

    pub async fn stop(&self) {
        self.stopping.token().cancel();
        self.task.wait().await;
    }
}

fn registrars(resources: &Resources) -> Vec<Registrar> {
    resources
        .values()
        .map(|running| running.registrar.clone())
        .collect()
}

/// Starts, updates and stops resources as the inventory changes.
struct Supervisor {
    shared: Arc<Shared>,
    inventory: watch::Receiver<Arc<Inventory>>,
    resources: watch::Sender<Resources>,
}

impl Supervisor {
    async fn run(mut self, stopping: CancellationToken) {
        stopping.run_until_cancelled(self.follow_inventory()).await;
        self.stop().await;
    }

    async fn follow_inventory(&mut self) {
        // A device may have gone while no host was running.
        let mut may_miss_devices = true;
        loop {
            let mut wanted = self.present();
            if may_miss_devices || self.loses_devices(&wanted) {
                // The kubelet must stop handing the devices out before it is asked who has them.
                self.update(&wanted);
                may_miss_devices = self.add_held_but_gone(&mut wanted).await;
            }
            self.update(&wanted);
            self.retire_all_but(&wanted).await;
            tokio::select! {
                changed = self.inventory.changed() => if changed.is_err() { return },
                () = tokio::time::sleep(HOLDER_RECHECK_PERIOD), if may_miss_devices => {}
            }
        }
    }

    /// The offer of each resource, as far as its devices are there.
    fn present(&mut self) -> BTreeMap<String, Offer> {
        let inventory = self.inventory.borrow_and_update().clone();
        let driver = self.shared.gate.driver();
        let (offers, left_out) = offers(driver.name(), driver.node_name(), &inventory);
        match left_out.is_empty() {
            true => self.shared.problems.clear(PROBLEM, ""),
            false => self
                .shared
                .problems
                .report(PROBLEM, "", left_out.join("; ")),
        }
        offers
    }

    fn loses_devices(&self, wanted: &BTreeMap<String, Offer>) -> bool {
        self.resources.borrow().iter().any(|(name, running)| {
            let offer = running.offer.borrow();
            let mut ids = offer.replicas().iter().map(|replica| &replica.id);
            ids.any(|id| wanted.get(name).and_then(|offer| offer.find(id)).is_none())
        })
    }

    /// Lists a device that has gone as unhealthy while a container holds it, so that the pod's
    /// status can say so. Tells whether there is any.
    async fn add_held_but_gone(&self, wanted: &mut BTreeMap<String, Offer>) -> bool {
        let pods = PodResources::new(&self.shared.options.kubelet_dir)
            .list()
            .await;
        let containers = pods.into_iter().flatten().flat_map(|pod| pod.containers);
        let prefix = format!("{}/", self.shared.gate.driver().name());
        let mut any = false;
        for held in containers.flat_map(|container| container.resources.devices) {
            // Another vendor's plugin may use the same domain for a resource of its own.
            if !held.resource.starts_with(&prefix)
                || !Allocations::of(&self.shared, &held.resource).exist()
            {
                continue;
            }
            let offer = wanted.entry(held.resource).or_default();
            let gone: BTreeSet<_> = held
                .ids
                .into_iter()
                .filter(|id| offer.find(id).is_none())
                .collect();
            any |= !gone.is_empty();
            offer.gone.extend(gone);
        }
        any
    }

    fn update(&self, wanted: &BTreeMap<String, Offer>) {
        let running = self.resources.borrow().clone();
        for (name, running) in &running {
            let offer = wanted.get(name).cloned().unwrap_or_default();
            running.offer.send_replace(Arc::new(offer));
        }
        for (name, offer) in wanted
            .iter()
            .filter(|(name, _)| !running.contains_key(*name))
        {
            let offer = watch::Sender::new(Arc::new(offer.clone()));
            let resource = Resource::new(&self.shared, name, offer.subscribe());
            let registrar = Registrar::start(&self.shared, resource);
            self.add(name.clone(), Running { offer, registrar });
        }
    }

    fn add(&self, name: String, running: Running) {
        self.resources
            .send_modify(|resources| drop(resources.insert(name, running)));
    }

    async fn retire_all_but(&self, wanted: &BTreeMap<String, Offer>) {
        let mut retired = self.resources.borrow().clone();
        retired.retain(|name, _| !wanted.contains_key(name));
        join_all(registrars(&retired).iter().map(Registrar::stop)).await;
        self.resources
            .send_modify(|resources| resources.retain(|name, _| wanted.contains_key(name)));
    }

    /// The lists are left as they are: a successor takes the resources over.
    async fn stop(&self) {
        self.retire_all_but(&BTreeMap::new()).await;
    }
}
