//! Runs the built simulator on the settings in `docs/simulating.md`.

use std::fs;
use std::process::Command;

use wasdra_harness::command::CommandExt;
use wasdra_harness::folders::{self, repository};

/// What `wasdra inspect` prints for the simulator with these settings.
fn inspect(settings: &str) -> anyhow::Result<String> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("sim.yaml"), settings)?;
    Command::new(super::BINARY)
        .args(["inspect", "builtin:sim", "--settings", "sim.yaml"])
        .args(["-o", "json"])
        .current_dir(folder.path())
        .env("WASDRA_CACHE_DIR", folders::compiled_guests())
        .read()
}

#[test]
fn the_documented_settings_give_valid_devices() {
    let page = fs::read_to_string(repository().join("docs/simulating.md")).unwrap();
    let blocks = page.split("```yaml\n").skip(1);
    let blocks: Vec<_> = blocks.filter_map(|rest| rest.split("```").next()).collect();
    let last_devices = ["nic-1", "nic-0", "gpu-1-large-1", "fpga-3"];
    assert_eq!(blocks.len(), last_devices.len());

    for (settings, device) in blocks.iter().zip(last_devices) {
        let printed = inspect(settings).unwrap();
        assert!(printed.contains(&format!("\"{device}\"")), "{printed}");
    }
}

#[test]
fn a_misspelt_setting_is_refused_with_its_line_and_the_right_key() {
    let settings = "devices:\n  - count: 1\n  - count: 2\n    capacty: {memory: 1Gi}\n";
    let error = inspect(settings).unwrap_err().to_string();
    assert!(error.contains("sim.yaml:4"), "{error}");
    assert!(error.contains("`capacity`"), "{error}");
}
