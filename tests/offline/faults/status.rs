//! `wasdra status` and `wasdra release`.

use serde_json::{Value, json};
use wasdra::internal::adapters::pod_resources::{
    ClaimDevice, Container, PluginDevices, Pod, Resources,
};
use wasdra::internal::model::DeviceId;

use super::{Bench, assert_has, column};
use crate::support::host::{NODE_NAME, SIM, wait_until};

fn pod(name: &str, container: Container) -> Vec<Pod> {
    let container = Container {
        name: "main".into(),
        ..container
    };
    vec![Pod {
        namespace: "default".into(),
        name: name.into(),
        containers: vec![container],
    }]
}

#[test]
fn status_names_the_claim_and_the_container_that_hold_a_device() {
    let bench = Bench::start();
    bench.prepare(&bench.claim("a", "gpu-1")).unwrap();
    let container = Container {
        claim_devices: vec![ClaimDevice {
            claim_namespace: "default".into(),
            claim_name: "a".into(),
            driver: SIM.into(),
            device: DeviceId {
                pool: NODE_NAME.into(),
                name: "gpu-1".into(),
            },
        }],
        ..Container::default()
    };
    bench.node.kubelet().set_pods(pod("web", container));
    wait_until("the driver to be registered and published", || {
        let driver = &bench.json("status")["drivers"][0];
        driver["registration"]["registered"] == true && driver["slices"]["published"] == true
    });
    let driver = &bench.json(&format!("status --driver {SIM}"))["drivers"][0];
    let digest = wasdra::internal::source::builtin("sim").unwrap().digest;
    assert_eq!(driver["digest"], digest.as_str());
    assert_eq!(driver["devices"][0]["containers"], json!([]));
    assert_eq!(driver["devices"][1]["claims"], json!(["default/a"]));
    assert_has(&bench.cli("status"), "default/web/main");
    assert_has(&bench.refusal("status --driver other.example.com"), SIM);

    bench.node.stop_kubelet();
    assert_has(&bench.cli("status"), "Containers are unknown");
}

#[test]
fn status_shows_device_plugin_holders_and_numa_zones() {
    let settings = r#"{"count": 4, "numaNodes": 2, "replicas": 2}"#;
    let bench = Bench::with(&["--api", "device-plugin", "--settings-json", settings]);
    for zone in 0..2 {
        let path = format!("root/sys/devices/system/node/node{zone}/cpulist");
        bench.node.write(&path, format!("{zone}\n"));
    }
    let resources = Resources {
        devices: vec![PluginDevices {
            resource: format!("{SIM}/gpu"),
            ids: vec!["gpu-3.1".into()],
            numa_nodes: vec![1],
        }],
        ..Resources::default()
    };
    let container = Container {
        resources,
        ..Container::default()
    };
    bench.node.kubelet().set_pods(pod("web", container));
    let status = bench.json("status --topology");
    let holders = column(&status["drivers"][0]["devices"], "containers");
    let holder = json!({ "namespace": "default", "pod": "web", "container": "main" });
    assert_eq!(holders, json!([[], [], [], [holder]]));
    assert_eq!(
        column(&status["topology"], "name"),
        json!(["node-0", "node-1"])
    );
    assert_has(&bench.cli("status --topology"), "ALLOCATABLE");
}

#[test]
fn status_says_why_a_pod_is_stuck_until_it_no_longer_is() {
    let bench = Bench::start();
    let [first, second] = ["first", "second"].map(|name| bench.claim(name, "gpu-0"));
    bench.prepare(&first).unwrap();
    bench.prepare(&second).unwrap_err();
    let errors_of = |claim: &str| {
        let status = bench.json("status");
        let errors = status["lastErrors"].as_array().unwrap().iter();
        let errors = errors.filter(|call| call["claims"][0]["name"] == claim);
        errors.map(|call| call["error"].clone()).collect::<Value>()
    };
    assert_has(errors_of("second")[0].as_str().unwrap(), "default/first");

    bench.unprepare(&first).unwrap();
    bench.cli("fault add prepare --hold --id stall");
    let call = bench.held_prepare(&second);
    let status = bench.cli("status");
    assert_has(
        status.split_once("Calls in flight").unwrap().1,
        "hold(stall)",
    );
    bench.cli("fault clear");
    call.join().unwrap().unwrap();
    assert_eq!(errors_of("second"), json!([]));
}

#[test]
fn release_needs_force_only_while_the_claims_pod_is_listed() {
    let bench = Bench::start();
    let (a, b) = (bench.claim("a", "gpu-0"), bench.claim("b", "gpu-1"));
    bench.prepare_all(&[&a, &b]);
    (bench.node.kubelet()).set_pods(pod("a-pod", Container::default()));
    assert_has(&bench.refusal("release default/a"), "--force");
    assert_has(&bench.refusal("release default/absent"), "absent");
    assert!(bench.is_prepared(&a));
    assert_has(&bench.cli("release default/a --force"), "default/a");
    bench.cli(&format!("release {} --driver {SIM}", b.uid));
    assert!(bench.node.cdi_files().is_empty());
}
