//! A driver as device plugins: one for each group of its devices, for as long as the group exists.

mod allocations;
mod edits;
mod offers;
mod pre_start;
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
pub use self::offers::plugin_offers;
use self::offers::{MAX_RESOURCES, Offer};
use self::resource::Resource;
use super::PodResources;
use super::endpoint::EndpointContext;
use super::registrar::{Registrar, Registration};
use crate::model::Inventory;
use crate::os::backoff::Backoff;
use crate::os::tasks::supervised;

/// The kubelet never says when a container lets go of a device. So it is asked at this pace, but
/// only while a device that has gone is still held.
const HOLDER_RECHECK_PERIOD: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// The most IDs that are listed as gone without the kubelet having said that they are held.
const MAX_PRESUMED_HELD: usize = 4096;
const PROBLEM: &str = "DevicesNotOffered";

/// A resource that is being served.
#[derive(Clone)]
struct ServedResource {
    offer: watch::Sender<Arc<Offer>>,
    registrar: Registrar,
}

type Resources = BTreeMap<String, ServedResource>;
/// Device IDs by resource name.
type IdsByResource = BTreeMap<String, BTreeSet<String>>;

pub struct DevicePlugins {
    resources: watch::Receiver<Resources>,
    stopping: DropGuard,
    task: TaskTracker,
}

impl DevicePlugins {
    pub async fn start(shared: &Arc<EndpointContext>) -> Result<Self> {
        let mut reconciler = Reconciler {
            shared: shared.clone(),
            inventory: shared.gate.inventory(),
            resources: watch::Sender::default(),
        };
        for (name, offer) in reconciler.present() {
            let offer = watch::Sender::new(Arc::new(offer));
            let resource = Resource::new(shared, &name, offer.subscribe());
            match Registrar::bind(shared, resource).await {
                Ok(registrar) => reconciler.add(name, ServedResource { offer, registrar }),
                Err(error) => {
                    reconciler.stop().await;
                    return Err(error);
                }
            }
        }
        let resources = reconciler.resources.subscribe();
        let (stopping, task) = (CancellationToken::new(), TaskTracker::new());
        task.spawn(supervised(
            "device plugins",
            reconciler.run(stopping.clone()),
        ));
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
        .map(|served| served.registrar.clone())
        .collect()
}

fn has(offers: &BTreeMap<String, Offer>, resource: &str, id: &str) -> bool {
    (offers.get(resource)).is_some_and(|offer| offer.find(id).is_some())
}

/// Adds the IDs in `gone` to the offers as unhealthy, except for devices that have come back.
fn with_gone(mut offers: BTreeMap<String, Offer>, gone: &IdsByResource) -> BTreeMap<String, Offer> {
    for (resource, ids) in gone {
        let offer = offers.entry(resource.clone()).or_default();
        let absent = ids.iter().filter(|id| offer.find(id).is_none());
        offer.gone = absent.cloned().collect();
    }
    offers
}

/// Starts, updates and stops resources as the inventory changes.
struct Reconciler {
    shared: Arc<EndpointContext>,
    inventory: watch::Receiver<Arc<Inventory>>,
    resources: watch::Sender<Resources>,
}

impl Reconciler {
    async fn run(mut self, stopping: CancellationToken) {
        stopping.run_until_cancelled(self.follow_inventory()).await;
        self.stop().await;
    }

    async fn follow_inventory(&mut self) {
        // A device that has gone is listed as unhealthy while a container holds it, so that the
        // pod's status can say so.
        let mut gone = IdsByResource::new();
        // The kubelet is asked at the start too, since a device may have gone while no host ran.
        let mut ask_again_in = Some(Duration::ZERO);
        let mut backoff = Backoff::new(FIRST_RETRY, HOLDER_RECHECK_PERIOD);
        loop {
            let present = self.present();
            let lost = self.listed_but_absent(&present);
            if ask_again_in.is_some() || !lost.is_empty() {
                // The kubelet must stop handing the devices out before it is asked who has them.
                self.update(&with_gone(present.clone(), &gone));
                (gone, ask_again_in) = match self.held_but_absent(&present).await {
                    Ok(held) => {
                        backoff.reset();
                        let pause = (!held.is_empty()).then_some(HOLDER_RECHECK_PERIOD);
                        (held, pause)
                    }
                    Err(error) => {
                        if backoff.failures() == 0 {
                            tracing::warn!(
                                "cannot tell whether containers hold devices that are gone: {error:#}"
                            );
                        }
                        // Without an answer, any of them may be held.
                        (lost, Some(backoff.next_wait()))
                    }
                };
            }
            let wanted = with_gone(present, &gone);
            self.update(&wanted);
            self.retire_all_but(&wanted).await;
            tokio::select! {
                changed = self.inventory.changed() => if changed.is_err() { return },
                () = tokio::time::sleep(ask_again_in.unwrap_or_default()), if ask_again_in.is_some() => {}
            }
        }
    }

    /// The offer of each resource, with only the devices that the guest finds now.
    fn present(&mut self) -> BTreeMap<String, Offer> {
        let inventory = self.inventory.borrow_and_update().clone();
        let gate = &self.shared.gate;
        let (offers, left_out) = plugin_offers(gate.name(), gate.claims().node_name(), &inventory);
        match left_out.is_empty() {
            true => self.shared.problems.clear(PROBLEM, ""),
            false => self
                .shared
                .problems
                .report(PROBLEM, "", left_out.join("; ")),
        }
        offers
    }

    /// The IDs that the kubelet was last sent, but whose devices are not among `present`.
    fn listed_but_absent(&self, present: &BTreeMap<String, Offer>) -> IdsByResource {
        let (mut absent, mut room) = (IdsByResource::new(), MAX_PRESUMED_HELD);
        for (name, served) in self.resources.borrow().iter().take(2 * MAX_RESOURCES) {
            let offer = served.offer.borrow();
            let listed = offer
                .gone
                .iter()
                .chain(offer.replicas().iter().map(|replica| &replica.id));
            for id in listed.filter(|id| !has(present, name, id)).take(room) {
                absent.entry(name.clone()).or_default().insert(id.clone());
                room -= 1;
            }
        }
        absent
    }

    /// The IDs that containers hold, but whose devices are not among `present`.
    async fn held_but_absent(&self, present: &BTreeMap<String, Offer>) -> Result<IdsByResource> {
        let pods = PodResources::new(&self.shared.options.kubelet_dir)
            .list()
            .await?;
        let containers = pods.into_iter().flat_map(|pod| pod.containers);
        let prefix = format!("{}/", self.shared.gate.name());
        let mut absent = IdsByResource::new();
        for mut held in containers.flat_map(|container| container.resources.devices) {
            held.ids.retain(|id| !has(present, &held.resource, id));
            // Another vendor's plugin may use the same domain for a resource of its own.
            if !held.ids.is_empty()
                && held.resource.starts_with(&prefix)
                && Allocations::of(&self.shared, &held.resource)
                    .exist()
                    .await?
            {
                absent.entry(held.resource).or_default().extend(held.ids);
            }
        }
        Ok(absent)
    }

    fn update(&self, wanted: &BTreeMap<String, Offer>) {
        let served = self.resources.borrow().clone();
        for (name, served) in &served {
            let offer = wanted.get(name).cloned().unwrap_or_default();
            served.offer.send_replace(Arc::new(offer));
        }
        for (name, offer) in wanted
            .iter()
            .filter(|(name, _)| !served.contains_key(*name))
        {
            let offer = watch::Sender::new(Arc::new(offer.clone()));
            let resource = Resource::new(&self.shared, name, offer.subscribe());
            let registrar = Registrar::start(&self.shared, resource);
            self.add(name.clone(), ServedResource { offer, registrar });
        }
    }

    fn add(&self, name: String, served: ServedResource) {
        self.resources
            .send_modify(|resources| drop(resources.insert(name, served)));
    }

    async fn retire_all_but(&self, wanted: &BTreeMap<String, Offer>) {
        let mut retired = self.resources.borrow().clone();
        retired.retain(|name, _| !wanted.contains_key(name));
        join_all(registrars(&retired).iter().map(Registrar::stop)).await;
        self.resources
            .send_modify(|resources| resources.retain(|name, _| wanted.contains_key(name)));
    }

    /// Closes the sockets without emptying the device lists, since a successor takes them over.
    async fn stop(&self) {
        self.retire_all_but(&BTreeMap::new()).await;
    }
}
