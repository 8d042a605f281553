//! What the chart renders for given values. tests/node/chart installs it.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};
use wasdra_harness::folders::repository;
use wasdra_harness::packages::{conda, on_path};

use crate::support::host::{fail, succeed};

pub fn helm_template(kubernetes: &str, values: Value) -> Command {
    let install = || {
        conda("helm", &["kubernetes-helm"])
            .unwrap()
            .join("bin/helm")
    };
    let mut command = Command::new(on_path("helm").unwrap_or_else(install));
    command.current_dir(repository());
    command.args([
        "template",
        "wasdra",
        "deploy/chart",
        "--kube-version",
        kubernetes,
    ]);
    for (key, value) in values.as_object().unwrap() {
        command.arg(format!("--set-json={key}={value}"));
    }
    command
}

pub struct Rendered(Vec<Value>);

impl Rendered {
    pub fn new(values: Value) -> Self {
        Self::on("1.34.0", values)
    }

    fn on(kubernetes: &str, values: Value) -> Self {
        let yaml = succeed(&mut helm_template(kubernetes, values));
        Self(serde_saphyr::from_multiple(&yaml).unwrap())
    }

    pub fn all(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    pub fn daemon_set(&self) -> &Value {
        &self.all("DaemonSet").next().unwrap()["spec"]
    }

    /// Each mounted node path, and whether it is writable.
    pub fn host_paths(&self) -> BTreeMap<&str, bool> {
        let pod = &self.daemon_set()["template"]["spec"];
        let mounts = items(&pod["containers"][0]["volumeMounts"]);
        let mounted = items(&pod["volumes"]).iter().filter_map(|volume| {
            let mount = mounts
                .iter()
                .find(|mount| mount["name"] == volume["name"])?;
            Some((
                volume["hostPath"]["path"].as_str()?,
                mount["readOnly"] != true,
            ))
        });
        mounted.collect()
    }

    /// What the DaemonSet's account may do, as `resource: verbs`.
    pub fn permissions(&self) -> Vec<String> {
        let words = |list: &Value| {
            let words: Vec<_> = items(list).iter().filter_map(Value::as_str).collect();
            words.join(" ")
        };
        (self.all("ClusterRole").chain(self.all("Role")))
            .filter(|role| {
                role["metadata"]["name"]
                    .as_str()
                    .unwrap()
                    .ends_with(".node")
            })
            .flat_map(|role| items(&role["rules"]))
            .map(|rule| format!("{}: {}", words(&rule["resources"]), words(&rule["verbs"])))
            .collect()
    }
}

pub fn items(list: &Value) -> &Vec<Value> {
    list.as_array().unwrap()
}

#[test]
fn every_container_is_hardened() {
    let rendered = Rendered::new(json!({"publisher.enabled": true}));
    for kind in ["DaemonSet", "Deployment", "Job"] {
        let pod = &rendered.all(kind).next().unwrap()["spec"]["template"]["spec"];
        let context = &pod["containers"][0]["securityContext"];
        assert_eq!(context["privileged"], false);
        assert_eq!(context["allowPrivilegeEscalation"], false);
        assert_eq!(context["readOnlyRootFilesystem"], true);
        assert_eq!(context["capabilities"], json!({"drop": ["ALL"]}));
        assert_eq!(context["seccompProfile"]["type"], "RuntimeDefault");
        assert_eq!(context["runAsNonRoot"], kind != "DaemonSet");
    }
}

#[test]
fn the_simulator_gets_only_its_own_folders() {
    let rendered = Rendered::new(json!({"kubeletDir": "/data/kubelet/"}));
    let expected = [
        ("/data/kubelet/plugins/sim.wasdra.local", true),
        ("/data/kubelet/plugins/wasdra.cache", true),
        ("/data/kubelet/plugins_registry", true),
        ("/data/kubelet/pod-resources", false),
        ("/var/run/cdi", true),
    ];
    assert_eq!(rendered.host_paths(), expected.into());
}

#[test]
fn granted_paths_are_read_only_unless_granted_for_writing() {
    let grants = json!({
        "read": ["/sys/class/tty", "/opt/vendor/*.conf", "/opt/vendor/a", "/srv/scratch/a"],
        "write": ["/srv/scratch", "/opt/vendor/state"],
        "devices": ["/dev/ttyUSB[0-9]"],
    });
    let driver = json!({"module": "/a.wasm", "name": "a.example.com", "grants": grants});
    let rendered = Rendered::new(json!({"drivers": [driver]}));
    let mut granted = rendered.host_paths();
    granted.retain(|path, _| !path.starts_with("/var/"));
    let expected = [
        ("/dev", false),
        ("/opt/vendor", false),
        ("/opt/vendor/state", true),
        ("/srv/scratch", true),
        ("/sys", false),
    ];
    assert_eq!(granted, expected.into());
}

#[test]
fn permissions_follow_the_values() {
    let by_default = [
        "nodes: get",
        "resourceclaims: get list",
        "resourceslices: list watch create update delete",
        "events: create",
    ];
    assert_eq!(Rendered::new(json!({})).permissions(), by_default);

    let plugin = json!({"module": "builtin:hostdev", "api": "device-plugin"});
    let rendered = Rendered::new(json!({"drivers": [plugin], "events": false}));
    assert_eq!(rendered.permissions(), [""; 0]);
    assert_eq!(rendered.all("DeviceClass").count(), 0);

    let features = json!([{"module": "builtin:features"}]);
    let rendered = Rendered::new(json!({"drivers": features, "labels.target": "node"}));
    assert_eq!(rendered.permissions()[0], "nodes: get patch");
}

#[test]
fn new_settings_or_a_policy_leave_the_pods_as_they_are() {
    let changed = Rendered::new(json!({
        "drivers": [{"module": "builtin:sim", "settings": {"count": 2}}],
        "policy": {"module": "builtin:chaos"},
    }));
    assert_eq!(changed.daemon_set(), Rendered::new(json!({})).daemon_set());
}

#[test]
fn pods_surge_only_where_the_kubelet_allows_it() {
    let surge = |kubernetes, api| {
        let values = json!({"drivers": [{"module": "builtin:sim", "api": api}]});
        Rendered::on(kubernetes, values).daemon_set()["updateStrategy"]["rollingUpdate"]["maxSurge"]
            == 1
    };
    assert!(surge("1.33.0", "dra"));
    assert!(!surge("1.32.3", "dra"));
    assert!(surge("1.34.0", "device-plugin"));
}

#[test]
fn bad_values_are_refused_by_name() {
    let sim = json!({"module": "builtin:sim"});
    for (values, named) in [
        (json!({"allowFault": true}), "allowFault"),
        (
            json!({"drivers": [{"module": "/a.wasm"}]}),
            "drivers[0].name is missing",
        ),
        (json!({"drivers": [sim, sim]}), "two drivers are named"),
        (
            json!({"drivers": [{"module": "builtin:sim", "name": "a' || true"}]}),
            "name",
        ),
        (json!({"policy": {"settings": {}}}), "module"),
    ] {
        let error = fail(&mut helm_template("1.34.0", values));
        assert!(error.contains(named), "{error}");
    }
}

pub fn hostdev_with(group: Value) -> Value {
    let settings = json!({"devices": [{"name": "a", "groups": [group]}]});
    json!({"drivers": [{"module": "builtin:hostdev", "settings": settings}]})
}

#[test]
fn only_a_guest_that_writes_where_containers_do_gets_capabilities() {
    let added = |grants: Value| {
        let driver = json!({"module": "/a.wasm", "name": "a.example.com", "grants": grants});
        let rendered = Rendered::new(json!({"drivers": [driver]}));
        let container = &rendered.daemon_set()["template"]["spec"]["containers"][0];
        container["securityContext"]["capabilities"]["add"].clone()
    };
    let writable = json!({"path": "/srv/a/*", "writable": true});
    let both = json!({"write": ["/srv/a"], "mounts": [writable]});
    assert_eq!(added(both), json!(["DAC_OVERRIDE", "FOWNER"]));
    assert!(added(json!({"mounts": [writable]})).is_null());
    assert!(added(json!({"write": ["/srv/a"], "mounts": [{"path": "/srv/a/*"}]})).is_null());
}

#[test]
fn hostdev_is_named_after_its_domain() {
    let values = |domain: &str| {
        let driver = json!({"module": "builtin:hostdev", "settings": {"domain": domain}});
        json!({"drivers": [driver]})
    };
    let rendered = Rendered::new(values("squat.ai"));
    let class = rendered.all("DeviceClass").next().unwrap();
    assert_eq!(class["metadata"]["name"], "squat.ai");

    let error = fail(&mut helm_template("1.34.0", values("../a")));
    assert!(error.contains("drivers[0].settings.domain"), "{error}");
}

#[test]
fn copied_slices_need_a_driver_name() {
    let slice = json!({"kind": "ResourceSlice", "spec": {"driver": "gpu.example.com"}});
    for settings in [json!({"items": [slice]}), slice] {
        let mut values = json!({"drivers": [{"module": "builtin:sim", "settings": settings}]});
        let error = fail(&mut helm_template("1.34.0", values.clone()));
        assert!(error.contains("drivers[0].name is missing"), "{error}");

        values["drivers"][0]["name"] = json!("gpu.example.com");
        assert_eq!(Rendered::new(values).all("DeviceClass").count(), 1);
    }
}

#[test]
fn an_id_that_helm_read_as_a_number_is_refused() {
    for (group, field) in [
        (json!({"usb": [{"vendor": 259}]}), "usb[0].vendor"),
        (json!({"pci": [{"class": 3}]}), "pci[0].class"),
        (json!({"mode": 438}), "groups[0].mode"),
    ] {
        let error = fail(&mut helm_template("1.34.0", hostdev_with(group)));
        assert!(error.contains(field), "{error}");
        assert!(error.contains("put it in quotes"), "{error}");
    }
    let quoted = json!({"count": 2, "usb": [{"vendor": "0403", "product": "6001"}]});
    succeed(&mut helm_template("1.34.0", hostdev_with(quoted)));
}

#[test]
fn the_kubelet_config_is_mounted_read_only_for_topology() {
    let rendered = Rendered::new(json!({"topology": true, "kubeletConfig": "/etc/kubelet.yaml"}));
    assert_eq!(rendered.host_paths().get("/etc/kubelet.yaml"), Some(&false));
    let container = &rendered.daemon_set()["template"]["spec"]["containers"][0];
    let flag = json!("--kubelet-config=/etc/wasdra/kubelet.yaml");
    assert!(items(&container["args"]).contains(&flag));
}

#[test]
fn a_path_of_hostdev_is_reached_through_its_parent() {
    let rendered = Rendered::new(hostdev_with(json!({"paths": [
        {"path": "/opt/a/file", "type": "Mount", "optional": true},
        {"path": "/opt/b/file", "type": "Mount"},
        {"path": "/top", "type": "Mount", "optional": true},
    ]})));
    let paths = rendered.host_paths().into_keys();
    let granted: Vec<_> = paths.filter(|path| !path.starts_with("/var/")).collect();
    assert_eq!(granted, ["/dev", "/opt/a", "/opt/b", "/sys", "/top"]);
}

pub fn node_container(values: Value) -> Value {
    Rendered::new(values).daemon_set()["template"]["spec"]["containers"][0].clone()
}

#[test]
fn the_memory_limit_covers_the_guests_two_compilers_and_the_host() {
    let limit = |values| node_container(values)["resources"]["limits"]["memory"].clone();
    let defaults = wasdra::internal::model::Limits::default();
    let (guests, compiler) = (defaults.total_memory >> 20, defaults.compile_memory >> 20);
    let flag = |name, value| json!([{"name": name, "value": value}]);
    for (values, guests, compiler) in [
        (json!({}), guests, compiler),
        // `helm upgrade --reuse-values` leaves out what the old chart did not have.
        (json!({"limits": null}), guests, compiler),
        (
            json!({"limits.totalMemory": "1Gi", "limits.compileMemory": 1 << 27}),
            1024,
            128,
        ),
        (
            json!({"extraArgs": ["--max-memory", "1Gi"]}),
            3072,
            compiler,
        ),
        (
            json!({"extraEnv": flag("WASDRA_MAX_MEMORY", "256Mi")}),
            768,
            compiler,
        ),
        (
            json!({"limits.totalMemory": "1Gi", "extraArgs": ["--max-total-memory=2Gi"]}),
            2048,
            compiler,
        ),
    ] {
        let expected = format!("{}Mi", guests + 2 * compiler + 512);
        assert_eq!(limit(values.clone()), expected, "{values}");
    }
    let from_secret = json!([{"name": "WASDRA_MAX_MEMORY", "valueFrom": {"secretKeyRef": {}}}]);
    assert_eq!(limit(json!({"extraEnv": from_secret})), Value::Null);
}

#[test]
fn resources_of_the_users_own_stay_valid() {
    let resources = |own| node_container(json!({"resources": own}))["resources"].clone();
    let own = json!({"requests": {"cpu": "1", "memory": "64Mi"}, "limits": {"memory": "100Mi"}});
    assert_eq!(resources(own.clone()), own);
    assert_eq!(resources(Value::Null), Value::Null);
    let large = resources(json!({"requests": {"memory": "7.5Gi"}, "limits": {"cpu": "2"}}));
    assert_eq!(large["limits"], json!({"cpu": "2", "memory": "7680Mi"}));
}

#[test]
fn limits_reach_the_host() {
    let own =
        json!({"callTime": "1m", "memory": "64Mi", "answerSize": 4194304, "concurrentCalls": 2});
    let values = json!({
        "limits": {"totalMemory": "1Gi", "concurrentCalls": 8, "compileMemory": 2_000_000_000},
        "drivers": [{"module": "builtin:sim", "limits": own}],
    });
    let container = node_container(values.clone());
    for (name, value) in [
        ("WASDRA_MAX_TOTAL_MEMORY", "1Gi"),
        ("WASDRA_MAX_CONCURRENT_CALLS", "8"),
        ("WASDRA_MAX_COMPILE_MEMORY", "2000000000"),
    ] {
        assert!(
            items(&container["env"]).contains(&json!({"name": name, "value": value})),
            "{name}"
        );
    }
    let rendered = Rendered::new(values);
    let config = &rendered.all("ConfigMap").next().unwrap()["data"]["node.yaml"];
    let config: Value = serde_saphyr::from_str(config.as_str().unwrap()).unwrap();
    assert_eq!(config["drivers"][0]["limits"], own);

    for (values, named) in [
        (json!({"limits.totalMemory": "lots"}), "totalMemory"),
        (
            json!({"drivers": [{"module": "builtin:sim", "limits": {"calltime": "1s"}}]}),
            "calltime",
        ),
    ] {
        let error = fail(&mut helm_template("1.34.0", values));
        assert!(error.contains(named), "{error}");
    }
}

#[test]
fn only_a_driver_that_rebinds_pci_functions_can_write_to_sysfs() {
    let sriov = |vendor| {
        let card = json!({"vendor": vendor, "device": "10c9", "functions": 2});
        json!({"drivers": [{"module": "builtin:sriov", "settings": {"cards": [card]}}]})
    };
    let rendered = Rendered::new(sriov(json!("8086")));
    let paths = rendered.host_paths();
    assert_eq!([paths["/sys"], paths["/dev"]], [true, false]);
    let context = &rendered.daemon_set()["template"]["spec"]["containers"][0]["securityContext"];
    assert_eq!(context["capabilities"], json!({"drop": ["ALL"]}));
    assert!(fail(&mut helm_template("1.34.0", sriov(json!(8086)))).contains("in quotes"));

    let grants = json!({"pci": [{"address": "0000:41:00.0", "drivers": ["vfio-pci"]}]});
    let driver = json!({"module": "/a.wasm", "name": "a.example.com", "grants": grants});
    assert!(Rendered::new(json!({"drivers": [driver]})).host_paths()["/sys"]);
    let hostdev = json!({"drivers": [{"module": "builtin:hostdev"}]});
    assert!(!Rendered::new(hostdev).host_paths()["/sys"]);
}

#[test]
fn the_device_plugin_folder_does_not_move_with_the_kubelets_root() {
    let folders = |dir: &str| {
        let rendered = Rendered::new(json!({
            "kubeletDir": "/data/kubelet", "devicePluginDir": dir,
            "drivers": [{"module": "builtin:sim", "api": "device-plugin"}],
        }));
        let has_flag =
            (rendered.daemon_set().to_string()).contains("--device-plugin-dir=/device-plugins");
        let mut paths = rendered.host_paths();
        paths.retain(|path, writable| *writable && path.ends_with("device-plugins"));
        json!([paths.keys().collect::<Vec<_>>(), has_flag])
    };
    let usual = [
        "/data/kubelet/device-plugins",
        "/var/lib/kubelet/device-plugins",
    ];
    assert_eq!(folders(""), json!([usual, false]));
    assert_eq!(
        folders("/device-plugins/"),
        json!([["/device-plugins"], true])
    );
}
