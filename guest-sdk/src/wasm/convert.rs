//! Between the SDK's types and the generated ones.

use super::wit::{device_types as wit, types};
use crate::{
    AllocatedDevice, Claim, Config, ConfigSource, Consumer, Description, Device, Edits, Error,
    Health, Inventory, Object, Prepared, Value,
};

pub fn all<T: Into<U>, U>(items: Vec<T>) -> Vec<U> {
    map(items, Into::into)
}

fn map<T, U>(items: Vec<T>, convert: impl FnMut(T) -> U) -> Vec<U> {
    items.into_iter().map(convert).collect()
}

/// What cannot be read, as when it is nested too deeply, is `null`, which is no valid config.
fn from_json(json: &str) -> Value {
    match json {
        "" => Object::new().into(),
        json => serde_json::from_str(json).unwrap_or_default(),
    }
}

fn to_json(object: Object) -> String {
    Value::Object(object).to_string()
}

impl From<Error> for types::Error {
    fn from(error: Error) -> Self {
        if let Some(not_finished) = error.not_finished {
            (not_finished.tell_host)();
        }
        Self {
            message: error.message,
            retry: error.retry,
            field: error.field,
        }
    }
}

pub fn description(description: Description, name: &str, version: &str) -> types::Description {
    let grants = description.grants;
    types::Description {
        name: description.name.unwrap_or_else(|| name.into()),
        version: version.into(),
        driver_name: description.driver_name,
        grants: types::Grants {
            read: grants.read,
            write: grants.write,
            devices: grants.devices,
            mounts: map(grants.mounts, |mount| types::MountGrant {
                path: mount.path,
                writable: mount.writable,
            }),
            hooks: map(grants.hooks, |hook| types::HookGrant {
                path: hook.path,
                args: hook.args,
            }),
            groups: grants.groups,
            labels: grants.labels,
        },
        needs_unprepare: description.needs_unprepare,
        one_at_a_time: description.one_at_a_time,
        extra: serde_json::json!({ "grants": grants.optional }).to_string(),
    }
}

impl From<Inventory> for wit::Inventory {
    fn from(inventory: Inventory) -> Self {
        let rescan = inventory.rescan;
        Self {
            pools: map(inventory.pools, |pool| wit::Pool {
                name: pool.name,
                devices: all(pool.devices),
                published: to_json(pool.published),
            }),
            labels: inventory.labels,
            notes: inventory.notes,
            watch: inventory.watch,
            rescan_ms: rescan.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
            extra: String::new(),
        }
    }
}

impl From<Device> for wit::Device {
    fn from(device: Device) -> Self {
        Self {
            name: device.name,
            published: to_json(device.published),
            health: match device.health {
                Health::Healthy => wit::Health::Healthy,
                Health::Unhealthy => wit::Health::Unhealthy,
                Health::Unknown => wit::Health::Unknown,
            },
            health_message: device.health_message,
            group: device.group,
            replicas: device.replicas,
            numa_nodes: device.numa_nodes,
            hardware: device.hardware,
            fingerprint: device.fingerprint,
            private: device.private,
        }
    }
}

impl From<wit::Device> for Device {
    fn from(device: wit::Device) -> Self {
        Self {
            name: device.name,
            published: match from_json(&device.published) {
                Value::Object(published) => published,
                _ => Object::new(),
            },
            health: match device.health {
                wit::Health::Healthy => Health::Healthy,
                wit::Health::Unhealthy => Health::Unhealthy,
                wit::Health::Unknown => Health::Unknown,
            },
            health_message: device.health_message,
            group: device.group,
            replicas: device.replicas,
            numa_nodes: device.numa_nodes,
            hardware: device.hardware,
            fingerprint: device.fingerprint,
            private: device.private,
        }
    }
}

pub fn claim(claim: wit::Claim, state: Option<String>) -> Claim {
    let devices = claim.devices.into_iter().enumerate();
    let devices = devices.map(|(index, held)| AllocatedDevice {
        index,
        request: held.request,
        pool: held.pool,
        device: held.device.into(),
        admin_access: held.admin_access,
        share_id: held.share_id,
        config: map(held.config, |config| Config {
            source: match config.source.as_str() {
                "class" => ConfigSource::Class,
                _ => ConfigSource::Claim,
            },
            parameters: from_json(&config.parameters),
        }),
        allocation: from_json(&held.allocation),
    });
    Claim {
        uid: claim.uid,
        namespace: claim.namespace,
        name: claim.name,
        labels: claim.labels,
        annotations: claim.annotations,
        consumers: map(claim.consumers, |consumer| Consumer {
            api_group: consumer.api_group,
            resource: consumer.resource,
            name: consumer.name,
            uid: consumer.uid,
        }),
        devices: devices.collect(),
        repeat: None,
        state,
    }
}

impl From<Prepared> for wit::Prepared {
    fn from(prepared: Prepared) -> Self {
        Self {
            devices: map(prepared.devices, |device| wit::PreparedDevice {
                index: device.index as u32,
                edits: device.edits.into(),
                status: device.status.map(|status| to_json(status.fields)),
            }),
            edits: prepared.edits.into(),
            state: prepared.state,
        }
    }
}

impl From<Edits> for wit::Edits {
    fn from(edits: Edits) -> Self {
        Self {
            env: edits.env,
            device_nodes: map(edits.device_nodes, |node| wit::DeviceNode {
                path: node.path,
                container_path: node.container_path,
                permissions: node.permissions,
                mode: node.mode,
            }),
            mounts: map(edits.mounts, |mount| wit::Mount {
                path: mount.path,
                container_path: mount.container_path,
                writable: mount.writable,
            }),
            hooks: map(edits.hooks, |hook| wit::Hook {
                stage: hook.stage,
                path: hook.path,
                args: hook.args,
            }),
            groups: edits.groups,
        }
    }
}
