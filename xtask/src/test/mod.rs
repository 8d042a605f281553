//! `cargo xtask test`.

mod lint;
mod report;

use std::hash::{BuildHasher, RandomState};
use std::num::ParseIntError;

use anyhow::Result;
use wasdra_harness::command::{CommandExt, cargo};
use wasdra_harness::guests::{for_tests, wasm_rustc};
use wasdra_harness::machine::Machine;
use wasdra_harness::node::{self, Programs, VERSIONS};

use report::Report;

// With `--workspace` alone, the other packages' features would be merged into the host's
// dependencies, which would then be built a second time.
const HOST: &[&str] = &["--package", "wasdra"];
const OTHERS: &[&str] = &["--workspace", "--exclude", "wasdra"];

#[derive(clap::Args)]
pub struct Options {
    /// What to run [default: all]
    stages: Vec<Stage>,
    /// The first seed of the tests that make random choices, or `new` for a random one [default: 1]
    #[arg(long, value_parser = parse_seed)]
    seed: Option<u32>,
    /// Arguments for the test programs, such as a filter
    #[arg(last = true)]
    test_arguments: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Stage {
    /// Formatting, linters, and generated files that are stale
    Lint,
    /// Unit and documentation tests of every package
    Unit,
    /// The binary, with no cluster
    Offline,
    /// The binary on real Kubernetes nodes and on failing mounts; needs root
    Node,
    /// The binary on a real kernel, with hardware that QEMU emulates
    Hardware,
}

pub fn run(options: &Options) -> Result<()> {
    let wanted = |stage| options.stages.is_empty() || options.stages.contains(&stage);
    let test = |packages: &[&str], targets: &[&str]| {
        let mut test = cargo();
        test.args(["test", "--no-fail-fast"])
            .args(packages)
            .args(targets);
        test.arg("--").args(&options.test_arguments);
        test.envs(
            options
                .seed
                .map(|seed| ("WASDRA_TEST_SEED", seed.to_string())),
        );
        test
    };

    let mut report = Report::default();
    if wanted(Stage::Lint) {
        lint::run(&mut report);
    }
    if wanted(Stage::Unit) {
        report.step("unit tests of the host", || test(HOST, &["--lib"]).run());
        report.step("unit and doc tests of the rest", || test(OTHERS, &[]).run());
    }
    if wanted(Stage::Offline) {
        report.step_with("offline tests", wasm_rustc, |_| {
            build_test_guests()?;
            test(HOST, &["--test", "offline"]).run()
        });
    }
    if wanted(Stage::Node) {
        report.step_with("real-node tests", set_up_nodes, |()| {
            build_test_guests()?;
            let mut test = test(HOST, &["--test", "node"]);
            if std::env::var_os("RUST_TEST_THREADS").is_none() {
                // These tests mostly wait, and some share a node.
                test.env("RUST_TEST_THREADS", (2 * node::capacity()?).to_string());
            }
            test.run()
        });
    }

    if wanted(Stage::Hardware) {
        report.step_with("real-kernel tests", Machine::prepare, |_| {
            test(HOST, &["--test", "hardware"]).run()
        });
    }

    eprint!("\n{}", report.summary());
    report.verdict(std::env::var("CI").is_ok_and(|value| value == "true"))
}

fn parse_seed(text: &str) -> Result<u32, ParseIntError> {
    match text {
        "new" => Ok(RandomState::new().hash_one(()) as u32),
        number => number.parse(),
    }
}

fn build_test_guests() -> Result<()> {
    crate::guests::build(&for_tests()?)
}

fn set_up_nodes() -> Result<()> {
    for version in VERSIONS {
        Programs::prepare(version)?;
    }
    wasm_rustc().map(drop)
}
