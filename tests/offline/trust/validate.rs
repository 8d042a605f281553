//! `wasdra validate`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use wasdra_harness::test_guest;

use super::assert_says;
use crate::support::host::{fail, succeed, wasdra};

const MANIFESTS: &str = "\
# A comment, and an empty document.
---
apiVersion: v1
kind: ConfigMap
metadata: {name: unrelated}
spec: 3
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: claim}
spec:
  devices:
    config:
      - opaque: {driver: other.example.com, parameters: {mebibytes: 0}}
      - opaque:
          driver: loop.example.com
          parameters:
            apiVersion: loop.example.com/v1
            kind: Disk
            mebibytes: SIZE
---
apiVersion: v1
kind: List
items:
  - apiVersion: resource.k8s.io/v1beta1
    kind: DeviceClass
    metadata: {name: class}
    spec:
      config:
        - &entry
          opaque:
            driver: loop.example.com
            parameters: {apiVersion: loop.example.com/v1, kind: Disk, mebibytes: SIZE}
  - apiVersion: resource.k8s.io/v1beta2
    kind: ResourceClaimTemplate
    metadata: {name: template}
    spec: {spec: {devices: {config: [*entry]}}}
";

fn validate(folder: &Path, guest: &str, manifests: impl AsRef<[u8]>) -> Command {
    fs::write(folder.join("all.yaml"), manifests).unwrap();
    let mut command = wasdra();
    command
        .current_dir(folder)
        .arg("validate")
        .arg(test_guest(guest));
    command
}

fn sized(size: &str) -> String {
    MANIFESTS.replace("SIZE", size)
}

/// The standard output of a run that exits with 1.
fn refusals(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn refused_parameters_are_named_by_file_line_and_field_in_the_guest_s_words() {
    let folder = tempfile::tempdir().unwrap();
    let printed = refusals(validate(folder.path(), "loop", sized("0")).args(["-f", "all.yaml"]));
    let refusal = |place: &str, object: &str| {
        format!(
            "all.yaml:{place}.opaque.parameters.mebibytes: loop.example.com refuses {object}: must be at least 1"
        )
    };
    let expected = [
        refusal("20: spec.devices.config[1]", "ResourceClaim \"claim\""),
        refusal("33: items[0].spec.config[0]", "DeviceClass \"class\""),
        refusal(
            "33: items[1].spec.spec.devices.config[0]",
            "ResourceClaimTemplate \"template\"",
        ),
        "3 objects; parameters: 0 accepted, 3 refused".into(),
        "not judged: other.example.com".into(),
    ];
    assert_eq!(printed.lines().collect::<Vec<_>>(), expected);

    let mut piped = validate(folder.path(), "loop", sized("0"));
    piped.stdin(File::open(folder.path().join("all.yaml")).unwrap());
    let report: Value =
        serde_json::from_str(&refusals(piped.args(["-f", "-", "-o", "json"]))).unwrap();
    assert_eq!(report["refused"][2]["name"], "template");
    assert_eq!(report["refused"][2]["message"], "must be at least 1");
}

#[test]
fn unquoted_values_mean_what_they_mean_to_kubectl() {
    let folder = tempfile::tempdir().unwrap();
    let run = |manifests: String| {
        let mut command = validate(folder.path(), "loop", manifests);
        command.args(["-f", "."]);
        command
    };
    for size in ["16", "0x10", "020", "1_6", "16.0"] {
        assert_says(&succeed(&mut run(sized(size))), "3 accepted, 0 refused");
    }
    let from_windows = format!("\u{feff}{}", sized("16").replace('\n', "\r\n"));
    assert_says(&succeed(&mut run(from_windows)), "3 accepted");
    assert_says(&refusals(&mut run(sized("yes"))), "true");
    assert_says(&refusals(&mut run(sized("'16'"))), "3 refused");
}

#[test]
fn a_run_that_could_judge_nothing_says_so() {
    let folder = tempfile::tempdir().unwrap();
    let run = |guest: &str, manifests: &str, flags: &[&str]| {
        let mut command = validate(folder.path(), guest, manifests);
        command.args(["-f", "all.yaml"]).args(flags);
        command
    };
    let (named, good) = (["--driver-name", "loop.example.com"], sized("16"));
    assert_says(
        &fail(&mut run("misbehave", &good, &named)),
        "no guest exports validate",
    );
    for (manifests, cause) in [
        ("", "holds no manifest"),
        ("replicas: 2", "all.yaml"),
        ("a: [", "not valid YAML"),
        (
            &good.replace("driver: other", "drvier: other"),
            "all.yaml:14: ",
        ),
    ] {
        assert_says(&fail(&mut run("loop", manifests, &[])), cause);
    }

    let misnamed = run("loop", &good, &["--driver-name", "lopo.example.com"])
        .output()
        .unwrap();
    let warning = String::from_utf8(misnamed.stderr).unwrap();
    assert_says(&warning, "no parameters are for lopo.example.com");

    let crashing = json!({"validate": ["panic"]}).to_string();
    let printed = refusals(run("inquirer", &good, &named).args(["--settings-json", &crashing]));
    assert_says(&printed, "gave no verdict on ResourceClaim");
}
