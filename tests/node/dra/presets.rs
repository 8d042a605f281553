//! The presets of `builtin:sim`, under the real scheduler.

use serde_json::json;
use wasdra_harness::{Claim, Pod, wait_until};

use super::{node_with_all_gates, start_sim};

#[test]
fn mig_devices_are_placed_by_their_counters_and_vanish_with_their_gpu() {
    let node = node_with_all_gates();
    let settings = json!({ "preset": "h100", "count": 2, "env": { "MIG": "{name} {parameters.sharing.strategy}" } });
    let (driver, host) = start_sim(&node, &settings);
    node.wait_devices(&driver, 52);
    host.cli(["fault", "add", "device", "--vanish", "--device", "gpu-0"]);
    node.wait_devices(&driver, 26);

    let create = |name: &str, profile: &str| {
        let attributes = format!("device.attributes['{driver}']");
        let expression =
            format!("{attributes}.type == 'mig' && {attributes}.profile == '{profile}'");
        let request = json!({ "deviceClassName": driver, "selectors": [{ "cel": { "expression": expression } }] });
        let claim = Claim::new(name).request_exactly("mig", request);
        node.create_claim(claim.config(&driver, json!({ "sharing": { "strategy": "MPS" } })));
        node.create(Pod::new(name).claim(name));
    };
    // A 4g takes the first half of the memory, so a 3g can only go into the second.
    for (pod, profile, device) in [
        ("four", "4g.40gb", "4g40gb-5-0"),
        ("three", "3g.40gb", "3g40gb-9-4"),
    ] {
        create(pod, profile);
        node.wait_running(pod);
        assert_eq!(node.env(pod)["MIG"], format!("gpu-1-mig-{device} MPS"));
    }
    create("one", "1g.10gb");
    wait_until("the third pod finds no device", || {
        node.events("one")
            .iter()
            .any(|event| event.contains("cannot allocate all claims"))
    });
    host.cli(["fault", "clear"]);
    node.wait_running("one");
    assert!(node.env("one")["MIG"].starts_with("gpu-0-mig-1g10gb-19-"));
}
