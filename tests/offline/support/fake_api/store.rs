//! The objects, their history and those who watch it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{NODES, SLICES};

/// Resource, namespace and name.
type Key = [String; 3];

#[derive(Default)]
pub struct Store {
    objects: BTreeMap<Key, Value>,
    pub revision: u64,
    /// Changes to slices and Nodes with their revisions. Nothing else can be watched.
    history: Vec<(u64, Value)>,
    compacted: u64,
    watchers: Vec<(String, UnboundedSender<Value>)>,
    fewest_slices: usize,
}

impl Store {
    pub fn get(&self, resource: &str, namespace: &str, name: &str) -> Option<&Value> {
        self.objects
            .get(&[resource, namespace, name].map(Into::into))
    }

    pub fn list(&self, resource: &str) -> impl Iterator<Item = &Value> {
        let objects = self.objects.iter();
        objects.filter_map(move |(key, object)| (key[0] == resource).then_some(object))
    }

    pub fn put(&mut self, resource: &str, mut object: Value) -> Value {
        self.revision += 1;
        let metadata = &mut object["metadata"];
        metadata["resourceVersion"] = self.revision.to_string().into();
        if metadata["uid"].is_null() {
            metadata["uid"] = format!("00000000-0000-4000-8000-{:012}", self.revision).into();
        }
        if metadata["name"].is_null() {
            let prefix = text(&metadata["generateName"]);
            metadata["name"] = format!("{prefix}{:05}", self.revision).into();
        }
        let key = [
            resource,
            text(&metadata["namespace"]),
            text(&metadata["name"]),
        ];
        let earlier = self.objects.insert(key.map(Into::into), object.clone());
        self.announce(resource, earlier.map_or("ADDED", |_| "MODIFIED"), &object);
        object
    }

    pub fn remove(&mut self, resource: &str, namespace: &str, name: &str) {
        let key = [resource, namespace, name].map(Into::into);
        if let Some(mut object) = self.objects.remove(&key) {
            self.revision += 1;
            object["metadata"]["resourceVersion"] = self.revision.to_string().into();
            self.announce(resource, "DELETED", &object);
            self.fewest_slices = self.fewest_slices.min(self.list(SLICES).count());
        }
    }

    pub fn take_fewest_slices(&mut self) -> usize {
        let now = self.list(SLICES).count();
        std::mem::replace(&mut self.fewest_slices, now)
    }

    pub fn watch(&mut self, selector: &str, since: u64) -> UnboundedReceiver<Value> {
        let (sender, receiver) = unbounded_channel();
        if since < self.compacted {
            sender.send(expired()).ok();
            return receiver;
        }
        for (revision, event) in &self.history {
            if *revision > since && selects(selector, &event["object"]) {
                sender.send(event.clone()).ok();
            }
        }
        self.watchers.push((selector.into(), sender));
        receiver
    }

    pub fn compact(&mut self) {
        self.revision += 1;
        self.compacted = self.revision;
        self.history.clear();
        for (_, sender) in self.watchers.drain(..) {
            sender.send(expired()).ok();
        }
    }

    fn announce(&mut self, resource: &str, change: &str, object: &Value) {
        if [SLICES, NODES].contains(&resource) {
            let event = json!({"type": change, "object": object});
            self.watchers.retain(|(selector, sender)| {
                !selects(selector, object) || sender.send(event.clone()).is_ok()
            });
            self.history.push((self.revision, event));
        }
    }
}

/// Applies a field selector such as `spec.driver=a,spec.nodeName=`.
pub fn selects(selector: &str, object: &Value) -> bool {
    let mut terms = selector.split(',').filter_map(|term| term.split_once('='));
    terms.all(|(field, value)| text(field.split('.').fold(object, |at, key| &at[key])) == value)
}

pub fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_default()
}

fn expired() -> Value {
    json!({"type": "ERROR", "object": {
        "kind": "Status", "code": 410, "reason": "Expired", "message": "too old resource version",
    }})
}
