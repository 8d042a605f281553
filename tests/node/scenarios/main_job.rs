use serde_json::json;
use wasdra_harness::{Claim, Node, Pod};

#[test]
fn a_pod_gets_a_device_and_its_parameters_from_a_guest_and_leaves_no_cdi_file() {
    const DRIVER: &str = "sim.wasdra.local";
    let node = Node::start();
    let mut host = node.host(["--module", "builtin:sim"]).start();
    node.wait_devices(DRIVER, 8);
    let owner = &node.slices(DRIVER)[0]["metadata"]["ownerReferences"][0];
    assert_eq!(owner["uid"], node.object()["metadata"]["uid"]);

    node.create_device_class(DRIVER);
    let class_config = json!([{"opaque": {"driver": DRIVER, "parameters": {"tier": "gold"}}}]);
    let class = format!("/apis/{}/deviceclasses/{DRIVER}", node.resource_api());
    node.patch(&class, json!({"spec": {"config": class_config}}));
    let third = json!({"cel": {"expression": format!("device.attributes['{DRIVER}'].index == 2")}});
    let claim = Claim::new("gpu")
        .request_exactly(
            "gpu",
            json!({"deviceClassName": DRIVER, "selectors": [third]}),
        )
        .config(DRIVER, json!({"mode": "fast"}))
        .config("other.example.com", json!({"foreign": "yes"}));
    let uid = node.create_claim(claim);
    node.create(Pod::new("user").claim("gpu"));

    node.wait_running("user");
    let environment = node.env("user");
    assert_eq!(environment["SIM_DEVICE_GPU_2"], "gpu-2");
    assert_eq!(environment["admin_tier"], "gold");
    assert_eq!(environment["user_mode"], "fast");
    assert!(!environment.contains_key("SIM_DEVICE_GPU_0"));
    assert!(!environment.contains_key("user_foreign"));
    assert_eq!(
        node.cdi_files(),
        [format!("wasdra.{DRIVER}-claim_{uid}.json")]
    );

    node.delete_pod("user");
    node.wait_gone("user");
    assert_eq!(node.cdi_files(), [""; 0]);

    assert!(host.stop().success());
    assert_eq!(node.list("/var/lib/kubelet/plugins_registry"), [""; 0]);
}
