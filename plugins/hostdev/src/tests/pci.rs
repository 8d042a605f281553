use super::hardware::{pci, vfio_nodes};
use super::*;

/// A GPU and its sound function in IOMMU group 7, with the bridge above them.
fn card(gpu_driver: &str, sound_driver: &str) -> FakeNode {
    let function = |address, ids, class, driver: &str| {
        let function = pci(address, ids, class).in_iommu_group(7);
        match driver {
            "" => function,
            driver => function.bound_to(driver),
        }
    };
    machine(&[
        function("0000:41:00.0", "10de:20b5", "030200", gpu_driver),
        function("0000:41:00.1", "10de:1aef", "040300", sound_driver),
        function("0000:40:02.0", "1022:1483", "060400", "pcieport"),
        vfio_nodes(7),
    ])
}

#[test]
fn an_iommu_group_is_one_device() {
    card("vfio-pci", "vfio-pci");
    let mut host = host(json!({"pci": [{"vendor": "10DE"}]}));
    let nodes = "/dev/vfio/7:/dev/vfio/7 /dev/vfio/vfio:/dev/vfio/vfio";
    assert_eq!(offered(&mut host), [nodes]);

    let device = devices(&host).remove(0);
    let expected = json!({
        "kind": {"string": "thing"},
        "bus": {"string": "pci"},
        "vendor": {"string": "10de"},
        "model": {"string": "20b5"},
        "class": {"string": "030200"},
        "driver": {"string": "vfio-pci"},
        "iommuGroup": {"int": 7},
        "numaNode": {"int": 1},
        "resource.kubernetes.io/numaNode": {"int": 1},
        "resource.kubernetes.io/pcieRoot": {"string": "pci0000:40"},
        "resource.kubernetes.io/pciBusID": {"string": "0000:41:00.0"},
    });
    assert_eq!(device.published["attributes"], expected);
    assert_eq!(device.hardware, ["/dev/vfio/7"]);
    let variable = format!("HOSTDEV_PCI_{}", names::env_name(&device.name));
    let edits = host.prepare(&Claim::of([device])).unwrap().all_edits();
    assert_eq!(
        edits.env_value(&variable),
        Some("0000:41:00.0,0000:41:00.1")
    );
}

#[test]
fn vendor_device_and_class_must_all_match() {
    card("vfio-pci", "");
    for (wanted, count) in [
        (json!({"class": "03"}), 1),
        (
            json!({"vendor": "10de", "device": "0x20B5", "class": "0302"}),
            1,
        ),
        (json!({"vendor": "10de", "class": "0300"}), 0),
        (json!({"vendor": 8086, "device": "20b5"}), 0),
    ] {
        assert_eq!(
            names(&host(json!({"pci": [wanted]}))).len(),
            count,
            "{wanted}"
        );
    }
}

#[test]
fn a_half_bound_group_is_left_out_with_the_reason() {
    let host = host(json!({"pci": [{"class": "03"}]}));
    for (gpu, sound, reason) in [
        (
            "vfio-pci",
            "snd_hda_intel",
            "0000:41:00.1 is bound to snd_hda_intel",
        ),
        ("nouveau", "vfio-pci", "0000:41:00.0 is bound to nouveau"),
        ("", "vfio-pci", "0000:41:00.0 has no driver"),
    ] {
        card(gpu, sound);
        let inventory = host.discover().unwrap();
        assert_eq!(inventory.devices().count(), 0);
        assert!(inventory.notes[0].contains(reason), "{:?}", inventory.notes);
    }
    card("vfio-pci", "vfio-pci").remove("/dev/vfio/7");
    assert!(host.discover().unwrap().notes[0].ends_with("/dev/vfio/7 is missing"));
    machine(&[pci("0000:41:00.0", "10de:20b5", "030200")]);
    assert!(host.discover().unwrap().notes[0].contains("no IOMMU group"));
}

#[test]
fn a_group_that_is_renumbered_at_a_reboot_is_the_same_device() {
    card("vfio-pci", "vfio-pci");
    let mut host = host(json!({"pci": [{"class": "03"}]}));
    let claim = Claim::of(devices(&host));
    host.prepare(&claim).unwrap();
    let gpu = pci("0000:41:00.0", "10de:20b5", "030200");
    machine(&[gpu.bound_to("vfio-pci").in_iommu_group(9), vfio_nodes(9)]);
    assert_eq!(nodes_of(&mut host, &claim)[0], "/dev/vfio/9:/dev/vfio/9");
}

#[test]
fn with_nodes_each_function_is_a_device_under_its_own_driver() {
    let gpu = |address, ids, n| {
        let (below, name) = (format!("drm/renderD{n}"), format!("dri/renderD{n}"));
        pci(address, ids, "030000").node(&below, &name, 226, n)
    };
    machine(&[
        gpu("0000:41:00.0", "1002:744c", 130),
        gpu("0000:42:00.0", "8086:56a0", 128),
        gpu("0000:43:00.0", "1002:744c", 129),
    ]);
    let nodes = json!([{"path": "/dev/dri/renderD*", "mountPath": "/gpu"}]);
    let mut host = host(json!({"pci": [{"vendor": 1002}], "nodes": nodes}));
    assert_eq!(
        offered(&mut host),
        ["/dev/dri/renderD130:/gpu", "/dev/dri/renderD129:/gpu"]
    );
}

#[test]
fn a_neighbour_whose_driver_cannot_be_read_keeps_the_group_back() {
    let tree = card("vfio-pci", "");
    let wanted = json!({"pci": [{"class": "03"}]});
    assert_eq!(devices(&host(wanted.clone())).len(), 1);
    let sound = node::resolve("/sys/bus/pci/devices/0000:41:00.1").unwrap();
    tree.file(format!("{sound}/driver"), "not a link");

    let inventory = host(wanted).discover().unwrap();
    assert_eq!(inventory.devices().count(), 0);
    assert!(
        inventory.notes[0].contains("0000:41:00.1/driver"),
        "{:?}",
        inventory.notes
    );
}

#[test]
fn a_shared_node_goes_with_every_match() {
    let gpu = |address, n| {
        let (below, name) = (format!("drm/renderD{n}"), format!("dri/renderD{n}"));
        pci(address, "1002:744c", "030000").node(&below, &name, 226, n)
    };
    let tree = machine(&[gpu("0000:41:00.0", 128), gpu("0000:42:00.0", 129)]);
    let with_kfd = |shared| {
        let nodes = json!([{"path": "/dev/dri/renderD*", "mountPath": "/gpu"}, {"path": "/dev/kfd", "shared": shared}]);
        host(json!({"pci": [{"vendor": 1002}], "nodes": nodes}))
    };
    let note = |host: Host| {
        assert!(names(&host).is_empty());
        host.discover().unwrap().notes.remove(0)
    };
    assert!(note(with_kfd(true)).ends_with("nothing matches its shared /dev/kfd"));

    tree.char_device("/dev/kfd", 235, 0);
    assert!(note(with_kfd(false)).ends_with("set `shared: true`"));
    let expected = [128, 129].map(|n| format!("/dev/dri/renderD{n}:/gpu /dev/kfd:/dev/kfd"));
    assert_eq!(offered(&mut with_kfd(true)), expected);
    assert_eq!(
        devices(&with_kfd(true))[0].hardware,
        ["/dev/dri/renderD128"]
    );

    card("vfio-pci", "").char_device("/dev/vhost-net", 10, 238);
    let nodes = json!([{"path": "/dev/vhost-net", "shared": true}]);
    let given = offered(&mut host(json!({"pci": [{"class": "03"}], "nodes": nodes})));
    let all = ["vfio/7", "vfio/vfio", "vhost-net"].map(|name| format!("/dev/{name}:/dev/{name}"));
    assert_eq!(given, [all.join(" ")]);
}

#[test]
fn a_match_is_narrowed_by_its_address_or_its_parents() {
    let function = |address, group, parent: &str| {
        let function = pci(address, "8086:10ca", "020000").bound_to("vfio-pci");
        let (link, parent) = (
            format!("{}/physfn", function.folder),
            pci(parent, "8086:10c9", "020000"),
        );
        let group_node = format!("vfio/{group}");
        (function.in_iommu_group(group).link(&link, &parent.folder)).bare_node(
            &group_node,
            243,
            group,
        )
    };
    machine(&[
        function("0000:41:10.0", 1, "0000:41:00.0"),
        function("0000:41:10.1", 2, "0000:41:00.1"),
        function("0000:4a:10.0", 3, "0000:4a:00.0"),
        vfio_nodes(9),
    ]);
    for (wanted, groups) in [
        (json!({"address": "0000:41:10.1"}), json!([2])),
        (json!({"address": "4A:10.0"}), json!([3])),
        (json!({"address": "0000:41:*"}), json!([1, 2])),
        (json!({"parent": "41:00.0"}), json!([1])),
        (
            json!({"parent": "0000:4?:00.0", "vendor": 8086}),
            json!([1, 3]),
        ),
        (
            json!({"parent": "41:00.0", "address": "41:10.1"}),
            json!([]),
        ),
    ] {
        let found = devices(&host(json!({"pci": [wanted]})));
        let found: Vec<_> = found
            .iter()
            .map(|d| d.attribute_value("iommuGroup"))
            .collect();
        assert_eq!(json!(found), groups, "{wanted}");
    }
    let last = devices(&host(json!({"pci": [{"class": "02"}]})))
        .pop()
        .unwrap();
    assert_eq!(last.attribute_value("parent"), Some(&json!("0000:4a:00.0")));
}
