//! What the hosts say: their calls for the pod's claims, their problems and their faults.

use std::collections::BTreeSet;

use super::{Facts, Report, claims};
use crate::admin::Status;
use crate::admin::hosts::grouped;
use crate::calls::{CallRecord, CalledClaim, Outcome};
use crate::cluster::text;

pub fn explain(facts: &Facts, report: &mut Report) {
    let Some(answers) = &facts.hosts else { return };
    let silent = answers.failures();
    let silent = silent.map(|(target, failure)| (target, failure.message.clone()));
    report.unknown.extend(grouped(silent));

    let drivers = facts.drivers();
    let concerns =
        |name: &str| name.is_empty() || drivers.as_ref().is_none_or(|all| all.contains(name));
    let claims = facts
        .claims
        .iter()
        .filter_map(|claim| claim.object.as_ref().ok());
    let uids: BTreeSet<_> = claims
        .clone()
        .map(|one| text(&one["metadata"]["uid"]))
        .collect();
    let (mut troubles, mut notes) = (Vec::new(), Vec::new());
    for (target, status) in answers.replies() {
        let own = status
            .troubles()
            .into_iter()
            .filter(|one| concerns(&one.driver));
        troubles.extend(own.map(|problem| (target, problem.to_string())));
        notes.extend(faults(status).map(|fault| (target, fault)));
        for driver in status
            .drivers
            .iter()
            .filter(|one| concerns(one.name.as_str()))
        {
            notes.extend(
                (driver.notes.iter()).map(|note| (target, format!("{}: {note}", driver.name))),
            );
        }
        for call in status.in_flight.iter().chain(&status.last_errors) {
            match call.claims.iter().find(|claim| uids.contains(&*claim.uid)) {
                Some(claim) => report.reasons.extend(own_call(call, claim, status)),
                None if call.error.is_some() && concerns(&call.driver) && report.node.is_some() => {
                    let error = call.error.as_deref().unwrap_or_default();
                    notes.push((
                        target,
                        format!("{} failed at {}: {error}", call.point, call.time),
                    ));
                }
                None => {}
            }
        }
    }
    let is_stuck = !matches!(&*report.phase, "Running" | "Succeeded");
    let troubles = grouped(troubles);
    match is_stuck {
        true => (report.reasons).extend(troubles.iter().map(|line| format!("On {line}"))),
        false => report.hosts.extend(troubles),
    }
    report.hosts.extend(grouped(notes));

    let Some(node) = report.node.as_ref().filter(|_| is_stuck) else {
        return;
    };
    if let Some((_, failure)) = answers.failures().next() {
        let why = &failure.message;
        (report.reasons).push(format!(
            "The wasdra process on {node} does not answer: {why}"
        ));
        return;
    }
    let allocated: BTreeSet<_> = (claims.flat_map(claims::results))
        .map(|result| text(&result["driver"]))
        .collect();
    for name in allocated {
        let mut running = facts.statuses().flat_map(|status| &status.drivers);
        if !running.any(|driver| driver.name.as_str() == name) {
            (report.reasons).push(format!(
                "No wasdra process on {node} runs the driver {name}."
            ));
        }
    }
}

fn faults(status: &Status) -> impl Iterator<Item = String> {
    let rules = status.active_faults().map(|fault| {
        let parts = ["id", "point", "effect", "filters"].map(|key| text(&fault[key]));
        let [id, point, effect, filters] = parts;
        format!("the fault {id} is active: {point} {effect} {filters}")
            .trim_end()
            .to_owned()
    });
    let policy = (status.policy.iter()).filter(|policy| policy.module != "builtin:rules");
    rules.chain(policy.map(|policy| format!("the fault policy {} is loaded", policy.module)))
}

fn own_call(call: &CallRecord, claim: &CalledClaim, status: &Status) -> Option<String> {
    let seconds = (call.duration_ms / 1000.0).round();
    let what = match call.outcome {
        Outcome::Held => format!("has been held for {seconds} s"),
        Outcome::InFlight => format!("has been running for {seconds} s"),
        Outcome::Abandoned => format!("took {seconds} s, and the kubelet gave up"),
        Outcome::Error => format!("fails: {}", claim.error.as_ref()?),
        Outcome::Ok => return None,
    };
    let labels: BTreeSet<_> = call.faults.iter().map(|fault| &*fault.label).collect();
    let cause = match Vec::from_iter(labels).join(", ").as_str() {
        "" => String::new(),
        labels => format!(" (injected by the fault {labels})"),
    };
    let (node, point, driver) = (&status.node, call.point, &call.driver);
    Some(format!(
        "On {node}, {point} of claim {} by {driver} {what}{cause}",
        claim.name
    ))
}
