//! Which calls a rule picks, and how rules are edited.

use std::time::{Duration, Instant};

use serde_json::json;
use wasdra::internal::model::ClaimRef;

use super::{Bench, assert_has, column};
use crate::support::host::{SIM, block_on, wait_until};

/// For each of some unprepares, `x` if it failed.
fn failures(bench: &Bench, claim: &ClaimRef, calls: usize) -> String {
    let client = bench.node.dra(SIM);
    let mark = |_| block_on(client.unprepare_one(claim)).map_or('x', |()| '.');
    (0..calls).map(mark).collect()
}

#[test]
fn names_pick_the_driver_the_namespace_the_claim_and_the_device() {
    let bench = Bench::start();
    let (a, b) = (bench.claim("a", "gpu-0"), bench.claim("b", "gpu-1"));
    for (filter, expected) in [
        ("--driver sim.*", [true, true]),
        ("--driver other.example.com", [false, false]),
        ("--namespace default", [true, true]),
        ("--namespace other", [false, false]),
        ("--claim default/b", [false, true]),
        (&format!("--claim {}", a.uid), [true, false]),
        ("--device gpu-1", [false, true]),
        ("--device node1/gpu-0", [true, false]),
        ("--device gpu-0 --claim b", [false, false]),
    ] {
        bench.only_fault(&format!("prepare --error no {filter}"));
        let answers = bench.prepare_all(&[&a, &b]);
        let failed = [&a, &b].map(|claim| answers[claim.uid.as_str()].is_some());
        assert_eq!(failed, expected, "{filter}");
    }
    bench.only_fault("unprepare --error no --device gpu-1");
    assert!(bench.unprepare(&a).is_ok() && bench.unprepare(&b).is_err());
}

#[test]
fn adding_and_removing_other_rules_does_not_reset_a_rules_count() {
    let bench = Bench::start();
    let claim = bench.claim("a", "gpu-0");
    assert_eq!(bench.cli("fault add allocate --hold"), "r1");
    let added = bench.json("fault add unprepare --error no --after 2 --times 3");
    assert_eq!(added, json!({ "id": "r2" }));
    assert_eq!(failures(&bench, &claim, 3), "..x");
    assert_eq!(bench.cli("fault add pre-start --hold"), "r3");
    bench.cli("fault remove r1");
    assert_eq!(failures(&bench, &claim, 4), "xx..");

    let faults = &bench.json("fault list")["faults"];
    assert_eq!(column(faults, "id"), json!(["r2", "r3"]));
    assert_eq!(column(faults, "hits"), json!([3, 0]));
    assert_eq!(column(faults, "state"), json!(["spent", "active"]));
    assert_has(&bench.cli("fault list"), "after=2 times=3");
}

#[test]
fn one_seed_gives_one_sequence() {
    let bench = Bench::start();
    let claim = bench.claim("a", "gpu-0");
    let run = |seed: u64| {
        bench.only_fault(&format!("unprepare --error no --percent 50 --seed {seed}"));
        failures(&bench, &claim, 24)
    };
    let first = run(7);
    assert!(first.contains('x') && first.contains('.'), "{first}");
    assert_eq!(run(7), first);
    assert_ne!(run(u64::MAX), first);
}

#[test]
fn rules_with_a_lifetime_end_by_themselves() {
    let bench = Bench::start();
    let claim = bench.claim("a", "gpu-0");
    bench.cli("fault add device --vanish --device gpu-7 --for 2s");
    let started = Instant::now();
    bench.cli("fault add prepare --hold --for 2s");
    bench.prepare(&claim).unwrap();
    assert!(started.elapsed() > Duration::from_millis(1900));
    wait_until("the rules to expire and the device to return", || {
        let status = bench.json("status");
        column(&status["faults"], "state") == json!(["expired", "expired"])
            && status["drivers"][0]["devices"][7]["offered"] == true
    });
}

#[test]
fn a_bad_rule_is_refused_in_terms_of_its_flags_and_changes_nothing() {
    let bench = Bench::start();
    bench.cli("fault add prepare --hold --id mine");
    for (command, mend) in [
        ("add prepar --hold", "'prepare'"),
        ("add prepare", "--error"),
        ("add prepare --vanish", "--vanish: works only on the point"),
        ("add unprepare --bad-cdi-id", "--bad-cdi-id: works only on"),
        ("add prepare --hold --crash", "add a second rule"),
        (
            "add prepare --delay 5",
            "--delay: give a time with its unit",
        ),
        ("add prepare --hold --percent NaN", "from 0 to 100"),
        ("add get-info --hold --claim a", "--claim: can match only"),
        ("add device --taint broken", "--taint: write KEY"),
        ("add prepare --hold --id mine", "another rule is named mine"),
        ("remove mine r9", "there is no rule \"r9\""),
    ] {
        assert_has(&bench.refusal(&format!("fault {command}")), mend);
    }
    let faults = &bench.json("fault list")["faults"];
    assert_eq!(column(faults, "id"), json!(["mine"]));
}

#[test]
fn a_rule_for_a_driver_that_is_not_running_is_added_with_a_warning() {
    let bench = Bench::start();
    let warning_for = |driver| {
        let mut add = (bench.host).command(&["fault", "add", "prepare", "--hold"]);
        let output = add.args(["--driver", driver]).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert_has(&warning_for("sym.wasdra.local"), "only sim.wasdra.local");
    assert_eq!(warning_for("sim.wasdra.local") + &warning_for("gpu.*"), "");
}
