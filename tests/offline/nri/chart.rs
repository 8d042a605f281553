//! Which releases get the runtime's socket, and which the link mover.

use serde_json::{Value, json};

use crate::ship::chart::Rendered;

fn with(driver: Value) -> Rendered {
    Rendered::new(json!({"drivers": [driver]}))
}

fn sriov(mode: &str) -> Value {
    json!({"module": "builtin:sriov", "settings": {"cards": [{"vendor": "8086", "device": "10c9", "mode": mode}]}})
}

#[test]
fn only_a_driver_that_needs_them_brings_the_socket_and_the_mover() {
    let own = |grants| json!({"module": "/a.wasm", "name": "a.io", "grants": grants});
    let by_default = Rendered::new(json!({}));
    for (rendered, has_socket, has_mover) in [
        (with(sriov("vfio")), false, false),
        (with(json!({"module": "builtin:cpu"})), true, false),
        (with(own(json!({"cpus": ["2-3", 5]}))), true, false),
        (with(sriov("link")), true, true),
        (with(own(json!({"links": [{"name": "a*"}]}))), true, true),
        (
            Rendered::new(json!({"nri": {"linkMover": true}})),
            true,
            true,
        ),
    ] {
        assert_eq!(
            rendered.host_paths().get("/var/run/nri"),
            has_socket.then_some(&false)
        );
        assert_eq!(
            rendered.all("DaemonSet").count(),
            1 + usize::from(has_mover)
        );
        let [pod, usual] =
            [&rendered, &by_default].map(|each| &each.daemon_set()["template"]["spec"]);
        assert_eq!(
            pod["containers"][0]["securityContext"],
            usual["containers"][0]["securityContext"]
        );
        assert_eq!(pod.get("hostNetwork"), None);
    }
}

#[test]
fn the_mover_has_two_capabilities_and_no_token_and_links_are_reported_in_claims() {
    let rendered = with(json!({"module": "builtin:net"}));
    let pod = &rendered.all("DaemonSet").nth(1).unwrap()["spec"]["template"]["spec"];
    let capabilities = json!({"drop": ["ALL"], "add": ["NET_ADMIN", "SYS_ADMIN"]});
    assert_eq!(
        pod["containers"][0]["securityContext"]["capabilities"],
        capabilities
    );
    assert_eq!(pod["automountServiceAccountToken"], false);
    assert!(
        rendered
            .permissions()
            .contains(&"resourceclaims/status: update".into())
    );
}
