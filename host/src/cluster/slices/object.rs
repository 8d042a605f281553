//! A slice as the API server holds it. Inside the host every slice has the shape of v1.

use serde_json::{Value, json};

use super::fields::normalized;
use crate::cluster::discovery::ApiVersion;
use crate::cluster::{items, text};

/// Holds the digest of what was sent. Without it, a field that the guest no longer gives could
/// not be told from one that the server added.
pub const DIGEST_ANNOTATION: &str = "wasdra.local/digest";

/// A slice that exists.
#[derive(Debug, Clone)]
pub struct StoredSlice {
    pub metadata: Value,
    /// Normalized, for comparing.
    pub spec: Value,
    /// This is the server's answer to our own write, so writing the same again would not change it.
    pub as_written: bool,
}

impl StoredSlice {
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
            as_written: false,
        }
    }

    /// Frees most of a slice that is as it should be. Its digest then stands for its content, so a
    /// plan reads only which devices and counter sets it has, and the times of its taints.
    pub fn keep_only_layout(&mut self) {
        self.as_written = true;
        for list in ["devices", "sharedCounters"] {
            let entries = self.spec.get_mut(list).and_then(Value::as_array_mut);
            for entry in entries
                .into_iter()
                .flatten()
                .filter_map(Value::as_object_mut)
            {
                entry.retain(|field, _| field == "name" || field == "taints");
            }
        }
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
        text(&self.spec["pool"]["name"])
    }

    pub fn generation(&self) -> i64 {
        self.spec["pool"]["generation"].as_i64().unwrap_or(0)
    }

    pub fn slice_count(&self) -> usize {
        let count = self.spec["pool"]["resourceSliceCount"].as_u64();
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
pub fn to_wire(object: &Value, version: ApiVersion) -> Value {
    let mut object = object.clone();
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
