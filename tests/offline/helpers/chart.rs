//! What the chart renders for sidecars, sockets and the Node's labels.

use serde_json::{Value, json};

use super::{SOCKET, assert_says};
use crate::ship::chart::{Rendered, helm_template};
use crate::support::host::fail;

fn drivers(grants: Value) -> Value {
    json!([{"module": "/a.wasm", "name": "a.example.com", "api": "device-plugin", "grants": grants}])
}

fn calling() -> Value {
    drivers(json!({"helpers": [{"socket": SOCKET, "reads": ["get"]}]}))
}

fn pod(rendered: &Rendered) -> &Value {
    &rendered.daemon_set()["template"]["spec"]
}

/// The mount at `path` in a container, and its volume.
#[track_caller]
fn mounted<'a>(pod: &'a Value, container: &'a Value, path: &str) -> (&'a Value, &'a Value) {
    let find = |list: &'a Value, key: &str, wanted: &Value| {
        list.as_array()
            .unwrap()
            .iter()
            .find(|item| item[key] == *wanted)
            .unwrap()
    };
    let mount = find(&container["volumeMounts"], "mountPath", &path.into());
    (mount, find(&pod["volumes"], "name", &mount["name"]))
}

#[test]
fn a_sidecar_shares_its_socket_and_leaves_the_host_as_hardened_as_it_was() {
    let rendered = Rendered::new(json!({
        "drivers": calling(),
        "initContainers": [{"name": "load", "image": "a"}],
        "sidecars": [{"name": "helper", "image": "b", "sockets": [SOCKET], "securityContext": {"privileged": true}}],
    }));
    let (by_default, shared) = (Rendered::new(json!({})), pod(&rendered));
    let hardened = &pod(&by_default)["containers"][0]["securityContext"];
    assert_eq!(pod(&by_default).get("initContainers"), None);

    let (host, init, sidecar) = (
        &shared["containers"][0],
        &shared["initContainers"][0],
        &shared["initContainers"][1],
    );
    assert_eq!(&host["securityContext"], hardened);
    let mut ordinary = hardened.clone();
    ordinary.as_object_mut().unwrap().remove("seLinuxOptions");
    assert_eq!(init["securityContext"], ordinary);
    assert_eq!(sidecar["securityContext"], json!({"privileged": true}));
    assert_eq!(
        (init.get("restartPolicy"), sidecar["restartPolicy"].as_str()),
        (None, Some("Always"))
    );
    assert_eq!(sidecar.get("sockets"), None);

    let (mount, volume) = mounted(shared, host, "/host/run/helper");
    assert_eq!(
        (&mount["readOnly"], &volume["emptyDir"]),
        (&json!(true), &json!({}))
    );
    assert_eq!(mounted(shared, sidecar, "/run/helper").1, volume);
    for container in [init, sidecar] {
        let (_, token) = mounted(
            shared,
            container,
            "/var/run/secrets/kubernetes.io/serviceaccount",
        );
        assert_eq!(token["emptyDir"], json!({}));
    }
}

#[test]
fn the_folder_of_a_helper_on_the_node_is_mounted_read_only() {
    let rendered = Rendered::new(json!({"drivers": calling()}));
    assert_eq!(rendered.host_paths().get("/run/helper"), Some(&false));
}

#[test]
fn a_sidecars_socket_needs_a_folder_of_its_own() {
    let refusal = |socket: &str| {
        let sidecars = json!([{"name": "helper", "image": "b", "sockets": [socket]}]);
        fail(&mut helm_template(
            "1.34.0",
            json!({"drivers": drivers(json!({"read": ["/run"]})), "sidecars": sidecars}),
        ))
    };
    assert_says(
        &refusal(SOCKET),
        &["sidecars[0].sockets", "a folder of its own"],
    );
    assert_says(&refusal("/top.sock"), &["sockets", "schema"]);
}

#[test]
fn only_a_guest_that_reads_labels_lets_the_host_watch_nodes() {
    let permissions =
        |grants| Rendered::new(json!({"drivers": drivers(grants), "events": false})).permissions();
    assert_eq!(
        permissions(json!({"nodeLabels": ["a.io"]})),
        ["nodes: get watch"]
    );
    assert_eq!(permissions(json!({})), [""; 0]);
}
