//! Builds the driver on the README's first screen.

use std::fs;

use serde_json::json;
use wasdra_harness::folders::repository;
use wasdra_harness::manual::{blocks_of, commands, file_of};

#[test]
fn the_readmes_driver_is_short_and_passes_check_on_a_node_with_a_port() {
    let mut blocks = blocks_of(&fs::read_to_string(repository().join("README.md")).unwrap());
    blocks.retain(|(info, _)| file_of(info) == Some("src/lib.rs"));
    assert!(blocks[0].1.lines().count() <= 25);

    let folder = tempfile::tempdir().unwrap();
    let node = folder.path().join("node");
    fs::create_dir_all(node.join("dev")).unwrap();
    fs::write(node.join("dev/ttyUSB0"), "").unwrap();
    let nodes = json!({"/dev/ttyUSB0": {"kind": "char", "major": 188, "minor": 0}});
    fs::write(node.join(".wasdra-devices.json"), nodes.to_string()).unwrap();

    let build_and_check = "cargo build --release --target wasm32-unknown-unknown
        wasdra check target/wasm32-unknown-unknown/release/serial.wasm --host-root ../node";
    let steps = [
        vec!["wasdra new serial && cd serial".to_owned()],
        commands(blocks),
        vec![build_and_check.to_owned()],
    ];
    let printed = super::shell(folder.path(), &steps.concat());
    assert!(printed.contains("valid CDI for 1 device"), "{printed}");
    assert!(!printed.contains("\nwarn "), "{printed}");
}
