use wasdra_sdk::links::LINKS;
use wasdra_sdk::pci;
use wasdra_sdk::prelude::*;
use wasdra_sdk::testing::{FakeNode, TestHost};

use crate::settings::Settings;

const CARD: &str = "/sys/devices/pci0000:00/0000:01:00.0";

/// `eth0` has the default route, `eth1` is a PCI card, and `eth2` is in a bond.
fn machine() -> FakeNode {
    let node = FakeNode::new();
    for name in ["lo", "eth0", "eth2", "veth_a"] {
        node.network_link(name, "/sys/devices/virtual", "02:00:00:00:00:0a");
    }
    node.network_link("eth1", CARD, "02:00:00:00:00:0b")
        .file(format!("{CARD}/vendor"), "0x8086")
        .file(format!("{CARD}/device"), "0x10c9")
        .file(format!("{CARD}/numa_node"), "1")
        .symlink(format!("{}/0000:01:00.0", pci::DEVICES), CARD)
        .symlink("/sys/devices/virtual/net/eth2/master", "../bond0")
        .file(
            "/proc/net/route",
            "eth0 00000000 0100000A 0003 0 0 0 00000000 0 0 0\n",
        );
    node
}

fn host(links: Value) -> TestHost<Settings> {
    TestHost::new(json!({"links": links, "addresses": ["192.0.2.0/24"]})).unwrap()
}

fn offered(host: &TestHost<Settings>) -> Vec<String> {
    let inventory = host.discover().unwrap();
    inventory
        .devices()
        .map(|link| link.private.clone())
        .collect()
}

#[test]
fn links_that_the_node_needs_are_left_out_with_their_reasons() {
    machine();
    let host = host(json!(["*"]));
    assert_eq!(offered(&host), ["eth1", "veth_a"]);
    let notes = [
        "eth0 is left out: it carries the node's default route",
        "eth2 is left out: it is a member of bond0",
        "lo is left out: it is the loopback link",
    ];
    assert_eq!(host.discover().unwrap().notes, notes);
}

#[test]
fn a_link_is_matched_by_its_pci_function_and_has_its_numa_node() {
    machine();
    for wanted in [
        json!({"vendor": 8086, "device": "10c9"}),
        json!({"address": "0000:01:00.0"}),
    ] {
        let inventory = host(json!([wanted])).discover().unwrap();
        assert_eq!(inventory.devices().count(), 1);
        let link = inventory.device("eth1").unwrap();
        assert_eq!(
            link.attribute_value("resource.kubernetes.io/numaNode"),
            Some(&json!(1))
        );
    }
    assert!(offered(&host(json!([{"vendor": "15b3", "device": "10c9"}]))).is_empty());
}

#[test]
fn a_link_stays_on_offer_while_a_pod_has_it_and_is_reported_in_the_claim() {
    machine();
    let mut host = host(json!(["eth1"]));
    let before = host.discover().unwrap();
    let parameters = json!({"interfaceName": "net1", "addresses": ["192.0.2.5/24"]});
    let claim = (host.claim(&["eth1"]).unwrap()).with_config(ConfigSource::Claim, parameters);
    let prepared = host.prepare(&claim).unwrap();
    assert_eq!(
        prepared.devices[0].status.as_ref().unwrap().fields["networkData"],
        json!({"interfaceName": "net1", "ips": ["192.0.2.5/24"], "hardwareAddress": "02:00:00:00:00:0b"})
    );
    let is_on_node = || node::exists(format!("{LINKS}/eth1")).unwrap();
    assert!(!is_on_node());
    assert_eq!(host.discover().unwrap(), before);
    host.unprepare(&claim).unwrap();
    assert!(is_on_node());
}

#[test]
fn a_link_that_is_not_yet_put_back_is_not_offered_under_the_pods_name() {
    machine().file(format!("{CARD}/net/eth1/ifalias"), "wasdra:0123:ens1\n");
    assert!(offered(&host(json!(["eth1"]))).is_empty());
}

#[test]
fn parameters_that_the_host_would_refuse_are_refused() {
    machine();
    let mut host = host(json!(["*"]));
    let verdict = host.validate(ConfigSource::Claim, json!({"addresses": ["10.0.0.1/8"]}));
    assert_eq!(verdict.unwrap_err().field.as_deref(), Some("addresses[0]"));

    let both = Claim::of(host.discover().unwrap().devices().cloned());
    let both = both.with_config(ConfigSource::Claim, json!({"interfaceName": "net1"}));
    assert!(
        host.prepare(&both)
            .unwrap_err()
            .message
            .contains("both be named net1")
    );
}

#[test]
fn bad_settings_name_their_field() {
    for (settings, field) in [
        (json!({"links": []}), "links"),
        (json!({"links": ["a", ""]}), "links[1]"),
        (json!({"links": [{"vendor": "8086"}]}), "links[0]"),
        (json!({"links": [{"address": null}]}), "links[0]"),
        (
            json!({"links": ["a"], "addresses": ["10.0.0.0"]}),
            "addresses[0]",
        ),
    ] {
        let error = TestHost::<Settings>::new(settings).err().unwrap();
        assert_eq!(error.field.as_deref(), Some(field), "{error}");
    }
}
