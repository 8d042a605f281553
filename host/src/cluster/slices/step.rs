//! One write to the API server.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::object::{Packed, StoredSlice, devices_mut};
use crate::cluster::{items, text};

#[derive(Debug)]
pub enum Step {
    Create(NewSlice),
    Update(NewSlice),
    Delete(Arc<StoredSlice>),
}

/// A slice to be written. A plan may hold hundreds, so each becomes a tree only when its turn comes.
#[derive(Debug)]
pub struct NewSlice {
    pub(super) metadata: Value,
    pub(super) pool: String,
    pub(super) generation: i64,
    /// Still without the generation.
    pub(super) spec: Packed,
    /// Those of the slice that it replaces, by the name of the device.
    pub(super) earlier_taints: HashMap<String, Value>,
}

impl Step {
    /// The slice to be written.
    pub fn object(&self) -> Option<Value> {
        match self {
            Self::Create(slice) | Self::Update(slice) => Some(slice.object()),
            Self::Delete(_) => None,
        }
    }

    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create(_) => "create",
            Self::Update(_) => "update",
            Self::Delete(_) => "delete",
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Create(slice) | Self::Update(slice) => text(&slice.metadata["name"]),
            Self::Delete(found) => found.name(),
        }
    }

    pub fn pool(&self) -> &str {
        match self {
            Self::Create(slice) | Self::Update(slice) => &slice.pool,
            Self::Delete(found) => found.pool(),
        }
    }
}

impl NewSlice {
    pub fn object(&self) -> Value {
        let mut spec = self.spec.unpack();
        spec["pool"]["generation"] = self.generation.into();
        for device in devices_mut(&mut spec) {
            if let Some(earlier) = self.earlier_taints.get(text(&device["name"])) {
                keep_taint_times(device, items(earlier));
            }
        }
        let mut object = json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice"});
        (object["metadata"], object["spec"]) = (self.metadata.clone(), spec);
        object
    }
}

/// The server would stamp each taint anew, which restarts the clock of a timed toleration.
fn keep_taint_times(device: &mut Value, earlier: &[Value]) {
    let taints = device.get_mut("taints").and_then(Value::as_array_mut);
    for taint in taints.into_iter().flatten() {
        let is_same = |old: &&Value| {
            ["key", "value", "effect"]
                .iter()
                .all(|field| text(&old[field]) == text(&taint[field]))
        };
        let stamp = earlier
            .iter()
            .find(is_same)
            .and_then(|old| old.get("timeAdded"));
        if let (Some(stamp), Some(taint)) = (stamp, taint.as_object_mut()) {
            taint.entry("timeAdded").or_insert_with(|| stamp.clone());
        }
    }
}
