//! What a container gets when it starts again after the node has changed, under each API.

use super::hardware::{adapter, pci, usb_controller, vfio_nodes};
use super::*;

const LINK: &str = "/dev/serial/by-id/radio";

/// What a container that holds the first device gets after the node has changed: the resolved paths
/// under DRA and under the device plugin API, or `refused`.
fn restart(group: Value, before: &[Hardware], after: &[Hardware]) -> [String; 2] {
    [Api::Dra, Api::DevicePlugin].map(|api| {
        machine(before);
        let mut host = host(group.clone());
        host.context.api = api;
        let mut claim = Claim::of([devices(&host).remove(0)]);
        let first = host.prepare(&claim).unwrap();

        machine(after);
        // The host repeats a DRA claim only if its device is still offered.
        if api == Api::Dra && !names(&host).contains(&claim.devices[0].device.name) {
            return "refused".into();
        }
        claim.state.clone_from(&first.state);
        claim.repeat = Some(Repeat::DeviceChanged);
        let Ok(again) = host.prepare(&claim) else {
            return "refused".into();
        };
        assert!(
            api == Api::Dra || again.devices == first.devices,
            "the kubelet keeps the first answer"
        );
        let edits = again.all_edits();
        let nodes = edits.device_nodes.iter().map(|node| &node.path);
        let paths = nodes.chain(edits.mounts.iter().map(|mount| &mount.path));
        let paths: Vec<_> = paths.map(|path| node::resolve(path).unwrap()).collect();
        paths.join(" ")
    })
}

fn paths(patterns: &[&str]) -> Value {
    json!({"paths": patterns.iter().map(|path| json!({"path": path})).collect::<Value>()})
}

/// Adapters as port, serial number and tty. The link leads to the first.
fn bus(adapters: &[(u32, &str, u32)]) -> Vec<Hardware> {
    let plugged = (adapters.iter())
        .map(|&(port, serial, tty)| adapter(&format!("1-{port}"), port + 1, serial).tty(0, tty));
    let controller = usb_controller(1).link(LINK, &format!("/dev/ttyUSB{}", adapters[0].2));
    [controller].into_iter().chain(plugged).collect()
}

fn bare(nodes: &[(&str, u32)]) -> [Hardware; 1] {
    let add = |all: Hardware, &(name, major): &(&str, u32)| all.bare_node(name, major, 0);
    [nodes.iter().fold(Hardware::default(), add)]
}

#[test]
fn a_folder_gives_todays_nodes() {
    let (one, two) = (bus(&[(1, "A", 0)]), bus(&[(1, "A", 0), (2, "B", 1)]));
    let folder = || paths(&["/dev/bus/usb"]);
    assert_eq!(
        restart(folder(), &one, &two),
        ["/dev/bus/usb/001/002 /dev/bus/usb/001/003", "/dev/bus/usb"]
    );
    assert_eq!(
        restart(folder(), &two, &one),
        ["/dev/bus/usb/001/002", "/dev/bus/usb"]
    );
}

#[test]
fn a_link_is_followed_to_the_same_adapter_and_to_no_other() {
    for (before, after, expected) in [
        (
            &[(1, "A", 0)][..],
            &[(2, "A", 1), (1, "B", 0)][..],
            "/dev/ttyUSB1",
        ),
        (&[(1, "A", 0)], &[(1, "B", 0)], "refused"),
        (&[(1, "A", 0)], &[(2, "B", 1), (1, "A", 0)], "refused"),
        // Only the link tells that an adapter without a serial number has moved.
        (&[(1, "", 0)], &[(2, "", 1)], "/dev/ttyUSB1"),
        (&[(1, "", 0)], &[(2, "", 1), (1, "", 0)], "refused"),
        (&[(1, "", 0), (2, "", 1)], &[(2, "", 1)], "refused"),
    ] {
        assert_eq!(
            restart(paths(&[LINK]), &bus(before), &bus(after)),
            [expected; 2],
            "{after:?}"
        );
    }
}

#[test]
fn a_kernel_name_that_changed_hands_is_never_given() {
    let tty = || paths(&["/dev/ttyUSB*"]);
    let swapped = restart(
        tty(),
        &bus(&[(1, "A", 0), (2, "B", 1)]),
        &bus(&[(1, "A", 1), (2, "B", 0)]),
    );
    assert_eq!(swapped, ["/dev/ttyUSB1", "refused"]);
    assert_eq!(
        restart(tty(), &bus(&[(1, "", 0)]), &bus(&[(2, "", 0)])),
        ["refused"; 2]
    );
}

#[test]
fn a_second_adapter_with_the_same_serial_number_changes_nothing() {
    let (alone, twins) = (bus(&[(1, "A5", 0)]), bus(&[(1, "A5", 0), (2, "A5", 1)]));
    let usb = json!([{"vendor": "0403", "product": 6001}]);
    let nodes = json!([{"path": "/dev/ttyUSB*"}]);
    for group in [
        paths(&["/dev/ttyUSB*"]),
        json!({"usb": usb, "nodes": nodes}),
        json!({"usb": usb, "nodes": nodes, "separate": true}),
    ] {
        assert_eq!(restart(group, &alone, &twins), ["/dev/ttyUSB0"; 2]);
    }
    assert_eq!(restart(paths(&[LINK]), &twins, &alone), ["/dev/ttyUSB0"; 2]);
}

#[test]
fn new_device_numbers_and_new_matches_change_nothing() {
    let kfd = |major| bare(&[("kfd", major)]);
    assert_eq!(
        restart(paths(&["/dev/kfd"]), &kfd(235), &kfd(240)),
        ["/dev/kfd"; 2]
    );

    let more = bare(&[("kfd", 235), ("video0", 81)]);
    for optional in ["/dev/video0", "/dev/video*"] {
        let group = json!({"paths": [{"path": "/dev/kfd"}, {"path": optional, "optional": true}]});
        assert_eq!(
            restart(group, &kfd(235), &more),
            ["/dev/kfd"; 2],
            "{optional}"
        );
    }
}

#[test]
fn held_hardware_keeps_its_pair_and_is_not_offered_under_another_name() {
    let group = || paths(&["/dev/snd/controlC*", "/dev/snd/pcm*"]);
    let card = [("snd/controlC1", 1), ("snd/pcmC1", 2)];
    let shifted = bare(&[card[0], card[1], ("snd/controlC0", 3)]);
    assert_eq!(
        restart(group(), &bare(&card), &shifted),
        ["/dev/snd/controlC1 /dev/snd/pcmC1"; 2]
    );

    machine(&bare(&card));
    let mut host = host(group());
    let (held, claim) = (names(&host), Claim::of(devices(&host)));
    host.prepare(&claim).unwrap();
    machine(&shifted);
    assert_eq!(names(&host), held);
    // The next claim may be allocated before the host discovers again.
    let next = Claim::of(devices(&host));
    host.unprepare(&claim).unwrap();
    assert_ne!(names(&host), held);
    assert_eq!(nodes_of(&mut host, &next).len(), 2);
}

#[test]
fn a_vfio_node_that_now_is_another_groups_is_never_given() {
    let cards = |first, second| {
        let gpu = |address, group| {
            pci(address, "10de:20b5", "030200")
                .bound_to("vfio-pci")
                .in_iommu_group(group)
        };
        [
            gpu("0000:41:00.0", first),
            gpu("0000:42:00.0", second),
            vfio_nodes(7),
            vfio_nodes(8),
        ]
    };
    let gpus = || json!({"pci": [{"class": "03"}]});
    assert_eq!(
        restart(gpus(), &cards(7, 8), &cards(7, 8)),
        ["/dev/vfio/7 /dev/vfio/vfio"; 2]
    );
    assert_eq!(
        restart(gpus(), &cards(7, 8), &cards(8, 7)),
        ["/dev/vfio/8 /dev/vfio/vfio", "refused"]
    );
}

#[test]
fn neither_a_node_nor_a_mount_leads_to_another_card() {
    let card = |address, ids| {
        let card = pci(address, ids, "030000").node("drm/card0", "dri/card0", 226, 0);
        let folder = format!("{}/drm/card0", card.folder);
        [card
            .link("/sys/class/drm/card0", &folder)
            .bare_node("kfd", 235, 0)]
    };
    let own = card("0000:41:00.0", "1002:744c");
    let mount = json!({"paths": [{"path": "/sys/class/drm/card0", "type": "Mount"}]});
    for group in [paths(&["/dev/kfd", "/dev/dri/card0"]), mount] {
        assert!(
            restart(group.clone(), &own, &own)
                .iter()
                .all(|path| path.ends_with("/card0"))
        );
        for other in [
            card("0000:42:00.0", "1002:744c"),
            card("0000:41:00.0", "8086:56a0"),
        ] {
            assert_eq!(restart(group.clone(), &own, &other), ["refused"; 2]);
        }
    }
}

#[test]
fn a_mounted_folder_whose_name_is_an_address_keeps_to_that_address() {
    let sensors = |names: &[&str]| {
        let add = |all: Hardware, name: &&str| {
            let folder = format!("/sys/devices/w1_bus_master1/{name}");
            let mut all = all.link(&format!("/sys/bus/w1/devices/{name}"), &folder);
            (all.entries).push((format!("{folder}/temperature"), Entry::File("1".into())));
            all
        };
        [names.iter().fold(Hardware::default(), add)]
    };
    let group = || json!({"paths": [{"path": "/sys/bus/w1/devices/28-*", "type": "Mount"}]});
    assert_eq!(
        restart(group(), &sensors(&["28-aa", "28-bb"]), &sensors(&["28-bb"])),
        ["refused"; 2]
    );
    assert_eq!(
        restart(group(), &sensors(&["28-bb"]), &sensors(&["28-aa", "28-bb"])),
        ["/sys/devices/w1_bus_master1/28-bb"; 2]
    );
}

#[test]
fn a_parent_that_the_kernel_has_counted_anew_is_the_same_hardware() {
    let behind =
        |below: &str| [pci("0000:41:00.0", "8086:1234", "010601").node(below, "sg1", 21, 1)];
    for (before, after, expected) in [
        (
            "serio0/input/input0/event0",
            "serio0/input/input7/event3",
            "/dev/sg1",
        ),
        (
            "serio0/input/input0/event0",
            "serio1/input/input0/event0",
            "refused",
        ),
        ("rc/rc0/lirc0", "rc/rc1/lirc0", "/dev/sg1"),
        (
            "0018:06CB:CE7E.0001/hidraw/hidraw0",
            "0018:06CB:CE7E.000A/hidraw/hidraw0",
            "/dev/sg1",
        ),
        (
            "0018:06CB:CE7E.0001/hidraw/hidraw0",
            "0018:06CB:1111.0001/hidraw/hidraw0",
            "refused",
        ),
        (
            "host1/target1:0:0/1:0:0:0/sg/sg1",
            "host2/target2:0:0/2:0:0:0/sg/sg1",
            "/dev/sg1",
        ),
        (
            "host1/target1:0:0/1:0:0:0/sg/sg1",
            "host1/target1:0:0/1:0:0:1/sg/sg1",
            "refused",
        ),
    ] {
        assert_eq!(
            restart(paths(&["/dev/sg1"]), &behind(before), &behind(after)),
            [expected; 2],
            "{after}"
        );
    }
}
