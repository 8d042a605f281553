use wasdra_sdk::testing::{FakeNode, TestHost};

use super::*;

const NVIDIA: &str = "nvidia.com/gpu";
const AMD: &str = "amd.com/gpu";

/// Each device is its name and the names of its nodes in `/dev`.
fn spec(kind: &str, devices: &[(&str, &str)]) -> String {
    let device = |&(name, nodes): &(&str, &str)| {
        let node = |node| json!({"path": format!("/dev/{node}")});
        let nodes: Value = nodes.split_whitespace().map(node).collect();
        json!({"name": name, "containerEdits": {"deviceNodes": nodes}})
    };
    let devices: Value = devices.iter().map(device).collect();
    json!({"cdiVersion": "0.5.0", "kind": kind, "devices": devices}).to_string()
}

fn discover(settings: Value) -> Inventory {
    let host = TestHost::<VendorCdi>::new(settings).unwrap();
    host.discover().unwrap()
}

/// The CDI names of what is offered from one spec.
fn offered(devices: &[(&str, &str)], exclude: &[&str]) -> Vec<String> {
    FakeNode::new().file("/etc/cdi/a.json", spec(NVIDIA, devices));
    let inventory = discover(json!({"kinds": [NVIDIA], "exclude": exclude}));
    let name = |device: &Device| device.private.replace("nvidia.com/gpu=", "");
    inventory.devices().map(name).collect()
}

#[test]
fn a_gpu_is_offered_once_and_by_its_uuid() {
    let devices = [
        ("0", "nvidia0 card1"),
        ("1", "nvidia1 card2"),
        ("GPU-aa", "card1 nvidia0"),
        ("GPU-bb", "nvidia1 card2"),
        ("both", "nvidia0 card1 nvidia1 card2"),
        ("all", "nvidia0 card1 nvidia1 card2"),
    ];
    assert_eq!(offered(&devices, &[]), ["GPU-aa", "GPU-bb"]);
    assert_eq!(offered(&devices, &["0", "bo*"]), ["GPU-bb"]);
}

#[test]
fn all_is_offered_only_where_it_is_the_only_name() {
    assert_eq!(offered(&[("0", "nvidia0"), ("all", "nvidia0")], &[]), ["0"]);
    assert_eq!(offered(&[("all", "dxg")], &[]), ["all"]);
}

#[test]
fn a_split_gpu_is_offered_only_as_its_parts() {
    let devices = [
        ("0", "nvidia0 card1"),
        ("1", "nvidia1 card2"),
        ("0:0", "nvidia0 cap1 cap2"),
        ("0:1", "nvidia0 cap3 cap4"),
        ("MIG-aa", "nvidia0 cap1 cap2"),
    ];
    assert_eq!(offered(&devices, &[]), ["1", "MIG-aa", "0:1"]);
}

#[test]
fn names_that_differ_only_in_punctuation_stay_apart() {
    FakeNode::new().file("/etc/cdi/a.json", spec(AMD, &[("a.b", "x"), ("a_b", "y")]));
    let inventory = discover(json!({"kinds": [AMD]}));
    let names: BTreeSet<_> = inventory.devices().map(|device| &device.name).collect();
    assert_eq!(names.len(), 2);
}

#[test]
fn kinds_share_neither_hardware_nor_a_resource() {
    let amd = [("0", "kfd renderD128"), ("1", "kfd renderD129")];
    FakeNode::new()
        .file("/etc/cdi/amd.json", spec(AMD, &amd))
        .file("/etc/cdi/nvidia.json", spec(NVIDIA, &[("0", "nvidia0")]))
        .file(
            "/etc/cdi/twin.json",
            spec("twin.io/card", &[("x", "nvidia0")]),
        );
    let inventory = discover(json!({"kinds": [AMD, NVIDIA, "twin.io/card"]}));
    let line = |device: &Device| format!("{} {} {:?}", device.name, device.group, device.hardware);
    assert_eq!(
        inventory.devices().map(line).collect::<Vec<_>>(),
        [
            r#"amd-com-gpu-0 amd-com-gpu ["/dev/renderD128"]"#,
            r#"amd-com-gpu-1 amd-com-gpu ["/dev/renderD129"]"#,
            r#"nvidia-com-gpu-0 nvidia-com-gpu ["/dev/nvidia0"]"#,
        ]
    );
}

#[test]
fn the_later_folder_wins_and_a_tie_is_left_out() {
    FakeNode::new()
        .file("/etc/cdi/a.json", spec(AMD, &[("0", "old"), ("1", "x")]))
        .file("/etc/cdi/b.json", spec(AMD, &[("1", "y")]))
        .file("/var/run/cdi/a.json", spec(AMD, &[("0", "new")]));
    let inventory = discover(json!({"kinds": [AMD]}));
    let hardware: Vec<_> = inventory.devices().map(|device| &device.hardware).collect();
    assert_eq!(hardware, [&["/dev/new"]]);
    assert!(inventory.notes[0].contains("both /etc/cdi/a.json and /etc/cdi/b.json"));
}

#[test]
fn a_bad_kind_is_named() {
    for (kinds, field) in [
        (json!([]), "kinds"),
        (json!([AMD, "gpu"]), "kinds[1]"),
        (json!([AMD, AMD]), "kinds[1]"),
        (json!(["wasdra.sim.wasdra.local/claim"]), "kinds[0]"),
        (json!(["gpu.example.com/metadata"]), "kinds[0]"),
    ] {
        let error = TestHost::<VendorCdi>::new(json!({"kinds": kinds})).err();
        assert_eq!(error.unwrap().field.as_deref(), Some(field));
    }
}

#[test]
fn a_device_has_the_numa_node_on_which_its_nodes_agree() {
    let tree = FakeNode::new();
    for (name, numa_node) in [
        ("card1", "1"),
        ("card2", "-1"),
        ("card3", "0"),
        ("card4", "1"),
    ] {
        let function = format!("/sys/devices/pci0000:00/of-{name}");
        tree.file(format!("{function}/numa_node"), numa_node)
            .dir(format!("{function}/drm/{name}"))
            .symlink(
                format!("/sys/class/drm/{name}"),
                format!("{function}/drm/{name}"),
            );
    }
    let devices = [
        ("near", "nvidia0 dri/card1"),
        ("unknown", "dri/card2"),
        ("both", "dri/card3 dri/card4"),
        ("unlisted", "nvidia1 dri/card9"),
    ];
    tree.file("/etc/cdi/a.json", spec(NVIDIA, &devices));
    let inventory = discover(json!({"kinds": [NVIDIA]}));
    let numa = |device: &Device| {
        json!([
            device.attribute_value("resource.kubernetes.io/numaNode"),
            device.numa_nodes
        ])
    };
    let found: Value = inventory.devices().map(numa).collect();
    assert_eq!(found, json!([[1, [1]], [null, []], [null, []], [null, []]]));
}
