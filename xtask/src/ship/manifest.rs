//! deploy/wasdra.yaml: the chart with its default values, for people without Helm.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use wasdra_harness::command::CommandExt;
use wasdra_harness::folders::repository;
use wasdra_harness::packages::{conda, on_path};

const FILE: &str = "deploy/wasdra.yaml";
const HEAD: &str = "\
# For Kubernetes 1.34 and later. Rendered from deploy/chart by `cargo xtask manifest`: do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: wasdra
  labels:
    # The lower levels forbid hostPath volumes.
    pod-security.kubernetes.io/enforce: privileged
";

pub fn write() -> Result<()> {
    fs::write(repository().join(FILE), render()?).with_context(|| format!("cannot write {FILE}"))
}

pub fn check() -> Result<()> {
    let committed = fs::read_to_string(repository().join(FILE)).unwrap_or_default();
    ensure!(
        committed == render()?,
        "{FILE} is stale: run `cargo xtask manifest`"
    );
    Ok(())
}

pub fn helm() -> Result<PathBuf> {
    match on_path("helm") {
        Some(helm) => Ok(helm),
        None => Ok(conda("helm", &["kubernetes-helm"])?.join("bin/helm")),
    }
}

fn render() -> Result<String> {
    let rendered = Command::new(helm()?)
        .current_dir(repository())
        .args(["template", "wasdra", "deploy/chart", "--namespace=wasdra"])
        .args(["--kube-version=1.34.0", "--set=image.tag=dev"])
        .read()?;
    // Helm's versions differ in their blank lines.
    let lines = rendered
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.starts_with("# Source:"));
    Ok(lines.fold(HEAD.to_owned(), |text, line| text + line + "\n"))
}
