//! The older releases, each with its own version of `resource.k8s.io`.

use serde_json::json;
use wasdra_harness::{Node, wait_until};

use super::{run_pod, start_sim};

/// Neither release takes taints by default, so the unhealthy device is withdrawn.
fn a_pod_gets_the_healthy_device_on(version: &str) {
    let node = Node::options().version(version).start();
    let settings = json!({"count": 2, "unhealthy": ["gpu-0"], "capacity": {"memory": "1024Mi"}});
    let (driver, host) = start_sim(&node, &settings);
    run_pod(&node, "user", &driver);
    assert_eq!(node.env("user")["SIM_DEVICE_GPU_1"], "gpu-1");
    assert!(
        node.devices(&driver)[0]
            .to_string()
            .contains(r#""memory":{"value":"1Gi"}"#)
    );
    assert!(host.log().contains("DRADeviceTaints"));
    node.delete_pod("user");
    wait_until("the claim is unprepared", || node.cdi_files().is_empty());
}

#[test]
fn a_pod_gets_its_device_on_1_32_through_v1beta1() {
    a_pod_gets_the_healthy_device_on("1.32.3");
}

#[test]
fn a_pod_gets_its_device_on_1_33_through_v1beta2() {
    a_pod_gets_the_healthy_device_on("1.33.4");
}
