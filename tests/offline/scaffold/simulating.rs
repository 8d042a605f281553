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
    // The block that begins with `drivers` holds values for the chart.
    let (values, blocks): (Vec<_>, Vec<_>) =
        (blocks.into_iter()).partition(|block| block.starts_with("drivers:"));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values[0]).unwrap();
    let mut check = crate::support::host::wasdra();
    check
        .args(["check", "--max-call-time=2m", "--config"])
        .arg(file.path());
    assert!(check.read().unwrap().contains("finds 8 devices"));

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

#[test]
fn what_a_failed_export_leaves_is_not_taken_for_the_defaults() {
    for (text, words) in [
        ("null\n", "is empty"),
        ("---\n", "is empty"),
        ("[]\n", "a mapping"),
    ] {
        let error = inspect(text).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn too_many_replicas_are_refused_and_status_still_answers() {
    let node = crate::support::host::Node::start();
    let settings = r#"{"count": 100, "replicas": 4000000000}"#;
    let flags = [
        "--module",
        "builtin:sim",
        "--api",
        "device-plugin",
        "--settings-json",
        settings,
    ];
    let mut host = node.spawn(&flags);
    host.wait_serving();
    crate::support::host::wait_until("the refusal", || {
        host.cli(&["status"]).contains("more than 32768")
    });
}
