use super::hardware::{adapter, usb_controller};
use super::*;

fn merged() -> Host {
    host(json!({"usb": [{"vendor": "0403", "product": 6001}]}))
}

fn separate() -> Host {
    host(json!({
        "usb": [{"vendor": "0403", "product": 6001}],
        "separate": true,
        "nodes": [{"path": "/dev/ttyUSB*", "mountPath": "/dev/radio"}],
    }))
}

fn two_adapters(first: &str, second: &str) {
    let (first, second) = (adapter("1-1", 2, first), adapter("1-2", 3, second));
    machine(&[usb_controller(1), first.tty(0, 0), second.tty(0, 1)]);
}

#[test]
fn by_default_all_matches_are_one_device_with_their_bus_nodes() {
    two_adapters("AAA", "BBB");
    let node = |n| format!("/dev/bus/usb/001/00{n}:/dev/bus/usb/001/00{n}");
    assert_eq!(offered(&mut merged()), [format!("{} {}", node(2), node(3))]);
    let device = devices(&merged()).remove(0);
    assert_eq!(device.attribute_value("vendor"), Some(&json!("0403")));
    assert_eq!(device.attribute_value("serial"), None);

    let mut one = host(json!({"usb": [{"vendor": "403", "product": "0X6001", "serial": "BBB"}]}));
    assert_eq!(offered(&mut one), [node(3)]);
    assert!(names(&host(json!({"usb": [{"vendor": "0403", "product": 6010}]}))).is_empty());
    let watched = merged().discover().unwrap().watch;
    assert_eq!(watched, ["/dev/bus/usb", "/dev/bus/usb/001"]);
}

#[test]
fn a_claim_of_merged_matches_never_gains_an_adapter_that_came_later() {
    machine(&[usb_controller(1), adapter("1-1", 2, "AAA")]);
    let mut host = merged();
    let claim = Claim::of(devices(&host));
    let first = nodes_of(&mut host, &claim);
    two_adapters("AAA", "BBB");
    assert_eq!(nodes_of(&mut host, &claim), first);
    machine(&[usb_controller(1), adapter("1-1", 2, "BBB")]);
    assert!(host.prepare(&claim).is_err());
}

#[test]
fn two_identical_adapters_are_two_devices_at_one_container_path() {
    // With serial numbers, without, with a factory's placeholder, and cloned.
    for (first, second) in [("AAA", "BBB"), ("", ""), ("0001", "0001"), ("A5", "A5")] {
        two_adapters(first, second);
        let expected = ["/dev/ttyUSB0:/dev/radio", "/dev/ttyUSB1:/dev/radio"];
        assert_eq!(offered(&mut separate()), expected, "{first}");
    }
}

#[test]
fn two_devices_of_one_request_do_not_hide_each_other() {
    two_adapters("AAA", "BBB");
    let mut host = separate();
    let mut claim = Claim::of(devices(&host));
    assert_eq!(nodes_of(&mut host, &claim)[1], "/dev/ttyUSB1:/dev/radio-2");
    claim.devices[1].request = "other".into();
    assert_eq!(nodes_of(&mut host, &claim)[1], "/dev/ttyUSB1:/dev/radio");
}

#[test]
fn an_adapter_with_a_serial_number_is_followed_to_another_port_and_path() {
    two_adapters("AAA", "BBB");
    let mut host = separate();
    let before = devices(&host);
    let claim = Claim::of([before[0].clone()]);
    host.prepare(&claim).unwrap();

    two_adapters("BBB", "AAA");
    let after = devices(&host);
    assert_eq!(after[0].name, before[0].name);
    assert_ne!(after[0].fingerprint, before[0].fingerprint);
    assert_eq!(nodes_of(&mut host, &claim), ["/dev/ttyUSB1:/dev/radio"]);
}

#[test]
fn an_adapter_without_one_is_known_by_its_port_even_if_the_bus_is_renumbered() {
    for serial in ["", "0001"] {
        two_adapters(serial, serial);
        let mut host = separate();
        let claim = Claim::of([devices(&host).remove(1)]);
        machine(&[usb_controller(3), adapter("3-2", 9, serial).tty(0, 0)]);
        assert_eq!(nodes_of(&mut host, &claim), ["/dev/ttyUSB0:/dev/radio"]);
    }
}

#[test]
fn attributes_say_what_the_adapter_is_and_where() {
    machine(&[
        usb_controller(1),
        adapter("1-1", 2, &"é".repeat(40)).tty(0, 0),
    ]);
    let device = devices(&separate()).remove(0);
    let expected = json!({
        "kind": {"string": "thing"},
        "bus": {"string": "usb"},
        "vendor": {"string": "0403"},
        "model": {"string": "6001"},
        "vendorName": {"string": "FTDI"},
        "modelName": {"string": "FT232R USB UART"},
        "serial": {"string": "é".repeat(32)},
        "numaNode": {"int": 0},
        "resource.kubernetes.io/numaNode": {"int": 0},
        "resource.kubernetes.io/pcieRoot": {"string": "pci0000:00"},
    });
    assert_eq!(device.published["attributes"], expected);
    assert_eq!(device.numa_nodes, [0]);
    assert_eq!(device.hardware, ["/dev/ttyUSB0"]);
}

#[test]
fn an_adapter_whose_tty_is_not_there_yet_is_left_out_with_the_reason() {
    machine(&[usb_controller(1), adapter("1-1", 2, "AAA")]);
    let inventory = separate().discover().unwrap();
    assert_eq!(inventory.devices().count(), 0);
    let note = "thing: USB device 1-1 is left out: none of its nodes matches /dev/ttyUSB*";
    assert_eq!(inventory.notes, [note]);
    assert_eq!(inventory.watch, ["/dev"]);
}

#[test]
fn an_adapter_whose_serial_cannot_be_read_is_left_out_and_not_renamed() {
    let (first, second) = (adapter("1-1", 2, "AAA"), adapter("1-2", 3, "BBB"));
    let tree = machine(&[usb_controller(1), first.tty(0, 0), second.tty(0, 1)]);
    let before = names(&separate());
    let serial = node::resolve("/sys/bus/usb/devices/1-2/serial").unwrap();
    tree.remove(&serial).dir(&serial);

    assert_eq!(names(&separate()), before[..1]);
    let notes = separate().discover().unwrap().notes.join("\n");
    assert!(notes.contains("1-2/serial"), "{notes}");
}
