use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::cluster::discovery::ApiVersion;
use crate::cluster::{items, text};
use crate::model::{Device, Health, Inventory};

/// Slices that take a plan's steps as they come.
struct World {
    minor: u32,
    support: FieldSupport,
    pool: Pool,
    slices: BTreeMap<String, Value>,
}

fn device(name: impl ToString, published: Value) -> Arc<Device> {
    Arc::new(Device {
        name: name.to_string(),
        published: published.as_object().cloned().unwrap().into(),
        ..Device::default()
    })
}

impl World {
    fn new(minor: u32, count: usize) -> Self {
        let devices = (0..count).map(|n| device(format!("d{n}"), json!({})));
        Self {
            minor,
            support: FieldSupport::default(),
            pool: Pool {
                name: "pool".into(),
                devices: devices.collect(),
                ..Pool::default()
            },
            slices: BTreeMap::new(),
        }
    }

    /// `sets` counter sets of 4 counters, each consumed by `each` devices, which are interleaved.
    fn partitioned(minor: u32, sets: usize, each: usize) -> Self {
        let counters =
            json!({"a": {"value": 1}, "b": {"value": 1}, "c": {"value": 1}, "d": {"value": 1}});
        let set = |n| json!({"name": format!("s{n}"), "counters": counters});
        let part = |n| {
            let consumes = json!([{"counterSet": format!("s{}", n % sets), "counters": counters}]);
            device(format!("d{n}"), json!({"consumesCounters": consumes}))
        };
        let mut world = Self::new(minor, 0);
        world.pool.devices = (0..sets * each).map(part).collect();
        (world.pool.published).insert("sharedCounters".into(), (0..sets).map(set).collect());
        world
    }

    fn plan(&self) -> Plan {
        let wanted = DesiredState {
            driver: &"test.example.com".parse().unwrap(),
            scope: &Scope::Node("node".parse().unwrap()),
            inventory: &Inventory {
                pools: vec![self.pool.clone()],
                ..Inventory::default()
            },
            held: None,
            node_uid: Some("node-uid"),
            minor: self.minor,
            support: &self.support,
        };
        let found = self.slices.values().cloned().map(ReceivedSlice::from_wire);
        let found = found.map(ReceivedSlice::into_stored);
        plan(&wanted, &found.map(Arc::new).collect::<Vec<_>>())
    }

    fn take(&mut self, step: &Step) {
        match step.object() {
            Some(object) => self.slices.insert(step.name().into(), object),
            None => self.slices.remove(step.name()),
        };
    }

    /// Takes every step, checks that none is left, and gives their verbs.
    fn settle(&mut self) -> Vec<&'static str> {
        let plan = self.plan();
        assert_eq!(plan.refused, [""; 0]);
        plan.steps.iter().for_each(|step| self.take(step));
        assert_eq!(self.plan().steps.len(), 0);
        plan.steps.iter().map(Step::verb).collect()
    }

    fn specs(&self) -> impl Iterator<Item = &Value> {
        self.slices.values().map(|slice| &slice["spec"])
    }

    fn sizes(&self, list: &str) -> Vec<usize> {
        self.specs().map(|spec| items(&spec[list]).len()).collect()
    }

    /// The generation, which must be that of a complete pool.
    fn generation(&self) -> i64 {
        let first = &self.specs().next().unwrap()["pool"];
        assert!(self.specs().all(|spec| spec["pool"] == *first));
        assert_eq!(first["resourceSliceCount"], self.slices.len());
        first["generation"].as_i64().unwrap()
    }

    fn first_device(&mut self) -> &mut Value {
        &mut self.slices.values_mut().next().unwrap()["spec"]["devices"][0]
    }

    fn sicken(&mut self, position: usize) {
        Arc::make_mut(&mut self.pool.devices[position]).health = Health::Unhealthy;
    }
}

#[test]
fn a_pool_is_split_at_128_devices_and_an_empty_one_gets_one_slice() {
    for (count, sizes) in [(0, &[0][..]), (128, &[128]), (300, &[128, 128, 44])] {
        let mut world = World::new(34, count);
        world.settle();
        assert_eq!(world.sizes("devices"), sizes);
        assert_eq!(world.generation(), 1);
    }
}

#[test]
fn changing_removing_or_restoring_one_device_rewrites_one_slice() {
    let mut world = World::new(34, 1000);
    world.settle();
    world.sicken(500);
    assert_eq!(world.settle(), ["update"]);
    for position in [0, 127, 128, 999] {
        let unplugged = world.pool.devices.remove(position);
        assert_eq!(world.settle(), ["update"]);
        world.pool.devices.insert(position, unplugged);
        assert_eq!(world.settle(), ["update"]);
    }
    assert_eq!(world.generation(), 1);
}

#[test]
fn a_change_to_several_slices_starts_a_generation_and_deletes_last() {
    let mut world = World::new(34, 300);
    world.settle();
    world.sicken(0);
    world.sicken(299);
    assert_eq!(world.settle(), ["update"; 3]);
    assert_eq!(world.generation(), 2);
    world.pool.devices.truncate(10);
    assert_eq!(world.settle(), ["update", "delete", "delete"]);
    assert_eq!(world.generation(), 3);
    world.pool.name = "renamed".into();
    assert_eq!(world.settle(), ["create", "delete"]);
}

#[test]
fn one_lost_slice_comes_back_alone() {
    let mut world = World::new(34, 300);
    world.settle();
    world.slices.pop_first();
    assert_eq!(world.settle(), ["create"]);
    assert_eq!(world.generation(), 1);
}

#[test]
fn from_1_35_a_slice_with_a_taint_holds_64_devices() {
    let mut world = World::new(35, 128);
    world.sicken(0);
    world.settle();
    assert_eq!(world.sizes("devices"), [64, 64]);
}

#[test]
fn before_1_35_counter_sets_share_a_slice_with_their_devices() {
    let mut world = World::partitioned(34, 10, 7);
    world.settle();
    assert_eq!(world.sizes("sharedCounters"), [8, 2]);
    assert_eq!(world.sizes("devices"), [56, 14]);
    for spec in world.specs() {
        for device in items(&spec["devices"]) {
            let name = &device["consumesCounters"][0]["counterSet"];
            assert!(
                items(&spec["sharedCounters"])
                    .iter()
                    .any(|set| set["name"] == *name)
            );
        }
    }
    let refused = World::partitioned(34, 1, 129).plan().refused;
    assert!(refused[0].contains(r#"the set "s0""#), "{refused:?}");
}

#[test]
fn from_1_35_counter_sets_have_slices_of_their_own() {
    let mut world = World::partitioned(35, 10, 7);
    world.settle();
    assert_eq!(world.sizes("sharedCounters"), [8, 2, 0, 0]);
    assert_eq!(world.sizes("devices"), [0, 0, 64, 6]);
}

#[test]
fn a_pool_that_this_server_cannot_take_keeps_its_slices() {
    let mut world = World::new(34, 1);
    world.settle();
    world.pool.devices[0] = device("d0", json!({"taints": [{"key": "k", "effect": "None"}]}));
    let plan = world.plan();
    assert!(plan.steps.is_empty());
    assert!(plan.refused[0].contains(r#"device "d0": taints"#));
}

#[test]
fn a_policy_that_counts_in_fractions_needs_1_37() {
    let policy = json!({"default": "100m", "validValues": ["100m", "200m"]});
    let published = json!({"capacity": {"cpu": {"value": "1", "requestPolicy": policy}}});
    for (minor, is_refused) in [(36, true), (37, false)] {
        let mut world = World::new(minor, 0);
        world.pool.devices.push(device("d", published.clone()));
        assert_eq!(world.plan().steps.is_empty(), is_refused);
    }
}

#[test]
fn a_rejection_for_another_reason_blames_no_gate() {
    let attributes = json!({"list": {"ints": [1]}, "one": {"int": 1}});
    let sent = json!({"perDeviceNodeSelection": true, "devices": [{"attributes": attributes}]});
    for reason in [
        "denied by a policy",
        "spec.devices[0].attributes[one]: Invalid value",
        "spec.devices[0].attributes[list].ints: Too many",
    ] {
        assert!(!FieldSupport::default().learn_from_rejection(&sent, reason));
    }
}

#[test]
fn what_the_server_respells_omits_or_adds_is_no_change_but_an_edit_is() {
    let mut world = World::new(34, 0);
    world.pool.devices.push(device(
        "d",
        json!({
            "attributes": {"on": {"bool": false}},
            "capacity": {"memory": {"value": "1024Mi"}},
            "taints": [{"key": "k", "value": "", "effect": "NoSchedule"}],
            "bindsToNode": false,
        }),
    ));
    world.settle();
    let stored = json!({
        "name": "d",
        "attributes": {"on": {"bool": false}},
        "capacity": {"memory": {"value": "1Gi"}},
        "taints": [{"key": "k", "effect": "NoSchedule", "timeAdded": "2026-01-01T00:00:00Z"}],
        "aDefaultOfALaterRelease": 1,
    });
    *world.first_device() = stored.clone();
    assert_eq!(world.settle(), [""; 0]);
    for (field, edited) in [
        ("capacity", json!({"memory": {"value": "1G"}})),
        ("attributes", json!({})),
        (
            "attributes",
            json!({"on": {"bool": false}, "more": {"int": 1}}),
        ),
        ("allowMultipleAllocations", json!(true)),
    ] {
        world.first_device()[field] = edited;
        assert_eq!(world.settle(), ["update"], "{field}");
        assert_eq!(
            world.first_device()["taints"][0]["timeAdded"],
            stored["taints"][0]["timeAdded"]
        );
    }
}

#[test]
fn an_unknown_field_is_published_and_later_removed() {
    let mut world = World::new(34, 0);
    world
        .pool
        .devices
        .push(device("d", json!({"future": {"on": false, "n": 1}})));
    world.settle();
    assert_eq!(world.first_device()["future"], json!({"on": false, "n": 1}));
    world.pool.devices[0] = device("d", json!({}));
    assert_eq!(world.settle(), ["update"]);
}

#[test]
fn where_taints_are_dropped_an_unhealthy_device_is_withdrawn() {
    let mut world = World::new(34, 2);
    world.sicken(0);
    let sent = world.plan().steps[0].object().unwrap()["spec"].clone();
    assert_eq!(sent["devices"][0]["taints"][0]["effect"], "NoSchedule");
    let mut stored = sent.clone();
    stored["devices"][0] = json!({"name": "d0"});
    assert!(world.support.learn(&sent, &stored));
    assert_eq!(
        world.support.dropped_by_gate(),
        [(gates::Gate::of(TAINTS), vec![TAINTS])].into()
    );
    world.settle();
    assert_eq!(world.first_device()["name"], "d1");
}

#[test]
fn v1beta1_puts_a_devices_fields_under_basic() {
    let slice = json!({"spec": {"devices": [{"name": "d", "attributes": {"a": {"int": 1}}}]}});
    let wire = to_wire(slice.clone(), ApiVersion::V1Beta1);
    assert_eq!(
        wire["spec"]["devices"][0]["basic"]["attributes"]["a"]["int"],
        1
    );
    assert_eq!(ReceivedSlice::from_wire(wire).spec, slice["spec"]);
}

#[test]
fn random_changes_and_interrupted_rounds_end_in_a_complete_pool_in_the_guests_order() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut world = World::new(35, 200);
    for round in 0..150 {
        for change in 0..random.usize(1..40) {
            let position = random.usize(..world.pool.devices.len());
            let new = device(format!("n{round}-{change}"), json!({}));
            match random.u8(..40) {
                0 => world.sicken(position),
                1 => world.pool.devices.swap(0, position),
                2 => drop(world.slices.pop_last()),
                3..22 => world.pool.devices.insert(position, new),
                _ => drop(world.pool.devices.remove(position)),
            }
        }
        if random.bool() {
            let steps = world.plan().steps;
            steps
                .iter()
                .take(random.usize(..3))
                .for_each(|step| world.take(step));
            continue;
        }
        world.settle();
        world.generation();
        let published = world.specs().flat_map(|spec| items(&spec["devices"]));
        let wanted = world.pool.devices.iter().map(|device| device.name.as_str());
        assert!(published.map(|device| text(&device["name"])).eq(wanted));
    }
}
