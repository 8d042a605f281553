//! The checks that unprepare undoes prepare, however that went.

use anyhow::{Context, Result, bail, ensure};

use super::baseline::{Difference, listed};
use super::counted;
use super::direct::{DirectClaim, Mishap, Step};
use super::driver::DriverUnderTest;
use super::report::{Check, Verdict};
use super::trace::Effect;
use crate::model::RepeatReason;
use crate::model::text::quoted;

pub const CLEANUP: Check = Check {
    name: "cleanup",
    advice: "Remove in unprepare all that prepare makes.",
};
pub const RESTORE: Check = Check {
    name: "restore",
    advice: "Save the old value in prepare with ledger::save, and put it back in unprepare.",
};
pub const INTERRUPTED: Check = Check {
    name: "interrupted",
    advice: "Save what unprepare needs before the change, and keep it until all is undone. Unprepare must work wherever a call stopped.",
};
pub const SAVED_STATE: Check = Check {
    name: "saved-state",
    advice: "Save the old value only if the claim has no state yet: on a repeat, the device may hold your own value.",
};

/// A call is interrupted at no more than this many of its steps.
const MAX_STEPS: usize = 64;

/// What one plain prepare and unprepare after another have left behind.
#[derive(Default)]
pub struct Aftermath {
    /// Each with the device whose claim left it.
    pub differences: Vec<(String, Difference)>,
    /// Whether a prepare had its helper change something, and the unprepare then did not.
    pub has_unanswered_helper_call: bool,
}

impl Aftermath {
    pub fn cleanup(&self) -> Result<String> {
        self.ensure_none("left", Difference::is_leftover)?;
        Ok("nothing is left in the granted folders".into())
    }

    pub fn restore(&self) -> Result<Verdict> {
        self.ensure_none("not put back", |difference| !difference.is_leftover())?;
        Ok(match self.has_unanswered_helper_call {
            true => Verdict::Warn(
                "prepare has its helper change something, and unprepare does not".into(),
            ),
            false => Verdict::Pass("what the guest read or changed is as it was".into()),
        })
    }

    fn ensure_none(&self, fault: &str, is_at_fault: fn(&Difference) -> bool) -> Result<()> {
        let found: Vec<_> = (self.differences.iter())
            .filter(|(_, difference)| is_at_fault(difference))
            .map(|(device, difference)| format!("{difference} (the device {device})"))
            .collect();
        ensure!(
            found.is_empty(),
            "{} {fault} after unprepare:{}",
            counted(found.len(), "path"),
            listed(&found)
        );
        Ok(())
    }
}

/// The steps of one call that went well. `None` is a save.
type Steps = Vec<Option<Effect>>;

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Prepare,
    Unprepare,
}

pub async fn interrupted(driver: &DriverUnderTest<'_>) -> Result<String> {
    let (prepare, unprepare) = driver.trace.trial(learn_steps(driver)).await?;
    if prepare.iter().all(Option::is_none) {
        return Ok("prepare changes nothing".into());
    }
    let tried = |steps: &Steps| 0..steps.len().min(MAX_STEPS);
    // A stop after the last step loses only the answer, and with it any state that was returned.
    let stops = tried(&prepare).chain([prepare.len()]).map(Mishap::Stop);
    let mishaps: Vec<_> = (stops.chain(tried(&prepare).map(Mishap::Fail)))
        .map(|mishap| (Call::Prepare, mishap))
        .chain(tried(&unprepare).map(|at| (Call::Unprepare, Mishap::Stop(at))))
        .collect();

    for &(call, mishap) in &mishaps {
        let (name, steps) = match call {
            Call::Prepare => ("prepare", &prepare),
            Call::Unprepare => ("unprepare", &unprepare),
        };
        let step = |at: usize| match steps.get(at) {
            Some(Some(effect)) => effect.to_string(),
            Some(None) => "saving its state".into(),
            None => "its answer".into(),
        };
        let story = match mishap {
            Mishap::Fail(at) => format!("{name} failed at {}", step(at)),
            Mishap::Stop(at) => format!("{name} was stopped before {}", step(at)),
        };
        driver.progress.step(story.clone());
        let trial = survive(driver, call, mishap, (&prepare, &unprepare));
        let survived = driver.trace.trial(trial).await;
        survived.with_context(|| format!("{story}, and then unprepare ran"))?;
    }
    let cut_short = match prepare.len().max(unprepare.len()) > MAX_STEPS {
        true => format!(", in the first {MAX_STEPS} steps of each call"),
        false => String::new(),
    };
    Ok(format!(
        "undone after each of {}{cut_short}",
        counted(mishaps.len(), "interruption")
    ))
}

async fn learn_steps(driver: &DriverUnderTest<'_>) -> Result<(Steps, Steps)> {
    let claim = driver.direct_claim("check-interrupted");
    let prepared = claim.prepare(None).await;
    let of_prepare = claim.plan(None);
    prepared.and(claim.unprepare().await)?;
    let mut effects = driver.trace.effects().await?.into_iter();
    let mut with_effects = |steps: Vec<Step>| {
        let effect = |step| (step == Step::Change).then(|| effects.next()).flatten();
        steps.into_iter().map(effect).collect()
    };
    Ok((with_effects(of_prepare), with_effects(claim.plan(None))))
}

async fn survive(
    driver: &DriverUnderTest<'_>,
    call: Call,
    mishap: Mishap,
    (prepare, unprepare): (&Steps, &Steps),
) -> Result<()> {
    let claim = driver.direct_claim("check-interrupted");
    if call == Call::Unprepare {
        claim.prepare(None).await?;
    }
    claim.plan(Some(mishap));
    // Whatever the guest makes of the mishap, even a crash, the host goes on to unprepare.
    match call {
        Call::Prepare => claim.prepare(None).await.ok(),
        Call::Unprepare => claim.unprepare().await.ok(),
    };
    claim.plan(None);
    let done = driver.trace.effects().await?;
    claim.unprepare().await?;
    ensure_undone(driver, &claim).await?;

    // What a helper did cannot be seen. But if it did all of its work, it must be asked to undo that.
    let all = driver.trace.effects().await?;
    let calls = |effects: &mut dyn Iterator<Item = &Effect>| {
        effects
            .filter(|effect| **effect == Effect::HelperCall)
            .count()
    };
    let usual = calls(&mut prepare.iter().flatten());
    let is_undone_by_helper = usual > 0 && calls(&mut unprepare.iter().flatten()) > 0;
    if is_undone_by_helper && calls(&mut done.iter()) == usual && calls(&mut all.iter()) == usual {
        bail!("the helper had made its change, and was not asked to undo it");
    }
    Ok(())
}

pub async fn saved_state(driver: &DriverUnderTest<'_>) -> Result<String> {
    // The host repeats for a reboot again if the first repeat is cut short. So even then the device
    // may be as prepare left it.
    for (reason, cause) in [
        (RepeatReason::DeviceChanged, "a change of the device"),
        (RepeatReason::Reboot, "a reboot"),
    ] {
        let claim = driver.direct_claim("check-saved-state");
        let trial = async {
            claim.prepare(None).await?;
            let first = claim.state();
            let repeated = claim.prepare(Some(reason)).await;
            let states = [first, claim.state()];
            repeated.and(claim.unprepare().await)?;
            let [first, second] =
                states.map(|state| state.map_or("nothing".into(), |state| quoted(&state)));
            let undone = ensure_undone(driver, &claim).await;
            undone.with_context(|| match first == second {
                true => format!("the saved state stayed {first}"),
                false => format!("the saved state went from {first} to {second}"),
            })
        };
        let result = driver.trace.trial(trial).await;
        result.with_context(|| format!("prepare was repeated as after {cause}"))?;
    }
    Ok("a repeated prepare is undone like a single one".into())
}

async fn ensure_undone(driver: &DriverUnderTest<'_>, claim: &DirectClaim) -> Result<()> {
    let counts = driver.must_be_undone(&claim.bound.claim.id);
    let left = driver.trace.lasting_differences(counts).await?;
    ensure!(
        left.is_empty(),
        "{} not put back:{}",
        counted(left.len(), "path"),
        listed(&left)
    );
    Ok(())
}
