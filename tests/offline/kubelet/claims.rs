//! Prepare and unprepare, as they look on the wire.

use std::time::Duration;

use serde_json::json;

use super::sim;
use crate::support::host::{NODE_NAME, Node, SIM, block_on};

#[test]
fn each_grpc_version_serves_alone_when_the_other_is_switched_off() {
    for (flag, on, off) in [
        ("--no-dra-v1beta1", "v1.DRAPlugin", "v1beta1.DRAPlugin"),
        ("--no-dra-v1", "v1beta1.DRAPlugin", "v1.DRAPlugin"),
    ] {
        let node = Node::start();
        let _host = sim(&node, &[flag, "--no-health-v1", "--no-health-v1alpha1"]);
        let claim = node.claim("a", SIM, &["gpu-1"]);
        node.api.edit_claim(&claim, |claim| {
            claim["status"]["allocation"]["devices"]["results"][0]["request"] = json!("gpu/big");
        });

        let answer = node.prepare(SIM, &claim).unwrap().remove(0);

        assert_eq!(node.kubelet().registrations()[0].versions, [on]);
        assert_eq!(
            (&*answer.request, &*answer.device.pool, &*answer.device.name),
            ("gpu", NODE_NAME, "gpu-1")
        );
        let (_, spec) = node.cdi_files().pop_first().unwrap();
        let [kind, name] =
            [&spec["kind"], &spec["devices"][0]["name"]].map(|text| text.as_str().unwrap());
        assert_eq!(answer.cdi_ids[0], format!("{kind}={name}"));

        let refusal = block_on(node.dra(SIM).with_version(off).unprepare_one(&claim)).unwrap_err();
        assert!(refusal.to_string().contains("not implemented"), "{refusal}");
        node.unprepare(SIM, &claim).unwrap();
        assert!(node.cdi_files().is_empty());
    }
}

#[test]
fn errors_are_per_claim_and_an_empty_list_succeeds() {
    let node = Node::start();
    let _host = sim(&node, &[]);
    let client = node.dra(SIM);
    assert!(block_on(client.prepare(&[])).unwrap().is_empty());
    assert!(block_on(client.unprepare(&[])).unwrap().is_empty());
    let good = node.claim("good", SIM, &["gpu-0"]);

    let answers = block_on(client.prepare_unchecked(&[
        ("default", "../../escape", "good"),
        ("default", "", "good"),
        ("default", "no-such-uid", "missing"),
        ("default", good.uid.as_str(), "good"),
    ]))
    .unwrap();

    assert_eq!(answers.len(), 4);
    let error_of = |uid: &str| answers[uid].as_ref().unwrap_err();
    assert!(error_of("../../escape").contains("not a valid claim UID"));
    assert!(error_of("").contains("not a valid claim UID"));
    assert!(error_of("no-such-uid").contains("no longer exists"));
    assert_eq!(
        answers[good.uid.as_str()].as_ref().unwrap()[0].device.name,
        "gpu-0"
    );
    assert_eq!(node.cdi_files().len(), 1);
}

#[test]
fn a_share_id_reaches_the_kubelet_in_v1() {
    let node = Node::start();
    let _host = sim(
        &node,
        &["--settings-json", r#"{"allowMultipleAllocations": true}"#],
    );
    let claim = node.claim("a", SIM, &["gpu-0"]);
    let share = "7c0d6d4e-3f0b-4a51-8a3e-2b9c5d1e6f70";
    node.api.edit_claim(&claim, |claim| {
        claim["status"]["allocation"]["devices"]["results"][0]["shareID"] = json!(share);
    });

    assert_eq!(
        node.prepare(SIM, &claim).unwrap()[0].share_id.as_deref(),
        Some(share)
    );
}

#[test]
fn a_call_ends_at_the_callers_deadline_and_the_next_one_succeeds() {
    let node = Node::start();
    let host = sim(&node, &[]);
    let claim = node.claim("slow", SIM, &["gpu-0"]);
    node.api.delay(
        "GET",
        "resourceclaims/slow",
        Duration::from_secs(600),
        usize::MAX,
    );

    let hasty = node.dra(SIM).with_timeout(Duration::from_secs(2));
    block_on(hasty.prepare_one(&claim)).unwrap_err();

    host.cli(&[
        "calls",
        "--point",
        "prepare",
        "--outcome",
        "abandoned,error",
        "--wait",
    ]);
    assert!(node.cdi_files().is_empty());
    node.api.heal();
    node.prepare(SIM, &claim).unwrap();
}
