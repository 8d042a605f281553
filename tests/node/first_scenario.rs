//! Follows `docs/first-scenario.md`, and runs the pytest example on its fleet.

use std::fs;
use std::path::Path;

use wasdra_harness::Node;
use wasdra_harness::folders::{compiled_guests, repository};
use wasdra_harness::manual::{blocks_of, commands};
use wasdra_harness::packages::conda;

#[test]
fn the_testers_page_leads_to_a_green_report_and_the_pytest_example_passes() {
    let pytest = conda("pytest", &["pytest=9.1"]).unwrap().join("bin/pytest");
    let page = fs::read_to_string(repository().join("docs/first-scenario.md")).unwrap();
    let mut steps = commands(blocks_of(&page));
    let example = r#"PYTHONDONTWRITEBYTECODE=1 "$PYTEST" -p no:cacheprovider "$EXAMPLE""#;
    steps.insert(steps.len() - 1, example.into());
    steps.insert(0, r#"cd "$FOLDER"; PATH=$PROGRAMS:$PATH"#.into());

    let cluster = Node::start();
    let mut bash = cluster.command("bash");
    bash.args(["-euxo", "pipefail", "-c", &steps.join("\n")])
        .env("FOLDER", cluster.scratch())
        .env(
            "PROGRAMS",
            Path::new(env!("CARGO_BIN_EXE_wasdra")).parent().unwrap(),
        )
        .env("PYTEST", pytest)
        .env("EXAMPLE", repository().join("examples/pytest"))
        .env("WASDRA_CACHE_DIR", compiled_guests())
        .env("WASDRA_MAX_POLICY_TIME", "10s");
    let mut reader = cluster.spawn("reader", &mut bash);
    let (status, printed) = (reader.wait(), reader.log());
    let read = |name| fs::read_to_string(cluster.scratch().join(name)).unwrap_or_default();
    assert!(status.success(), "{printed}\n{}", read("fleet.log"));

    let report = read("report.xml");
    assert!(
        report.contains(r#"tests="7" failures="0" errors="0" skipped="0""#),
        "{report}"
    );
    let off_the_bus = printed
        .lines()
        .find(|line| line.contains("; it picked "))
        .unwrap();
    let seconds: f64 = off_the_bus
        .split('s')
        .next()
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    assert!(
        seconds >= 30.0 && off_the_bus.matches("/gpu-").count() == 3,
        "{off_the_bus}"
    );
    for part in [
        "2 matching calls (2 on fleet-0)",
        "10 of 10 pods Running",
        "The pod is not stuck",
        "1 passed in",
    ] {
        assert!(printed.contains(part), "{part:?} is not in:\n{printed}");
    }
    assert_eq!(
        cluster.items("/api/v1/nodes").len(),
        1,
        "the fleet left Nodes behind"
    );
}
