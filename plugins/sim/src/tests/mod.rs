mod copying;
mod placeholders;
mod presets;
mod sizes;

use wasdra_sdk::prelude::*;
use wasdra_sdk::testing::TestHost;

use crate::Sim;

fn host(settings: Value) -> TestHost<Sim> {
    TestHost::new(settings).unwrap()
}

fn discover(settings: Value) -> Inventory {
    host(settings).discover().unwrap()
}

#[track_caller]
fn assert_refused(settings: Value, expected: &str) {
    let error = TestHost::<Sim>::new(settings)
        .err()
        .expect(expected)
        .to_string();
    assert!(error.starts_with(expected), "{error}");
}

fn device_names(inventory: &Inventory) -> Vec<&str> {
    inventory.devices().map(|device| &*device.name).collect()
}

#[test]
fn no_settings_give_eight_gpus_whose_uuids_differ_by_device_and_node() {
    let mut host = host(json!({}));
    assert_eq!(
        host.description.driver_name.as_deref(),
        Some("sim.wasdra.local")
    );
    let here = host.discover().unwrap();
    assert_eq!(
        device_names(&here).join(" "),
        "gpu-0 gpu-1 gpu-2 gpu-3 gpu-4 gpu-5 gpu-6 gpu-7"
    );
    assert_eq!(host.discover().unwrap(), here);

    host.context.node_name = "node-2".into();
    let there = host.discover().unwrap();
    let uuids = here.devices().chain(there.devices());
    let uuids = uuids.map(|device| device.attribute_value("uuid").unwrap().to_string());
    assert_eq!(uuids.collect::<std::collections::BTreeSet<_>>().len(), 16);
}

#[test]
fn a_container_sees_its_device_and_both_kinds_of_parameters() {
    let mut host = host(json!({
        "env": { "WHERE": "{node}/{name}" },
        "status": {
            "networkData": { "interfaceName": "net{index}" },
            "conditions": [{ "type": "Ready", "status": true }],
        },
    }));
    let mut claim = host
        .claim(&["gpu-1"])
        .unwrap()
        .with_config(
            ConfigSource::Class,
            json!({ "kind": "Config", "mode": "a" }),
        )
        .with_config(ConfigSource::Claim, json!({ "mode": "b", "time-slice": 5 }));
    claim.devices[0].share_id = Some("s".into());
    claim.devices[0].allocation = json!({ "consumedCapacity": { "memory": "1Gi" } });

    let prepared = host.prepare(&claim).unwrap();
    let env = prepared.all_edits().env.into_iter();
    let expected = [
        "SIM_DEVICE_GPU_1=gpu-1",
        "SIM_DEVICE_GPU_1_REQUEST=device",
        "SIM_DEVICE_GPU_1_SHARE_ID=s",
        "SIM_DEVICE_GPU_1_CONSUMED_MEMORY=1Gi",
        "admin_mode=a",
        "user_mode=b",
        "user_time_slice=5",
        "WHERE=node-1/gpu-1",
    ];
    assert_eq!(
        env.map(|(k, v)| format!("{k}={v}")).collect::<Vec<_>>(),
        expected
    );
    let status = &prepared.devices[0].status.as_ref().unwrap().fields;
    assert_eq!(status["networkData"]["interfaceName"], "net1");
    assert_eq!(status["conditions"][0]["status"], "True");
}

#[test]
fn nested_parameters_become_one_variable_for_each_value() {
    let mut host = host(json!({}));
    let parameters = json!({
        "kind": "Config",
        "share": { "mode": "Turns", "turns": { "length": 5, "kind": "fair" } },
        "links": [{ "up": true }, "b"], "none": null, "empty": {},
    });
    let claim = host
        .claim(&["gpu-0"])
        .unwrap()
        .with_config(ConfigSource::Claim, parameters);
    let env = host.prepare(&claim).unwrap().all_edits().env;
    let env: Vec<_> = env[2..]
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    let expected = [
        "user_empty={}",
        "user_links_0_up=true",
        "user_links_1=b",
        "user_none=",
        "user_share_mode=Turns",
        "user_share_turns_kind=fair",
        "user_share_turns_length=5",
    ];
    assert_eq!(env, expected);
}

#[test]
fn a_numa_node_is_published_under_the_standard_name_too() {
    let name = "resource.kubernetes.io/numaNode";
    let inventory = discover(json!({ "count": 2, "numaNodes": 2, "partitions": 1 }));
    for key in [name, "numaNode"] {
        let nodes = inventory
            .devices()
            .map(|device| device.attribute_value(key));
        assert_eq!(json!(nodes.collect::<Vec<_>>()), json!([0, 0, 1, 1]));
    }
    assert!(
        discover(json!({}))
            .devices()
            .all(|device| device.attribute_value(name).is_none())
    );
}

#[test]
fn parameters_that_make_no_variables_fail_the_claim() {
    let mut host = host(json!({}));
    let (clashing, long) = (
        json!({ "a": { "b": 1 }, "a-b": 2 }),
        json!({ "k".repeat(300): 1 }),
    );
    let good = json!({ "kind": "Config", "a": { "b": 1 } });
    host.validate(ConfigSource::Claim, good).unwrap();
    for bad in [clashing, long, json!([1]), json!(null)] {
        host.validate(ConfigSource::Claim, bad.clone()).unwrap_err();
        let claim = host.claim(&["gpu-0"]).unwrap();
        let error = host.prepare(&claim.with_config(ConfigSource::Claim, bad));
        assert!(
            error
                .unwrap_err()
                .message
                .starts_with("parameters of request")
        );
    }
}

#[test]
fn short_forms_are_published_as_kubernetes_writes_them() {
    let inventory = discover(json!({ "devices": [
        { "count": 2, "unhealthy": ["gpu-1"] },
        {
            "attributes": { "uuid": "u-{index}", "fast": true, "rev": 1.5, "v": { "version": "1.2.3" } },
            "capacity": { "cores": 4, "memory": { "value": "8Gi", "requestPolicy": { "default": 1 } } },
            "taints": [{ "key": "k", "value": 1, "effect": "NoExecute" }],
            "bindingConditions": ["Up"],
            "extra": { "newField": 1 },
        },
    ]}));
    let health: Vec<_> = inventory.devices().map(|device| device.health).collect();
    assert_eq!(
        health,
        [Health::Healthy, Health::Unhealthy, Health::Healthy]
    );
    let expected = json!({
        "attributes": {
            "index": { "int": 2 }, "uuid": { "string": "u-2" }, "fast": { "bool": true },
            "rev": { "string": "1.5" }, "v": { "version": "1.2.3" },
        },
        "capacity": {
            "cores": { "value": "4" },
            "memory": { "value": "8Gi", "requestPolicy": { "default": "1" } },
        },
        "allowMultipleAllocations": true,
        "taints": [{ "key": "k", "value": "1", "effect": "NoExecute" }],
        "bindingConditions": ["Up"],
        "newField": 1,
    });
    assert_eq!(
        json!(inventory.device("gpu-2").unwrap().published),
        expected
    );
}

#[test]
fn a_device_and_its_parts_draw_on_one_counter_set() {
    let inventory =
        discover(json!({ "count": 1, "capacity": { "memory": "80Gi" }, "partitions": 2 }));
    assert_eq!(
        device_names(&inventory),
        ["gpu-0", "gpu-0-part-0", "gpu-0-part-1"]
    );
    let memory = |amount| json!({ "memory": { "value": amount } });
    let sets = &inventory.pools[0].published["sharedCounters"];
    assert_eq!(
        *sets,
        json!([{ "name": "gpu-0", "counters": memory("80Gi") }])
    );
    for (device, amount) in inventory.devices().zip(["80Gi", "40Gi", "40Gi"]) {
        let consumed = json!([{ "counterSet": "gpu-0", "counters": memory(amount) }]);
        assert_eq!(device.published["consumesCounters"], consumed);
        assert_eq!(device.published["capacity"], memory(amount));
    }
}

#[test]
fn the_device_plugin_api_gets_only_parts_that_do_not_overlap() {
    let parts = |count| {
        let part = json!({ "name": "s", "count": count, "capacity": { "m": 2 } });
        let mut host = host(json!({ "count": 1, "capacity": { "m": 4 }, "partitions": [part] }));
        host.context.api = Api::DevicePlugin;
        host.discover()
    };
    assert_eq!(device_names(&parts(2).unwrap()), ["gpu-0-s-0", "gpu-0-s-1"]);
    assert!(parts(3).unwrap_err().message.contains("add up to more m"));
}

#[test]
fn a_container_gets_its_devices_from_one_numa_node_if_it_can() {
    let host = host(json!({ "count": 6, "numaNodes": 2 }));
    let available: Vec<_> = host
        .discover()
        .unwrap()
        .devices()
        .skip(1)
        .cloned()
        .collect();
    let select = |required: &[usize], count| {
        let selection = Selection {
            group: "gpu".into(),
            available: available.clone(),
            required: required.into(),
            count,
        };
        host.select(&selection).unwrap()
    };
    assert_eq!(select(&[], 3), [2, 3, 4]);
    assert_eq!(select(&[4], 2), [4, 2]);
    assert_eq!(select(&[], 4), [0, 1, 2, 3]);
}

#[test]
fn every_node_sees_a_shared_pool_alike() {
    let mut host = host(json!({ "pools": [
        { "name": "{node}-own", "devices": [{}] },
        { "name": "rack", "allNodes": true, "devices": [{ "name": "fpga" }] },
    ]}));
    let here = host.discover().unwrap();
    host.context.node_name = "node-2".into();
    let there = host.discover().unwrap();
    assert_eq!(there.pools[0].name, "node-2-own");
    assert_eq!(here.pools[1], there.pools[1]);
    assert_eq!(here.pools[1].published["allNodes"], true);
}

fn slice(driver: &str, node: &str, generation: u32, device: Value) -> Value {
    let pool = json!({ "name": node, "generation": generation, "resourceSliceCount": 1 });
    let spec = json!({ "driver": driver, "nodeName": node, "pool": pool, "devices": [device] });
    json!({ "apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {}, "spec": spec })
}

#[test]
fn a_copy_holds_the_newest_slices_of_one_node_in_the_v1_shape() {
    let attributes = json!({ "model": { "string": "A100" } });
    let mut host = host(
        json!({ "apiVersion": "v1", "kind": "List", "metadata": {}, "items": [
            slice("gpu.example.com", "a", 1, json!({ "name": "old" })),
            slice("gpu.example.com", "a", 2, json!({ "name": "gpu-0", "basic": { "attributes": attributes } })),
            slice("gpu.example.com", "a", 2, json!({ "name": "gpu-1", "attributes": attributes })),
            slice("gpu.example.com", "b", 1, json!({ "name": "gpu-9" })),
        ]}),
    );
    assert_eq!(
        host.description.driver_name.as_deref(),
        Some("gpu.example.com")
    );
    let inventory = host.discover().unwrap();
    assert_eq!(device_names(&inventory), ["gpu-0", "gpu-1"]);
    assert_eq!(inventory.pools[0].name, "node-1");
    for device in inventory.devices() {
        assert_eq!(json!(device.published), json!({ "attributes": attributes }));
    }
    host.context.node_name = "b".into();
    assert_eq!(device_names(&host.discover().unwrap()), ["gpu-9"]);
}

#[test]
fn among_several_copied_drivers_the_drivers_name_chooses() {
    let items = ["gpu", "nic"].map(|name| slice(name, "a", 1, json!({ "name": name })));
    let mut host = host(json!({ "items": items }));
    assert!(
        host.discover()
            .unwrap_err()
            .message
            .contains("there are gpu, nic")
    );
    host.context.driver_name = "nic".into();
    assert_eq!(device_names(&host.discover().unwrap()), ["nic"]);
    assert_eq!(
        device_names(&discover(json!({ "items": items, "copyDriver": "gpu" }))),
        ["gpu"]
    );
    assert_eq!(device_names(&discover(items[0].clone())), ["gpu"]);
}

#[test]
fn bad_settings_are_refused_with_their_field() {
    let one = slice("d", "a", 1, json!({ "name": "x" }));
    let part = json!({ "name": "p", "capacity": { "m": 2 } });
    let cases = [
        (json!({ "cuont": 1 }), "cuont: unknown field"),
        (json!({ "count": -1 }), "count: expected a whole number"),
        (json!({ "count": u32::MAX }), "count: makes more than"),
        (
            json!({ "count": 1, "devices": [] }),
            "devices: with `devices`",
        ),
        (json!({ "prefix": "GPU" }), "prefix: use at most"),
        (json!({ "replicas": 0 }), "replicas: must be"),
        (json!([]), "expected a mapping of settings"),
        (json!({ "env": { "A=B": "c" } }), "env: \"A=B\" cannot name"),
        (json!({ "unhealthy": ["gpu-8"] }), "unhealthy[0]: no device"),
        (
            json!({ "attributes": { "a": [] } }),
            "attributes.a: expected",
        ),
        (
            json!({ "capacity": { "m": "1GB" } }),
            "capacity.m: `1GB` is not",
        ),
        (
            json!({ "partitions": u64::MAX }),
            "partitions: a device may",
        ),
        (
            json!({ "partitions": [{ "nme": 1 }] }),
            "partitions[0].nme: unknown",
        ),
        (
            json!({ "capacity": { "m": 1 }, "partitions": [part] }),
            "partitions[0].capacity.m: is more",
        ),
        (
            json!({ "devices": [{}, { "name": "gpu-0" }] }),
            "devices[1]: two devices",
        ),
        (
            json!({ "pools": [{ "allNodes": true }] }),
            "pools[0].name: a shared pool",
        ),
        (json!({ "pools": [{}, {}] }), "pools[1].name: another pool"),
        (
            json!({ "kind": "List", "items": [] }),
            "there is no ResourceSlice",
        ),
        (
            json!({ "items": [one], "copyNode": "b" }),
            "copyNode: no slice is of b",
        ),
        (
            slice("d", "a", 1, json!({})),
            "spec.devices[0]: missing field",
        ),
    ];
    for (settings, expected) in cases {
        assert_refused(settings, expected);
    }
}
