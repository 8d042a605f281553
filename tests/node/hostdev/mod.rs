//! Real device nodes in real pods, node labels and topology.

mod devices;
mod features;
#[allow(dead_code, reason = "the offline tests use the rest")]
#[path = "../../offline/hostdev/hardware.rs"]
mod hardware;
mod restarts;

use serde_json::{Value, json};
use wasdra_harness::node::HostBuilder;
use wasdra_harness::{Node, Pod};

fn hostdev(node: &Node, driver: &str, api: &str, settings: &str) -> HostBuilder {
    let host = node.host(["--module", "builtin:hostdev", "--driver-name", driver]);
    host.args(["--api", api, "--settings-json", settings])
}

/// Offers each of `/dev/fuse` and `/dev/net/tun` to two users.
fn fuse_and_tun() -> String {
    let kind =
        |name, path| json!({"name": name, "groups": [{"count": 2, "paths": [{"path": path}]}]});
    json!({"devices": [kind("fuse", "/dev/fuse"), kind("tun", "/dev/net/tun")]}).to_string()
}

fn pod_of_user(name: &str, uid: u32) -> Pod {
    Pod::new(name).spec(
        "securityContext",
        json!({"runAsUser": uid, "runAsGroup": uid}),
    )
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
