//! Saves the part of a node that a driver looks at.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::{Subject, direct};
use crate::guest::{NoLedger, Sandbox, SandboxOptions};
use crate::tools::rehearsal::NODE_NAME;

const BOOT_ID: &str = "capture";

/// What a capture holds.
pub struct Captured {
    pub devices: usize,
    /// Whether the driver finds in the capture just what it found on the node.
    pub is_faithful: bool,
}

/// Copies into `folder` what the driver reads in `discover`, and in `prepare` up to its first change.
pub async fn capture(subject: &Subject, folder: &Path) -> Result<Captured> {
    let loaded = subject.load().await?;
    let version = subject.driver(&loaded, NODE_NAME.parse()?, BOOT_ID).await?;
    let on_node = direct::discover(&version).await?;

    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    ensure!(
        fs::read_dir(folder)?.next().is_none(),
        "{} is not empty; name a new folder",
        folder.display()
    );
    let copying = subject.in_sandbox(subject.sandbox.capturing(folder)?);
    let version = copying.driver(&loaded, NODE_NAME.parse()?, BOOT_ID).await?;
    // Its changes are refused, so this only copies what it reads first.
    let turn = version.runner.turn().await?;
    version.calls.setup(turn, Arc::new(NoLedger)).await.ok();
    let devices = direct::offered(&direct::discover(&version).await?);
    for device in devices.chunks(1) {
        let (turn, claim) = (
            version.runner.turn().await?,
            direct::claim("capture", device, None),
        );
        // Its changes are refused, so it may well fail.
        version
            .calls
            .prepare(turn, Arc::new(NoLedger), Arc::new(claim), None)
            .await
            .ok();
    }
    copying
        .sandbox
        .finish_capture()
        .with_context(|| format!("cannot write to {}", folder.display()))?;

    let options = SandboxOptions {
        host_root: folder.into(),
        ..subject.options.clone()
    };
    let replay = subject.in_sandbox(Sandbox::new(options)?);
    let replayed =
        direct::discover(&replay.driver(&loaded, NODE_NAME.parse()?, BOOT_ID).await?).await;
    Ok(Captured {
        devices: on_node.devices().count(),
        is_faithful: replayed
            .is_ok_and(|found| found.pools == on_node.pools && found.labels == on_node.labels),
    })
}
