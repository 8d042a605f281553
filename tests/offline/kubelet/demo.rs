//! `wasdra demo`, and the rehearsal that it runs on.

use std::fs;

use wasdra::internal::config::{Config, DriverEntry};
use wasdra::internal::model::DeviceId;
use wasdra::internal::rehearsal::{self, NODE_NAME, Rehearsal};
use wasdra_harness::folders::repository;
use wasdra_harness::manual::blocks_of;

use crate::support::host::{SIM, block_on, succeed, wasdra};

#[test]
fn the_demo_tells_the_whole_story_on_one_screen_even_with_a_long_tmpdir() {
    let folder = tempfile::tempdir().unwrap();
    let long = folder.path().join("t".repeat(150));
    fs::create_dir(&long).unwrap();

    let mut demo = wasdra();
    demo.arg("demo")
        .env_clear()
        .env("TMPDIR", &long)
        .current_dir(&long);
    let screen = succeed(&mut demo);

    let mut rest = screen.as_str();
    for words in [
        "sim.wasdra.local as a DRAPlugin on plugins_registry/sim.wasdra.local@reg.sock",
        "gpu-1  model=A100  memory=80Gi",
        "claim default/training has gpu-0",
        "SIM_DEVICE_GPU_0=gpu-0",
        "user_mode=fast",
        "claim default/inference fails: the GPU fell off the bus",
        "claim default/inference has gpu-1",
        "CDI files left: 0",
    ] {
        rest = rest
            .split_once(words)
            .unwrap_or_else(|| panic!("no {words:?} in its place:\n{screen}"))
            .1;
    }
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let blocks = blocks_of(&readme);
    let (_, excerpt) = blocks.iter().find(|(info, _)| info == "text").unwrap();
    for line in excerpt.lines() {
        let (without_time, _) = line.split_once(", after").unwrap_or((line, ""));
        assert!(screen.contains(without_time), "the README shows {line:?}");
    }
    assert!(screen.lines().count() <= 36, "{screen}");
    assert!(screen.lines().all(|line| line.len() <= 80), "{screen}");
    assert_eq!(fs::read_dir(long).unwrap().count(), 0);
}

#[test]
fn a_rehearsal_keeps_its_claims_through_a_restart_and_a_reboot_and_leaves_nothing() {
    block_on(async {
        let config = Config {
            drivers: vec![DriverEntry::new("builtin:sim".parse().unwrap())],
            policy: None,
        };
        let mut node = Rehearsal::start(config, |_| {}).await.unwrap();
        let device = DeviceId {
            pool: NODE_NAME.into(),
            name: "gpu-0".into(),
        };
        let claim = node.claims().insert(rehearsal::claim("a", &[device]));
        let answer = node.kubelet().prepare(SIM, &claim).await.unwrap();
        let files = node.cdi_files().unwrap();
        let boot_id = node.agent().options().boot_id.clone();

        node.restart().await.unwrap();
        assert_eq!(node.agent().options().boot_id, boot_id);
        assert_eq!(node.kubelet().prepare(SIM, &claim).await.unwrap(), answer);

        node.reboot().await.unwrap();
        assert_ne!(node.agent().options().boot_id, boot_id);
        assert_eq!(node.kubelet().prepare(SIM, &claim).await.unwrap(), answer);
        assert_eq!(node.cdi_files().unwrap(), files);

        let folder = node.folder().to_owned();
        node.stop().await;
        drop(node);
        assert!(!folder.exists());
    });
}
