//! `wasdra swap`.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::json;
use wasdra::internal::admin::{AdminClient, Attachment, Loaded, ModuleSource, Request, Upload};
use wasdra::internal::model::Digest;
use wasdra_harness::test_guest;

use super::{Bench, assert_has, words};
use crate::support::host::{SIM, block_on, succeed, wait_until};

#[test]
fn a_swap_changes_settings_or_module_while_sockets_and_slices_stay_up() {
    let bench = Bench::start();
    let api = &bench.node.api;
    wait_until("the slices", || api.device_names(SIM).len() == 8);
    api.fewest_slices();
    let (connection, claim) = (bench.node.dra(SIM), bench.claim("a", "gpu-0"));
    let answer = block_on(connection.prepare_one(&claim)).unwrap();
    assert_eq!(
        bench.json("status")["drivers"][0]["changedOverAdminSocket"],
        false
    );

    bench.cli(r#"swap builtin:sim --settings-json {"count":2}"#);
    wait_until("two devices", || api.device_names(SIM).len() == 2);
    assert_has(&bench.cli("swap builtin:sim"), "is now builtin:sim");
    let driver = &bench.json("status")["drivers"][0];
    assert_eq!(driver["devices"].as_array().unwrap().len(), 2);
    assert_eq!(driver["changedOverAdminSocket"], true);

    let module = test_guest("misbehave");
    let mut swap = bench.host.command(&words("swap - --settings-json {}"));
    succeed(swap.stdin(File::open(&module).unwrap()));
    let digest = Digest::of(std::fs::read(module).unwrap());
    assert_eq!(
        bench.json("status")["drivers"][0]["digest"],
        digest.as_str()
    );
    wait_until("the new module's devices", || {
        api.device_names(SIM) == ["dev-0", "dev-1"]
    });
    assert_eq!(block_on(connection.prepare_one(&claim)).unwrap(), answer);
    block_on(connection.unprepare_one(&claim)).unwrap();
    assert_eq!(api.fewest_slices(), 1);
}

#[test]
fn a_swap_that_fails_says_why_and_leaves_the_old_driver() {
    let bench = Bench::start();
    let before = bench.json("status")["drivers"][0]["digest"].clone();
    std::fs::copy(test_guest("misbehave"), bench.node.path("bad.wasm")).unwrap();
    bench.node.write("text.wasm", "not a module");
    bench.node.write("typo.yaml", "# mine\ncuont: 2\n");
    for (module, cause) in [
        ("text.wasm", "text.wasm"),
        ("builtin:rules", "policy"),
        ("builtin:sim --settings typo.yaml", "typo.yaml:2"),
        ("builtin:sim --driver other.example.com", SIM),
        (
            r#"bad.wasm --settings-json {"discover":[{"fail":"blind"}]}"#,
            "blind",
        ),
        (
            r#"bad.wasm --settings-json {"devices":["Bad_Name"]}"#,
            "Bad_Name",
        ),
        (
            r#"bad.wasm --settings-json {"grants":{"read":["/data"]}}"#,
            "/data",
        ),
    ] {
        assert_has(&bench.refusal(&format!("swap {module}")), cause);
    }
    let driver = &bench.json("status")["drivers"][0];
    assert_eq!(driver["digest"], before);
    assert_eq!(driver["changedOverAdminSocket"], false);
    bench.prepare(&bench.claim("a", "gpu-0")).unwrap();
}

/// Speaks the protocol itself, since a process for each swap would take most of the test's time.
fn load(host: &AdminClient, request: fn(Upload) -> Request, builtin: &str, settings: &str) {
    let request = request(Upload {
        signatures: Vec::new(),
        module: ModuleSource::Builtin(builtin.into()),
        sha256: None,
        settings: Some(Attachment {
            origin: "settings".into(),
            bytes: settings.len(),
        }),
    });
    block_on(async {
        let mut replies = host.send(&request, &[settings.as_bytes()]).await.unwrap();
        replies.next::<Loaded>().await.unwrap();
    });
}

#[cfg(target_os = "linux")]
fn own_memory_kib(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.split_once("RssAnon:").unwrap().1;
    line.split_whitespace().next().unwrap().parse().unwrap()
}

/// `WASDRA_TEST_SWAPS` asks for another number.
#[cfg(target_os = "linux")]
#[test]
fn a_thousand_swaps_under_load_fail_no_call_and_leave_memory_flat() {
    let bench = Bench::with(&["--log-level", "warn"]);
    let rounds = std::env::var("WASDRA_TEST_SWAPS").map_or(1000, |n| n.parse().unwrap());
    let host = AdminClient::new(bench.host.admin_socket());
    let swap = |round: usize| {
        let settings = json!({ "count": 4, "env": { "ROUND": round.to_string() } }).to_string();
        let request = |upload| Request::Swap {
            driver: None,
            upload,
        };
        load(&host, request, "sim", &settings);
        if round.is_multiple_of(10) {
            // The delay has each prepare span several swaps.
            let rules = json!({ "rules": [{ "point": "prepare", "delay": "50ms" }] });
            load(&host, Request::LoadPolicy, "rules", &rules.to_string());
        }
    };
    let done = AtomicBool::new(false);
    let churn = |device: &str| {
        let (client, claim) = (bench.node.dra(SIM), bench.claim(device, device));
        let mut calls = 0;
        while !done.load(Ordering::Relaxed) {
            block_on(client.prepare_one(&claim)).unwrap();
            block_on(client.unprepare_one(&claim)).unwrap();
            calls += 2;
        }
        calls
    };
    let (memory, calls) = thread::scope(|scope| {
        let load = ["gpu-0", "gpu-1"].map(|device| scope.spawn(|| churn(device)));
        let swaps = scope.spawn(|| {
            [0, 1, 2, 3].map(|quarter| {
                (quarter * rounds / 4..(quarter + 1) * rounds / 4).for_each(swap);
                own_memory_kib(bench.host.pid())
            })
        });
        let memory = swaps.join();
        done.store(true, Ordering::Relaxed);
        (memory.unwrap(), load.map(|calls| calls.join().unwrap()))
    });
    eprintln!("calls: {calls:?}; anonymous KiB after each quarter: {memory:?}");
    assert!(calls.iter().all(|calls| *calls >= 20), "{calls:?}");
    // A leaked instance or version for each swap would add far more than this.
    assert!(memory[3] < memory[0] + 8 * 1024, "{memory:?}");
}
