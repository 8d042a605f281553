//! The checks of a fault policy.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::claims::malformed;
use super::direct::allow_refusal;
use super::report::{Check, Report};
use super::{DescribedGuest, Subject, counted};
use crate::calls::Point;
use crate::guest::{Action, PolicyClaim, PolicyEvent, PolicyGuest};
use crate::model::text::{clipped, quoted};
use crate::model::{DeviceId, Effect};

const CONFIGURE: Check = Check {
    name: "configure",
    advice: "Accept in configure whatever describe accepts, also a second time.",
};
const DECIDE: Check = Check {
    name: "decide",
    advice: "Answer every event at once, also one with no claims or devices. To wait, return a delay or a hold.",
};
const ACTIONS: Check = Check {
    name: "actions",
    advice: "Return only the effects that wit/policy.wit lists for the point, with a target that the event has.",
};
const UNKNOWN_POINT: Check = Check {
    name: "unknown-point",
    advice: "Pass the points that you do not know: later wasdra releases will have more.",
};
const REPORT: Check = Check {
    name: "report",
    advice: "Return JSON from report.",
};
const BAD_SETTINGS: Check = Check {
    name: "bad-settings",
    advice: "Return an error for settings that you cannot use: a crash loses the policy's counts.",
};

const START_MS: u64 = 1_800_000_000_000;
const ROUNDS: u64 = 20;

struct Policy(Arc<PolicyGuest>);

impl Policy {
    async fn configure(&self, settings: &Value) -> Result<()> {
        Ok(self.0.configure(&settings.to_string(), START_MS).await?)
    }

    async fn decide(&self, event: PolicyEvent) -> Result<Vec<Action>> {
        let about = format!("at {}", event.point);
        Ok(self.0.decide(event).await.context(about)?.actions)
    }
}

pub async fn check(subject: &Subject, loaded: &DescribedGuest, report: &mut Report) -> Result<()> {
    let sandbox = &subject.sandbox;
    let runner = sandbox.serial_runner(&subject.module.origin, "policy", *sandbox.limits());
    let policy = Policy(loaded.compiled.policy(runner)?);
    let settings = serde_json::from_str(&subject.entry.settings.json())?;
    if run(&policy, &settings, report).await.is_none() {
        report.skip_after_failure(&[&DECIDE, &ACTIONS, &UNKNOWN_POINT, &REPORT, &BAD_SETTINGS]);
    }
    Ok(())
}

async fn run(policy: &Policy, settings: &Value, report: &mut Report) -> Option<()> {
    let configure = async {
        policy.configure(settings).await?;
        policy
            .configure(settings)
            .await
            .context("the second time")?;
        Ok("it takes its settings twice".into())
    };
    report.run(&CONFIGURE, configure).await?;
    let decided = report
        .run_and_keep(&DECIDE, decide(policy), |decided| {
            counted(decided.len(), "event")
        })
        .await?;
    report.run(&ACTIONS, async { actions(&decided) }).await;

    let unknown_point = async {
        for round in 0..ROUNDS {
            let actions = policy
                .decide(event("a-later-point", ROUNDS + round))
                .await?;
            ensure!(actions.is_empty(), "it acts on a point that does not exist");
        }
        Ok("it passes".into())
    };
    report.run(&UNKNOWN_POINT, unknown_point).await;

    let valid_report = async {
        let text = policy.0.report(START_MS + 2 * ROUNDS * 1000).await?;
        serde_json::from_str::<Value>(&text)
            .with_context(|| format!("{} is not JSON", quoted(&text)))?;
        Ok("valid JSON".into())
    };
    report.run(&REPORT, valid_report).await;

    let bad_settings = async {
        let samples = malformed(Some(settings));
        for sample in &samples {
            allow_refusal(policy.configure(sample).await)
                .with_context(|| format!("the settings {}", clipped(&sample.to_string(), 80)))?;
        }
        Ok(format!("no crash on {} malformed settings", samples.len()))
    };
    report.run(&BAD_SETTINGS, bad_settings).await;
    Some(())
}

/// An event with the actions that answer it.
type AnsweredEvent = (Point, PolicyEvent, Vec<Action>);

async fn decide(policy: &Policy) -> Result<Vec<AnsweredEvent>> {
    let mut decided = Vec::new();
    for round in 0..ROUNDS {
        for point in Point::ALL {
            let mut event = event(point.as_str(), round);
            event.call_id = decided.len() as u64;
            if point.names_claims() {
                event.claims = event.devices.iter().map(claim_of).collect();
            }
            decided.push((point, event.clone(), policy.decide(event).await?));
        }
    }
    Ok(decided)
}

/// The rounds lie a second apart, and have none, one or two devices.
fn event(point: &str, round: u64) -> PolicyEvent {
    PolicyEvent {
        now_ms: START_MS + round * 1000,
        point: point.into(),
        driver: "sim.wasdra.local".into(),
        call_id: u64::MAX - round,
        devices: (0..(round + 1) % 3)
            .map(|n| DeviceId {
                pool: "node".into(),
                name: format!("gpu-{n}"),
            })
            .collect(),
        ..PolicyEvent::default()
    }
}

fn claim_of(device: &DeviceId) -> PolicyClaim {
    PolicyClaim {
        uid: format!("uid-of-{}", device.name),
        namespace: "default".into(),
        name: format!("claim-of-{}", device.name),
        devices: vec![device.name.clone()],
    }
}

fn actions(decided: &[AnsweredEvent]) -> Result<String> {
    let mut count = 0;
    for (point, event, actions) in decided {
        for Action { effect, target, .. } in actions {
            let effect = effect.as_str();
            let is_known = Effect::from_name(effect).is_some_and(|effect| effect.fits(*point));
            let targets = match point {
                Point::Device => event.devices.len(),
                _ => event.claims.len(),
            };
            ensure!(is_known, "there is no effect {} at {point}", quoted(effect));
            if let Some(target) = *target {
                ensure!(
                    (target as usize) < targets,
                    "{effect} at {point} names the target {target} of {targets}"
                );
            }
            count += 1;
        }
    }
    Ok(format!(
        "{}, none that wasdra would ignore",
        counted(count, "action")
    ))
}
