//! Guests' source code, written against a release's SDK and built with today's.

use super::releases;
use crate::scaffold::shell;

#[test]
fn a_drivers_source_still_builds_and_passes_its_tests_and_the_checks() {
    build_and_check("driver", "");
}

#[test]
fn a_policys_source_still_builds_and_passes_its_tests_and_the_checks() {
    build_and_check("policy", "--policy");
}

fn build_and_check(kind: &str, flag: &str) {
    for release in releases() {
        let folder = tempfile::tempdir().unwrap();
        let source = release.text(&format!("sdk/{kind}.rs"));
        std::fs::write(folder.path().join("lib.rs"), &source).unwrap();
        let steps = [
            format!("wasdra new pinned{kind} {flag}; cd pinned{kind}; cp ../lib.rs src/"),
            "cargo test --lib".into(),
            "cargo build --release --target wasm32-unknown-unknown".into(),
            format!("wasdra check target/wasm32-unknown-unknown/release/pinned{kind}.wasm"),
        ];

        let printed = shell(folder.path(), &steps);

        let tests = source.matches("#[test]").count();
        let passed = format!("test result: ok. {tests} passed");
        assert!(tests > 0 && printed.contains(&passed), "{printed}");
    }
}
