//! The `device` point: a driver's inventory as the policy wants it seen.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};

use super::decide::{event, time_to_ask_again};
use super::plan::{ignored, message, targets};
use super::{Faults, POLICY_IGNORED, Point};
use crate::guest::{Action, PolicyEvent, Scene};
use crate::model::{Device, DeviceId, DriverName, Health, Inventory, NodeName, Pool};
use crate::observe::metrics;
use crate::os::tasks::{self, Task};

/// Keeps a faulted copy of `real` for as long as the task lives. It returns after the policy's first
/// decision, so that a device that the policy hides is not offered even for a moment.
pub(super) async fn follow(
    driver: DriverName,
    node: Option<NodeName>,
    mut real: watch::Receiver<Arc<Inventory>>,
    faults: Arc<Faults>,
) -> (watch::Receiver<Arc<Inventory>>, Task) {
    let (sender, mut receiver) = watch::channel(real.borrow().clone());
    let (decided, first_decision) = oneshot::channel::<()>();
    let task = tasks::spawn("device faults", async move {
        let mut decided = Some(decided);
        let mut policies = faults.active.subscribe();
        let mut hits = HashSet::new();
        let list = faults.device_lists.join();
        loop {
            let mut inventory = real.borrow_and_update().clone();
            let active = policies.borrow_and_update().clone();
            let mut ask_again_ms = None;
            let hits_before = std::mem::take(&mut hits);
            if let Some(active) = active.as_ref().filter(|active| !active.policy.is_idle()) {
                let (offered, unpublished) = split_off_unpublished(&inventory, node.as_ref());
                let event = device_event(&driver, node.clone(), offered.clone());
                match active.policy.decide(event).await {
                    Ok(decision) => {
                        let mut faulted = apply(&offered, &decision.actions);
                        if !unpublished.is_empty() {
                            Arc::make_mut(&mut faulted.inventory)
                                .pools
                                .extend(unpublished);
                        }
                        if let Some(why) = faulted.ignored {
                            faults.problems.report(POLICY_IGNORED, "", why);
                        }
                        (inventory, hits) = (faulted.inventory, faulted.hits);
                        ask_again_ms = decision.ask_again_ms;
                    }
                    Err(error) => faults.count_failure(&active.policy, Point::Device, &error),
                }
            }
            for (_, effect) in hits.difference(&hits_before) {
                metrics::fault(driver.as_str(), Point::Device.as_str(), effect);
            }
            sender.send_if_modified(|offered| {
                let before = std::mem::replace(offered, inventory);
                !Arc::ptr_eq(&before, offered) && before != *offered
            });
            drop(decided.take());
            if let Some(active) = active
                && list.note_decided(active.revision)
            {
                faults.log_rule_warnings(&active.policy).await;
            }
            tokio::select! {
                changed = real.changed() => if changed.is_err() { return },
                _ = policies.changed() => {}
                () = time_to_ask_again(ask_again_ms) => {}
            }
        }
    });
    first_decision.await.ok();
    receiver.mark_unchanged();
    (receiver, task)
}

/// A publisher has no node. The pools that a node would have for itself are not there to be struck.
fn split_off_unpublished(
    all: &Arc<Inventory>,
    node: Option<&NodeName>,
) -> (Arc<Inventory>, Vec<Pool>) {
    let (mut offered, mut unpublished) = (all.clone(), Vec::new());
    if node.is_none() {
        let pools = &mut Arc::make_mut(&mut offered).pools;
        unpublished.extend(pools.extract_if(.., |pool| !pool.is_shared()));
    }
    (offered, unpublished)
}

fn device_event(
    driver: &DriverName,
    node: Option<NodeName>,
    inventory: Arc<Inventory>,
) -> PolicyEvent {
    let devices = inventory.devices().map(|(id, _)| id).collect();
    let scene = Scene {
        node,
        inventory,
        claims: Vec::new(),
    };
    event(Point::Device, driver, scene, devices)
}

struct Faulted {
    inventory: Arc<Inventory>,
    /// Each device with each effect on it.
    hits: HashSet<(DeviceId, &'static str)>,
    ignored: Option<String>,
}

enum Effect {
    Unhealthy(String),
    Vanish,
    Taint(Value),
}

impl Effect {
    fn of(action: &Action) -> Option<Self> {
        match action.effect.as_str() {
            "unhealthy" => Some(Self::Unhealthy(message(action))),
            "vanish" => Some(Self::Vanish),
            "taint" => parse_taint(&action.message).map(Self::Taint),
            _ => None,
        }
    }

    /// Changes the device, or takes it away, and gives the effect's name.
    fn strike(&self, slot: &mut Option<Arc<Device>>) -> Option<&'static str> {
        let device = Arc::make_mut(slot.as_mut()?);
        match self {
            Self::Unhealthy(message) => {
                device.health = Health::Unhealthy;
                device.health_message.clone_from(message);
                Some("unhealthy")
            }
            Self::Vanish => slot.take().map(|_| "vanish"),
            Self::Taint(taint) => {
                let taints = device.published.entry("taints").or_insert(Value::Null);
                match taints.as_array_mut() {
                    Some(taints) if taints.contains(taint) => {}
                    Some(taints) => taints.push(taint.clone()),
                    None => *taints = json!([taint]),
                }
                Some("taint")
            }
        }
    }
}

fn apply(real: &Arc<Inventory>, actions: &[Action]) -> Faulted {
    let mut faulted = Faulted {
        inventory: real.clone(),
        hits: HashSet::new(),
        ignored: None,
    };
    if actions.is_empty() {
        return faulted;
    }
    let mut slots: Vec<_> = (real.devices())
        .map(|(id, device)| (id, Some(device.clone())))
        .collect();
    for action in actions {
        let Some((effect, targets)) = Effect::of(action).zip(targets(&mut slots, action)) else {
            faulted.ignored = Some(ignored(Point::Device, action));
            continue;
        };
        for (id, slot) in targets {
            let hit = effect.strike(slot).map(|name| (id.clone(), name));
            faulted.hits.extend(hit);
        }
    }
    let inventory = Arc::make_mut(&mut faulted.inventory);
    let mut slots = slots.into_iter();
    for pool in &mut inventory.pools {
        let count = std::mem::take(&mut pool.devices).len();
        for (id, slot) in slots.by_ref().take(count) {
            match slot {
                Some(device) => pool.devices.push(device),
                // A pod may hold it, and learns of the loss only through the health stream.
                None => inventory.missing.push(id),
            }
        }
    }
    faulted
}

/// Reads `key[=value]:Effect`.
fn parse_taint(text: &str) -> Option<Value> {
    Some(match crate::model::shared::names::parse_taint(text)? {
        (key, "", effect) => json!({ "key": key, "effect": effect }),
        (key, value, effect) => json!({ "key": key, "value": value, "effect": effect }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inventory() -> Arc<Inventory> {
        let device = |name: &str| {
            Arc::new(Device {
                name: name.into(),
                ..Device::default()
            })
        };
        let pool = |name: &str| Pool {
            name: name.into(),
            devices: vec![device("a"), device("b")],
            ..Pool::default()
        };
        Arc::new(Inventory {
            pools: vec![pool("one"), pool("two")],
            ..Inventory::default()
        })
    }

    fn action(effect: &str, target: Option<u32>, message: &str) -> Action {
        Action {
            effect: effect.into(),
            target,
            message: message.into(),
            duration_ms: 0,
            label: String::new(),
        }
    }

    #[test]
    fn targets_count_across_pools_and_past_vanished_devices() {
        let actions = [
            action("vanish", Some(0), ""),
            action("unhealthy", Some(2), "hot"),
            action("taint", None, "example.com/k=v:NoExecute"),
            action("taint", Some(1), "example.com/k=v:NoExecute"),
        ];
        let faulted = apply(&inventory(), &actions).inventory;
        assert_eq!(faulted.missing[0].to_string(), "one/a");
        let devices: Vec<_> = faulted.devices().collect();
        assert_eq!(devices.len(), 3);
        assert_eq!(devices[1].0.to_string(), "two/a");
        assert_eq!(devices[1].1.health_message, "hot");
        let taints = json!([{ "key": "example.com/k", "value": "v", "effect": "NoExecute" }]);
        assert_eq!(devices[0].1.published["taints"], taints);
    }

    #[test]
    fn an_action_that_does_not_fit_changes_nothing() {
        for action in [
            action("vanish", Some(4), ""),
            action("taint", None, "no-effect"),
            action("crash", None, ""),
        ] {
            let faulted = apply(&inventory(), &[action]);
            assert_eq!(faulted.inventory, inventory());
            assert!(faulted.ignored.is_some());
        }
    }
}
