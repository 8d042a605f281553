use std::collections::{BTreeMap, BTreeSet};

use super::*;

fn text<'a>(device: &'a Device, attribute: &str) -> &'a str {
    device
        .attribute_value(attribute)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

fn amounts(counters: &Value) -> BTreeMap<String, u64> {
    let amount = |counter: &Value| {
        counter["value"]
            .as_str()?
            .parse::<Quantity>()
            .ok()?
            .to_u64()
    };
    let counters = counters.as_object().unwrap().iter();
    counters
        .map(|(name, counter)| (name.clone(), amount(counter).unwrap()))
        .collect()
}

/// Every set of devices that the counters let the scheduler allocate together, by profile.
fn combinations(devices: &[Device], left: &BTreeMap<String, u64>) -> BTreeSet<Vec<String>> {
    let mut found = BTreeSet::from([Vec::new()]);
    for (at, device) in devices.iter().enumerate() {
        let mut left = left.clone();
        let consumed = amounts(&device.published["consumesCounters"][0]["counters"]);
        let take = |(name, amount): (String, u64)| {
            let rest = left[&name].checked_sub(amount)?;
            left.insert(name, rest).map(drop)
        };
        if consumed.into_iter().try_for_each(take).is_some() {
            for mut others in combinations(&devices[at + 1..], &left) {
                let profile = text(device, "profile");
                let size = profile.split('.').next().filter(|size| !size.is_empty());
                others.push(match profile.ends_with("+me") {
                    true => "me".into(),
                    false => size.unwrap_or("whole").into(),
                });
                others.sort();
                found.insert(others);
            }
        }
    }
    found
}

#[test]
fn migs_counters_allow_the_layouts_that_the_hardware_does() {
    for preset in ["a100", "a100-40gb", "h100"] {
        let pool = discover(json!({ "preset": preset, "count": 1 }))
            .pools
            .remove(0);
        let all = amounts(&pool.published["sharedCounters"][0]["counters"]);
        let found = combinations(&pool.devices, &all);
        let found: BTreeSet<_> = found.iter().map(|sizes| sizes.join(" ")).collect();
        for layout in [
            "whole",
            "7g",
            "3g 4g",
            "3g 3g",
            "1g 2g 4g",
            "2g 2g 3g",
            "1g 1g 2g 3g",
            "1g 1g 1g 1g 3g",
            "1g 2g 2g 2g",
            "1g 1g 1g 1g 1g 1g 1g",
            "1g 1g 1g 1g 1g 1g me",
        ] {
            assert!(found.contains(layout), "{preset}: {layout}");
        }
        for layout in [
            "1g whole",
            "1g 7g",
            "4g 4g",
            "1g 3g 3g",
            "2g 2g 4g",
            "2g 2g 2g 2g",
            "me me",
            "1g 1g 1g 1g 1g 1g 1g 1g",
        ] {
            assert!(!found.contains(layout), "{preset}: {layout}");
        }
    }
}

#[test]
fn an_h100_has_nvidias_names_and_its_mig_devices_name_their_gpu() {
    let mut host = host(json!({ "preset": "h100", "count": 8 }));
    assert_eq!(
        host.description.driver_name.as_deref(),
        Some("gpu.nvidia.com")
    );
    let inventory = host.discover().unwrap();
    assert_eq!(inventory.devices().count(), 8 * 26);
    let [gpu, mig] = ["gpu-7", "gpu-7-mig-3g40gb-9-4"].map(|name| inventory.device(name).unwrap());
    assert!(inventory.device("gpu-7-mig-1g10gb-me-20-6").is_some());
    assert_eq!([text(gpu, "type"), text(mig, "type")], ["gpu", "mig"]);
    assert_eq!(text(mig, "productName"), "NVIDIA H100 80GB HBM3");
    assert!(text(gpu, "uuid").starts_with("GPU-") && text(gpu, "uuid") == text(mig, "parentUUID"));
    assert_eq!(mig.published["capacity"]["memory"]["value"], "40448Mi");
    assert_eq!(
        mig.attribute_value("resource.kubernetes.io/numaNode"),
        Some(&json!(1))
    );

    host.context.api = Api::DevicePlugin;
    assert_eq!(host.discover().unwrap().devices().count(), 8);
}

#[test]
fn a_gpu_and_the_card_of_the_same_index_share_a_pcie_root() {
    let host = host(json!({ "devices": [
        { "preset": "mi300x", "count": 9 },
        { "preset": "connectx-6-dx", "count": 9, "partitions": 1 },
    ]}));
    assert_eq!(
        host.description.driver_name.as_deref(),
        Some("sim.wasdra.local")
    );
    let devices = host.discover().unwrap().pools.remove(0).devices;
    let all = |name| {
        devices
            .iter()
            .map(|device| text(device, name))
            .collect::<Vec<_>>()
    };
    let roots = all("resource.kubernetes.io/pcieRoot");
    assert_eq!(roots[..9], roots[9..]);
    assert_eq!(BTreeSet::from_iter(roots).len(), 9);
    assert_eq!(
        BTreeSet::from_iter(all("resource.kubernetes.io/pciBusID")).len(),
        18
    );
    assert_eq!(
        [&devices[1].name, &devices[9].name],
        ["gpu-8-136", "0000-19-00-2"]
    );
    assert_eq!(
        text(
            &devices[9],
            "sriovnetwork.k8snetworkplumbingwg.io/pfDeviceID"
        ),
        "101d"
    );
}

#[test]
fn settings_add_to_a_preset_unless_they_contradict_it() {
    let inventory = discover(json!({
        "preset": "a100", "count": 2, "partitions": 0, "unhealthy": ["gpu-1"],
        "attributes": { "brand": "Tesla" }, "capacity": { "links": 12 },
    }));
    assert_eq!(device_names(&inventory), ["gpu-0", "gpu-1"]);
    let gpu = inventory.device("gpu-1").unwrap();
    assert_eq!(
        (text(gpu, "brand"), gpu.health),
        ("Tesla", Health::Unhealthy)
    );
    let capacity = json!({ "links": { "value": "12" }, "memory": { "value": "80Gi" } });
    assert_eq!(gpu.published["capacity"], capacity);

    assert_refused(
        json!({ "preset": "h1000" }),
        "preset: unknown value `h1000`, expected one of",
    );
    for (field, value) in [
        ("prefix", json!("a")),
        ("partitions", json!(2)),
        ("capacity", json!({ "m": 1 })),
    ] {
        assert_refused(json!({ "preset": "h100", field: value }), field);
    }
    assert_refused(
        json!({ "preset": "connectx-6-dx", "partitions": 128 }),
        "partitions: give the number",
    );
}
