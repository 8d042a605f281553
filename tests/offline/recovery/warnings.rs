//! What a failed call leaves in the log.

use std::time::Duration;

use serde_json::json;

use crate::support::drivers::{LONG_CALLS, SUBJECT, held, misbehaving};
use crate::support::host::{Host, Node, block_on, wait_until};

/// Waits for `times` warnings that each name both the claim and the cause.
#[track_caller]
fn assert_warned(host: &Host, claim: &str, cause: &str, times: usize) {
    let is_it = |line: &&str| {
        ["WARN", claim, cause]
            .iter()
            .all(|part| line.contains(part))
    };
    wait_until(
        &format!("{times} warning(s) of {claim} with {cause:?}"),
        || host.log().lines().filter(is_it).count() >= times,
    );
}

#[test]
fn every_failed_prepare_is_a_warning_with_its_cause() {
    let node = Node::start();
    let on = |device: &str, step| json!({"when": [{"device": device}, [step]]});
    let settings = json!({"prepare": [
        on("dev-1", json!({"fail": "the card is on fire"})),
        on("dev-2", json!({"panic": "the guest lost its head"})),
    ]});
    let host = node.run_drivers(&[misbehaving(SUBJECT, 3, settings)], &["--allow-faults"]);
    let claim = |name: &str, device: &str| node.claim(name, SUBJECT, &[device]);
    node.prepare(SUBJECT, &claim("holder", "dev-0")).unwrap();
    let deleted = claim("was-deleted", "dev-0");
    node.api.remove_claim(&deleted);
    node.api
        .fail("GET", "resourceclaims/api-fails", 500, usize::MAX);
    for (name, effect) in [("gets-error", "--error"), ("gets-rpc-error", "--rpc-error")] {
        host.cli(&[
            "fault",
            "add",
            "prepare",
            "--claim",
            name,
            effect,
            "by a rule",
        ]);
    }

    for (claim, cause) in [
        (claim("guest-fails", "dev-1"), "the card is on fire"),
        (claim("guest-traps", "dev-2"), "the guest lost its head"),
        (claim("wants-held", "dev-0"), "is held by"),
        (claim("wants-unknown", "dev-9"), "dev-9"),
        (claim("api-fails", "dev-0"), "injected failure"),
        (claim("gets-error", "dev-0"), "by a rule"),
        (claim("gets-rpc-error", "dev-0"), "by a rule"),
        (deleted, "no longer exists"),
    ] {
        // The second failure is the same as the first, and is logged all the same.
        for times in 1..=2 {
            node.prepare(SUBJECT, &claim).unwrap_err();
            assert_warned(&host, &claim.name, cause, times);
        }
    }
}

#[test]
fn every_failed_unprepare_is_a_warning_with_its_cause() {
    let node = Node::start();
    let settings = json!({"needsUnprepare": true, "unprepare": [{"fail": "the card is stuck"}]});
    let host = node.run_drivers(&[misbehaving(SUBJECT, 1, settings)], &["--allow-faults"]);
    let claim = node.claim("sticks", SUBJECT, &["dev-0"]);
    node.prepare(SUBJECT, &claim).unwrap();
    for times in 1..=2 {
        node.unprepare(SUBJECT, &claim).unwrap_err();
        assert_warned(&host, "sticks", "the card is stuck", times);
    }

    host.cli(&["fault", "add", "unprepare", "--error", "by a rule"]);
    node.unprepare(SUBJECT, &claim).unwrap_err();
    assert_warned(&host, "sticks", "by a rule", 1);
}

#[test]
fn a_claim_with_a_malformed_uid_is_a_warning() {
    let node = Node::start();
    let host = node.run_drivers(&[misbehaving(SUBJECT, 1, json!({}))], &[]);
    let claims = [("default", "not/a/uid", "malformed")];
    let answers = block_on(node.dra(SUBJECT).prepare_unchecked(&claims)).unwrap();
    assert!(answers["not/a/uid"].is_err());
    assert_warned(&host, "not/a/uid", "UID", 1);
}

#[test]
fn a_prepare_that_the_kubelet_gives_up_on_is_a_warning() {
    let node = Node::start();
    let settings = json!({"oneAtATime": true, "prepare": [{"log": ["begun", 1]}, held()]});
    let host = node.run_drivers(&[misbehaving(SUBJECT, 2, settings)], LONG_CALLS);
    node.hold();
    let _ahead = node.begin_prepares(SUBJECT, &node.claims(SUBJECT, 1));
    host.wait_for_log("begun");

    let impatient = node.dra(SUBJECT).with_timeout(Duration::from_secs(2));
    block_on(impatient.prepare_one(&node.claim("waits-in-vain", SUBJECT, &["dev-1"]))).unwrap_err();
    assert_warned(&host, "waits-in-vain", "prepare", 1);
}
