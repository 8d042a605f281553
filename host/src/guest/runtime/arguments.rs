//! The host's types as a driver receives them.

use std::collections::BTreeMap;

use super::GuestContext;
use super::bindings::device_types as wit;
use crate::model::{BoundClaim, ConfigSource, Device, Health, JsonObject, RepeatReason, Selection};

pub fn context(context: &GuestContext) -> wit::Context {
    wit::Context {
        settings: context.settings.to_string(),
        driver_name: context.driver_name.to_string(),
        node_name: context.node_name.to_string(),
        boot_id: context.boot_id.clone(),
        api: context.api.to_string(),
        extra: "{}".into(),
    }
}

pub fn selection(selection: &Selection) -> wit::Selection {
    wit::Selection {
        group: selection.group.clone(),
        available: selection
            .available
            .iter()
            .map(|free| device(free))
            .collect(),
        required: selection.required.clone(),
        count: selection.count,
    }
}

pub fn repeat((reason, state): (RepeatReason, Option<&str>)) -> wit::Repeat {
    let reason = match reason {
        RepeatReason::Reboot => "reboot",
        RepeatReason::DeviceChanged => "device-changed",
        RepeatReason::NotFinished => "not-finished",
    };
    wit::Repeat {
        reason: reason.into(),
        state: state.map(str::to_owned),
    }
}

pub fn claim(bound: &BoundClaim) -> wit::Claim {
    let claim = &bound.claim;
    let devices = claim
        .allocations
        .iter()
        .zip(&bound.devices)
        .map(|(allocation, discovered)| {
            let config = claim.config_for(allocation).map(|config| wit::Config {
                source: match config.source {
                    ConfigSource::Class => "class".into(),
                    ConfigSource::Claim => "claim".into(),
                },
                parameters: config.parameters.to_string(),
            });
            wit::AllocatedDevice {
                request: allocation.request.clone(),
                pool: allocation.device.pool.clone(),
                device: device(discovered),
                admin_access: allocation.admin_access,
                share_id: allocation.share_id.clone(),
                config: config.collect(),
                allocation: json(&allocation.result),
            }
        });
    let consumers = claim.consumers.iter().map(|consumer| wit::Consumer {
        api_group: consumer.api_group.clone(),
        resource: consumer.resource.clone(),
        name: consumer.name.clone(),
        uid: consumer.uid.clone(),
    });
    wit::Claim {
        uid: claim.id.uid.to_string(),
        namespace: claim.id.namespace.clone(),
        name: claim.id.name.clone(),
        labels: pairs(&claim.labels),
        annotations: pairs(&claim.annotations),
        consumers: consumers.collect(),
        devices: devices.collect(),
        extra: "{}".into(),
    }
}

fn device(device: &Device) -> wit::Device {
    wit::Device {
        name: device.name.clone(),
        published: device.published.text().into_owned(),
        health: match device.health {
            Health::Healthy => wit::Health::Healthy,
            Health::Unhealthy => wit::Health::Unhealthy,
            Health::Unknown => wit::Health::Unknown,
        },
        health_message: device.health_message.clone(),
        group: device.group.clone(),
        replicas: device.replicas,
        numa_nodes: device.numa_nodes.clone(),
        hardware: device.hardware.clone(),
        fingerprint: device.fingerprint.clone(),
        private: device.private.clone(),
    }
}

fn pairs(map: &BTreeMap<String, String>) -> Vec<(String, String)> {
    map.clone().into_iter().collect()
}

fn json(object: &JsonObject) -> String {
    serde_json::to_string(object).expect("a map with string keys serializes")
}
