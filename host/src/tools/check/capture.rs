//! Saves the part of a node that a driver looks at.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::dry_run::dry_run;
use super::progress::{Progress, Update};
use super::{Subject, direct};
use crate::guest::{Sandbox, SandboxOptions};
use crate::model::text::one_line;
use crate::tools::rehearsal::NODE_NAME;

const BOOT_ID: &str = "capture";

/// What a capture holds.
pub struct Captured {
    pub devices: usize,
    /// Whether the driver finds in the capture just what it found on the node.
    pub is_faithful: bool,
}

/// Copies into `folder` what the driver reads in `setup`, in `discover`, and in the life of a claim
/// of each device.
pub async fn capture(
    subject: &Subject,
    folder: &Path,
    claim_config: Option<&Value>,
    show_progress: fn(Update),
) -> Result<Captured> {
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
    direct::discover(&version).await?;

    // The guest changes a copy of the capture, so the capture keeps the node's own values.
    let scratch = tempfile::tempdir()?;
    let changing = subject.in_sandbox(copying.sandbox.with_copied_files(scratch.path())?);
    let progress = Arc::new(Progress::new(show_progress));
    let run = dry_run(
        &changing,
        &loaded,
        claim_config,
        usize::MAX,
        progress.clone(),
    );
    let run = progress.during("what it reads", run).await?;
    if let Some(failure) = &run.failure {
        show_progress(Update::Note(one_line(&format!(
            "warning: the capture lacks what the driver would have read after this failure: {failure:#}"
        ))));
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
        devices: run.devices,
        is_faithful: replayed
            .is_ok_and(|found| found.pools == on_node.pools && found.labels == on_node.labels),
    })
}
