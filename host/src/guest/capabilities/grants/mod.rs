//! What grants mean.

mod edits;
mod pattern;

use std::fmt;

use anyhow::{Context, Result, ensure};

pub use edits::check_edits;
pub use pattern::{MAX_PATH_BYTES, Pattern};

use crate::model::text::quoted;
use crate::model::{Grants, HookGrant, MountGrant, is_dns_subdomain};

const MAX_GRANTS: usize = 4096;

/// The kinds of grant that name paths.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathGrant {
    Read,
    Write,
    Device,
    Mount,
    WritableMount,
}

impl fmt::Display for PathGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "`read`",
            Self::Write => "`write`",
            Self::Device => "`devices`",
            Self::Mount => "`mounts`",
            Self::WritableMount => "writable `mounts`",
        })
    }
}

/// Grants, parsed for judging paths whose links are resolved.
pub struct CompiledGrants {
    /// Holds the `write` paths too.
    read: Vec<Pattern>,
    write: Vec<Pattern>,
    devices: Vec<Pattern>,
    mounts: Vec<Pattern>,
    writable_mounts: Vec<Pattern>,
    hooks: Vec<HookGrant>,
    groups: Vec<u32>,
    labels: Vec<String>,
}

impl CompiledGrants {
    pub fn new(grants: &Grants) -> Result<Self> {
        let Grants {
            read,
            write,
            devices,
            mounts,
            hooks,
            groups,
            labels,
        } = grants;
        let count = read.len()
            + write.len()
            + devices.len()
            + mounts.len()
            + hooks.len()
            + groups.len()
            + labels.len();
        ensure!(
            count <= MAX_GRANTS,
            "there are more than {MAX_GRANTS} grants"
        );
        patterns("hooks", hooks.iter().map(|hook| &hook.path))?;
        for label in labels {
            ensure!(
                is_dns_subdomain(label.split('/').next().unwrap_or_default()),
                "labels: {} is not a label prefix, such as example.com",
                quoted(label)
            );
        }
        let write = patterns("write", write)?;
        let writable = mounts.iter().filter(|mount| mount.writable);
        Ok(Self {
            read: [patterns("read", read)?, write.clone()].concat(),
            write,
            devices: patterns("devices", devices)?,
            mounts: patterns("mounts", mounts.iter().map(|mount| &mount.path))?,
            writable_mounts: patterns("mounts", writable.map(|mount| &mount.path))?,
            hooks: hooks.clone(),
            groups: groups.clone(),
            labels: labels.clone(),
        })
    }

    pub fn may_read(&self, path: &[String]) -> bool {
        any_covers(&self.read, path)
    }

    pub fn may_write(&self, path: &[String]) -> bool {
        any_covers(&self.write, path)
    }

    /// Whether `path` is readable, or on the way to something that is.
    pub fn may_see(&self, path: &[String]) -> bool {
        self.read
            .iter()
            .any(|grant| grant.covers(path) || grant.is_below(path))
    }

    pub fn allows_label(&self, key: &str) -> bool {
        self.labels.iter().any(|prefix| label_covers(prefix, key))
    }
}

fn patterns<'a>(kind: &str, paths: impl IntoIterator<Item = &'a String>) -> Result<Vec<Pattern>> {
    (paths.into_iter())
        .map(|path| {
            Pattern::parse(path)
                .with_context(|| format!("{kind}: {} is not a valid path", quoted(path)))
        })
        .collect()
}

fn any_covers(patterns: &[Pattern], path: &[String]) -> bool {
    patterns.iter().any(|pattern| pattern.covers(path))
}

/// `example.com` must not cover `example.com.evil.org/x`.
pub fn label_covers(prefix: &str, key: &str) -> bool {
    key.strip_prefix(prefix)
        .is_some_and(|rest| prefix.contains('/') || rest.is_empty() || rest.starts_with('/'))
}

/// The components of a path, without empty ones and `.`.
pub fn components(path: &str) -> Vec<String> {
    path.split('/')
        .filter(|name| !matches!(*name, "" | "."))
        .map(str::to_owned)
        .collect()
}

/// The absolute path with these components.
pub fn joined(components: &[String]) -> String {
    format!("/{}", components.join("/"))
}

/// Checks that every path and label prefix is well-formed.
pub fn check_grants(grants: &Grants) -> Result<()> {
    CompiledGrants::new(grants).map(drop)
}

/// Whether the path in a grant covers a resolved node path.
pub fn grant_covers(grant: &str, path: &str) -> bool {
    Pattern::parse(grant).is_ok_and(|grant| grant.covers(&components(path)))
}

/// The part of `asked` that `granted` does not cover.
pub fn grants_lacking(asked: &Grants, granted: &Grants) -> Grants {
    fn parsed<'a>(paths: impl Iterator<Item = &'a String>) -> Vec<Pattern> {
        paths.filter_map(|path| Pattern::parse(path).ok()).collect()
    }
    fn lacking<T: Clone>(asked: &[T], is_granted: impl Fn(&T) -> bool) -> Vec<T> {
        asked
            .iter()
            .filter(|item| !is_granted(item))
            .cloned()
            .collect()
    }
    let within = |granted: &[Pattern], path: &str| {
        Pattern::parse(path).is_ok_and(|asked| granted.iter().any(|grant| grant.includes(&asked)))
    };
    let read = parsed(granted.read.iter().chain(&granted.write));
    let write = parsed(granted.write.iter());
    let devices = parsed(granted.devices.iter());
    let mounts = parsed(granted.mounts.iter().map(|mount| &mount.path));
    let writable = parsed(
        granted
            .mounts
            .iter()
            .filter(|mount| mount.writable)
            .map(|mount| &mount.path),
    );
    Grants {
        read: lacking(&asked.read, |path| within(&read, path)),
        write: lacking(&asked.write, |path| within(&write, path)),
        devices: lacking(&asked.devices, |path| within(&devices, path)),
        mounts: lacking(&asked.mounts, |mount: &MountGrant| {
            within(
                if mount.writable { &writable } else { &mounts },
                &mount.path,
            )
        }),
        hooks: lacking(&asked.hooks, |hook| granted.hooks.contains(hook)),
        groups: lacking(&asked.groups, |group| granted.groups.contains(group)),
        labels: lacking(&asked.labels, |asked| {
            let asked = if asked.contains('/') {
                asked.clone()
            } else {
                format!("{asked}/")
            };
            granted
                .labels
                .iter()
                .any(|prefix| label_covers(prefix, &asked))
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn grants(value: serde_json::Value) -> Grants {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn only_what_no_grant_covers_is_lacking() {
        let granted = grants(json!({
            "read": ["/sys"], "write": ["/run/a"], "devices": ["/dev/tty[A-Z]*"],
            "mounts": [{"path": "/opt"}], "hooks": [{"path": "/bin/h", "args": ["x"]}],
            "groups": [5], "labels": ["example.com"],
        }));
        let lacking = json!({
            "read": ["/system"], "write": ["/sys/x"], "devices": ["/dev/tty*"],
            "mounts": [{"path": "/opt/b", "writable": true}], "hooks": [{"path": "/bin/h"}],
            "groups": [0], "labels": ["example.com.org"],
        });
        let covered = json!({
            "read": ["/sys/bus/*", "/run/a/b"], "write": ["/run/a"], "devices": ["/dev/ttyUSB*"],
            "mounts": [{"path": "/opt/a"}], "hooks": [{"path": "/bin/h", "args": ["x"]}],
            "groups": [5], "labels": ["example.com", "example.com/gpu-"],
        });
        assert_eq!(
            grants_lacking(&grants(lacking.clone()), &granted),
            grants(lacking)
        );
        assert!(grants_lacking(&grants(covered), &granted).is_empty());
    }
}
