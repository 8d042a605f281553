//! The kernel's and the operating system's versions.

use wasdra_sdk::prelude::*;

use crate::Labels;

pub const KERNEL_RELEASE: &str = "/proc/sys/kernel/osrelease";
/// The first is usually a link to the second, which also stands in for it.
pub const OS_RELEASE: [&str; 2] = ["/etc/os-release", "/usr/lib/os-release"];

pub fn kernel_labels() -> Result<Labels> {
    let release = sysfs::text(KERNEL_RELEASE)?;
    let mut labels = parts("kernel-version", &release, &["major", "minor", "revision"]);
    labels.push(("kernel-version.full".into(), release));
    Ok(labels)
}

pub fn os_labels() -> Result<Labels> {
    let text = match node::optional(node::read_text(OS_RELEASE[0]))? {
        Some(text) => text,
        None => node::read_text(OS_RELEASE[1])?,
    };
    let mut labels = Labels::new();
    for (key, value) in text.lines().filter_map(|line| line.trim().split_once('=')) {
        let (name, value) = (
            format!("system-os_release.{key}"),
            value.trim_matches(['"', '\'']),
        );
        if key == "VERSION_ID" {
            labels.extend(parts(&name, value, &["major", "minor"]));
        }
        if key == "VERSION_ID" || key == "ID" {
            labels.push((name, value.into()));
        }
    }
    Ok(labels)
}

/// Labels the leading numbers of a version such as `6.1.0-18-amd64`.
fn parts(label: &str, version: &str, names: &[&str]) -> Labels {
    let mut pieces = version.split(|c: char| c != '.' && !c.is_ascii_digit());
    let numbers = pieces.next().unwrap_or_default().split('.');
    let named = names.iter().zip(numbers.take_while(|n| !n.is_empty()));
    (named.map(|(name, number)| (format!("{label}.{name}"), number.into()))).collect()
}
