//! Each alert is made to fire by its real cause, and each panel then has something to show.

use std::collections::BTreeSet;
use std::process::Stdio;

use serde_json::{Value, json};
use wasdra::internal::model::Digest;

use super::prometheus::Prometheus;
use super::{dashboard, render, rules};
use crate::support::drivers::{LONG_CALLS, SUBJECT, held, misbehaving};
use crate::support::host::{NODE_NAME, Node, SIM, wait_for, wait_until};
use crate::support::port::Port;

const TRAPPING: &str = "trapping.example.com";
const QUEUED: usize = 33;

/// Follows the chart's alerts, which here fire without their minutes of waiting.
struct Alerts {
    prometheus: Prometheus,
    never_fired: BTreeSet<String>,
}

impl Alerts {
    fn watching(port: &Port) -> Self {
        let mut values = json!({"metrics.alerts.enabled": true});
        let as_shipped = render("alerts", &values);
        let names = rules(&as_shipped).iter();
        let names = names.map(|rule| rule["alert"].as_str().unwrap().to_owned());
        let never_fired: BTreeSet<_> = names.collect();
        let at_once = never_fired.iter().map(|name| (name, json!({"for": "0s"})));
        values["metrics.alerts.rules"] = at_once.collect();
        Self {
            prometheus: Prometheus::start(port, &render("alerts", &values)["spec"]),
            never_fired,
        }
    }

    /// Waits until the alert fires with a description that has `words` and names the node.
    #[track_caller]
    fn expect(&mut self, alert: &str, words: &str) {
        wait_until(&format!("{alert} to say {words:?}"), || {
            let firing = self.prometheus.firing();
            firing.iter().any(|(name, description)| {
                name == alert
                    && description.contains(words)
                    && description.contains(&format!("on {NODE_NAME}"))
            })
        });
        self.never_fired.remove(alert);
    }

    #[track_caller]
    fn expect_only(&self, alerts: &[&str]) {
        wait_until(&format!("just {alerts:?} to fire"), || {
            let firing = self.prometheus.firing().into_iter();
            let names: BTreeSet<_> = firing.map(|(name, _)| name).collect();
            names.iter().eq(alerts)
        });
    }
}

#[test]
fn a_broken_upgrade_and_every_other_cause_fires_its_alert_and_shows_on_the_dashboard() {
    let node = Node::start();
    let others = [
        misbehaving(SUBJECT, QUEUED, json!({"prepare": [held()]})),
        misbehaving(TRAPPING, 1, json!({"prepare": ["trap"]})),
    ];
    let with_sim = |module: &str| {
        let sim = json!({"module": module, "name": SIM, "settings": {"count": 2}});
        [&others[..], &[sim]].concat()
    };
    let flags = [LONG_CALLS, &["--allow-faults"]].concat();
    let mut host = node.run_drivers(&with_sim("builtin:sim"), &flags);
    let port = Port::of(&host);
    port.wait_ready();
    let mut alerts = Alerts::watching(&port);
    let running_module = |alerts: &Alerts| {
        let query = format!(r#"wasdra_module_info{{driver="{SIM}"}}"#);
        let series = wait_for("the module", || alerts.prometheus.query(&query).pop());
        ["source", "digest"].map(|label| series["metric"][label].clone())
    };
    let good = wasdra::internal::source::builtin("sim").unwrap();
    let good = [json!("builtin:sim"), json!(Digest::of(&good.bytes))];
    assert_eq!(running_module(&alerts), good);

    // The probes pass, since the last good version runs.
    node.configure(&with_sim(&node.write("broken.wasm", "not a module")));
    alerts.expect("WasdraLoadFailed", SIM);
    alerts.expect_only(&["WasdraLoadFailed"]);
    assert_eq!(port.ask("GET", "/readyz").0, 200);
    assert_eq!(running_module(&alerts), good);
    let failures = format!(r#"increase(wasdra_load_failures_total{{driver="{SIM}"}}[5m]) > 0"#);
    assert_eq!(alerts.prometheus.query(&failures).len(), 1);
    node.configure(&with_sim("builtin:sim"));
    alerts.expect_only(&[]);
    node.write("config.json", "{");
    alerts.expect("WasdraLoadFailed", "The config");

    node.api.fail("PUT", "resourceslices", 403, usize::MAX);
    host.cli(&["fault", "add", "device", "--unhealthy", "--device", "gpu-1"]);
    alerts.expect("WasdraDeviceUnhealthy", "node1/gpu-1");
    alerts.expect("WasdraSlicesNotPublished", SIM);
    alerts.expect("WasdraProblem", "PublishFailed");

    let claim = node.claim("doomed", TRAPPING, &["dev-0"]);
    node.prepare(TRAPPING, &claim).unwrap_err();
    alerts.expect("WasdraGuestTrapped", TRAPPING);
    wait_until("a scrape of the first failure", || {
        let failed = r#"wasdra_calls_total{result="error"}"#;
        !alerts.prometheus.query(failed).is_empty()
    });
    node.prepare(TRAPPING, &claim).unwrap_err();
    alerts.expect("WasdraCallsFailing", "NodePrepareResources");

    node.hold();
    let prepares = node.begin_prepares(SUBJECT, &node.claims(SUBJECT, QUEUED));
    alerts.expect("WasdraQueueBacklog", &format!("{QUEUED} calls"));
    node.let_go();
    prepares.assert_all_succeed();
    wait_until("the queue to empty", || {
        port.sum("wasdra_queue_depth", &[]) == 0.0
    });

    assert_every_panel_has_data(&alerts.prometheus);

    node.stop_kubelet();
    host.cli(&["fault", "clear"]);
    let mut reregister = host.command(&["reregister", "--driver", SIM]);
    let mut reregister = reregister.stdout(Stdio::null()).spawn().unwrap();
    alerts.expect("WasdraNotRegistered", SIM);
    host.kill();
    reregister.wait().unwrap();
    alerts.expect("WasdraHostDown", "cannot scrape");
    assert_eq!(alerts.never_fired, BTreeSet::new());
}

/// Asks as Grafana would: with every node and driver chosen, and with one node.
fn assert_every_panel_has_data(prometheus: &Prometheus) {
    let dashboard = dashboard();
    for variable in &dashboard["templating"]["list"].as_array().unwrap()[1..] {
        let query = variable["query"].as_str().unwrap();
        let arguments = query.strip_prefix("label_values(").unwrap();
        let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
        assert!(prometheus.query(series)[0]["metric"][label].is_string());
    }
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let ask = |node: &str| {
                let query = target["expr"].as_str().unwrap().replace("$node", node);
                let query = query.replace("$driver", ".*");
                prometheus.query(&query.replace("$__rate_interval", "5m"))
            };
            let has_number = |series: &Value| series["value"][1] != "NaN";
            for node in [".*", NODE_NAME] {
                let shown = ask(node);
                let Some(series) = shown.iter().find(|series| has_number(series)) else {
                    panic!("{} is empty", panel["title"]);
                };
                let legend = target["legendFormat"].as_str().unwrap_or_default();
                for label in legend.split(['{', '}', ' ']).filter(|it| !it.is_empty()) {
                    assert!(series["metric"][label].is_string(), "{legend}: {series}");
                }
            }
            let elsewhere = ask("another-node");
            assert!(elsewhere.iter().all(|series| series["value"][1] == "0"));
        }
    }
}

#[test]
fn unhealthy_devices_are_named_up_to_a_bound_and_all_are_counted() {
    let node = Node::start();
    let sim = |name: &str, count: u32| json!({"module": "builtin:sim", "name": name, "settings": {"count": count, "unhealthy": true}});
    let host = node.run_drivers(&[sim("many.io", 600), sim("one.io", 1)], &[]);
    let port = Port::of(&host);
    assert_eq!(port.sum("wasdra_unhealthy_devices", &["many.io"]), 600.0);
    assert_eq!(port.sum("wasdra_device_unhealthy", &["many.io"]), 64.0);
    assert_eq!(
        port.sum("wasdra_device_unhealthy", &["one.io", "gpu-0"]),
        1.0
    );

    node.configure(&[sim("one.io", 1)]);
    wait_until("the removed driver's gauges to go", || {
        port.sum("wasdra_module_info", &[]) == 1.0
    });
    assert_eq!(port.sum("wasdra_device_unhealthy", &[]), 1.0);
}
