//! The config file's keys.

use std::fs;

use serde_json::json;
use wasdra::internal::model::Digest;

use super::{items, releases};
use crate::support::host::{NODE_NAME, Node, wait_until};

/// The guest asks for a grant of every kind, so the host refuses it if it overlooks any of them.
#[test]
fn a_config_with_every_key_is_served() {
    for release in releases() {
        let node = Node::start();
        let mut config = release.text("config.yaml");
        for name in ["misbehave", "rules"] {
            let module = fs::read(release.guest(name)).unwrap();
            let digest = Digest::of(&module);
            config = config.replace(&format!("SHA256_OF_{name}"), digest.as_str());
            node.write(&format!("{name}.wasm"), module);
        }
        node.write("config.yaml", config);
        // This twin of `--node-name` is the only one that `-h` does not show as such.
        let mut command = node.command(&["--config", "config.yaml"]);
        command.env_remove("NODE_NAME");
        command.env("WASDRA_NODE_NAME", NODE_NAME);
        let host = node.spawn_command(command);

        node.wait_registered("plugin.example.com/fpga");
        wait_until("the devices that the settings name", || {
            node.api.device_names("all.example.com") == ["named-in-settings"]
        });
        let claim = node.claim("c", "all.example.com", &["named-in-settings"]);
        let refusal = node.prepare("all.example.com", &claim).unwrap_err();
        assert!(
            format!("{refusal:#}").contains("the policy ran"),
            "{refusal:#}"
        );
        let status = host.json(&["status"]);
        assert_eq!(items(&status["drivers"]).len(), 2);
        assert_eq!(status["problems"], json!([]));
    }
}
