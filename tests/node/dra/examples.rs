//! Each file of `deploy/examples`. Only the driver's name and the image are replaced, so that the
//! tests can share a node that has no registry.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde_json::json;
use wasdra_harness::{BUSYBOX, Host, Node, wait_for, wait_until};

use super::node_with_all_gates;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/examples");

/// What a container printed of its environment.
type Env = BTreeMap<String, String>;

struct Example {
    host: Host,
    node: Node,
}

impl Example {
    /// Starts a host with the values that the manifest says it needs, and applies the manifest.
    fn apply(name: &str) -> Self {
        Self::apply_on(node_with_all_gates(), name)
    }

    fn apply_on(node: Node, name: &str) -> Self {
        let driver = node.unique("sim");
        let read = |file: &str| {
            let text = fs::read_to_string(Path::new(FOLDER).join(file)).unwrap();
            text.replace("sim.wasdra.local", &driver)
                .replace("docker.io/library/busybox:1.37", BUSYBOX)
        };
        let manifest = read(&format!("{name}.yaml"));
        let values = manifest
            .split_whitespace()
            .find(|word| word.starts_with("values/"));
        let config = match values {
            Some(file) => read(file.trim_end_matches('.')).replace("deviceStatus: true", ""),
            None => json!({"drivers": [{"module": "builtin:sim", "name": driver}]}).to_string(),
        };
        let config = node.write("config.yaml", config);
        let host = node.host(["--config", &config, "--allow-faults"]).start();
        node.create_device_class(&driver);
        wait_until("there are slices", || !node.slices(&driver).is_empty());
        node.apply(&manifest);
        Self { host, node }
    }

    fn env(&self, pod: &str, container: &str) -> Env {
        self.node.wait_running(pod);
        let path = format!("{}/log?container={container}", self.node.pod_path(pod));
        wait_for(
            &format!("{container} of {pod} prints its variables"),
            || {
                let (_, log) = self.node.request("GET", &path, None);
                let pairs = log.lines().filter_map(|line| line.split_once('='));
                let env: Env = pairs
                    .map(|(name, value)| (name.into(), value.into()))
                    .collect();
                (!devices(&env).is_empty()).then_some(env)
            },
        )
    }

    fn devices(&self, pod: &str, container: &str) -> BTreeSet<String> {
        devices(&self.env(pod, container))
    }

    fn wait_unschedulable(&self, pod: &str) {
        wait_until(&format!("{pod} finds no device"), || {
            let events = self.node.events(pod);
            events
                .iter()
                .any(|event| event.contains("cannot allocate all claims"))
        });
        assert_eq!(self.node.phase(pod), "Pending");
    }
}

fn devices(env: &Env) -> BTreeSet<String> {
    let is_named_after = |(name, value): &(&String, &String)| {
        **name == format!("SIM_DEVICE_{}", value.to_uppercase().replace('-', "_"))
    };
    env.iter()
        .filter(is_named_after)
        .map(|(_, device)| device.clone())
        .collect()
}

#[test]
fn every_example_has_a_test() {
    for entry in fs::read_dir(FOLDER).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        let name = file.strip_suffix(".yaml");
        assert!(
            name.is_none_or(|name| include_str!("examples.rs").contains(&format!("\"{name}\")"))),
            "{file}"
        );
    }
}

#[test]
fn pods_from_one_template_get_different_devices() {
    let example = Example::apply("claim-template");
    let [a, b] = ["own-gpu-a", "own-gpu-b"].map(|pod| example.devices(pod, "main"));
    assert_eq!((a.len(), b.len()), (1, 1));
    assert_ne!(a, b);
}

#[test]
fn a_container_sees_only_the_request_that_it_names() {
    let example = Example::apply("multiple-requests");
    let [train, render] = ["train", "render"].map(|name| example.devices("three-gpus", name));
    assert_eq!((train.len(), render.len()), (2, 1));
    assert!(train.is_disjoint(&render));
}

#[test]
fn parameters_of_the_class_and_the_claim_reach_the_requests_that_they_name() {
    let example = Example::apply("parameters");
    for (container, slice) in [("batch", "long"), ("interactive", "short")] {
        let env = example.env("tuned", container);
        assert_eq!([&env["admin_clock"], &env["user_slice"]], ["boost", slice]);
    }
}

#[test]
fn two_containers_share_a_device() {
    let example = Example::apply("shared-by-containers");
    let [first, second] = ["first", "second"].map(|name| example.devices("two-containers", name));
    assert_eq!(first, second);
}

#[test]
fn a_claim_that_two_pods_share_stays_prepared_until_both_have_ended() {
    let example = Example::apply("shared-by-pods");
    let [a, b] = ["teammate-a", "teammate-b"].map(|pod| example.devices(pod, "main"));
    assert_eq!(a, b);
    let (node, claim) = (&example.node, example.node.claim("team-gpu"));
    let uid = claim["metadata"]["uid"].as_str().unwrap();
    let is_prepared = || node.cdi_files().iter().any(|file| file.contains(uid));
    node.delete_pod("teammate-a");
    node.wait_gone("teammate-a");
    assert!(is_prepared());
    node.delete_pod("teammate-b");
    wait_until("the claim is unprepared", || !is_prepared());
}

#[test]
fn an_init_container_gets_the_main_containers_device() {
    let example = Example::apply("init-container");
    assert_eq!(
        example.devices("warm-up", "init"),
        example.devices("warm-up", "main")
    );
}

#[test]
fn a_selector_matches_published_versions_and_capacities() {
    let example = Example::apply("cel-selector");
    assert_eq!(
        example.devices("roomy-gpu", "main"),
        ["gpu-2".into()].into()
    );
}

#[test]
fn a_container_that_names_a_request_gets_the_alternative_that_was_chosen() {
    let env = Example::apply("prioritized-alternatives").env("best-pair", "main");
    assert_eq!(devices(&env), ["gpu-0".into(), "gpu-1".into()].into());
    assert_eq!(env["SIM_DEVICE_GPU_0_REQUEST"], "pair/small");
}

#[test]
fn a_resource_limit_gets_a_device_through_dra() {
    assert_eq!(
        Example::apply("extended-resource")
            .devices("by-limit", "main")
            .len(),
        1
    );
}

#[test]
fn admin_access_reaches_a_device_that_another_claim_holds() {
    let node = node_with_all_gates();
    let label = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}});
    node.patch(&format!("/api/v1/namespaces/{}", node.namespace()), label);
    let example = Example::apply_on(node, "admin-access");
    let [worker, monitor] = ["worker", "monitor"].map(|pod| example.env(pod, "main"));
    assert_eq!(devices(&worker), devices(&monitor));
    assert_eq!(monitor["SIM_DEVICE_GPU_0_ADMIN_ACCESS"], "true");
    assert_eq!(worker.get("SIM_DEVICE_GPU_0_ADMIN_ACCESS"), None);
}

#[test]
fn a_device_and_its_partitions_are_never_in_use_together() {
    let example = Example::apply("partitions");
    let mut pods = [("two-quarters", 2), ("whole-gpu", 1)];
    let first = wait_for("one of the pods runs", || {
        pods.iter()
            .position(|(pod, _)| example.node.phase(pod) == "Running")
    });
    pods.swap(0, first);
    let [(first, first_count), (second, second_count)] = pods;
    assert_eq!(example.devices(first, "main").len(), first_count);
    example.wait_unschedulable(second);
    example.node.delete_pod(first);
    assert_eq!(example.devices(second, "main").len(), second_count);
}

#[test]
fn claims_that_share_a_device_each_get_their_share() {
    let example = Example::apply("shared-capacity");
    let [a, b] = ["share-a", "share-b"].map(|pod| example.env(pod, "main"));
    assert_ne!(
        a["SIM_DEVICE_GPU_0_SHARE_ID"],
        b["SIM_DEVICE_GPU_0_SHARE_ID"]
    );
    assert_eq!(a["SIM_DEVICE_GPU_0_CONSUMED_MEMORY"], "30Gi");
}

#[test]
fn claims_can_share_a_partition() {
    let example = Example::apply("shared-partitions");
    let [a, b] = ["half-a", "half-b"].map(|pod| example.env(pod, "main"));
    let share = "SIM_DEVICE_GPU_0_PART_0_SHARE_ID";
    assert_ne!(a[share], b[share]);
    assert_eq!(b["SIM_DEVICE_GPU_0_PART_0_CONSUMED_MEMORY"], "10Gi");
}

#[test]
fn each_share_of_a_network_card_gets_its_bandwidth_and_its_status() {
    let example = Example::apply("network-bandwidth");
    for (name, bandwidth) in [("fast-link", "40G"), ("default-link", "1G")] {
        let env = example.env(name, "main");
        assert_eq!(env["SIM_DEVICE_NIC_0_CONSUMED_BANDWIDTH"], bandwidth);
        let entry = wait_for("the claim has a device status", || {
            example.node.claim(name)["status"]["devices"]
                .get(0)
                .cloned()
        });
        assert_eq!(entry["shareID"], env["SIM_DEVICE_NIC_0_SHARE_ID"]);
        assert_eq!(entry["networkData"]["interfaceName"], "net0");
    }
}

#[test]
fn a_pod_is_bound_once_set_condition_says_that_its_device_is_attached() {
    let example = Example::apply("binding-conditions");
    let node = &example.node;
    wait_until("the claim is allocated", || {
        node.claim("fabric-gpu")["status"]["allocation"].is_object()
    });
    assert!(node.pod("fabric-gpu").unwrap()["spec"]["nodeName"].is_null());
    let mut command = node.wasdra();
    command.args([
        "set-condition",
        "-n",
        node.namespace(),
        "fabric-gpu",
        "Attached",
    ]);
    let output = command.output().unwrap();
    assert!(
        output.stdout.ends_with(b"/gpu-0: Attached=True\n"),
        "{output:?}"
    );
    assert_eq!(example.devices("fabric-gpu", "main").len(), 1);
}

#[test]
fn a_tainted_device_goes_only_to_a_claim_that_tolerates_it() {
    let example = Example::apply("taint-no-schedule");
    assert_eq!(example.devices("tolerant", "main").len(), 1);
    example.wait_unschedulable("picky");
}

#[test]
fn a_no_execute_taint_evicts_only_the_pod_that_holds_the_device() {
    let Example { host, node } = &Example::apply("taint-no-execute");
    node.wait_running("evicted");
    node.wait_running("spared");
    let taint = "example.com/maintenance:NoExecute";
    host.cli([
        "fault", "add", "device", "--device", "gpu-0", "--taint", taint,
    ]);
    node.wait_gone("evicted");
    assert_eq!(node.phase("spared"), "Running");
    assert!(node.pod("spared").unwrap()["metadata"]["deletionTimestamp"].is_null());
}
