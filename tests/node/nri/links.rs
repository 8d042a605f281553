//! `builtin:net`, with one end of a veth pair. The other end stays on the node, as its network.

use serde_json::{Value, json};
use wasdra_harness::command::CommandExt;
use wasdra_harness::packages::{debian_with_dependencies, with_own_libraries};
use wasdra_harness::{Claim, Component, Node, Pod, wait_until};

use super::wait_for_event;

pub const NET: &str = "net.wasdra.local";

pub fn settings() -> Value {
    json!({"links": ["lent*"], "addresses": ["192.0.2.0/24", "2001:db8::/32"]})
}

#[track_caller]
fn ip(node: &Node, line: &str) -> String {
    let prefix = debian_with_dependencies("iproute2", &["iproute2"]).unwrap();
    let [loader, arguments @ ..] = with_own_libraries(&prefix, "usr/bin/ip");
    node.command(loader)
        .args(arguments)
        .args(line.split(' '))
        .read()
        .unwrap()
}

/// The link `lent0`, with settings of its own that must come back.
pub struct Wire {
    node: Node,
    as_it_was: String,
}

impl Wire {
    pub fn new(node: &Node) -> Self {
        for line in [
            "link add wire type veth peer name lent0",
            "link set lent0 mtu 1400 up",
            "link set wire up",
            "address add 192.0.2.1/24 dev wire",
            "address add 198.51.100.7/24 dev lent0",
            "route add 203.0.113.0/24 via 198.51.100.1 dev lent0 metric 7",
            "route append 203.0.113.0/24 via 198.51.100.2 dev lent0 metric 7 mtu 1200",
            "route add 172.31.0.0/24 via inet6 fe80::1 dev lent0",
            "address add 198.51.100.8/24 dev lent0 label lent0:a",
            "address add fe80::99/64 dev lent0 nodad",
        ] {
            ip(node, line);
        }
        let mut wire = Self {
            node: node.clone(),
            as_it_was: String::new(),
        };
        wire.as_it_was = wire.state().unwrap();
        assert!(
            wire.as_it_was.contains("203.0.113.0/24") && wire.as_it_was.contains("198.51.100.7")
        );
        wire
    }

    fn state(&self) -> Option<String> {
        let script = "cd /sys/class/net/lent0 && cat address mtu flags ifalias";
        let mut state = self.node.command("sh").args(["-c", script]).read().ok()?;
        let listed = ["address show", "route show"].map(|what| ip(&self.node, what));
        let mut own: Vec<_> = (listed.iter().flat_map(|text| text.lines()))
            .filter(|line| {
                line.contains("fe80::99") || line.contains(" lent0") && !line.contains('@')
            })
            .collect();
        own.sort_unstable();
        state.extend(own);
        Some(state)
    }

    /// Runs a pod that has the link, and checks all its settings.
    #[track_caller]
    pub fn lend_to(&self, pod: &str) {
        self.create_user(pod, parameters());
        self.node.wait_running(pod);
        self.assert_in(pod);
    }

    fn create_user(&self, pod: &str, parameters: Value) {
        self.node.wait_devices(NET, 1);
        self.node
            .create_claim(Claim::new(pod).request("link", NET).config(NET, parameters));
        self.node
            .create(Pod::new(pod).claim(pod).spec("restartPolicy", "Always"));
    }

    #[track_caller]
    pub fn assert_in(&self, pod: &str) {
        let seen = self.node.exec(
            pod,
            "ip address show dev net1 && ip route && ping -c 1 -W 20 192.0.2.1",
        );
        for part in [
            "mtu 1300",
            "02:00:00:00:00:05",
            "192.0.2.5/24",
            "2001:db8::5/64",
            "172.16.0.0/12 via 192.0.2.1 dev net1",
            "1 packets received",
        ] {
            assert!(seen.contains(part), "{part} is not in {seen}");
        }
        assert_eq!(self.state(), None);
    }

    #[track_caller]
    pub fn wait_back(&self) {
        wait_until("the link is back as it was", || {
            self.state().as_ref() == Some(&self.as_it_was)
        });
    }
}

fn parameters() -> Value {
    json!({
        "interfaceName": "net1",
        "mtu": 1300,
        "hardwareAddress": "02:00:00:00:00:05",
        "addresses": ["192.0.2.5/24", "2001:db8::5/64"],
        "routes": [{"destination": "172.16.0.0/12", "gateway": "192.0.2.1"}],
    })
}

pub fn assert_reported(node: &Node, claim: &str) {
    let expected = json!({"interfaceName": "net1", "hardwareAddress": "02:00:00:00:00:05", "ips": parameters()["addresses"]});
    wait_until("the claim reports its link", || {
        node.claim(claim)["status"]["devices"][0]["networkData"] == expected
    });
}

/// Kills the pod's `sandbox` or its `container`, and waits until the kubelet has made a new one.
pub fn kill_and_wait_restart(node: &Node, pod: &str, kind: &str) {
    let filter = format!(
        r#"labels."io.kubernetes.pod.name"=={pod},labels."io.cri-containerd.kind"=={kind}"#
    );
    let id = node.ctr(["containers", "list", "--quiet", &filter]);
    node.ctr(["tasks", "kill", "--signal", "KILL", id.trim()]);
    wait_until("the pod runs again", || {
        let container = &node.pod(pod).unwrap()["status"]["containerStatuses"][0];
        container["restartCount"] == 1 && container["ready"] == true
    });
}

#[test]
fn a_link_comes_back_however_its_pod_ends() {
    let node = Node::options().nri().start();
    let wire = Wire::new(&node);
    node.create_device_class(NET);
    let mut host = node
        .host([
            "--module",
            "builtin:net",
            "--settings-json",
            &settings().to_string(),
        ])
        .start();

    wire.lend_to("forced");
    assert_reported(&node, "forced");
    node.force_delete_pod("forced");
    wire.wait_back();

    // The kernel would destroy the veth with the pod's namespace, while no host is there to save it.
    wire.lend_to("orphaned");
    host.kill();
    node.force_delete_pod("orphaned");
    wait_until("the pod's namespace is removed", || {
        node.list("/var/run/netns").is_empty()
    });
    host.restart();
    wire.wait_back();

    // This sandbox is made anew while the host is away, and the runtime forgets its plugins too.
    wire.lend_to("again");
    host.kill();
    kill_and_wait_restart(&node, "again", "sandbox");
    node.restart_component(Component::Containerd);
    host.restart();
    wait_until("the new sandbox has the link", || {
        host.log().matches("moved into the pod").count() == 4
    });
    wire.assert_in("again");
    node.delete_pod("again");
    wire.wait_back();

    let clash = json!({"addresses": ["192.0.2.5/24"], "routes": [{"destination": "0.0.0.0/0", "gateway": "192.0.2.1"}]});
    wire.create_user("clashing", clash);
    wait_for_event(
        &node,
        "clashing",
        "the pod has a route to 0.0.0.0/0 already",
    );
    node.delete_pod("clashing");
    node.wait_gone("clashing");
    wire.wait_back();
}

#[test]
fn the_link_of_the_default_route_never_moves_and_nri_that_is_off_is_named() {
    let node = Node::start();
    let wire = Wire::new(&node);
    node.create_device_class(NET);
    let host = node
        .host([
            "--module",
            "builtin:net",
            "--settings-json",
            &settings().to_string(),
        ])
        .start();
    wire.create_user("stuck", parameters());
    wait_for_event(
        &node,
        "stuck",
        "cannot reach the container runtime's NRI at /var/run/nri/nri.sock",
    );

    // Without the compatibility mode, the kernel does not name the link of such a route.
    let no_compatibility = "echo 0 > /proc/sys/net/ipv4/nexthop_compat_mode";
    node.command("sh")
        .args(["-c", no_compatibility])
        .read()
        .unwrap();
    for line in [
        "link add lent1 up type veth peer name far1",
        "link add lent2 up type veth peer name far2",
        "link add lent3 type bridge",
        "link add lent4 type veth peer name far4",
        "link add upper link lent4 type macvlan",
        "link set far1 up",
        "link set far2 up",
        "nexthop add id 1 dev lent1",
        "nexthop add id 2 group 1",
        "route add default nhid 2 table 8",
        "nexthop add id 3 dev lent2",
        "route add 172.30.0.0/24 nhid 3",
        "route add default via 198.51.100.1 dev lent0 table 9",
    ] {
        ip(&node, line);
    }
    wait_until("the link is no longer offered", || {
        node.devices(NET).is_empty()
    });
    let status = host.cli(["status"]);
    for note in [
        "lent0 is left out: it carries the node's default route",
        "lent1 is left out: it carries the node's default route",
        "lent2 is left out: its route to 172.30.0.0/24 has several paths or a nexthop",
        "lent3 is left out: it is a bridge",
        "lent4 is left out: it carries upper",
    ] {
        assert!(status.contains(note), "{note} is not in {status}");
    }
}
