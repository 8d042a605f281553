use super::hardware::{adapter, pci, usb_controller};
use super::*;

fn tree_with(names: &[&str]) -> FakeNode {
    let tree = FakeNode::new();
    for (minor, name) in (0..).zip(names) {
        tree.char_device(format!("/dev/{name}"), 240, minor);
    }
    tree
}

#[test]
fn a_count_is_devices_under_dra_and_replicas_under_the_device_plugin_api() {
    tree_with(&["fuse"]);
    let mut host = host(json!({"count": 3, "paths": [{"path": "/dev/fuse"}]}));
    // Spelt out, because a release that renamed devices would break the claims that hold them.
    let expected = [
        "thing-0f13fceb80",
        "thing-0f13fceb80-2",
        "thing-0f13fceb80-3",
    ];
    assert_eq!(names(&host), expected);
    assert!((devices(&host).iter()).all(|d| d.replicas == 1 && d.hardware.is_empty()));

    host.context.api = Api::DevicePlugin;
    let devices = devices(&host);
    assert_eq!((devices.len(), devices[0].replicas), (1, 3));
    assert_eq!(devices[0].group, "thing");
}

#[test]
fn claims_spread_over_the_hardware_before_they_share_it() {
    tree_with(&["video0", "video1"]);
    let mut host = host(json!({"count": 2, "paths": [{"path": "/dev/video*", "mountPath": "/v"}]}));
    let expected = [0, 1, 0, 1].map(|n| format!("/dev/video{n}:/v"));
    assert_eq!(offered(&mut host), expected);
}

#[test]
fn globs_pair_by_position_and_a_short_list_repeats_up_to_its_limit() {
    tree_with(&["snd/pcm0", "snd/pcm1", "snd/pcm2", "snd/timer"]);
    let with_limit = |limit| {
        host(json!({"paths": [
            {"path": "/dev/snd/pcm*", "mountPath": "/in/"},
            {"path": "/dev/snd/timer", "mountPath": "/t", "limit": limit},
        ]}))
    };
    let pairs = [0, 1, 2].map(|n| format!("/dev/snd/pcm{n}:/in/pcm{n} /dev/snd/timer:/t"));
    for (limit, count) in [(0, 1), (1, 1), (2, 2), (u32::MAX, 3)] {
        assert_eq!(offered(&mut with_limit(limit)), pairs[..count]);
    }
    assert_eq!(devices(&with_limit(2))[1].hardware, ["/dev/snd/pcm1"]);
}

#[test]
fn a_missing_path_costs_the_device_unless_it_is_optional() {
    let tree = tree_with(&["kvm"]);
    let with = |optional| {
        host(json!({"paths": [{"path": "/dev/kvm"}, {"path": "/dev/sev", "optional": optional}]}))
    };
    assert!(names(&with(false)).is_empty());
    assert_eq!(offered(&mut with(true)), ["/dev/kvm:/dev/kvm"]);

    let before = names(&with(true));
    tree.char_device("/dev/sev", 10, 124);
    assert_eq!(names(&with(true)), before);
    assert_eq!(
        offered(&mut with(true)),
        ["/dev/kvm:/dev/kvm /dev/sev:/dev/sev"]
    );
}

#[test]
fn type_permissions_read_only_and_mode_reach_the_container() {
    tree_with(&["kvm"]).dir("/opt/firmware").dir("/run/cache");
    let paths = json!([
        {"path": "/dev/kvm", "permissions": "wr"},
        {"path": "/opt/firmware", "mountPath": "/fw", "type": "Mount", "readOnly": true},
        {"path": "/run/cache", "type": "Mount"},
    ]);
    let edits = |group, api| {
        let mut host = host(group);
        host.context.api = api;
        let prepared = host.prepare(&Claim::of(devices(&host)));
        prepared.unwrap().all_edits()
    };
    let kvm = DeviceNode::new("/dev/kvm").at("/dev/kvm").permissions("rw");
    let expected = |node: DeviceNode| {
        let edits = Edits::new().device_node(node).mount("/opt/firmware", "/fw");
        edits.writable_mount("/run/cache", "/run/cache")
    };
    let (plain, strict) = (
        json!({"paths": paths}),
        json!({"paths": paths, "mode": "0660"}),
    );
    assert_eq!(
        edits(plain.clone(), Api::Dra),
        expected(kvm.clone().mode(0o666))
    );
    assert_eq!(
        edits(strict.clone(), Api::Dra),
        expected(kvm.clone().mode(0o660))
    );
    assert_eq!(edits(plain, Api::DevicePlugin), expected(kvm));

    let mut host = host(strict);
    host.context.api = Api::DevicePlugin;
    let field = host.discover().unwrap_err().field;
    assert_eq!(field.as_deref(), Some("devices[0].groups[0].mode"));
}

#[test]
fn a_folder_gives_every_node_below_it() {
    tree_with(&["snd/controlC0", "snd/more/timer"]).symlink("/dev/snd/by-path/a", "../controlC0");
    let mut host = host(json!({"paths": [{"path": "/dev/snd/", "mountPath": "/snd"}]}));
    let expected = "/dev/snd/controlC0:/snd/controlC0 /dev/snd/more/timer:/snd/more/timer";
    assert_eq!(offered(&mut host), [expected]);
    assert!(host.discover().unwrap().watch.contains(&"/dev/snd".into()));
}

#[test]
fn a_link_is_followed_within_the_grants_and_explained_beyond_them() {
    tree_with(&["ttyACM0", "mem"])
        .symlink("/dev/zigbee", "ttyACM0")
        .symlink("/dev/serial/by-id/usb-stick", "../../ttyACM0")
        .symlink("/dev/odd", "mem");
    for link in ["/dev/zigbee", "/dev/serial/by-id/usb-stick"] {
        let mut host = host(json!({"paths": [{"path": link}]}));
        assert_eq!(offered(&mut host), [format!("/dev/ttyACM0:{link}")]);
    }
    let refused = host(json!({"paths": [{"path": "/dev/odd"}]}))
        .discover()
        .unwrap();
    assert_eq!(refused.devices().count(), 0);
    assert!(refused.notes[0].contains("`target`"));
    let mut told = host(json!({"paths": [{"path": "/dev/odd", "target": "/dev/mem"}]}));
    assert_eq!(offered(&mut told), ["/dev/mem:/dev/odd"]);
}

#[test]
fn go_patterns_match_as_in_go() {
    tree_with(&["ttyS0", "ttyS4", "ttyS*"]);
    for (pattern, name) in [("[0-3]", "0"), ("[^0-3*]", "4"), (r"\*", "*")] {
        let mut host = host(json!({"paths": [{"path": format!("/dev/ttyS{pattern}")}]}));
        assert_eq!(
            offered(&mut host),
            [format!("/dev/ttyS{name}:/dev/ttyS{name}")]
        );
    }
}

#[test]
fn a_literal_path_that_another_adapter_takes_over_is_another_device() {
    machine(&[usb_controller(1), adapter("1-1", 2, "AAA").tty(0, 0)]);
    let mut host = host(json!({"paths": [{"path": "/dev/ttyUSB0"}]}));
    let claim = Claim::of(devices(&host));
    machine(&[usb_controller(1), adapter("1-1", 2, "BBB").tty(0, 0)]);
    assert_ne!(names(&host), [claim.devices[0].device.name.clone()]);
    assert!(host.prepare(&claim).unwrap_err().retry);
}

#[test]
fn each_port_of_one_adapter_keeps_its_name_when_the_kernel_renumbers_them() {
    let ports = |first| {
        adapter("1-1", 2, "AAA")
            .tty(0, first)
            .tty(0, first + 1)
            .tty(1, first + 2)
    };
    let mut host = host(json!({"paths": [{"path": "/dev/ttyUSB*", "mountPath": "/p"}]}));
    machine(&[usb_controller(1), ports(0)]);
    let claims: Vec<_> = devices(&host).into_iter().map(|d| Claim::of([d])).collect();
    machine(&[usb_controller(1), ports(9)]);
    let nodes: Vec<_> = claims.iter().flat_map(|c| nodes_of(&mut host, c)).collect();
    assert_eq!(nodes, [9, 10, 11].map(|n| format!("/dev/ttyUSB{n}:/p")));
}

#[test]
fn a_built_in_device_keeps_its_name_when_the_cards_are_probed_in_another_order() {
    let card = |address, n| {
        let (below, name) = (
            format!("sound/card{n}/controlC{n}"),
            format!("snd/controlC{n}"),
        );
        pci(address, "8086:a348", "040300").node(&below, &name, 116, n)
    };
    let mut host = host(json!({"paths": [{"path": "/dev/snd/controlC*", "mountPath": "/c"}]}));
    machine(&[card("0000:41:00.0", 0), card("0000:42:00.0", 1)]);
    let first = devices(&host).remove(0);
    let address = first.attribute_value("resource.kubernetes.io/pciBusID");
    assert_eq!(address, Some(&json!("0000:41:00.0")));
    machine(&[card("0000:41:00.0", 1), card("0000:42:00.0", 0)]);
    assert_eq!(
        nodes_of(&mut host, &Claim::of([first])),
        ["/dev/snd/controlC1:/c"]
    );
}

#[test]
fn a_disk_is_known_by_its_serial_number_and_partition() {
    let disk = |name: &str, host: u32| {
        let folder = format!("/sys/devices/platform/ahci/host{host}/block/{name}");
        FakeNode::new()
            .file(format!("{folder}/wwid"), "naa.5000c5\n")
            .file(format!("{folder}/{name}1/partition"), "1\n")
            .symlink("/sys/dev/block/8:0", &folder)
            .symlink("/sys/dev/block/8:1", format!("{folder}/{name}1"))
            .block_device(format!("/dev/{name}"), 8, 0)
            .block_device(format!("/dev/{name}1"), 8, 1);
    };
    let host = host(json!({"paths": [{"path": "/dev/sd*"}]}));
    disk("sda", 0);
    let before = names(&host);
    disk("sdc", 4);
    assert_eq!((before.len(), names(&host)), (2, before));
}

#[test]
fn a_match_that_two_groups_find_is_offered_once() {
    tree_with(&["video0"]);
    let groups = ["/dev/video0", "/dev/video*"].map(|path| json!({"paths": [{"path": path}]}));
    let host = Host::new(json!({"devices": [{"name": "cam", "groups": groups}]})).unwrap();
    let inventory = host.discover().unwrap();
    assert_eq!((inventory.devices().count(), inventory.notes.len()), (1, 1));
}

#[test]
fn under_the_device_plugin_api_a_note_says_who_can_open_a_node() {
    tree_with(&[
        "fuse", "kvm", "kmsg", "video0", "video1", "video2", "video3",
    ])
    .mode("/dev/fuse", 0o666)
    .mode("/dev/kmsg", 0o644)
    .owner("/dev/kvm", 0, 36);
    let groups = [("fuse", "rw"), ("kvm", "rw"), ("kmsg", "r"), ("video*", "rw")].map(|(name, letters)| {
        json!({"paths": [{"path": format!("/dev/{name}"), "permissions": letters}]})
    });
    let mut host = Host::new(json!({"devices": [{"name": "x", "groups": groups}]})).unwrap();
    assert!(host.discover().unwrap().notes.is_empty());

    host.context.api = Api::DevicePlugin;
    let notes = host.discover().unwrap().notes;
    let expected = [
        "x: only root can open /dev/video0, /dev/video1, /dev/video2 and 1 more",
        "x: only root and group 36 can open /dev/kvm",
    ];
    assert_eq!(
        notes
            .iter()
            .flat_map(|note| note.split(';').next())
            .collect::<Vec<_>>(),
        expected
    );
}
