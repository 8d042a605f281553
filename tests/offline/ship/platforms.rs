//! What the chart renders for GKE, SELinux and OpenShift, for late paths, and for hostdev's kinds.

use serde_json::{Value, json};

use super::chart::{Rendered, helm_template, hostdev_with, items, node_container};
use crate::support::host::{fail, succeed};

#[test]
fn a_system_priority_class_gets_a_quota_that_limits_nothing() {
    let quotas = |values| {
        let rendered = Rendered::new(values);
        let specs = rendered
            .all("ResourceQuota")
            .map(|quota| quota["spec"].clone());
        specs.collect::<Vec<_>>()
    };
    let scope =
        json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]});
    let expected = [json!({"scopeSelector": {"matchExpressions": [scope]}})];
    assert_eq!(quotas(json!({})), expected);
    assert_eq!(quotas(json!({"priorityClassQuota": null})), expected);
    assert!(quotas(json!({"priorityClassQuota": false})).is_empty());
    assert!(quotas(json!({"priorityClassName": "mine"})).is_empty());
}

#[test]
fn the_hosts_security_context_has_an_selinux_type_and_takes_the_operators_fields() {
    let context = |values| node_container(values)["securityContext"].take();
    let mut expected = context(json!({}));
    assert_eq!(expected["seLinuxOptions"], json!({"type": "spc_t"}));

    let own = json!({"seLinuxOptions": {"type": "super_t"}, "readOnlyRootFilesystem": false});
    expected["seLinuxOptions"]["type"] = "super_t".into();
    expected["readOnlyRootFilesystem"] = false.into();
    assert_eq!(context(json!({"securityContext": own})), expected);

    let privileged = context(json!({"securityContext.privileged": true}));
    assert_eq!(privileged.get("allowPrivilegeEscalation"), None);
    let rendered = Rendered::new(json!({"podSecurityContext.supplementalGroups": [44]}));
    let pod = &rendered.daemon_set()["template"]["spec"];
    assert_eq!(pod["securityContext"], json!({"supplementalGroups": [44]}));
}

#[test]
fn on_openshift_the_daemon_set_may_use_an_scc_and_other_pods_name_no_user() {
    let on_openshift = |values| {
        let mut helm = helm_template("1.34.0", values);
        succeed(helm.args(["--api-versions", "security.openshift.io/v1"]))
    };
    let uses_scc = |yaml: String| yaml.contains("securitycontextconstraints");
    assert!(uses_scc(on_openshift(json!({}))));
    assert!(!uses_scc(on_openshift(json!({"openshift.enabled": false}))));
    assert!(!uses_scc(succeed(&mut helm_template("1.34.0", json!({})))));

    let rendered = Rendered::new(json!({
        "openshift": {"enabled": true, "scc": "drivers"},
        "publisher.enabled": true,
    }));
    let named = |kind| {
        let mut objects = rendered.all(kind);
        objects
            .find(|object| object["metadata"]["name"] == "wasdra-scc")
            .unwrap()
    };
    assert_eq!(
        named("Role")["rules"][0]["resourceNames"],
        json!(["drivers"])
    );
    assert_eq!(named("RoleBinding")["roleRef"]["name"], "wasdra-scc");
    assert_eq!(named("RoleBinding")["subjects"][0]["name"], "wasdra");
    for (kind, user) in [
        ("DaemonSet", json!(0)),
        ("Deployment", Value::Null),
        ("Job", Value::Null),
    ] {
        let pod = &rendered.all(kind).next().unwrap()["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["securityContext"]["runAsUser"], user);
    }
}

/// The mounts under /host but for /dev and /sys. One that ends in `+` propagates.
fn late_mounts(values: Value) -> Vec<String> {
    let container = node_container(values);
    let mounts = items(&container["volumeMounts"])
        .iter()
        .filter_map(|mount| {
            let path = mount["mountPath"].as_str()?.strip_prefix("/host/")?;
            let propagates = mount["mountPropagation"] == "HostToContainer";
            // The API server refuses a mount that has both.
            assert_eq!(mount["recursiveReadOnly"].is_null(), propagates, "{mount}");
            Some(format!("/{path}{}", if propagates { "+" } else { "" }))
        });
    mounts
        .filter(|path| path != "/dev" && path != "/sys")
        .collect()
}

#[test]
fn a_path_that_may_come_late_is_reached_through_a_folder_that_propagates() {
    let mut values = hostdev_with(json!({"paths": [
        {"path": "/run/a/root/dev/accel0"},
        {"path": "/run/b/root/dev/accel*"},
        {"path": "/run/c/daemon.sock", "type": "Mount"},
        {"path": "/run/d/node*"},
        {"path": "/dev/link", "target": "/run/e/node"},
        {"path": "/var/lib/f", "type": "Mount"},
        {"path": "/etc/localtime", "type": "Mount"},
    ]}));
    let expected = [
        "/etc/localtime",
        "/run/a+",
        "/run/b+",
        "/run/c+",
        "/run/d+",
        "/run/e+",
        "/var/lib/f+",
    ];
    assert_eq!(late_mounts(values.clone()), expected);
    values["hostPaths"] = json!({"propagation": false, "extra": ["/run"]});
    assert_eq!(
        late_mounts(values),
        ["/etc/localtime", "/run", "/var/lib/f"]
    );

    let grants =
        json!({"devices": ["/run/a/node"], "groupsOf": ["/run/b/node"], "read": ["/opt/c"]});
    let driver = json!({"module": "/a.wasm", "name": "a.example.com", "grants": grants});
    assert_eq!(
        late_mounts(json!({"drivers": [driver]})),
        ["/opt/c+", "/run/a+", "/run/b+"]
    );
}

#[test]
fn one_folder_in_a_home_brings_no_other_along() {
    let values = hostdev_with(json!({"paths": [
        {"path": "/home/pi", "type": "Mount"},
        {"path": "/root/data", "type": "Mount"},
    ]}));
    assert_eq!(late_mounts(values), ["/home/pi+", "/root/data+"]);
}

#[test]
fn a_release_that_only_labels_nodes_gets_no_dra_rights() {
    let values = json!({"drivers": [{"module": "builtin:features"}]});
    let rendered = Rendered::new(values);
    assert_eq!(rendered.permissions(), ["events: create"]);
    assert!(!rendered.host_paths().contains_key("/var/run/cdi"));
}

#[test]
fn hostdev_can_have_a_class_for_each_kind_on_any_node() {
    let kinds = |names: &[&str]| {
        json!(
            names
                .iter()
                .map(|name| json!({"name": name}))
                .collect::<Vec<_>>()
        )
    };
    let mut driver = json!({
        "module": "builtin:hostdev",
        "deviceClass": false,
        "kindClasses": {"extendedResources": true},
        "settings": {"domain": "devic.es", "devices": kinds(&["fuse"])},
        "overrides": [{"percent": 5, "settings": {"device": kinds(&["fuse", "kvm"])}}],
    });
    let rendered = Rendered::new(json!({"drivers": [driver]}));
    let classes: Vec<_> = rendered.all("DeviceClass").collect();
    let names: Vec<_> = classes
        .iter()
        .map(|class| &class["metadata"]["name"])
        .collect();
    assert_eq!(names, ["fuse.devic.es", "kvm.devic.es"]);
    let expression = "device.driver == 'devic.es' && device.attributes['devic.es'].kind == 'kvm'";
    assert_eq!(
        classes[1]["spec"],
        json!({"extendedResourceName": "devic.es/kvm", "selectors": [{"cel": {"expression": expression}}]})
    );

    let refusal = |driver: &Value| fail(&mut helm_template("1.34.0", json!({"drivers": [driver]})));
    driver["settings"]["devices"] = kinds(&["a' || true"]);
    assert!(refusal(&driver).contains("cannot name a kind"));
    driver["api"] = "device-plugin".into();
    assert!(refusal(&driver).contains("has no classes"));
    let sim = json!({"module": "builtin:sim", "kindClasses": true});
    assert!(refusal(&sim).contains("needs builtin:hostdev"));
}
