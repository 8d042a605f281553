//! The chart's alerts and dashboard, against a real Prometheus that scrapes a real host.

mod alerts;
mod chart;
mod prometheus;

use serde_json::{Value, json};

use crate::ship::chart::helm_template;
use crate::support::host::succeed;

/// The one object that a template gives for these `metrics.*` values.
fn render(template: &str, values: &Value) -> Value {
    let mut helm = helm_template("1.34.0", values.clone());
    helm.args(["--namespace", "devices", "--show-only"]);
    serde_saphyr::from_str(&succeed(helm.arg(format!("templates/{template}.yaml")))).unwrap()
}

fn rules(prometheus_rule: &Value) -> &[Value] {
    let rules = prometheus_rule["spec"]["groups"][0]["rules"].as_array();
    rules.unwrap()
}

fn dashboard() -> Value {
    let config_map = render("dashboard", &json!({"metrics.dashboard.enabled": true}));
    let file = config_map["data"]["wasdra.devices.json"].as_str().unwrap();
    serde_json::from_str(file).unwrap()
}
