//! Notices that a mount no longer shows the folder that it was made from.
//!
//! A `hostPath` volume is a bind mount. If its folder is deleted or moved on the node, the container
//! keeps the old folder, which nothing else looks at. Only a new container gets the new one.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};

const MOUNT_TABLE: &str = "/proc/self/mountinfo";

/// The mounts through which some folders were reached at one time.
pub struct Mounts(Vec<Mount>);

struct Mount {
    id: String,
    /// The path that the mounted folder has in its own file system. The kernel keeps it current.
    source: String,
    point: PathBuf,
}

impl Mounts {
    /// Notes the mounts at or above `folders`, which need not exist yet. It blocks.
    pub fn of(folders: &[PathBuf]) -> Result<Self> {
        let real = |folder: &PathBuf| folder.ancestors().find_map(|up| up.canonicalize().ok());
        let folders: Vec<_> = folders.iter().filter_map(real).collect();
        let mut mounts = read_table()?;
        // A whole file system cannot be moved or deleted.
        mounts.retain(|mount| {
            mount.source != "/"
                && folders
                    .iter()
                    .any(|folder| folder.starts_with(&mount.point))
        });
        Ok(Self(mounts))
    }

    /// The mount points whose folders have since been deleted or moved. It blocks.
    pub fn replaced(&self) -> Result<Vec<PathBuf>> {
        let table = if self.0.is_empty() {
            Vec::new()
        } else {
            read_table()?
        };
        let is_replaced = |was: &&Mount| {
            let mut same = table
                .iter()
                .filter(|now| now.id == was.id && now.point == was.point);
            same.any(|now| now.source != was.source)
        };
        Ok(self
            .0
            .iter()
            .filter(is_replaced)
            .map(|mount| mount.point.clone())
            .collect())
    }
}

fn read_table() -> Result<Vec<Mount>> {
    let table = match std::fs::read(MOUNT_TABLE) {
        // Other systems have no such table, and no kubelet either.
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.with_context(|| format!("cannot read {MOUNT_TABLE}"))?,
    };
    Ok(String::from_utf8_lossy(&table)
        .lines()
        .filter_map(parse)
        .collect())
}

fn parse(line: &str) -> Option<Mount> {
    let [id, _parent, _device, source, point, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let escapes = [
        (r"\040", " "),
        (r"\011", "\t"),
        (r"\012", "\n"),
        (r"\134", r"\"),
    ];
    let point = (escapes.iter()).fold(point.to_owned(), |text, (code, plain)| {
        text.replace(code, plain)
    });
    Some(Mount {
        id: id.into(),
        source: source.into(),
        point: point.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_may_hold_spaces_and_backslashes() {
        let mount = parse(r"36 25 0:22 /cdi//deleted /a\040b\134040 rw - tmpfs tmpfs rw").unwrap();
        assert_eq!(mount.point, PathBuf::from(r"/a b\040"));
        assert_eq!(mount.source, "/cdi//deleted");
    }
}
