//! The checks of a driver, other than those of one kubelet API.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};

use super::baseline::{Difference, listed};
use super::direct::{self, DirectClaim, OfferedDevice};
use super::dry_run::dry_run;
use super::host::TestHost;
use super::progress::Progress;
use super::report::{Check, Report, Verdict};
use super::trace::{Remains, Trace};
use super::{CheckOptions, DescribedGuest, Subject, claims, counted, device_plugin};
use crate::devices::LoadedGuest;
use crate::guest::FileState;
use crate::model::{Api, ClaimRef, Inventory, check_inventory};
use crate::tools::rehearsal::NODE_NAME;

const GRANTS: Check = Check {
    name: "grants",
    advice: "Add what is missing to the --grants file, or have the guest ask for less.",
};
const DISCOVER: Check = Check {
    name: "discover",
    advice: "Make discover succeed on this node. Where the hardware is absent, return no devices and a note.",
};
const API_LIMITS: Check = Check {
    name: "api-limits",
    advice: "Change what discover returns: the API server would refuse it.",
};
const STABLE: Check = Check {
    name: "stable",
    advice: "Derive names and attributes from the hardware alone, and sort what has no order of its own.",
};
pub const UNUSED_GRANTS: Check = Check {
    name: "unused-grants",
    advice: "Stop asking for these, unless other hardware needs them.",
};
pub const PUT_BACK: Check = Check {
    name: "put-back",
    advice: "Look at these on the node, and put them back by hand.",
};

/// A driver that has passed discovery, and the devices with which the later checks try it.
pub struct DriverUnderTest<'a> {
    pub version: Arc<LoadedGuest>,
    pub devices: Vec<OfferedDevice>,
    /// How many devices could have been prepared, but for `--max-devices`.
    pub offered: usize,
    pub trace: &'a Arc<Trace>,
    pub progress: Arc<Progress>,
    pub options: &'a CheckOptions,
}

impl DriverUnderTest<'_> {
    /// A new claim of the first device.
    pub fn direct_claim(&self, name: &str) -> Arc<DirectClaim> {
        let config = self.options.claim_config.as_ref();
        DirectClaim::new(
            &self.version,
            direct::claim(name, &self.devices[..1], config),
        )
    }

    /// Says whether a difference is one that the claim's unprepare should have undone. A folder
    /// that all claims share may stay.
    pub fn must_be_undone(&self, claim: &ClaimRef) -> impl Fn(&Difference) -> bool {
        move |Difference { path, was, now, .. }| {
            let is_folder = matches!(now, FileState::Folder { .. })
                && matches!(was, FileState::Absent | FileState::Folder { .. });
            !is_folder
                || path.contains(claim.uid.as_str())
                || path.contains(&claim.name)
                || (self.devices.iter()).any(|(id, _)| Path::new(path).ends_with(&id.name))
        }
    }
}

pub async fn check(
    subject: &Subject,
    loaded: &DescribedGuest,
    options: &CheckOptions,
    report: &mut Report,
) -> Result<()> {
    let grants = &loaded.description.grants;
    let stand_ins = tempfile::tempdir()?;
    let sandbox = match !options.write_to_node && grants.have_effects() {
        true => subject.sandbox.with_stand_ins(stand_ins.path())?,
        false => subject.sandbox.clone(),
    };
    let (files, progress) = (sandbox.inspector(), report.progress.clone());
    let trace = Arc::new(Trace::new(
        grants.clone(),
        files,
        options.write_to_node,
        progress,
    ));
    let observed = &subject.in_sandbox(sandbox.with_observer(trace.clone()));
    let checks = run_checks(subject, observed, loaded, options, &trace, report);
    if !options.write_to_node {
        return checks.await;
    }

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let result = tokio::select! {
        result = checks => result,
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow!("terminated")),
    };
    report.run_or_warn(&PUT_BACK, put_back(&trace)).await;
    // No report is printed after an error, so the error must say what became of the node.
    result.map_err(|error| {
        let detail = report.checks.last().map_or("", |finding| &finding.detail);
        anyhow!("{error:#}; {detail}")
    })
}

async fn put_back(trace: &Arc<Trace>) -> Result<Verdict> {
    let Remains { put_back, left } = trace.close().await?;
    Ok(match (left.is_empty(), put_back) {
        (true, 0) => Verdict::Pass("the node is as it was found".into()),
        (true, _) => Verdict::Pass(format!(
            "the node is as it was found, with {} put back at the end",
            counted(put_back, "path")
        )),
        (false, _) => Verdict::Warn(format!(
            "the node may not be as it was found:{}",
            listed(&left)
        )),
    })
}

/// A path that prepare first looks at after a change, such as a device node that it waits for, could
/// not be compared with its earlier state. A dry run on a copy of its own finds such paths beforehand.
async fn learn_paths(
    plain: &Subject,
    loaded: &DescribedGuest,
    driver: &DriverUnderTest<'_>,
) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let subject = plain.in_sandbox(plain.sandbox.with_stand_ins(folder.path())?);
    let config = driver.options.claim_config.as_ref();
    let run = dry_run(&subject, loaded, config, 1, driver.progress.clone());
    match driver.progress.during("prepare on a copy", run).await {
        Ok(run) => driver.trace.learn_from(&run.trace).await?,
        // Under --write-to-node the guest may need what no copy has, such as its helper.
        Err(error) => tracing::debug!("the dry run failed: {error:#}"),
    }
    Ok(())
}

/// `subject` is `plain` in the sandbox that `trace` observes.
async fn run_checks(
    plain: &Subject,
    subject: &Subject,
    loaded: &DescribedGuest,
    options: &CheckOptions,
    trace: &Arc<Trace>,
    report: &mut Report,
) -> Result<()> {
    let api_checks = match loaded.entry.api {
        Api::Dra => claims::CHECKS,
        Api::DevicePlugin => device_plugin::CHECKS,
    };
    let all = [
        &[&DISCOVER, &API_LIMITS, &STABLE],
        api_checks,
        &[&UNUSED_GRANTS],
    ]
    .concat();

    let Some((version, inventory)) = check_discovery(subject, loaded, report).await else {
        report.skip_after_failure(&all);
        return Ok(());
    };
    let mut devices = direct::offered(&inventory);
    let offered = devices.len();
    devices.truncate(options.max_devices as usize);
    if devices.is_empty() {
        report.skip_rest(api_checks, "no healthy device is offered; use a node that has one, or a folder from `wasdra capture`");
    } else {
        let driver = DriverUnderTest {
            version,
            devices,
            offered,
            trace,
            progress: report.progress.clone(),
            options,
        };
        if loaded.entry.api == Api::Dra && loaded.description.grants.have_effects() {
            learn_paths(plain, loaded, &driver).await?;
        }
        let start = TestHost::start(subject, loaded, options.claim_config.clone());
        let mut host = driver.progress.during("wasdra's start", start).await?;
        let completed = match loaded.entry.api {
            Api::Dra => claims::check(&mut host, &driver, report).await,
            Api::DevicePlugin => device_plugin::check(&host, &driver, report).await,
        };
        host.rehearsal.stop().await;
        if completed.is_none() {
            report.skip_after_failure(&all);
            return Ok(());
        }
        super::runtime_edits::check(plain, loaded, &driver, report).await;
    }

    let unused = async {
        Ok(match trace.unused_grants() {
            unused if unused.is_empty() => Verdict::Pass("none".into()),
            unused => Verdict::Warn(format!("never used: {}", serde_json::to_string(&unused)?)),
        })
    };
    report.run_or_warn(&UNUSED_GRANTS, unused).await;
    Ok(())
}

async fn check_discovery(
    subject: &Subject,
    loaded: &DescribedGuest,
    report: &mut Report,
) -> Option<(Arc<LoadedGuest>, Inventory)> {
    let at_boot = async |boot_id| subject.driver(loaded, NODE_NAME.parse()?, boot_id).await;
    let granted = |_: &_| match (&subject.entry.grants, loaded.description.grants.is_empty()) {
        (_, true) => "it asks for none".into(),
        (Some(_), _) if subject.entry.partial_grants => "it gets only what --grants covers".into(),
        (Some(_), _) => "--grants covers what it asks for".into(),
        (None, _) => "granted as asked; `wasdra inspect` lists them".into(),
    };
    let version = report
        .run_and_keep(&GRANTS, at_boot("first-boot"), granted)
        .await?;
    super::setup::check(&version, report).await?;
    let inventory = report
        .run_and_keep(&DISCOVER, direct::discover(&version), summary)
        .await?;
    let within_limits =
        async { check_inventory(&inventory).map(|()| "within the API's limits".into()) };
    report.run(&API_LIMITS, within_limits).await?;
    let stable = async { stable(&inventory, &version, &at_boot("second-boot").await?).await };
    report.run(&STABLE, stable).await?;
    Some((version, inventory))
}

fn summary(inventory: &Inventory) -> String {
    let found = [
        (inventory.devices().count(), "device"),
        (inventory.pools.len(), "pool"),
        (inventory.labels.len(), "label"),
    ];
    let counts = found.map(|(count, noun)| counted(count, noun)).join(", ");
    match inventory.notes.first() {
        Some(note) => format!("{counts}; note: {note}"),
        None => counts,
    }
}

async fn stable(
    first: &Inventory,
    version: &Arc<LoadedGuest>,
    rebooted: &Arc<LoadedGuest>,
) -> Result<String> {
    const REPEATS: usize = 4;
    for _ in 0..REPEATS {
        let again = direct::discover(version).await?;
        if let Some(((id, _), _)) = first.devices().zip(again.devices()).find(|(a, b)| a != b) {
            bail!("two calls differ at the device {id}");
        }
        ensure!(again.pools == first.pools, "two calls give different pools");
        ensure!(
            again.labels == first.labels,
            "two calls give different labels"
        );
    }
    let after_reboot = direct::device_ids(&direct::discover(rebooted).await?);
    if let Some(id) = direct::device_ids(first).difference(&after_reboot).next() {
        bail!("under another boot ID there is no device {id}");
    }
    Ok(format!(
        "the same in {} calls, and the same names after a reboot",
        REPEATS + 1
    ))
}
