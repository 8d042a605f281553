//! Claims as Kubernetes 1.36 and 1.37 reserve, authorize and prepare them.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use wasdra::internal::adapters::pod_resources::{ClaimDevice, Container, Pod};
use wasdra::internal::model::{ClaimRef, DeviceId};

use super::run_sim;
use crate::ship::chart::Rendered;
use crate::support::drivers::{SUBJECT, make_folder, misbehaving};
use crate::support::host::{Host, NODE_NAME, Node, SIM, wait_until};

/// A host whose guest keeps a folder in `/data` for each prepared claim.
fn run_with_folders(node: &Node, flags: &[&str]) -> Host {
    let settings = json!({"prepare": [make_folder()], "unprepare": [{"remove": "/data/{uid}"}]});
    node.run_drivers(&[misbehaving(SUBJECT, 3, settings)], flags)
}

fn pod(name: &str, held: Option<(&ClaimRef, &str)>) -> Pod {
    let held = held.map(|(claim, device)| ClaimDevice {
        claim_namespace: claim.namespace.clone(),
        claim_name: claim.name.clone(),
        driver: SUBJECT.into(),
        device: DeviceId {
            pool: NODE_NAME.into(),
            name: device.into(),
        },
    });
    Pod {
        namespace: "default".into(),
        name: name.into(),
        containers: vec![Container {
            claim_devices: Vec::from_iter(held),
            ..Container::default()
        }],
    }
}

#[test]
fn a_pod_groups_claim_is_released_once_no_pod_has_it_whatever_else_runs_in_the_namespace() {
    let node = Node::start();
    let host = run_with_folders(&node, &["--release-after", "500ms"]);
    let [forgotten, by_hand] = [("forgotten", "dev-0"), ("by-hand", "dev-1")].map(|(name, device)| {
        let claim = node.claim(name, SUBJECT, &[device]);
        let group = json!({"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "g", "uid": "g"});
        node.api.edit_claim(&claim, |claim| claim["status"]["reservedFor"] = json!([group]));
        node.prepare(SUBJECT, &claim).unwrap();
        claim
    });
    node.kubelet().set_pods(vec![
        pod("member-0", Some((&forgotten, "dev-0"))),
        pod("member-1", Some((&by_hand, "dev-1"))),
    ]);
    node.api.remove_claim(&forgotten);
    let refusal = host.cli_fails(&["release", "by-hand"]);
    assert!(refusal.contains("lists pod default/member-1"), "{refusal}");
    sleep(Duration::from_millis(1500));
    assert_eq!(node.data().len(), 2);

    let namesake = pod("later", Some((&forgotten, "dev-2")));
    node.kubelet()
        .set_pods(vec![pod("unrelated", None), namesake]);
    wait_until("the release", || node.data() == [by_hand.uid.as_str()]);
    host.cli(&["release", "by-hand"]);
    assert!(node.data().is_empty());
}

#[test]
fn a_claim_whose_unprepare_the_kubelet_skips_gives_way_once_it_is_deallocated() {
    let node = Node::start();
    let _host = run_with_folders(&node, &[]);
    let (skipping, ordinary) = (
        node.claim("skipping", SUBJECT, &["dev-0"]),
        node.claim("ordinary", SUBJECT, &["dev-1"]),
    );
    node.api.edit_claim(&skipping, |claim| {
        claim["status"]["allocation"]["devices"]["results"][0]["skipNodeOperations"] =
            json!(["NodeUnprepareResources"]);
    });
    node.prepare(SUBJECT, &skipping).unwrap();
    node.prepare(SUBJECT, &ordinary).unwrap();
    // A StatefulSet's next pod has the name of the last.
    node.kubelet().set_pods(vec![pod("skipping-pod", None)]);
    let next = node.claim("next", SUBJECT, &["dev-0"]);
    let assert_held = |claim: &ClaimRef| {
        let refusal = format!("{:#}", node.prepare(SUBJECT, claim).unwrap_err());
        assert!(refusal.contains("is held by claim"), "{refusal}");
    };
    assert_held(&next);

    node.api.remove_claim(&skipping);
    node.api.remove_claim(&ordinary);
    node.api.fail("GET", "resourceclaims/skipping", 403, 1);
    assert_held(&next);
    node.prepare(SUBJECT, &next).unwrap();
    assert_eq!(node.data(), [ordinary.uid.as_str(), next.uid.as_str()]);
    assert_held(&node.claim("rival", SUBJECT, &["dev-1"]));
}

#[test]
fn the_chart_permits_status_on_a_shared_pool_only_where_it_publishes_one() {
    let node = Node::start();
    node.api.set_version(36, &["v1"]);
    let grant_as_chart = |publishes: bool| {
        let drivers = json!([{"module": "builtin:sim", "deviceStatus": true}]);
        let values = json!({"drivers": drivers, "publisher.enabled": publishes});
        let permissions = Rendered::new(values).permissions();
        let verbs = permissions.iter();
        let verbs = verbs.filter_map(|rule| rule.strip_prefix("resourceclaims/driver: "));
        node.api.allow_driver_verbs(&verbs.collect::<Vec<_>>());
    };
    grant_as_chart(false);
    let device = |name| json!([{"name": name, "status": {"data": {"ready": true}}}]);
    let rack = json!({"name": "rack", "allNodes": true, "devices": device("shared")});
    let host = run_sim(&node, json!({"devices": device("local"), "pools": [rack]}));
    let (local, shared) = (
        node.claim("local", SIM, &["local"]),
        node.claim("shared", SIM, &["rack/shared"]),
    );
    node.api.edit_claim(&local, |claim| {
        let field = json!({"key": "metadata.name", "operator": "In", "values": [NODE_NAME]});
        claim["status"]["allocation"]["nodeSelector"] =
            json!({"nodeSelectorTerms": [{"matchFields": [field]}]});
    });
    let has_status = |claim| node.api.claim(claim)["status"]["devices"] != Value::Null;
    node.prepare(SIM, &local).unwrap();
    node.prepare(SIM, &shared).unwrap();
    wait_until("the local claim's status", || has_status(&local));
    host.wait_for_log("arbitrary-node:update");
    assert!(!has_status(&shared));

    grant_as_chart(true);
    wait_until("the shared claim's status", || has_status(&shared));
}

#[test]
fn devices_that_have_only_the_claims_edits_still_have_first_ids_of_their_own() {
    let node = Node::start();
    let mut host = node.run_drivers(&[misbehaving(SUBJECT, 4, json!({}))], &[]);
    let ids = |claim: &ClaimRef| -> Vec<_> {
        let devices = node.prepare(SUBJECT, claim).unwrap().into_iter();
        devices.map(|device| device.cdi_ids).collect()
    };
    let id = |claim: &ClaimRef, end| format!("wasdra.{SUBJECT}/claim={}-{end}", claim.uid);
    let new = node.claim("new", SUBJECT, &["dev-0", "dev-1"]);
    let own_ids = ["1of2-dev-0", "2of2-dev-1"].map(|end| [id(&new, end), id(&new, "all")]);
    assert_eq!(ids(&new), own_ids);
    let (_, file) = node.cdi_files().pop_first().unwrap();
    assert_eq!(file["devices"].as_array().unwrap().len(), 3);

    // Release 0.1.0 gave such devices only the claim's ID, and the kubelet has stored that.
    let old = node.claim("old", SUBJECT, &["dev-2", "dev-3"]);
    ids(&old);
    host.terminate();
    let path = node
        .ledger(SUBJECT)
        .join(format!("claims/{}.json", old.uid));
    let mut record: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    record["cdiIds"] = json!([id(&old, "all")]);
    std::fs::write(path, record.to_string()).unwrap();
    for reboots in [false, true] {
        host.terminate();
        match reboots {
            true => node.reboot(),
            false => node.start_kubelet(),
        }
        host.restart();
        assert_eq!(ids(&old), [[id(&old, "all")], [id(&old, "all")]]);
        assert_eq!(ids(&new), own_ids);
    }
}
