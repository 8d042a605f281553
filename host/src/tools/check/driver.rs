//! The checks of a driver, other than those of one kubelet API.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::direct::{self, OfferedDevice};
use super::host::TestHost;
use super::report::{Check, Report};
use super::trace::Trace;
use super::{CheckOptions, DescribedGuest, Subject, claims, counted, device_plugin};
use crate::devices::LoadedGuest;
use crate::model::{Api, Inventory, check_inventory};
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
const UNUSED_GRANTS: Check = Check {
    name: "unused-grants",
    advice: "Stop asking for these, unless other hardware needs them.",
};

/// A driver that has passed discovery, and the devices with which the later checks try it.
pub struct DriverUnderTest<'a> {
    pub version: Arc<LoadedGuest>,
    pub devices: Vec<OfferedDevice>,
    /// How many devices could have been prepared, but for `--max-devices`.
    pub offered: usize,
    pub trace: &'a Trace,
    pub options: &'a CheckOptions,
}

pub async fn check(
    subject: &Subject,
    loaded: &DescribedGuest,
    options: &CheckOptions,
    report: &mut Report,
) -> Result<()> {
    let grants = &loaded.description.grants;
    let stand_ins = tempfile::tempdir()?;
    let trace = Arc::new(Trace::new(grants.clone()));
    let mut sandbox = subject.sandbox.with_observer(trace.clone());
    if !options.write_to_node && grants.have_effects() {
        sandbox = sandbox.with_stand_ins(stand_ins.path())?;
    }
    let subject = &subject.in_sandbox(sandbox);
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
        report.skip_rest(api_checks, "no healthy device is offered");
    } else {
        let driver = DriverUnderTest {
            version,
            devices,
            offered,
            trace: &trace,
            options,
        };
        let mut host = TestHost::start(subject, loaded, options.claim_config.clone()).await?;
        let completed = match loaded.entry.api {
            Api::Dra => claims::check(&mut host, &driver, report).await,
            Api::DevicePlugin => device_plugin::check(&host, &driver, report).await,
        };
        host.rehearsal.stop().await;
        if completed.is_none() {
            report.skip_after_failure(&all);
            return Ok(());
        }
    }

    match trace.unused_grants() {
        unused if unused.is_empty() => drop(
            report
                .run(&UNUSED_GRANTS, async { Ok("none".into()) })
                .await,
        ),
        unused => report.warn(
            &UNUSED_GRANTS,
            format!("never used: {}", serde_json::to_string(&unused)?),
        ),
    }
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
        (Some(_), _) => "--grants covers what it asks for".into(),
        (None, _) => "granted as asked; `wasdra inspect` lists them".into(),
    };
    let version = report
        .run_and_keep(&GRANTS, at_boot("first-boot"), granted)
        .await?;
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
