//! The simulator takes what a real kubectl prints.

use serde_json::{Value, json};
use wasdra_harness::{Claim, Node, Pod};

#[test]
fn a_copy_of_kubectls_output_publishes_the_same_devices() {
    let node = Node::shared();
    let (original, copy) = (node.unique("original"), node.unique("copy"));
    let sim = ["--module", "builtin:sim", "--driver-name"];
    let settings = json!({
        "count": 2,
        "attributes": { "id": "0403", "rev": "12", "firmware": { "version": "1.2.3" } },
        "capacity": { "memory": "80Gi", "cores": 7 },
    });
    let first = node.host(sim).args([&original, "--settings-json"]);
    let _first = first.args([settings.to_string()]).start();
    let devices: Vec<Value> = node.wait_devices(&original, 2);

    let saved = node.kubectl(["get", "resourceslices", "-o", "yaml"]);
    let saved = node.write("copied.yaml", format!("{saved}copyDriver: {original}\n"));
    let _second = node.host(sim).args([&copy, "--settings", &saved]).start();
    assert_eq!(node.wait_devices(&copy, 2), devices);

    node.create_device_class(&copy);
    let second_gpu = format!("device.attributes['{copy}'].index == 1");
    let request = json!({
        "deviceClassName": copy,
        "selectors": [{ "cel": { "expression": second_gpu } }],
    });
    node.create_claim(Claim::new("gpu").request_exactly("gpu", request));
    node.create(Pod::new("user").claim("gpu"));
    node.wait_running("user");
    assert_eq!(node.env("user")["SIM_DEVICE_GPU_1"], "gpu-1");
    node.delete_pod("user");
}
