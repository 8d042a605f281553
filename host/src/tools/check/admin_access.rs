//! The check that a claim with admin access leaves alone a device that another claim holds.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::baseline::{Difference, Role, listed};
use super::direct::{self, DirectClaim, allow_refusal};
use super::driver::DriverUnderTest;
use super::report::{Check, Verdict};
use super::sysfs::is_kernel_file;
use super::trace::Effect;
use crate::guest::FileState;

pub const ADMIN_ACCESS: Check = Check {
    name: "admin-access",
    advice: "In prepare and in unprepare, change nothing about a device that has admin_access set: another pod may be using it.",
};

pub async fn check(driver: &DriverUnderTest<'_>) -> Result<Verdict> {
    let mut calls_helper = false;
    for admin_is_first in [false, true] {
        calls_helper |= driver.trace.trial(trial(driver, admin_is_first)).await?;
    }
    Ok(match calls_helper {
        true => Verdict::Warn(
            "an admin claim has the helper change something while another claim holds the device"
                .into(),
        ),
        false => Verdict::Pass("an admin claim leaves a held device alone".into()),
    })
}

/// Says whether the admin claim had the helper change something while the device was held.
async fn trial(driver: &DriverUnderTest<'_>, admin_is_first: bool) -> Result<bool> {
    let holder = driver.direct_claim("check-holder");
    let config = driver.options.claim_config.as_ref();
    let bound = direct::claim("check-admin", &driver.devices[..1], config);
    let admin = DirectClaim::new(&driver.version, direct::with_admin_access(bound));

    // A driver may refuse admin access, but not by crashing.
    if admin_is_first {
        let prepared = admin.prepare(None).await;
        if prepared.is_err() {
            allow_refusal(prepared.and(admin.unprepare().await))?;
            return Ok(false);
        }
        holder.set_other_claim(Some(&admin));
    }
    let visit = async {
        let prepared = holder.prepare(None).await;
        if admin_is_first && prepared.is_err() {
            // A driver that refuses to share the device has no holder to disturb.
            allow_refusal(prepared.and(admin.unprepare().await))?;
            return Ok((Vec::new(), Vec::new()));
        }
        prepared.context("prepare of a claim that holds the device")?;
        admin.set_other_claim(Some(&holder));
        let held = driver.trace.differences().await?;
        let earlier = driver.trace.effects().await?.len();
        let mut touched = Vec::new();
        let mut prepared = Ok(());
        if !admin_is_first {
            prepared = allow_refusal(admin.prepare(None).await);
            touched = changed_since(&held, driver).await?;
            // A file that all claims share may list the admin claim for as long as it lasts.
            let device = &driver.devices[0].0.name;
            touched.retain(|Difference { path, was, .. }| {
                let is_of_device = Path::new(path).iter().any(|name| name == device.as_str());
                *was != FileState::Absent && (is_kernel_file(path) || is_of_device)
            });
        }
        let unprepared = allow_refusal(admin.unprepare().await);
        prepared.and(unprepared).context("the admin claim")?;
        let mut lasting = changed_since(&held, driver).await?;
        lasting.retain(|change| match admin_is_first {
            // What the admin claim made or listed before the holder came is its own to remove.
            true => is_kernel_file(&change.path),
            false => change.was != FileState::Absent,
        });
        touched.append(&mut lasting);
        anyhow::Ok((touched, driver.trace.effects().await?.split_off(earlier)))
    };
    let visited = visit.await;
    holder.set_other_claim(None);
    let released = holder.unprepare().await;
    let (touched, effects) = visited?;

    // A write to the kernel acts on the device even if it leaves the same value, as a rebind does.
    let writes = effects.iter().filter_map(|effect| match effect {
        Effect::File { path, .. }
            if is_kernel_file(path) && touched.iter().all(|change| change.path != *path) =>
        {
            Some(format!("it acted on the device by {effect}"))
        }
        _ => None,
    });
    let mut faults: Vec<_> = touched
        .iter()
        .map(Difference::to_string)
        .chain(writes)
        .collect();
    faults.dedup();
    ensure!(
        faults.is_empty(),
        "an admin claim touched the device {} while another claim held it:{}",
        driver.devices[0].0,
        listed(&faults)
    );
    released.context("unprepare of the claim that held the device")?;
    Ok(effects.contains(&Effect::HelperCall))
}

/// How the node differs now from when it showed `earlier`, in the paths that the guest has changed.
async fn changed_since(
    earlier: &[Difference],
    driver: &DriverUnderTest<'_>,
) -> Result<Vec<Difference>> {
    let mut now = driver.trace.differences().await?;
    let mut changes = Vec::new();
    for old in earlier {
        let position = now.iter().position(|new| new.path == old.path);
        changes.push(Difference {
            was: old.now.clone(),
            now: position.map_or_else(|| old.was.clone(), |at| now.swap_remove(at).now),
            ..old.clone()
        });
    }
    changes.append(&mut now);
    changes
        .retain(|change| change.role != Role::Seen && change.was != change.now && change.matters());
    Ok(changes)
}
