//! What a guest that misbehaves can and cannot do with a `pci` grant.

use serde_json::json;
use wasdra_harness::test_guest;

use super::{CARD, DISK, GPU, assert_outcomes, driver_of, machine, run_rebinder};
use crate::support::host::{fail, succeed};

const DENIED: &str = "Denied";

#[test]
fn a_grant_reaches_only_its_functions_and_its_drivers() {
    let node = machine(json!([]));
    let grant = json!({"vendor": "10de", "device": "20b5", "drivers": ["vfio-pci"]});
    let steps = [
        (
            json!({"unbind": DISK}),
            "this would: {address: \"0000:02:00.0\"}",
        ),
        (json!({"probe": CARD}), DENIED),
        (json!({"setOverride": [DISK, null]}), DENIED),
        (json!({"unbind": "0000:77:00.0"}), DENIED),
        (
            json!({"write": ["/sys/bus/pci/drivers/nvme/unbind", DISK]}),
            DENIED,
        ),
        (json!({"setOverride": [GPU, "nvme"]}), "drivers: [nvme]"),
        (json!({"bind": [GPU, "nvme"]}), DENIED),
        (
            json!({"unbind": format!("{GPU}/../{DISK}")}),
            "an address is",
        ),
        (
            json!({"bind": [GPU, "vfio-pci/../nvme"]}),
            "a driver's name is",
        ),
        (json!({"setOverride": [GPU, "vfio-pci"]}), "ok"),
        (json!({"bind": [GPU, "vfio-pci"]}), "Some(Busy)"),
        (json!({"unbind": GPU}), "ok"),
        (json!({"unbind": GPU}), "ok"),
        (json!({"probe": GPU}), "ok"),
    ];
    assert_outcomes(&node, json!({"pci": [grant]}), &steps);
    let drivers = [GPU, DISK, CARD].map(|address| driver_of(&node, address).unwrap());
    assert_eq!(drivers, ["vfio-pci", "nvme", "igb"]);
}

#[test]
fn a_grant_by_address_tells_a_missing_function_from_a_missing_driver() {
    let node = machine(json!([]));
    let grants = json!([{"address": "0000:77:00.0"}, {"address": GPU, "drivers": ["unloaded"]}]);
    let steps = [
        (json!({"unbind": "0000:77:00.0"}), "Some(NoDevice)"),
        (json!({"bind": [GPU, "unloaded"]}), "NotFound"),
        (json!({"unbind": DISK}), DENIED),
    ];
    assert_outcomes(&node, json!({"pci": grants}), &steps);
}

#[test]
fn discover_changes_no_binding() {
    let node = machine(json!([]));
    let settings = json!({"pci": [{"address": GPU}], "discover": [{"try": {"unbind": GPU}}]});
    let status = run_rebinder(&node, settings).cli(&["status"]);
    assert!(status.contains("may be changed only in"), "{status}");
    assert_eq!(driver_of(&node, GPU).unwrap(), "nouveau");
}

#[test]
fn a_guest_is_refused_until_the_operator_grants_all_that_it_asks_for() {
    let node = machine(json!([]));
    let module = test_guest("rebinder");
    let asked = json!({"pci": [{"vendor": "10de", "device": "20b5", "drivers": ["vfio-pci"]}]});
    let check = |granted| {
        let grants = node.write("grants.json", json!({"pci": [granted]}).to_string());
        super::author(
            &["inspect", module.to_str().unwrap(), "--grants", &grants],
            &asked,
            &node,
        )
    };
    for too_little in [
        json!({"vendor": "10de", "device": "20b5"}),
        json!({"vendor": "10de", "address": GPU, "drivers": ["vfio-pci"]}),
        json!({"vendor": "10de", "virtualFunctions": true, "drivers": ["vfio-pci"]}),
        json!({"drivers": ["vfio-pci"]}),
    ] {
        let refusal = fail(&mut check(too_little));
        assert!(
            refusal.contains("pci") && refusal.contains("20b5"),
            "{refusal}"
        );
    }
    succeed(&mut check(
        json!({"vendor": "10de", "drivers": ["nouveau", "vfio-pci"]}),
    ));
}

#[test]
fn a_grant_of_virtual_functions_spares_the_card_and_leaves_their_number_to_setup() {
    let node = machine(json!([]));
    let grant = json!({"vendor": "8086", "device": "10c9", "virtualFunctions": true});
    let settings = json!({"pci": [grant], "setup": [{"setFunctionCount": [CARD, 1]}]});
    let steps = [
        (json!({"unbind": CARD}), DENIED),
        (json!({"setFunctionCount": [CARD, 0]}), "only setup may"),
        (json!({"unbind": "0000:01:10.0"}), "ok"),
    ];
    assert_outcomes(&node, settings, &steps);
    assert_eq!(driver_of(&node, CARD).unwrap(), "igb");
}

#[test]
fn setup_cannot_disturb_a_function_that_a_claim_holds() {
    let node = machine(json!([]));
    let function = "0000:01:10.0";
    let settings = |setup| {
        let grants = json!([{"address": CARD, "virtualFunctions": true}, {"address": CARD}]);
        let hardware = format!("/sys/bus/pci/devices/{function}");
        json!({"pci": grants, "hardware": hardware, "setup": [setup]})
    };
    let host = run_rebinder(&node, settings(json!({"setFunctionCount": [CARD, 1]})));
    super::outputs(&node);
    let module = test_guest("rebinder");
    for step in [
        json!({"setFunctionCount": [CARD, 0]}),
        json!({"unbind": CARD}),
        json!({"unbind": function}),
        json!({"setOverride": [function, null]}),
    ] {
        let settings = settings(step).to_string();
        let swap = [
            "swap",
            module.to_str().unwrap(),
            "--settings-json",
            &settings,
        ];
        let refusal = host.cli_fails(&swap);
        assert!(refusal.contains("would disturb"), "{refusal}");
    }
    assert_eq!(driver_of(&node, function).unwrap(), "igbvf");
}
