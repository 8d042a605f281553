//! The checks of a driver under DRA.

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use serde_json::{Value, json};

use super::admin_access::{self, ADMIN_ACCESS};
use super::counted;
use super::direct::{self, DirectClaim, allow_refusal};
use super::driver::DriverUnderTest;
use super::host::TestHost;
use super::report::{Check, Report};
use super::trace::Effect;
use super::undo::{self, Aftermath, CLEANUP, INTERRUPTED, RESTORE, SAVED_STATE};
use crate::model::RepeatReason;
use crate::model::text::{clipped, quoted};

const PREPARE: Check = Check {
    name: "prepare",
    advice: "Make prepare succeed for every device, within its grants. The claim's parameters are those of --claim-config.",
};
const UNPREPARE: Check = Check {
    name: "unprepare",
    advice: "Make unprepare succeed: until it does, the pod cannot end and its devices stay held.",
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
    &RESTORE,
    &REPEAT,
    &CONCURRENCY,
    &RESTART,
    &REBOOT,
    &BAD_CONFIG,
    &INTERRUPTED,
    &SAVED_STATE,
    &ADMIN_ACCESS,
];

const MAX_AT_ONCE: usize = 32;
const LOST_AT_REBOOT: [&str; 4] = ["/run", "/var/run", "/tmp", "/dev/shm"];

/// `None` means that a failure left the later checks nothing to work with.
pub async fn check(
    host: &mut TestHost,
    driver: &DriverUnderTest<'_>,
    report: &mut Report,
) -> Option<()> {
    let summary = |_: &_| match driver.devices.len() {
        tried if tried < driver.offered => format!(
            "valid CDI for the first {tried} of {} devices",
            driver.offered
        ),
        tried => format!("valid CDI for {}", counted(tried, "device")),
    };
    let (unprepared, aftermath) = report
        .run_and_keep(&PREPARE, prepare_each(host, driver), summary)
        .await?;
    report
        .run(&UNPREPARE, async {
            unprepared.map(|()| "every claim was released".into())
        })
        .await?;
    let cleaned = report.run(&CLEANUP, async { aftermath.cleanup() }).await;
    let restored = (report.run_or_warn(&RESTORE, async { aftermath.restore() })).await;

    let repeated = (report.run(
        &REPEAT,
        in_trial(host, driver, async |host| repeat(host, driver).await),
    ))
    .await;
    (report.run(
        &CONCURRENCY,
        in_trial(host, driver, async |host| concurrency(host, driver).await),
    ))
    .await;
    (report.run(
        &RESTART,
        in_trial(host, driver, async |host| restart(host, driver).await),
    ))
    .await;
    (report.run(
        &REBOOT,
        in_trial(host, driver, async |host| reboot(host, driver).await),
    ))
    .await;
    report.run(&BAD_CONFIG, bad_config(driver)).await;

    // A driver that cannot undo a plain prepare would fail these two for the same reason.
    let needs = [
        (&CLEANUP, cleaned),
        (&RESTORE, restored),
        (&REPEAT, repeated),
    ];
    match needs.iter().find(|(_, passed)| passed.is_none()) {
        Some((failed, _)) => report.skip_rest(
            &[&INTERRUPTED, &SAVED_STATE],
            &format!("it needs {} to pass", failed.name),
        ),
        None => {
            report.run(&INTERRUPTED, undo::interrupted(driver)).await;
            report.run(&SAVED_STATE, undo::saved_state(driver)).await;
        }
    }
    report
        .run_or_warn(&ADMIN_ACCESS, admin_access::check(driver))
        .await;
    Some(())
}

/// Runs `work`, and then frees every device and puts back what is still changed.
async fn in_trial<T>(
    host: &mut TestHost,
    driver: &DriverUnderTest<'_>,
    work: impl AsyncFnOnce(&mut TestHost) -> Result<T>,
) -> Result<T> {
    let trial = async {
        let result = work(host).await;
        let released = host.release_claims().await;
        result.and_then(|value| released.map(|()| value))
    };
    driver.trace.trial(trial).await
}

/// Prepares and unprepares each device in turn. The inner result is that of the unprepares.
async fn prepare_each(
    host: &mut TestHost,
    driver: &DriverUnderTest<'_>,
) -> Result<(Result<()>, Aftermath)> {
    let (mut unprepared, mut aftermath) = (Ok(()), Aftermath::default());
    for device in &driver.devices {
        let about = format!("the device {}", device.0);
        driver.progress.step(about.clone());
        let trial = async |host: &mut TestHost| {
            let claim = host.claim(std::slice::from_ref(device));
            let prepared = host.prepare(&claim).await;
            let of_prepare = driver.trace.effects().await?;
            let undone = host.unprepare(&claim).await;
            prepared?;
            let of_unprepare = driver.trace.effects().await?.split_off(of_prepare.len());
            aftermath.has_unanswered_helper_call |= of_prepare.contains(&Effect::HelperCall)
                && !of_unprepare.contains(&Effect::HelperCall);
            let counts = driver.must_be_undone(&claim);
            // Once the fault is certain, there is no need to wait for the node again.
            let left = match aftermath.differences.is_empty() {
                true => driver.trace.lasting_differences(&counts).await?,
                false => driver.trace.differences().await?,
            };
            let left = left.into_iter().filter(counts);
            (aftermath.differences).extend(left.map(|left| (device.0.to_string(), left)));
            Ok(undone)
        };
        let undone = in_trial(host, driver, trial).await.context(about.clone())?;
        unprepared = unprepared.and(undone.context(about));
    }
    Ok((unprepared, aftermath))
}

async fn repeat(host: &TestHost, driver: &DriverUnderTest<'_>) -> Result<String> {
    let device = &driver.devices[..1];
    let claim = host.claim(device);
    let first = host.prepare(&claim).await?;
    ensure!(
        host.prepare(&claim).await? == first,
        "a second prepare gave another answer"
    );
    host.unprepare(&claim).await?;
    host.unprepare(&claim).await.context("a second unprepare")?;

    let direct_claim = driver.direct_claim("repeated");
    direct_claim.prepare(None).await?;
    let repeated = direct_claim
        .prepare(Some(RepeatReason::DeviceChanged))
        .await;
    let undone = direct_claim.unprepare().await;
    repeated.context("prepare, repeated as after a change of the device")?;
    undone?;
    direct_claim
        .unprepare()
        .await
        .context("unprepare, repeated as after a crash of wasdra")?;
    driver
        .direct_claim("repeated")
        .unprepare()
        .await
        .context("unprepare, as after a prepare that failed at once")?;
    Ok("prepare and unprepare can each run twice".into())
}

async fn concurrency(host: &TestHost, driver: &DriverUnderTest<'_>) -> Result<String> {
    // Partitions may overlap, and then no scheduler allocates them together.
    let whole = driver
        .devices
        .iter()
        .filter(|(_, device)| !device.published.contains_key("consumesCounters"));
    let mut devices: Vec<_> = whole.take(MAX_AT_ONCE).cloned().collect();
    if devices.is_empty() {
        devices.push(driver.devices[0].clone());
    }
    let claims: Vec<_> = devices.chunks(1).map(|device| host.claim(device)).collect();
    for result in join_all(claims.iter().map(|claim| host.prepare(claim))).await {
        result.context("prepare beside other claims")?;
    }
    for result in join_all(claims.iter().map(|claim| host.unprepare(claim))).await {
        result.context("unprepare beside other claims")?;
    }

    // A driver may refuse several devices in one claim, but not by crashing.
    let direct_claim = DirectClaim::new(
        &driver.version,
        direct::claim("several", &devices, driver.options.claim_config.as_ref()),
    );
    let prepared = allow_refusal(direct_claim.prepare(None).await);
    prepared
        .and(direct_claim.unprepare().await)
        .context("one claim of several devices")?;
    Ok(format!("{} at once", counted(claims.len(), "claim")))
}

async fn restart(host: &mut TestHost, driver: &DriverUnderTest<'_>) -> Result<String> {
    let (id, before) = &driver.devices[0];
    let claim = host.claim(&driver.devices[..1]);
    let first = host.prepare(&claim).await?;
    host.rehearsal
        .restart()
        .await
        .context("starting while a claim is prepared")?;

    let inventory = host
        .rehearsal
        .agent()
        .driver(None)?
        .devices()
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
        host.prepare(&claim).await? == first,
        "prepare gave another answer after the restart"
    );
    host.unprepare(&claim)
        .await
        .context("unprepare after the restart")?;
    Ok("a prepared claim survives a restart of wasdra".into())
}

async fn reboot(host: &mut TestHost, driver: &DriverUnderTest<'_>) -> Result<String> {
    let claim = host.claim(&driver.devices[..1]);
    host.prepare(&claim).await?;
    if !driver.options.write_to_node {
        driver.trace.remove_made_below(&LOST_AT_REBOOT).await?;
    }
    host.rehearsal
        .reboot()
        .await
        .context("starting after a reboot")?;
    host.prepare(&claim)
        .await
        .context("prepare after the reboot")?;
    host.unprepare(&claim)
        .await
        .context("unprepare after the reboot")?;
    Ok("a prepared claim is prepared again".into())
}

async fn bad_config(driver: &DriverUnderTest<'_>) -> Result<String> {
    let samples = malformed(driver.options.claim_config.as_ref());
    for parameters in &samples {
        let direct_claim = DirectClaim::new(
            &driver.version,
            direct::claim("malformed", &driver.devices[..1], Some(parameters)),
        );
        let about = |call| {
            format!(
                "{call} with the parameters {}",
                clipped(&parameters.to_string(), 80)
            )
        };
        let calls = async {
            Ok((
                direct_claim.prepare(None).await,
                direct_claim.unprepare().await,
            ))
        };
        let (prepared, undone) = driver.trace.trial(calls).await?;
        let has_prepared = prepared.is_ok();
        allow_refusal(prepared).with_context(|| about("prepare"))?;
        // The host skips unprepare after a prepare that failed without changing anything.
        if has_prepared {
            undone
        } else {
            allow_refusal(undone)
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
