//! Hands the events of one watch of all slices to the publishers that they concern.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use futures::stream::{self, BoxStream, StreamExt};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;

use super::reflector::Store;
use crate::cluster::api::ApiError;
use crate::cluster::text;
use crate::model::{DriverName, NodeName};
use crate::os::sync::lock;

/// The type of the event that follows a new list. Its object maps each of the publisher's slices to
/// its resource version, so that a publisher which has missed nothing need not list.
pub const RELISTED: &str = "RELISTED";
/// A publisher that falls further behind lists its slices again.
const MAX_QUEUED_EVENTS: usize = 64;
/// A publisher that plans and writes takes a thread, and holds its slices several times over. After
/// a wipe or a new config, all nodes would do that at once.
const ROUNDS_AT_ONCE: usize = 16;

/// A node and a driver.
type Owner = (String, String);

/// It keeps only the slices' names, since each publisher has a cache of its own.
pub struct SliceRouter {
    routes: Mutex<HashMap<Owner, Route>>,
    turns: Arc<Semaphore>,
}

impl Default for SliceRouter {
    fn default() -> Self {
        Self {
            routes: Mutex::default(),
            turns: Arc::new(Semaphore::new(ROUNDS_AT_ONCE)),
        }
    }
}

#[derive(Default)]
struct Route {
    versions: BTreeMap<String, String>,
    publisher: Option<mpsc::Sender<Value>>,
}

pub struct SliceName {
    pub node: String,
    pub driver: String,
    pub name: String,
    version: String,
}

impl SliceRouter {
    /// Waits for the right to plan and write.
    pub(in crate::cluster) async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        self.turns.clone().acquire_owned().await.ok()
    }

    /// Whether there are slices now, and the events from now on. An earlier subscription ends.
    pub(in crate::cluster) fn subscribe(
        &self,
        node: &NodeName,
        driver: &DriverName,
    ) -> (bool, BoxStream<'static, Result<Value, ApiError>>) {
        let (sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let mut routes = lock(&self.routes);
        routes.retain(|_, route| route.is_used());
        let route = (routes.entry((node.to_string(), driver.to_string()))).or_default();
        route.publisher = Some(sender);
        let missed = stream::iter([Err(ApiError::missed_events())]);
        let events = ReceiverStream::new(events).map(Ok).chain(missed);
        (!route.versions.is_empty(), events.boxed())
    }
}

impl Route {
    fn send(&mut self, event: Value) {
        (self.publisher).take_if(|publisher| publisher.try_send(event).is_err());
    }

    fn is_used(&self) -> bool {
        !self.versions.is_empty() || self.publisher.as_ref().is_some_and(|to| !to.is_closed())
    }
}

impl Store for SliceRouter {
    type Item = SliceName;

    fn item(slice: &Value) -> Result<SliceName, serde_json::Error> {
        Ok(SliceName {
            node: text(&slice["spec"]["nodeName"]).into(),
            driver: text(&slice["spec"]["driver"]).into(),
            name: text(&slice["metadata"]["name"]).into(),
            version: text(&slice["metadata"]["resourceVersion"]).into(),
        })
    }

    fn replace(&self, slices: Vec<SliceName>) {
        let mut routes = lock(&self.routes);
        routes.values_mut().for_each(|route| route.versions.clear());
        for slice in slices {
            let route = routes.entry((slice.node, slice.driver)).or_default();
            route.versions.insert(slice.name, slice.version);
        }
        routes.retain(|_, route| {
            route.send(json!({"type": RELISTED, "object": route.versions}));
            route.is_used()
        });
    }

    fn apply(&self, slice: SliceName, is_deleted: bool, event: Value) {
        let (mut routes, owner) = (lock(&self.routes), (slice.node, slice.driver));
        let route = routes.entry(owner.clone()).or_default();
        match is_deleted {
            true => route.versions.remove(&slice.name),
            false => route.versions.insert(slice.name, slice.version),
        };
        route.send(event);
        if !route.is_used() {
            routes.remove(&owner);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn add(router: &SliceRouter, node: &str, name: &str) {
        let slice = json!({
            "metadata": {"name": name, "resourceVersion": "7"},
            "spec": {"nodeName": node, "driver": "d.io"},
        });
        let item = SliceRouter::item(&slice).unwrap();
        router.apply(item, false, json!({"type": "ADDED", "object": slice}));
    }

    fn subscribe(
        router: &SliceRouter,
    ) -> (
        bool,
        impl FnMut() -> Option<Result<Value, ApiError>> + use<>,
    ) {
        let (has_slices, mut events) =
            router.subscribe(&"a".parse().unwrap(), &"d.io".parse().unwrap());
        (has_slices, move || events.next().now_or_never().flatten())
    }

    #[test]
    fn a_publisher_hears_only_of_its_own_slices_and_of_a_new_list() {
        let router = SliceRouter::default();
        add(&router, "b", "theirs");
        let (has_slices, mut next) = subscribe(&router);
        assert!(!has_slices);
        add(&router, "b", "theirs-too");
        add(&router, "a", "ours");
        assert_eq!(
            next().unwrap().unwrap()["object"]["metadata"]["name"],
            "ours"
        );
        assert!(next().is_none());
        router.replace(Vec::new());
        assert_eq!(
            next().unwrap().unwrap(),
            json!({"type": RELISTED, "object": {}})
        );
    }

    #[test]
    fn a_publisher_that_falls_behind_is_told_to_list() {
        let router = SliceRouter::default();
        let (_, next) = subscribe(&router);
        (0..=MAX_QUEUED_EVENTS).for_each(|_| add(&router, "a", "ours"));
        let last = std::iter::from_fn(next).last().unwrap();
        assert_eq!(last.unwrap_err().code(), Some(410));
        assert!(subscribe(&router).0);
    }
}
