//! Tries a guest without a cluster: the conformance checks, and captures of a node.

mod admin_access;
mod baseline;
mod capture;
mod claims;
mod config;
mod device_plugin;
mod direct;
mod driver;
mod dry_run;
mod host;
mod junit;
mod policy;
mod progress;
mod put_back;
mod report;
mod runtime_edits;
mod setup;
mod subject;
mod sysfs;
mod trace;
mod undo;
mod validate;

use anyhow::{Result, ensure};
use serde_json::Value;

pub use capture::capture;
pub use config::{ConfigSubject, check_config};
pub use junit::junit;
pub use progress::Update;
pub use report::{Finding, Outcome, Report};
pub use subject::{DescribedGuest, Subject};

use crate::guest::World;
use report::Check;

/// How `check` treats a driver.
#[derive(Debug, Clone)]
pub struct CheckOptions {
    /// Opaque parameters to put into each claim, for a driver that needs some.
    pub claim_config: Option<Value>,
    /// Prepare at most this many devices.
    pub max_devices: u32,
    /// Let the guest change the host root itself, not a copy of it.
    pub write_to_node: bool,
    /// Count a warning as a failure.
    pub strict: bool,
    /// The checks whose warnings stay warnings under `strict`.
    pub accepted: Vec<String>,
    pub show_progress: fn(Update),
}

/// The names of the checks that can warn.
pub const WARNINGS: [&str; 5] = [
    config::OVERRIDES.name,
    undo::RESTORE.name,
    admin_access::ADMIN_ACCESS.name,
    driver::UNUSED_GRANTS.name,
    driver::PUT_BACK.name,
];

const LOAD: Check = Check {
    name: "load",
    advice: "The guest must accept its settings (--settings), and be built against a WIT that this wasdra release runs.",
};

/// Runs every check that applies to the guest. An error means that they could not be run.
pub async fn check(subject: &Subject, options: &CheckOptions) -> Result<Report> {
    ensure!(
        !options.write_to_node || subject.module.bundled || subject.entry.grants.is_some(),
        "--write-to-node needs --grants, so that you choose what {} may change",
        subject.module.origin
    );
    let mut report = Report::new(&subject.module.origin, options);
    let summary = |loaded: &DescribedGuest| {
        let name = subject.chosen_name(loaded).map(|name| format!(" {name}"));
        format!(
            "{} {}, a {}{}",
            loaded.description.name,
            loaded.description.version,
            loaded.compiled.world(),
            name.unwrap_or_default()
        )
    };
    if let Some(loaded) = report.run_and_keep(&LOAD, subject.load(), summary).await {
        validate::check(subject, &loaded, options.claim_config.as_ref(), &mut report).await;
        match loaded.compiled.world() {
            World::Driver => driver::check(subject, &loaded, options, &mut report).await?,
            World::Policy => policy::check(subject, &loaded, &mut report).await?,
        }
    }
    Ok(report)
}

/// A number with its noun, as in `1 device` or `2 devices`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
