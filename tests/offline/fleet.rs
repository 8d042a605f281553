//! What `wasdra fleet` refuses, and its part of the chart. tests/node/fleet runs fleets.

use serde_json::{Value, json};

use crate::ship::chart::helm_template;
use crate::support::fake_api::FakeApi;
use crate::support::host::{fail, succeed, wasdra};

#[test]
fn a_mistake_is_named_before_anything_is_written_to_the_cluster() {
    let (api, folder) = (FakeApi::start("real"), tempfile::tempdir().unwrap());
    let overridden = json!({"drivers": [{"module": "builtin:sim", "overrides": [
        {"nodeSelector": {"pool": "b"}, "settings": {"cuont": 2}},
    ]}]});
    std::fs::write(folder.path().join("c.json"), overridden.to_string()).unwrap();
    let cases = [
        ("--module builtin:sim", "--nodes"),
        ("--nodes 0", "from 1 to 5000"),
        ("--nodes 2 --node-selector a=b", "cannot be used with"),
        ("--node-selector=", "give a label selector"),
        (
            "--node-selector a=b --node-pool 1:a=b",
            "cannot be used with",
        ),
        ("--nodes 2 --name Big", "lower-case"),
        ("--nodes 2 --node-pool pool=b", "such as 50:pool=b"),
        (
            "--nodes 2 --node-pool 2:a=b --node-pool 1:a=c",
            "have 3 nodes, but --nodes is 2",
        ),
        ("--nodes 2 --node-label a=b,c", "\"c\" is not a label"),
        ("--nodes 2 --node-label wasdra.local/fleet=x", "from --name"),
        ("--nodes 2 --node-capacity cpu=lots", "is not a capacity"),
        ("--remove --node-selector a=b", "--drivers"),
        ("--nodes 2", "give --module"),
        ("--nodes 2 --module absent.wasm", "absent.wasm"),
        (
            "--nodes 2 --module builtin:sim --api device-plugin",
            "speaks only DRA",
        ),
        (
            "--nodes 2 --module builtin:sim --policy builtin:sim",
            "cannot load the policy",
        ),
        ("--nodes 2 --config c.json", "cuont"),
    ];
    for (flags, expected) in cases {
        let mut fleet = wasdra();
        fleet
            .current_dir(folder.path())
            .env("KUBECONFIG", api.kubeconfig());
        let error = fail(
            fleet
                .args(["fleet", "--admin-socket=s"])
                .args(flags.split(' ')),
        );
        assert!(error.contains(expected), "{flags}: {error}");
    }
    assert_eq!(api.writes(""), 0);
    assert!(!folder.path().join("s.fleet").exists());
}

fn render(fleet: Value) -> Vec<Value> {
    let yaml = succeed(&mut helm_template("1.34.0", json!({"fleet": fleet})));
    serde_saphyr::from_multiple(&yaml).unwrap()
}

#[test]
fn the_chart_passes_its_values_on_and_a_fleet_that_makes_no_nodes_may_change_none() {
    let pools = json!([{"count": 2, "labels": {"a": "b", "c": "d"}}]);
    let made = render(json!({"enabled": true, "only": true, "nodes": 1000, "pools": pools}));
    assert!(made.iter().all(|object| object["kind"] != "DaemonSet"));
    let deployment = made
        .iter()
        .find(|object| object["kind"] == "Deployment")
        .unwrap();
    let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        .as_array()
        .unwrap();
    assert_eq!(
        args[..4],
        [
            "fleet",
            "--name=fleet",
            "--nodes=1000",
            "--node-pool=2:a=b,c=d"
        ]
    );

    let selected = render(json!({"enabled": true, "nodeSelector": "type=kwok"}));
    assert!(selected.iter().any(|object| object["kind"] == "DaemonSet"));
    let rules = selected
        .iter()
        .filter_map(|object| object["rules"].as_array())
        .flatten();
    let on_nodes: Vec<_> = (rules.filter(|rule| rule["resources"].to_string().contains("\"nodes")))
        .flat_map(|rule| rule["verbs"].as_array().unwrap())
        .collect();
    assert!(on_nodes.contains(&&json!("watch")));
    assert!(
        on_nodes
            .iter()
            .all(|verb| ["get", "list", "watch"].iter().any(|read| *verb == read))
    );

    let error = fail(&mut helm_template(
        "1.34.0",
        json!({"fleet": {"enabled": true}}),
    ));
    assert!(
        error.contains("either fleet.nodes or fleet.nodeSelector"),
        "{error}"
    );
}
