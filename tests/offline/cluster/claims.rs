//! Getting claims, and writing their status.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::select_all;
use serde_json::json;
use wasdra::internal::cluster::Cluster;
use wasdra::internal::model::{ClaimRef, ClaimSource, DeviceId, DeviceStatus, FetchError};

use super::run_sim;
use crate::support::fake_api::FakeApi;
use crate::support::host::{NODE_NAME, Node, SIM, block_on, fail, succeed, wait_until, wasdra};

fn connect() -> (FakeApi, Cluster, ClaimRef) {
    let api = FakeApi::start(NODE_NAME);
    let cluster = block_on(Cluster::connect(Some(&api.kubeconfig()))).unwrap();
    let claim = api.add_claim("c", SIM, &["gpu-0"]);
    (api, cluster, claim)
}

fn fetch(cluster: &Cluster, claim: &ClaimRef) -> Result<(), FetchError> {
    block_on(cluster.fetch(&SIM.parse().unwrap(), claim)).map(drop)
}

#[test]
fn each_prepare_costs_one_get_on_a_connection_that_is_reused() {
    let node = Node::start();
    let _host = run_sim(&node, json!({"count": 20}));
    for number in 0..20 {
        let claim = node.claim(&format!("c{number}"), SIM, &[&format!("gpu-{number}")]);
        node.prepare(SIM, &claim).unwrap();
        node.unprepare(SIM, &claim).unwrap();
    }
    let mut requests = node.api.requests();
    requests.retain(|request| request.path.contains("resourceclaims"));
    assert_eq!(requests.len(), 20);
    let connections: HashSet<_> = requests.iter().map(|request| request.connection).collect();
    assert!(connections.len() < 10, "{connections:?}");
}

#[test]
fn claims_that_get_no_answer_hold_up_no_other() {
    let (api, cluster, claim) = connect();
    let (driver, stuck) = (
        SIM.parse().unwrap(),
        api.add_claim("stuck", SIM, &["gpu-1"]),
    );
    api.delay(
        "GET",
        "resourceclaims/stuck",
        Duration::from_secs(600),
        1000,
    );
    block_on(async {
        let stuck = select_all((0..32).map(|_| cluster.fetch(&driver, &stuck)));
        tokio::select! {
            biased;
            _ = stuck => panic!("the other claim had to wait"),
            fetched = cluster.fetch(&driver, &claim) => fetched.unwrap(),
        }
    });
}

#[test]
fn a_prepare_outlasts_a_brief_overload() {
    let node = Node::start();
    let _host = run_sim(&node, json!({}));
    for status in [429, 500, 503] {
        node.api.fail("GET", "resourceclaims", status, 1);
    }
    node.prepare(SIM, &node.claim("c", SIM, &["gpu-0"]))
        .unwrap();
    assert_eq!(node.api.count("GET", "resourceclaims"), 4);
}

#[test]
fn only_a_404_that_names_the_claim_means_that_it_is_gone() {
    let (api, cluster, claim) = connect();
    fetch(&cluster, &claim).unwrap();
    api.set_version(33, &["v1beta1", "v1beta2"]);
    fetch(&cluster, &claim).unwrap();
    assert_eq!(api.count("GET", "/v1beta2/namespaces"), 1);

    api.set_version(33, &[]);
    let error = fetch(&cluster, &claim).unwrap_err();
    assert!(
        matches!(&error, FetchError::Unavailable(why) if why.contains("DRA needs")),
        "{error}"
    );

    api.set_version(34, &["v1"]);
    api.fail("GET", "resourceclaims", 403, 1);
    assert!(matches!(
        fetch(&cluster, &claim),
        Err(FetchError::Unavailable(_))
    ));
    api.remove_claim(&claim);
    assert!(matches!(fetch(&cluster, &claim), Err(FetchError::Gone)));
}

#[test]
fn claims_are_found_by_their_uids_on_any_page() {
    let (api, cluster, _) = connect();
    let claims: Vec<_> = (100..400)
        .map(|n| api.add_claim(&format!("c{n}"), SIM, &["d"]))
        .collect();
    api.remove_claim(&claims[0]);
    let uids = [0, 1, 299].map(|n| claims[n].uid.clone()).into();
    let found = block_on(cluster.find(&SIM.parse().unwrap(), &uids)).unwrap();
    assert_eq!(found.len(), 2);
    for claim in [&claims[1], &claims[299]] {
        assert_eq!(found[&claim.uid].id, *claim);
    }
}

#[test]
fn a_status_write_keeps_an_entry_that_another_driver_added_meanwhile() {
    let (api, cluster, claim) = connect();
    let status = [DeviceStatus {
        device: DeviceId {
            pool: NODE_NAME.into(),
            name: "gpu-0".into(),
        },
        share_id: None,
        fields: [("data".into(), json!({"ours": true}))]
            .into_iter()
            .collect(),
    }];
    let write = || block_on(cluster.write_status(&SIM.parse().unwrap(), &claim, &status)).unwrap();
    let theirs = json!({"driver": "other", "pool": "p", "device": "d", "future": 1});
    api.delay("GET", "resourceclaims", Duration::from_millis(300), 1);
    std::thread::scope(|scope| {
        scope.spawn(write);
        wait_until("the claim to be read", || {
            api.count("GET", "resourceclaims") > 0
        });
        api.edit_claim(&claim, |claim| claim["status"]["devices"] = json!([theirs]));
    });
    write();
    let entries = &api.claim(&claim)["status"]["devices"];
    assert_eq!(
        (&entries[0], &entries[1]["data"]),
        (&theirs, &json!({"ours": true}))
    );

    let writes = api.writes("resourceclaims");
    write();
    api.remove_claim(&claim);
    write();
    assert_eq!(api.writes("resourceclaims"), writes);
}

#[test]
fn set_condition_finds_the_devices_that_wait_and_explains_a_miss() {
    let api = FakeApi::start(NODE_NAME);
    let claim = api.add_claim("c", SIM, &["plain", "fabric"]);
    api.edit_claim(&claim, |claim| {
        claim["status"]["allocation"]["devices"]["results"][1]["bindingConditions"] =
            json!(["Attached"]);
    });
    let command = |args: &[&str]| {
        let mut command = wasdra();
        command
            .arg("set-condition")
            .args(args)
            .env("KUBECONFIG", api.kubeconfig());
        command
    };
    let printed = succeed(&mut command(&["c", "Attached"]));
    assert_eq!(
        printed,
        format!("{SIM}/{NODE_NAME}/fabric: Attached=True\n")
    );
    succeed(&mut command(&[
        "default/c",
        "Warm=false",
        "--device",
        "plain",
        "--reason",
        "Cold",
    ]));
    let entries = &api.claim(&claim)["status"]["devices"];
    assert_eq!(entries[0]["conditions"][0]["status"], "True");
    assert_eq!(entries[1]["conditions"][0]["status"], "False");
    assert_eq!(entries[1]["conditions"][0]["reason"], "Cold");

    for (args, hint) in [
        (&["c", "Atached"][..], "with conditions Attached"),
        (&["c", "Attached=maybe"], "TYPE=True"),
        (&["c", "Attached", "--device", "other"], "no such device"),
        (&["absent", "Attached"], "not found"),
        (&["../c", "Attached"], "cannot be a claim"),
        (
            &["c", "Attached", "--kubeconfig", "/absent/file"],
            "/absent/file",
        ),
    ] {
        let error = fail(&mut command(args));
        assert!(error.contains(hint), "{error}");
    }
}
