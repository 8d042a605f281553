//! The values that shape the alerts.

use serde_json::{Value, json};

use super::{render, rules};
use crate::ship::chart::helm_template;
use crate::support::host::fail;

#[test]
fn queries_choose_the_releases_pods_as_they_are_scraped() {
    let first_query = |mut values: Value| {
        values["metrics.alerts.enabled"] = true.into();
        rules(&render("alerts", &values))[0]["expr"].clone()
    };
    let by_pod = r#"up{namespace="devices", pod=~"wasdra-.+"} == 0"#;
    assert_eq!(first_query(json!({})), by_pod);

    let with_monitor = json!({"metrics.podMonitor": true});
    let monitor = render("podmonitor", &with_monitor);
    let name = monitor["metadata"]["name"].as_str().unwrap();
    let by_job = format!(r#"up{{job="devices/{name}"}} == 0"#);
    assert_eq!(first_query(with_monitor), by_job);
    let endpoint = &monitor["spec"]["podMetricsEndpoints"][0];
    assert_eq!(endpoint["relabelings"][0]["targetLabel"], "node");

    let own = r#"cluster="eu", app=~'a\\.b'"#;
    let query = first_query(json!({"metrics.selector": own}));
    assert_eq!(query, format!("up{{{own}}} == 0"));
}

#[test]
fn single_alerts_can_be_changed_and_a_mistake_is_refused() {
    let with = |changes: Value| json!({"metrics.alerts": {"enabled": true, "labels": {"release": "main"}, "rules": changes}});
    let changes = json!({
        "WasdraHostDown": {"enabled": false},
        "WasdraLoadFailed": {"for": "1h", "labels": {"team": "gpu"}},
    });
    let object = render("alerts", &with(changes));
    assert_eq!(object["metadata"]["labels"]["release"], "main");
    let first = &rules(&object)[0];
    assert_eq!([&first["alert"], &first["for"]], ["WasdraLoadFailed", "1h"]);
    assert_eq!(
        first["labels"],
        json!({"severity": "critical", "team": "gpu"})
    );

    for (values, refusal) in [
        (
            with(json!({"WasdraDown": {}})),
            "no alert WasdraDown; choose among WasdraHostDown",
        ),
        (
            with(json!({"WasdraProblem": {"for": "soon"}})),
            "does not match pattern",
        ),
        (
            json!({"metrics.selector": r#"{job="a"}"#}),
            "does not match pattern",
        ),
    ] {
        let error = fail(&mut helm_template("1.34.0", values));
        assert!(
            error.to_lowercase().contains(&refusal.to_lowercase()),
            "{error}"
        );
    }
}
