use wasdra_sdk::pci;
use wasdra_sdk::prelude::*;
use wasdra_sdk::testing::{FakeNode, TestHost};

use crate::settings::Settings;

const CARD: &str = "0000:01:00.0";
/// The first virtual function, and its device.
const FIRST: &str = "0000:01:10.0";
const DEVICE: &str = "vf-0000-01-00-0-0";

fn plug(node_delay_ms: u64, writes: Value) -> FakeNode {
    let functions = json!({"total": 7, "device": "10ca", "driver": "igbvf"});
    let card = json!({"address": CARD, "vendor": "8086", "device": "10c9", "driver": "igb", "functions": functions});
    let node = FakeNode::new();
    node.effects(json!({"pci": {"cards": [card], "nodeDelayMs": node_delay_ms}, "writes": writes}));
    node
}

fn host(functions: u32) -> TestHost<Settings> {
    let card = json!({"vendor": "8086", "device": "10c9", "functions": functions});
    TestHost::new(json!({"cards": [card]})).unwrap()
}

fn with_claim() -> (TestHost<Settings>, Claim) {
    let host = host(2);
    host.setup().unwrap();
    let claim = host.claim(&[DEVICE]).unwrap();
    (host, claim)
}

/// The first function's driver and override.
fn binding() -> String {
    let function = pci::device(FIRST).unwrap();
    let driver = function.link_name("driver").unwrap().unwrap_or_default();
    format!(
        "{driver} {}",
        function.text("driver_override").unwrap().unwrap()
    )
}

#[test]
fn a_claim_gets_its_node_even_if_that_is_late_and_the_function_goes_back() {
    plug(300, json!([]));
    let (mut host, claim) = with_claim();
    let offered = host.discover().unwrap();
    assert_eq!(offered.devices().count(), 2);

    let edits = host.prepare(&claim).unwrap().all_edits();
    let nodes: Vec<_> = edits.device_nodes.iter().map(|node| &node.path).collect();
    assert_eq!(nodes, ["/dev/vfio/1", "/dev/vfio/vfio"]);
    assert_eq!(edits.env_value("SRIOV_VF_0000_01_00_0_0"), Some(FIRST));
    assert_eq!(binding(), "vfio-pci vfio-pci");
    assert_eq!(host.discover().unwrap(), offered);

    host.prepare(&claim).unwrap();
    host.unprepare(&claim).unwrap();
    assert_eq!(binding(), "igbvf (null)");
    assert!(!node::exists("/dev/vfio/1").unwrap());
}

#[test]
fn a_node_that_takes_longer_than_a_call_is_not_finished() {
    plug(60_000, json!([]));
    let (mut host, claim) = with_claim();
    assert!(host.prepare(&claim).unwrap_err().is_not_finished());
    host.prepare(&claim).unwrap();
    host.unprepare(&claim).unwrap();
    assert_eq!(binding(), "igbvf (null)");
}

#[test]
fn a_prepare_that_fails_at_any_write_is_undone() {
    let drivers = pci::DRIVERS;
    for path in [
        "/sys/devices/*/*/driver_override".into(),
        format!("{drivers}/igbvf/unbind"),
        format!("{drivers}/vfio-pci/bind"),
    ] {
        plug(0, json!([{"path": path, "error": "io", "times": 1}]));
        let (mut host, claim) = with_claim();
        host.prepare(&claim).unwrap_err();
        host.unprepare(&claim).unwrap();
        assert_eq!(binding(), "igbvf (null)", "{path}");
    }
}

#[test]
fn a_function_goes_back_to_no_driver_or_to_vfio_if_it_was_there() {
    plug(0, json!([]));
    let (mut host, claim) = with_claim();
    pci::unbind(FIRST).unwrap();
    for before in [" (null)", "vfio-pci vfio-pci"] {
        host.prepare(&claim).unwrap();
        host.unprepare(&claim).unwrap();
        assert_eq!(binding(), before);
        pci::set_override(FIRST, Some("vfio-pci")).unwrap();
        pci::probe(FIRST).unwrap();
    }
}

#[test]
fn a_function_that_is_reserved_for_another_driver_is_left_alone() {
    plug(0, json!([]));
    let (mut host, claim) = with_claim();
    pci::set_override(FIRST, Some("uio_pci_generic")).unwrap();
    assert!(
        host.prepare(&claim)
            .unwrap_err()
            .message
            .contains("reserved")
    );
    host.unprepare(&claim).unwrap();
    assert_eq!(binding(), "igbvf uio_pci_generic");
}

#[test]
fn an_admin_claim_touches_nothing_and_gets_no_node() {
    plug(0, json!([]));
    let (mut host, claim) = with_claim();
    let mut admin = host.claim(&[DEVICE]).unwrap();
    admin.devices[0].admin_access = true;
    assert!(
        host.prepare(&admin)
            .unwrap()
            .all_edits()
            .device_nodes
            .is_empty()
    );
    assert_eq!(binding(), "igbvf (null)");
    host.prepare(&claim).unwrap();
    host.unprepare(&admin).unwrap();
    assert_eq!(binding(), "vfio-pci vfio-pci");
}

#[test]
fn a_card_changes_its_number_only_once_no_function_is_in_use() {
    plug(0, json!([]));
    let (mut earlier, claim) = with_claim();
    earlier.prepare(&claim).unwrap();
    let later = host(3);
    let refusal = later.setup().unwrap_err().message;
    assert!(refusal.contains("is bound to vfio-pci"), "{refusal}");
    assert_eq!(binding(), "vfio-pci vfio-pci");

    earlier.unprepare(&claim).unwrap();
    let settings = json!({"cards": [{"vendor": "8086", "device": "10c9", "functions": 3}]});
    let settings: Settings = wasdra_sdk::settings::from_value(&settings).unwrap();
    let refusal = settings
        .setup(&later.context, &[claim])
        .unwrap_err()
        .message;
    assert!(refusal.contains("holds 0000:01:10.0"), "{refusal}");
    later.setup().unwrap();
    assert_eq!(later.discover().unwrap().devices().count(), 3);
    assert!(host(8).setup().unwrap_err().message.contains("can have 7"));
}

#[test]
fn a_card_that_is_too_small_stops_no_other_and_one_in_use_stops_all() {
    let card = |address, total| json!({"address": address, "vendor": "8086", "device": "10c9", "driver": "igb", "functions": {"total": total, "device": "10ca", "driver": "igbvf"}});
    let addresses = [CARD, "0000:05:00.0"];
    FakeNode::new()
        .effects(json!({"pci": {"cards": [card(addresses[0], 7), card(addresses[1], 3)]}}));
    let counts = || {
        addresses.map(|at| {
            pci::device(at)
                .unwrap()
                .number::<u16>("sriov_numvfs")
                .unwrap()
                .unwrap()
        })
    };
    host(4).setup().unwrap();
    assert_eq!(counts(), [4, 0]);
    let mut holder = host(4);
    holder.prepare(&holder.claim(&[DEVICE]).unwrap()).unwrap();
    host(2).setup().unwrap_err();
    assert_eq!(counts(), [4, 0]);
}

#[test]
fn what_cannot_be_handed_out_is_explained() {
    let node = plug(0, json!([]));
    let (host, _) = with_claim();
    node.symlink(
        "/sys/kernel/iommu_groups/1/devices/0000:01:00.1",
        "/nowhere",
    );
    let found = host.discover().unwrap();
    assert_eq!(found.devices().count(), 1);
    assert!(found.notes[0].contains("shares the IOMMU group 1"));

    node.remove("/sys/bus/pci/drivers/vfio-pci");
    let found = host.discover().unwrap();
    assert_eq!(found.devices().count(), 0);
    assert!(found.notes[1].contains("modprobe vfio-pci"));
}

#[test]
fn bad_settings_name_their_field() {
    let card = |key: &str, value: Value| {
        let mut card = json!({"vendor": 8086, "device": "10c9", "functions": 2});
        card[key] = value;
        card
    };
    let good = card("functions", json!(1));
    for (cards, field) in [
        (json!([]), "cards"),
        (json!([card("vendor", json!("0x8086"))]), "cards[0]"),
        (json!([card("address", json!("01:00.0"))]), "cards[0]"),
        (json!([card("address", Value::Null)]), "cards[0].address"),
        (json!([card("driver", json!("igb"))]), "cards[0].driver"),
        (json!([card("mode", json!("netdevice"))]), "cards[0].mode"),
        (json!([card("functions", json!(-1))]), "cards[0].functions"),
        (json!([good, card("address", json!(CARD))]), "cards[1]"),
    ] {
        let error = TestHost::<Settings>::new(json!({"cards": cards})).err();
        assert_eq!(error.unwrap().field.unwrap(), field);
    }
}

#[test]
fn a_function_has_the_standard_numa_attribute_where_the_kernel_knows_its_node() {
    let tree = plug(0, json!([]));
    let (host, _) = with_claim();
    for (text, expected) in [("1", json!(1)), ("-1", Value::Null)] {
        tree.file(
            format!("{}/numa_node", pci::device(FIRST).unwrap().path),
            text,
        );
        let inventory = host.discover().unwrap();
        let device = inventory.device(DEVICE).unwrap();
        assert_eq!(
            json!(device.attribute_value("resource.kubernetes.io/numaNode")),
            expected
        );
    }
}

#[test]
fn in_link_mode_a_function_keeps_its_driver_and_its_link_goes_into_the_pod() {
    let node = plug(0, json!([]));
    let card = json!({"vendor": "8086", "device": "10c9", "functions": 2, "mode": "link"});
    let settings = json!({"cards": [card], "addresses": ["192.0.2.0/24"]});
    let mut host = TestHost::<Settings>::new(settings).unwrap();
    host.setup().unwrap();
    let offered = host.discover().unwrap();
    let parameters = json!({"interfaceName": "net1", "addresses": ["192.0.2.5/24"]});
    let claim = (host.claim(&[DEVICE]).unwrap()).with_config(ConfigSource::Claim, parameters);
    let edits = host.prepare(&claim).unwrap().all_edits();
    assert_eq!(edits.links()[0].name, "vf000001100");
    assert!(edits.device_nodes.is_empty());
    assert_eq!(binding(), "igbvf (null)");
    assert_eq!(host.discover().unwrap(), offered);
    host.unprepare(&claim).unwrap();

    node.file(
        "/proc/net/route",
        "vf000001100 00000000 0100000A 0003 0 0 0 00000000",
    );
    let found = host.discover().unwrap();
    assert!(found.device(DEVICE).is_none() && found.notes[0].contains("default route"));
}

#[test]
fn a_claimed_function_stays_on_offer_while_its_link_is_on_the_way_back() {
    let node = plug(0, json!([]));
    let card = json!({"vendor": "8086", "device": "10c9", "functions": 1, "mode": "link"});
    let mut host = TestHost::<Settings>::new(json!({"cards": [card]})).unwrap();
    host.setup().unwrap();
    let offered = host.discover().unwrap();
    let claim = host.claim(&[DEVICE]).unwrap();
    host.prepare(&claim).unwrap();

    // It has the pod's name for it, and could not be moved again as it is.
    let folder = pci::device(FIRST).unwrap().path;
    node.file(format!("{folder}/net/net1/mtu"), "1300");
    assert_eq!(host.discover().unwrap(), offered);
    host.unprepare(&claim).unwrap();
    assert!(host.discover().unwrap().device(DEVICE).is_none());
}
