//! The DRA health stream.

use std::collections::BTreeMap;

use wasdra::internal::model::Health::{self, Healthy, Unhealthy};
use wasdra::internal::rehearsal::HealthReports;

use super::sim;
use crate::support::host::{Node, SIM, block_on, wait_until};

fn next(reports: &mut HealthReports) -> BTreeMap<String, Health> {
    let report = block_on(reports.next()).unwrap().into_iter();
    report.map(|(id, (health, _))| (id.name, health)).collect()
}

fn gpus<const N: usize>(health: [Health; N]) -> BTreeMap<String, Health> {
    (0..)
        .map(|index| format!("gpu-{index}"))
        .zip(health)
        .collect()
}

#[test]
fn both_versions_report_changes_and_a_held_device_that_is_gone_is_unhealthy() {
    let node = Node::start();
    let host = sim(&node, &["--settings-json", r#"{"count": 4}"#]);
    let mut streams = ["v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth"]
        .map(|version| block_on(node.dra(SIM).with_version(version).health()).unwrap());
    for stream in &mut streams {
        assert_eq!(next(stream), gpus([Healthy; 4]));
    }
    node.prepare(SIM, &node.claim("a", SIM, &["gpu-2"]))
        .unwrap();

    host.cli(&[
        "swap",
        "builtin:sim",
        "--settings-json",
        r#"{"count": 2, "unhealthy": ["gpu-0"]}"#,
    ]);
    for stream in &mut streams {
        wait_until("the change", || {
            next(stream) == gpus([Unhealthy, Healthy, Unhealthy])
        });
    }

    host.cli(&["swap", "builtin:sim", "--settings-json", r#"{"count": 3}"#]);
    for stream in &mut streams {
        wait_until("the recovery", || next(stream) == gpus([Healthy; 3]));
    }
}

#[test]
fn an_unchanged_report_is_sent_again() {
    let node = Node::start();
    let _host = sim(&node, &["--settings-json", r#"{"count": 1}"#]);
    let mut stream = block_on(node.dra(SIM).health()).unwrap();

    assert_eq!(next(&mut stream), gpus([Healthy]));
    assert_eq!(next(&mut stream), gpus([Healthy]));
}
