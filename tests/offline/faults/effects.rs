//! What each effect does to a call or a device.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::task::JoinSet;
use wasdra::internal::model::Health;

use super::{Bench, assert_fails, assert_has, column};
use crate::support::host::{SIM, block_on, wait_until};

#[test]
fn an_error_fails_its_claim_alone_and_skips_its_work() {
    let bench = Bench::start();
    let (a, b) = (bench.claim("a", "gpu-0"), bench.claim("b", "gpu-1"));
    bench.cli("fault add prepare --error broken --claim a");
    let answers = bench.prepare_all(&[&a, &b]);
    assert_eq!(answers[a.uid.as_str()].as_deref(), Some("broken"));
    assert_eq!(answers[b.uid.as_str()], None);
    assert!(!bench.is_prepared(&a) && bench.is_prepared(&b));

    bench.only_fault("unprepare --error stuck");
    bench.prepare(&a).unwrap();
    assert_fails(bench.unprepare(&a), "stuck");
    assert!(bench.is_prepared(&a));
    bench.cli("fault clear");
    bench.unprepare(&a).unwrap();
    assert!(!bench.is_prepared(&a));
}

#[test]
fn an_rpc_error_does_no_work_and_a_lost_reply_does_it_all() {
    let bench = Bench::start();
    let claims = [bench.claim("a", "gpu-0"), bench.claim("b", "gpu-1")];
    let client = bench.node.dra(SIM);
    bench.cli("fault add prepare --rpc-error unreachable --claim a");
    assert_fails(block_on(client.prepare(&claims)), "unreachable");
    assert!(bench.node.cdi_files().is_empty());

    bench.only_fault("prepare --lose-reply");
    assert_fails(block_on(client.prepare(&claims)), "lose-reply");
    assert_eq!(bench.node.cdi_files().len(), 2);
    bench.only_fault("unprepare --lose-reply");
    assert_fails(block_on(client.unprepare(&claims)), "lose-reply");
    assert!(bench.node.cdi_files().is_empty());
}

#[test]
fn malformed_answers_reach_the_caller() {
    let bench = Bench::start();
    let (a, b) = (bench.claim("a", "gpu-0"), bench.claim("b", "gpu-1"));
    bench.cli("fault add prepare --omit-claim --claim a");
    assert!(bench.prepare_all(&[&a, &b]).keys().eq([b.uid.as_str()]));

    bench.only_fault("prepare --extra-claim");
    assert_eq!(bench.prepare_all(&[&a, &b]).len(), 3);

    bench.only_fault("prepare --bad-cdi-id --times 1");
    let resolves = |id: &String| {
        let name = id.split_once('=').unwrap().1;
        let files = bench.node.cdi_files();
        let mut devices = (files.values()).flat_map(|file| file["devices"].as_array().unwrap());
        devices.any(|device| device["name"] == name)
    };
    assert!(!bench.prepare(&a).unwrap()[0].cdi_ids.iter().all(resolves));
    assert!(bench.prepare(&a).unwrap()[0].cdi_ids.iter().all(resolves));
}

#[test]
fn a_delay_slows_only_its_own_claim() {
    let bench = Bench::start();
    let (a, b) = (bench.claim("a", "gpu-0"), bench.claim("b", "gpu-1"));
    bench.cli("fault add prepare --delay 300ms --jitter 50ms --error late");
    let started = Instant::now();
    assert_fails(bench.prepare(&a), "late");
    assert!(started.elapsed() >= Duration::from_millis(300));

    bench.only_fault("prepare --delay 1h --claim a");
    let (client, claims) = (bench.node.dra(SIM), [a.clone(), b.clone()]);
    let call = std::thread::spawn(move || block_on(client.prepare(&claims)));
    wait_until("the other claim to be prepared", || bench.is_prepared(&b));
    assert!(!bench.is_prepared(&a) && !call.is_finished());
}

#[test]
fn a_hold_lasts_until_its_rule_or_its_policy_goes() {
    let bench = Bench::start();
    for (index, end) in [
        "fault remove held",
        "fault clear",
        "policy load builtin:rules",
        "policy clear",
    ]
    .into_iter()
    .enumerate()
    {
        let claim = bench.claim(&format!("c{index}"), &format!("gpu-{index}"));
        bench.cli("fault add prepare --hold --times 1 --id held");
        let call = bench.held_prepare(&claim);
        bench.cli("fault add pre-start --error unrelated");
        assert_eq!(bench.json("status")["inFlight"][0]["outcome"], "held");
        assert!(!bench.is_prepared(&claim));
        bench.cli(end);
        call.join().unwrap().unwrap();
    }
}

#[test]
fn a_claim_deleted_during_a_hold_is_not_prepared() {
    let bench = Bench::start();
    let claim = bench.claim("a", "gpu-0");
    bench.cli("fault add prepare --hold");
    let call = bench.held_prepare(&claim);
    bench.node.api.remove_claim(&claim);
    bench.cli("fault clear");
    assert_fails(call.join().unwrap(), "no longer exists");
}

#[test]
fn a_held_call_that_the_caller_gives_up_on_is_journalled_and_never_lands() {
    let bench = Bench::start();
    let (a, b) = (bench.claim("a", "gpu-0"), bench.claim("b", "gpu-0"));
    bench.cli("fault add prepare --hold");
    let (client, held) = (bench.node.dra(SIM), a.clone());
    let mut call = JoinSet::new();
    block_on(async { call.spawn(async move { client.prepare_one(&held).await }) });
    bench.wait_for_call("--outcome held --claim a");
    call.abort_all();
    bench.wait_for_call("--outcome abandoned --claim a");
    bench.cli("fault clear");
    bench.prepare(&b).unwrap();
    assert!(!bench.is_prepared(&a));
}

#[test]
fn a_stopping_host_fails_its_held_calls() {
    let mut bench = Bench::start();
    let claim = bench.claim("a", "gpu-0");
    bench.cli("fault add prepare --hold");
    let call = bench.held_prepare(&claim);
    assert!(bench.host.terminate().success());
    assert_fails(call.join().unwrap(), "shutting down");
    assert!(!bench.is_prepared(&claim));
    assert!(!bench.host.admin_socket().exists());
}

#[test]
fn a_crash_ends_the_host_and_the_next_one_replaces_its_socket() {
    let mut bench = Bench::start();
    let claim = bench.claim("a", "gpu-0");
    bench.cli("fault add prepare --crash");
    assert!(bench.prepare(&claim).is_err());
    assert_eq!(bench.host.wait_exit().code(), Some(70));
    assert!(bench.host.admin_socket().exists());
    bench.host.restart();
    assert_eq!(bench.json("fault list")["policy"], Value::Null);
    wait_until("a prepare to succeed", || bench.prepare(&claim).is_ok());
}

#[test]
fn device_faults_show_in_the_slices_and_the_health_stream_until_removed() {
    let bench = Bench::with(&["--settings-json", r#"{"count": 4}"#]);
    let taint_keys = || {
        let slices = bench.node.api.slices();
        let devices = (slices.iter()).flat_map(|slice| slice["spec"]["devices"].as_array());
        let keys = devices.flatten().map(|device| &device["taints"][0]["key"]);
        keys.cloned().collect::<Value>()
    };
    bench.cli("fault add device --unhealthy overheated --device gpu-0");
    bench.cli("fault add device --taint example.com/ecc=on:NoExecute --device gpu-1");
    bench.cli("fault add device --vanish --device gpu-2");
    let faulted = json!(["wasdra.local/unhealthy", "example.com/ecc", null]);
    wait_until("the faults to be published", || taint_keys() == faulted);
    let mut health = block_on(bench.node.dra(SIM).health()).unwrap();
    let report: Vec<_> = block_on(health.next()).unwrap().into_values().collect();
    assert_eq!(report[0], (Health::Unhealthy, "overheated".into()));
    assert_eq!(
        (report[2].0, report[3].0),
        (Health::Unhealthy, Health::Healthy)
    );
    let hits = column(&bench.json("fault list")["faults"], "hits");
    assert_eq!(hits, json!([1, 1, 1]));

    bench.cli("fault clear");
    let clean = json!([null, null, null, null]);
    wait_until("the devices to recover", || taint_keys() == clean);
}

#[test]
fn a_publish_fault_keeps_wiped_slices_away_until_it_is_removed() {
    let bench = Bench::start();
    let is_published = || bench.node.api.device_names(SIM).len() == 8;
    wait_until("the slices", is_published);
    bench.cli("fault add publish --error quota");
    bench.node.api.wipe_slices();
    bench.wait_for_call("--point publish --outcome error");
    assert!(bench.node.api.slices().is_empty());
    assert_has(&bench.cli("status"), "quota");
    bench.cli("fault clear");
    wait_until("the slices to return", is_published);
}

#[test]
fn reregistering_lets_registration_faults_fire() {
    let bench = Bench::start();
    bench.cli("fault add get-info --error deaf --times 1");
    bench.cli("fault add notify-registration --rpc-error dumb --times 1");
    bench.cli("reregister");
    let failed = bench.wait_for_call("--point get-info --faulted --outcome error");
    assert_eq!(failed["error"], "deaf");
    let failed = bench.wait_for_call("--point notify-registration --faulted --outcome error");
    let since = &failed["id"];
    bench.wait_for_call(&format!(
        "--point notify-registration --outcome ok --since {since}"
    ));

    bench.cli("fault add watch-health --error blind");
    let opened = block_on(bench.node.dra(SIM).health());
    assert_fails(opened.map(drop), "blind");
}

#[test]
fn device_plugin_calls_are_fault_points_too() {
    let bench = Bench::with(&["--api", "device-plugin"]);
    let plugin = block_on(bench.node.kubelet().resource(&format!("{SIM}/gpu"))).unwrap();
    for point in ["preferred-allocation", "allocate", "pre-start"] {
        bench.cli(&format!(
            "fault add {point} --error no-{point} --device gpu-1"
        ));
    }
    let preferred = block_on(plugin.prefer(&["gpu-0", "gpu-1"], &[], 1));
    assert_fails(preferred, "no-preferred-allocation");
    assert_fails(block_on(plugin.allocate(&["gpu-1"])), "no-allocate");
    assert_fails(block_on(plugin.pre_start(&["gpu-1"])), "no-pre-start");
    block_on(plugin.allocate(&["gpu-0"])).unwrap();

    for point in ["get-options", "list-and-watch"] {
        bench.only_fault(&format!("{point} --error no --times 1"));
        bench.cli("reregister");
        let failed = bench.wait_for_call(&format!("--point {point} --faulted --outcome error"));
        let since = &failed["id"];
        bench.wait_for_call(&format!(
            "--point list-and-watch --outcome ok --since {since}"
        ));
    }
}
