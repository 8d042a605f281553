//! A slice as the API server holds it. Inside the host every slice has the shape of v1.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::fields::{normalized, says_the_same};
use crate::cluster::discovery::ApiVersion;
use crate::cluster::{items, text};

/// Holds the digest of what was sent. Without it, a field that the guest no longer gives could
/// not be told from one that the server added.
pub const DIGEST_ANNOTATION: &str = "wasdra.local/digest";

/// A slice as the server sent it.
pub struct ReceivedSlice {
    metadata: Value,
    /// Normalized, for comparing.
    pub spec: Value,
}

/// What a plan must know of a slice that exists. A tree of JSON takes many times the memory of its
/// text, so only the slice's layout is kept as one.
#[derive(Debug, Clone)]
pub struct StoredSlice {
    pub metadata: Value,
    pool: Value,
    pub devices: Vec<String>,
    pub counter_sets: Vec<String>,
    /// By the name of the device. Most devices have none.
    pub taints: HashMap<String, Value>,
    /// The whole spec, until it is known to match the digest. From then on the digest stands for it.
    unverified_spec: Option<Packed>,
}

/// JSON that waits as text until it is needed.
#[derive(Debug, Clone)]
pub struct Packed(Box<str>);

impl Packed {
    pub fn new(value: &Value) -> Self {
        Self(value.to_string().as_str().into())
    }

    pub fn unpack(&self) -> Value {
        serde_json::from_str(&self.0).expect("the text was written from JSON that had been parsed")
    }
}

impl ReceivedSlice {
    pub fn from_wire(mut object: Value) -> Self {
        let mut take = |field| object.get_mut(field).map(Value::take).unwrap_or_default();
        let (mut metadata, mut spec) = (take("metadata"), take("spec"));
        if let Some(metadata) = metadata.as_object_mut() {
            metadata.remove("managedFields");
        }
        for device in devices_mut(&mut spec).filter_map(Value::as_object_mut) {
            if let Some(Value::Object(basic)) = device.remove("basic") {
                device.extend(basic);
            }
        }
        Self {
            metadata,
            spec: normalized(spec),
        }
    }

    /// For a slice that anybody may have written.
    pub fn into_stored(self) -> StoredSlice {
        let unverified_spec = Some(Packed::new(&self.spec));
        StoredSlice {
            unverified_spec,
            ..self.into_verified()
        }
    }

    /// For the server's answer to our own write, since writing the same again would not change it.
    pub fn into_verified(self) -> StoredSlice {
        let name = |entry: &Value| text(&entry["name"]).to_owned();
        let names = |list| items(&self.spec[list]).iter().map(name).collect();
        let taints = (items(&self.spec["devices"]).iter())
            .filter_map(|device| Some((name(device), device.get("taints")?.clone())));
        StoredSlice {
            pool: self.spec["pool"].clone(),
            devices: names("devices"),
            counter_sets: names("sharedCounters"),
            taints: taints.collect(),
            unverified_spec: None,
            metadata: self.metadata,
        }
    }
}

impl StoredSlice {
    /// Frees most of a slice that is as it should be.
    pub fn mark_verified(&mut self) {
        self.unverified_spec = None;
    }

    /// Whether somebody has changed the spec, but left the digest of the normalized `spec`.
    pub fn was_edited_from(&self, spec: &Value) -> bool {
        (self.unverified_spec.as_ref())
            .is_some_and(|found| !says_the_same(&found.unpack(), spec, ""))
    }

    pub fn name(&self) -> &str {
        text(&self.metadata["name"])
    }

    pub fn uid(&self) -> &str {
        text(&self.metadata["uid"])
    }

    pub fn resource_version(&self) -> &str {
        text(&self.metadata["resourceVersion"])
    }

    pub fn pool(&self) -> &str {
        text(&self.pool["name"])
    }

    pub fn generation(&self) -> i64 {
        self.pool["generation"].as_i64().unwrap_or(0)
    }

    pub fn slice_count(&self) -> usize {
        let count = self.pool["resourceSliceCount"].as_u64();
        count.and_then(|count| count.try_into().ok()).unwrap_or(0)
    }

    pub fn digest(&self) -> &str {
        text(&self.metadata["annotations"][DIGEST_ANNOTATION])
    }

    pub fn is_owned_by(&self, uid: &str) -> bool {
        (items(&self.metadata["ownerReferences"]).iter()).any(|owner| owner["uid"] == uid)
    }

    /// Whether it was deleted, and only a finalizer keeps it.
    pub fn is_terminating(&self) -> bool {
        !self.metadata["deletionTimestamp"].is_null()
    }
}

/// A v1 slice in the shape of `version`.
pub fn to_wire(mut object: Value, version: ApiVersion) -> Value {
    object["apiVersion"] = format!("resource.k8s.io/{}", version.name()).into();
    if version == ApiVersion::V1Beta1 {
        for device in devices_mut(&mut object["spec"]) {
            let name = device.as_object_mut().and_then(|map| map.remove("name"));
            *device = json!({"name": name, "basic": device.take()});
        }
    }
    object
}

pub fn devices_mut(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    let list = spec.get_mut("devices").and_then(Value::as_array_mut);
    list.into_iter().flatten()
}
