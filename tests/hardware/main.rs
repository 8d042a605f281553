//! The binary on a real kernel, with hardware that QEMU emulates.
//!
//! Booting is slow, so all scenarios share two boots of one test. That test runs this same program
//! inside the emulated machine, where it finds `BOOT_VARIABLE` set and plays that boot's scenarios.

mod link;
mod model;
mod sriov;
#[allow(dead_code, reason = "the offline tests use the rest")]
#[path = "../offline/support/mod.rs"]
mod support;
mod usb;

use std::io::{Write, stderr};
use std::path::Path;
use std::time::Instant;

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use serde_json::Value;
use wasdra_harness::machine::{Machine, OUTSIDE, SHARED};

use support::host::{Host, Node, succeed, wasdra};

const BOOT_VARIABLE: &str = "EMULATED_BOOT";
/// Compiling under emulation would take minutes, so the guests are compiled outside.
const COMPILED: &str = "/run/compiled";

/// A scenario's name and its code.
type Scenario = (&'static str, fn());

macro_rules! scenarios {
    ($($scenario:path),* $(,)?) => { &[$((stringify!($scenario), $scenario)),*] };
}

/// In order. Each leaves the card with no virtual functions, apart from the last of a boot.
const BOOTS: [&[Scenario]; 2] = [
    scenarios![
        link::a_function_goes_into_a_pod_and_comes_back,
        drop_capabilities,
        model::the_model_and_the_kernel_agree,
        usb::a_held_adapter_is_followed_to_another_number,
        sriov::functions_are_made_bound_and_restored_even_after_sigkill,
        sriov::check_passes_on_the_kernel_itself_and_leaves_the_card_as_it_was,
        sriov::two_claims_are_held_when_the_power_goes,
    ],
    scenarios![
        drop_capabilities,
        sriov::after_the_reboot_one_claim_is_bound_again_and_both_are_restored
    ],
];

#[test]
fn drivers_work_on_a_real_kernel() {
    match std::env::var(BOOT_VARIABLE) {
        Ok(boot) => play(BOOTS[boot.parse::<usize>().unwrap()]),
        Err(_) => boot_twice(),
    }
}

fn boot_twice() {
    let machine = Machine::prepare().unwrap_or_else(|error| panic!("{error:#}"));
    let shared = tempfile::tempdir().unwrap();
    let mut precompile = wasdra();
    precompile.args(["precompile", "builtin:sriov", "builtin:hostdev", "--into"]);
    succeed(precompile.arg(shared.path().join("compiled")));

    let inside = |path: &Path| {
        let path = path.canonicalize().unwrap();
        format!(
            "'{OUTSIDE}{}'",
            path.to_str().unwrap().replace('\'', r"'\''")
        )
    };
    let binary = inside(wasdra().get_program().as_ref());
    let tests = inside(&std::env::current_exe().unwrap());
    for (boot, scenarios) in BOOTS.iter().enumerate() {
        let script = format!(
            "cp -r {SHARED}/compiled {COMPILED} && \
             {BOOT_VARIABLE}={boot} WASDRA_TEST_BINARY={binary} {tests} --nocapture"
        );
        let output = machine.run(shared.path(), &script);
        let output = output.unwrap_or_else(|error| panic!("{error:#}"));
        let passed: Vec<_> = output
            .lines()
            .filter(|line| line.starts_with("passed "))
            .collect();
        assert_eq!(passed.len(), scenarios.len(), "{output}");
        // Unlike `eprintln!`, this is shown when the test passes too.
        let summary = passed.join("\n") + "\n";
        stderr().write_all(summary.as_bytes()).unwrap();
    }
}

fn play(scenarios: &[Scenario]) {
    // These scenarios rebind devices, so a stray variable must not start them on a real machine.
    assert!(Path::new(SHARED).join("script").exists() && Path::new(OUTSIDE).is_dir());
    for (name, scenario) in scenarios {
        let began = Instant::now();
        scenario();
        println!("\npassed {name} ({} s)", began.elapsed().as_secs());
    }
}

/// The chart gives the host no capabilities. The one that stays lets it run from another user's checkout.
fn drop_capabilities() {
    for capability in CapabilitySet::all().iter_names().map(|(_, each)| each) {
        if capability != CapabilitySet::DAC_READ_SEARCH {
            remove_capability_from_bounding_set(capability).unwrap();
        }
    }
}

/// Starts a host on the emulated machine's own `/`, and waits until it serves.
fn run(node: &Node, module: &str, settings: &Value) -> Host {
    let settings = node.write("settings.json", settings.to_string());
    let mut command = node.command(&["--module", module, "--settings", &settings]);
    command.args(["--precompiled-dir", COMPILED, "--max-call-time", "2m"]);
    command.env("WASDRA_HOST_ROOT", "/");
    command.env("WASDRA_CACHE_DIR", node.path("cache"));
    let mut host = node.spawn_command(command);
    host.wait_serving();
    host
}

/// The node paths of the device nodes in all CDI files.
fn given_nodes(node: &Node) -> Vec<String> {
    let mut paths = Vec::new();
    for file in node.cdi_files().values() {
        let nodes = file["devices"][0]["containerEdits"]["deviceNodes"].as_array();
        for given in nodes.into_iter().flatten() {
            let path = given.get("hostPath").unwrap_or(&given["path"]);
            paths.push(path.as_str().unwrap().to_owned());
        }
    }
    paths
}
