//! Undoes what a guest left changed, as far as files allow. Every function blocks.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::baseline::{Baseline, Difference, Role};
use super::sysfs;
use crate::guest::{Content, FileState, Inspector};

/// Puts back what the guest changed, and gives the cause for each path where that failed.
/// What the guest only looked at is never written to.
pub fn put_back(baseline: &Baseline, files: &Inspector) -> Result<BTreeMap<String, String>> {
    let mut causes = BTreeMap::new();
    // A device may accept one value only once another is back, so there is a second round.
    for _ in 0..2 {
        let mut differences = baseline.differences(files)?;
        differences.retain(|difference| difference.role != Role::Seen);
        // A device can be bound to its old driver only once its `driver_override` is back.
        let (bindings, others): (Vec<_>, Vec<_>) =
            (differences.iter()).partition(|difference| difference.role == Role::Binding);
        let removals = (others.iter().rev())
            .filter(|difference| must_go(difference))
            .map(|difference| (difference, files.remove(&difference.path)));
        let restorations =
            (others.iter()).map(|difference| (difference, restore(difference, files)));
        let rebindings =
            (bindings.iter()).map(|difference| (difference, rebind(difference, files)));

        causes.clear();
        for (difference, result) in removals.chain(restorations).chain(rebindings) {
            if let Err(error) = result {
                causes.insert(difference.path.clone(), format!("{error:#}"));
            }
        }
        if causes.is_empty() {
            break;
        }
    }
    Ok(causes)
}

/// Whether what is at the path now is in the way of what was there.
fn must_go(Difference { was, now, .. }: &Difference) -> bool {
    !matches!(
        (was, now),
        (_, FileState::Absent)
            | (FileState::File { .. }, FileState::File { .. })
            | (FileState::Folder { .. }, FileState::Folder { .. })
    )
}

fn restore(difference: &Difference, files: &Inspector) -> Result<()> {
    let path = &difference.path;
    let now = files.state(path, true)?;
    let mode = match &difference.was {
        FileState::Absent => return Ok(()),
        FileState::Link(target) => return files.make_link(path, target),
        FileState::Special => bail!("`wasdra check` makes no device nodes or sockets"),
        FileState::Folder { mode } => {
            if now == FileState::Absent {
                files.make_folder(path)?;
            }
            *mode
        }
        FileState::File { mode, content } => {
            let holds_it = matches!(&now, FileState::File { content: held, .. } if held == content);
            match content {
                Content::Bytes(bytes) if !holds_it => write_back(path, bytes, files)?,
                _ if now == FileState::Absent => bail!("its content could not be read"),
                _ => {}
            }
            *mode
        }
    };
    match files.state(path, false)? {
        FileState::File { mode: found, .. } | FileState::Folder { mode: found }
            if found == mode =>
        {
            Ok(())
        }
        _ => files.set_mode(path, mode),
    }
}

/// The kernel would take "(null)" for a driver's name, and refuse a whole list of choices.
fn write_back(path: &str, content: &[u8], files: &Inspector) -> Result<()> {
    match sysfs::value(path, content) {
        value if value == content.trim_ascii_end() => files.write(path, content),
        value => files.write(path, &[value, b"\n"].concat()),
    }
}

/// Gives a device back to the driver that its `driver` link named.
fn rebind(Difference { path, was, now, .. }: &Difference, files: &Inspector) -> Result<()> {
    let (folder, _) = path.rsplit_once('/').unwrap_or_default();
    let (_, device) = folder.rsplit_once('/').unwrap_or_default();
    if let FileState::Link(_) = now {
        files.write(&format!("{path}/unbind"), device.as_bytes())?;
    }
    match was {
        FileState::Link(driver) if driver.starts_with('/') => {
            files.write(&format!("{driver}/bind"), device.as_bytes())
        }
        FileState::Link(driver) => {
            files.write(&format!("{folder}/{driver}/bind"), device.as_bytes())
        }
        _ => Ok(()),
    }
}
