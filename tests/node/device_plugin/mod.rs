//! The device plugin API on a real kubelet.

use serde_json::Value;
use wasdra::internal::adapters::PodResources;
use wasdra_harness::{Component, Host, Node, Pod, wait_until};

const ROUTES: [(&str, &[&str]); 2] = [
    ("direct.test", &[]),
    ("watched.test", &["--device-plugin-watcher"]),
];

/// Offers two of `<driver>/gpu`. The host is given no way to reach the API server.
fn start_host(node: &Node, (driver, flags): (&str, &[&str])) -> Host {
    let host = node
        .host([
            "--module",
            "builtin:sim",
            "--api",
            "device-plugin",
            "--allow-faults",
        ])
        .args([
            "--driver-name",
            driver,
            "--settings-json",
            r#"{"count": 2}"#,
        ])
        .args(flags)
        .env("KUBECONFIG", "/nonexistent")
        .start();
    wait_allocatable(node, driver, 2);
    host
}

#[track_caller]
fn wait_allocatable(node: &Node, driver: &str, count: u32) {
    wait_until(&format!("the Node offers {count} of {driver}/gpu"), || {
        node.object()["status"]["allocatable"][format!("{driver}/gpu")].as_str()
            == Some(&count.to_string())
    });
}

/// The IDs of a pod's devices, straight from the pod-resources socket, if it lists the pod.
fn listed_devices(node: &Node, pod: &str) -> Option<Vec<String>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let pods = runtime.block_on(PodResources::new(&node.path("/var/lib/kubelet")).list());
    let containers = pods
        .unwrap()
        .into_iter()
        .find(|listed| listed.name == pod)?
        .containers;
    let devices = containers
        .into_iter()
        .flat_map(|container| container.resources.devices);
    Some(devices.flat_map(|devices| devices.ids).collect())
}

fn lists_opened(host: &Host) -> u64 {
    let counts = host.json(["calls", "--point", "list-and-watch", "--counts"])["counts"].take();
    counts[0]["ok"].as_u64().unwrap()
}

#[test]
fn without_cdi_or_api_access_a_pod_waits_for_a_held_allocate_and_then_gets_its_device() {
    let node = Node::options().without_cdi().start();
    let host = start_host(&node, ROUTES[0]);

    host.cli(["fault", "add", "allocate", "--hold"]);
    node.create(Pod::new("held").limit("direct.test/gpu", 1));
    host.cli([
        "calls",
        "--point",
        "allocate",
        "--outcome",
        "held",
        "--wait",
    ]);
    assert_eq!(listed_devices(&node, "held"), Some(vec![]));
    assert_eq!(node.phase("held"), "Pending");

    host.cli(["fault", "clear"]);
    node.wait_running("held");
    assert_eq!(node.env("held")["SIM_DEVICE_GPU_0"], "gpu-0");
    assert_eq!(listed_devices(&node, "held").unwrap(), ["gpu-0"]);
    assert!(node.cdi_files().is_empty());
    for point in [
        "get-options",
        "list-and-watch",
        "preferred-allocation",
        "pre-start",
    ] {
        host.cli(["calls", "--point", point, "--outcome", "ok", "--wait"]);
    }
}

#[test]
fn a_container_does_not_restart_while_its_device_is_gone() {
    let node = Node::shared();
    let driver = node.unique("gone");
    let host = start_host(&node, (&driver, &[]));
    let pod = Pod::new("restarting").limit(&format!("{driver}/gpu"), 1);
    // The last sleep lets the exec that makes the file end before the container does.
    let script = "while [ ! -e /dev/shm/end ]; do sleep 1; done; rm /dev/shm/end; sleep 3";
    node.create(pod.script(script).spec("restartPolicy", "Always"));
    node.wait_running("restarting");

    host.cli(["fault", "add", "device", "--vanish", "--device", "gpu-0"]);
    wait_allocatable(&node, &driver, 1);
    node.exec("restarting", "touch /dev/shm/end");

    wait_until("the kubelet tells why the container stays down", || {
        let events = node.events("restarting");
        events
            .iter()
            .any(|event| event.contains("\"gpu-0\"") && event.contains("is gone"))
    });
    host.cli(["fault", "clear"]);
    wait_until("the container runs again", || {
        let pod = node.pod("restarting").unwrap_or_default();
        let status = &pod["status"]["containerStatuses"][0];
        status["restartCount"] == 1 && status["state"]["running"] != Value::Null
    });
}

#[test]
fn by_either_route_it_registers_again_after_each_of_twenty_kubelet_restarts() {
    let node = Node::start();
    let hosts = ROUTES.map(|route| start_host(&node, route));
    let pod = |name| {
        Pod::new(name)
            .limit("direct.test/gpu", 1)
            .limit("watched.test/gpu", 1)
    };
    node.create(pod("before"));
    node.wait_running("before");

    for restart in 1..=20 {
        node.stop_component(Component::Kubelet);
        let opened = hosts.each_ref().map(lists_opened);
        node.start_component(Component::Kubelet);
        for (host, opened) in hosts.iter().zip(opened) {
            wait_until(&format!("it registers after restart {restart}"), || {
                lists_opened(host) > opened
            });
        }
    }

    node.create(pod("after"));
    node.wait_running("after");
    assert_eq!(listed_devices(&node, "after").unwrap(), ["gpu-1", "gpu-1"]);
    assert_eq!(node.env("before")["SIM_DEVICE_GPU_0"], "gpu-0");
}

#[test]
fn it_finds_device_plugins_where_a_kubelet_with_another_root_has_it() {
    const ROOT: &str = "/var/lib/elsewhere";
    let options = Node::options().arg(Component::Kubelet, &format!("--root-dir={ROOT}"));
    let node = options.start();
    let routes: [(&str, &[&str]); 3] = [
        ("found.test", &[]),
        (
            "told.test",
            &["--device-plugin-dir", "/var/lib/kubelet/device-plugins"],
        ),
        ROUTES[1],
    ];
    let hosts = routes.map(|(driver, flags)| {
        start_host(&node, (driver, &[flags, &["--kubelet-dir", ROOT]].concat()))
    });
    assert!(node.list(format!("{ROOT}/device-plugins")).is_empty());

    node.stop_component(Component::Kubelet);
    let opened = hosts.each_ref().map(lists_opened);
    node.start_component(Component::Kubelet);
    for (host, opened) in hosts.iter().zip(opened) {
        wait_until("it registers after the restart", || {
            lists_opened(host) > opened
        });
    }
    let with_device = |pod: Pod, (driver, _): &(&str, _)| pod.limit(&format!("{driver}/gpu"), 1);
    node.create(routes.iter().fold(Pod::new("user"), with_device));
    node.wait_running("user");
    for host in &hosts {
        assert!(host.cli(["status"]).contains("user/main"));
    }
}
