//! The checks of a driver under DRA.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use serde_json::{Value, json};

use super::counted;
use super::direct::{self, Trial, no_trap};
use super::driver::Setup;
use super::report::{Check, Report};
use super::stage::Stage;
use crate::model::RepeatReason;
use crate::model::text::{clipped, quoted};

const PREPARE: Check = Check {
    name: "prepare",
    advice: "Make prepare succeed for every device, within its grants. If it needs parameters, give --claim-config.",
};
const UNPREPARE: Check = Check {
    name: "unprepare",
    advice: "Make unprepare succeed: until it does, the pod cannot end and its devices stay held.",
};
const CLEANUP: Check = Check {
    name: "cleanup",
    advice: "Remove in unprepare all that prepare makes.",
};
const REPEAT: Check = Check {
    name: "repeat",
    advice: "Treat work that is already done, or already undone, as a success.",
};
const CONCURRENCY: Check = Check {
    name: "concurrency",
    advice: "Name files after the claim's UID, or ask for one-at-a-time if claims must share some.",
};
const RESTART: Check = Check {
    name: "restart",
    advice: "Keep offering a prepared device, with a fingerprint that prepare itself does not change.",
};
const REBOOT: Check = Check {
    name: "reboot",
    advice: "When prepare is repeated, do all of its work again: a reboot empties /run and /tmp.",
};
const BAD_CONFIG: Check = Check {
    name: "bad-config",
    advice: "Return an error for parameters that you cannot use. Any user can write them.",
};

pub const CHECKS: &[&Check] = &[
    &PREPARE,
    &UNPREPARE,
    &CLEANUP,
    &REPEAT,
    &CONCURRENCY,
    &RESTART,
    &REBOOT,
    &BAD_CONFIG,
];

const MAX_AT_ONCE: usize = 32;
const LOST_AT_REBOOT: [&str; 4] = ["/run", "/var/run", "/tmp", "/dev/shm"];

/// `None` means that a failure left the later checks nothing to work with.
pub async fn check(stage: &mut Stage, setup: &Setup<'_>, report: &mut Report) -> Option<()> {
    let summary = |_: &_| match setup.devices.len() {
        tried if tried < setup.offered => format!(
            "valid CDI for the first {tried} of {} devices",
            setup.offered
        ),
        tried => format!("valid CDI for {}", counted(tried, "device")),
    };
    let unprepared = report
        .gate(&PREPARE, prepare_each(stage, setup), summary)
        .await?;
    report
        .run(&UNPREPARE, async {
            unprepared.map(|()| "every claim was released".into())
        })
        .await?;
    report.run(&CLEANUP, async { cleanup(stage, setup) }).await;

    report
        .run(&REPEAT, async {
            tidied(repeat(stage, setup).await, stage).await
        })
        .await;
    report
        .run(&CONCURRENCY, async {
            tidied(concurrency(stage, setup).await, stage).await
        })
        .await;
    report
        .run(&RESTART, async {
            tidied(restart(stage, setup).await, stage).await
        })
        .await;
    report
        .run(&REBOOT, async {
            tidied(reboot(stage, setup).await, stage).await
        })
        .await;
    report.run(&BAD_CONFIG, bad_config(setup)).await;
    Some(())
}

async fn tidied(result: Result<String>, stage: &Stage) -> Result<String> {
    let cleared = stage.clear().await;
    result.and_then(|detail| cleared.map(|()| detail))
}

/// Prepares and unprepares each device in turn. The inner result is that of the unprepares.
async fn prepare_each(stage: &Stage, setup: &Setup<'_>) -> Result<Result<()>> {
    let mut unprepared = Ok(());
    for device in &setup.devices {
        let claim = stage.claim(std::slice::from_ref(device));
        let about = || format!("the device {}", device.0);
        let prepared = stage.prepare(&claim).await;
        unprepared = unprepared.and(stage.unprepare(&claim).await.with_context(about));
        let cleared = stage.clear().await;
        prepared.with_context(about)?;
        cleared?;
    }
    Ok(unprepared)
}

fn cleanup(stage: &Stage, setup: &Setup<'_>) -> Result<String> {
    let claims = stage.claims();
    let is_of_one_claim = |path: &str| {
        claims
            .iter()
            .any(|claim| path.contains(claim.uid.as_str()) || path.contains(&claim.name))
            || setup
                .devices
                .iter()
                .any(|(id, _)| Path::new(path).ends_with(&id.name))
    };
    let mut left = setup.trace.created();
    // A folder that all claims share may stay.
    left.retain(|path, real| !real.is_dir() || is_of_one_claim(path));
    if let Some(path) = left.keys().next() {
        bail!(
            "{} left, such as {}",
            counted(left.len(), "path"),
            quoted(path)
        );
    }
    Ok("nothing is left in the granted folders".into())
}

async fn repeat(stage: &Stage, setup: &Setup<'_>) -> Result<String> {
    let device = &setup.devices[..1];
    let claim = stage.claim(device);
    let first = stage.prepare(&claim).await?;
    ensure!(
        stage.prepare(&claim).await? == first,
        "a second prepare gave another answer"
    );
    stage.unprepare(&claim).await?;
    stage
        .unprepare(&claim)
        .await
        .context("a second unprepare")?;

    let new_trial = || {
        Trial::new(
            &setup.version,
            direct::claim("repeated", device, setup.options.claim_config.as_ref()),
        )
    };
    let trial = new_trial();
    trial.prepare(None).await?;
    let repeated = trial.prepare(Some(RepeatReason::DeviceChanged)).await;
    let undone = trial.unprepare().await;
    repeated.context("prepare, repeated as after a change of the device")?;
    undone?;
    trial
        .unprepare()
        .await
        .context("unprepare, repeated as after a crash of the host")?;
    new_trial()
        .unprepare()
        .await
        .context("unprepare, as after a prepare that failed at once")?;
    Ok("prepare and unprepare can each run twice".into())
}

async fn concurrency(stage: &Stage, setup: &Setup<'_>) -> Result<String> {
    // Partitions may overlap, and then no scheduler allocates them together.
    let whole = setup
        .devices
        .iter()
        .filter(|(_, device)| !device.published.contains_key("consumesCounters"));
    let mut devices: Vec<_> = whole.take(MAX_AT_ONCE).cloned().collect();
    if devices.is_empty() {
        devices.push(setup.devices[0].clone());
    }
    let claims: Vec<_> = devices
        .chunks(1)
        .map(|device| stage.claim(device))
        .collect();
    for result in join_all(claims.iter().map(|claim| stage.prepare(claim))).await {
        result.context("prepare beside other claims")?;
    }
    for result in join_all(claims.iter().map(|claim| stage.unprepare(claim))).await {
        result.context("unprepare beside other claims")?;
    }

    // A driver may refuse several devices in one claim, but not by crashing.
    let trial = Trial::new(
        &setup.version,
        direct::claim("several", &devices, setup.options.claim_config.as_ref()),
    );
    let prepared = no_trap(trial.prepare(None).await);
    prepared
        .and(trial.unprepare().await)
        .context("one claim of several devices")?;
    Ok(format!("{} at once", counted(claims.len(), "claim")))
}

async fn restart(stage: &mut Stage, setup: &Setup<'_>) -> Result<String> {
    let (id, before) = &setup.devices[0];
    let claim = stage.claim(&setup.devices[..1]);
    let first = stage.prepare(&claim).await?;
    stage
        .rehearsal
        .restart()
        .await
        .context("starting while a claim is prepared")?;

    let inventory = stage
        .rehearsal
        .agent()
        .driver(None)?
        .driver()
        .inventory()
        .borrow()
        .clone();
    let (_, after) = (inventory.devices().find(|(found, _)| found == id))
        .with_context(|| format!("discover no longer finds {id} while it is prepared"))?;
    ensure!(
        after.fingerprint == before.fingerprint,
        "the fingerprint of {id} went from {} to {} once it was prepared",
        quoted(&before.fingerprint),
        quoted(&after.fingerprint)
    );
    ensure!(
        stage.prepare(&claim).await? == first,
        "prepare gave another answer after the restart"
    );
    stage
        .unprepare(&claim)
        .await
        .context("unprepare after the restart")?;
    Ok("a prepared claim outlives the host".into())
}

async fn reboot(stage: &mut Stage, setup: &Setup<'_>) -> Result<String> {
    let claim = stage.claim(&setup.devices[..1]);
    stage.prepare(&claim).await?;
    if !setup.options.write_to_node {
        for (path, copy) in setup.trace.created() {
            if LOST_AT_REBOOT
                .iter()
                .any(|folder| Path::new(&path).starts_with(folder))
            {
                // It may have gone with its folder already.
                std::fs::remove_file(&copy)
                    .or_else(|_| std::fs::remove_dir_all(&copy))
                    .ok();
            }
        }
    }
    stage
        .rehearsal
        .reboot()
        .await
        .context("starting after a reboot")?;
    stage
        .prepare(&claim)
        .await
        .context("prepare after the reboot")?;
    stage
        .unprepare(&claim)
        .await
        .context("unprepare after the reboot")?;
    Ok("a prepared claim is prepared again".into())
}

async fn bad_config(setup: &Setup<'_>) -> Result<String> {
    let samples = malformed(setup.options.claim_config.as_ref());
    for parameters in &samples {
        let trial = Trial::new(
            &setup.version,
            direct::claim("malformed", &setup.devices[..1], Some(parameters)),
        );
        let about = |call| {
            format!(
                "{call} with the parameters {}",
                clipped(&parameters.to_string(), 80)
            )
        };
        let prepared = trial.prepare(None).await;
        let has_prepared = prepared.is_ok();
        let undone = trial.unprepare().await;
        no_trap(prepared).with_context(|| about("prepare"))?;
        // The host skips unprepare after a prepare that failed without changing anything.
        if has_prepared {
            undone
        } else {
            no_trap(undone)
        }
        .with_context(|| about("unprepare"))?;
    }
    Ok(format!(
        "no crash on {} malformed parameters",
        samples.len()
    ))
}

/// Odd values as a whole, under an unknown key, and under each key of a `valid` object.
pub fn malformed(valid: Option<&Value>) -> Vec<Value> {
    let odd = [
        json!(null),
        json!(-1),
        json!(1e300),
        json!(true),
        json!(""),
        json!("../\u{0}\né"),
        json!("x".repeat(9000)),
        json!([[], {}]),
        json!({"": {"": null}}),
    ];
    let known = valid
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    let mut samples = odd.to_vec();
    for key in known.keys().take(16).map(String::as_str).chain(["unknown"]) {
        samples.extend(odd.iter().map(|value| {
            let mut fields = known.clone();
            fields.insert(key.into(), value.clone());
            Value::Object(fields)
        }));
    }
    samples
}
