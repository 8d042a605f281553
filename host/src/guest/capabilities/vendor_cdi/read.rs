//! Reads the specs of one kind. The same folders hold other drivers' claims, so a file is passed
//! on only if its `kind` is the one that was asked for.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::guest::capabilities::Call;
use crate::guest::capabilities::files::FileError;
use crate::guest::runtime::answers::MAX_NOTES;
use crate::model::document::Document;
use crate::model::format_size;
use crate::model::shared::cdi::{SPEC_FOLDERS, Spec, Specs, is_spec_file};
use crate::model::text::quoted;
use crate::os::folder::Folder;

pub fn specs(kind: &str, call: &Call) -> Result<Specs> {
    let (root, limits) = (&call.environment.backends.files, &call.limits);
    // One byte more shows that a file is too large.
    let max_bytes = (limits.config_size as u64).saturating_add(1);
    let vendor = kind.split('/').next().unwrap_or(kind);
    let (mut files, mut notes, mut total_bytes) = (Vec::new(), Vec::new(), 0);
    for path in candidates(call)? {
        call.check_time()?;
        let cannot_read = || format!("cannot read {}", quoted(&path));
        let real_path = match root.locate(&path) {
            // The container runtime passes over a link that leads nowhere too.
            Err(FileError::Invalid(cause)) => {
                notes.extend(
                    (notes.len() < MAX_NOTES)
                        .then(|| format!("left out a spec: {}: {cause}", cannot_read())),
                );
                continue;
            }
            located => located.with_context(cannot_read)?,
        };
        let parsed = match read_regular(&real_path, max_bytes) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Err(error).with_context(cannot_read)
            }
            Err(error) => return Err(error).with_context(cannot_read),
            // Another vendor's file costs no parsing, and its mistakes are not this driver's.
            Ok(bytes) if !String::from_utf8_lossy(&bytes).contains(vendor) => continue,
            Ok(bytes) => Document::parse(&path, &bytes, limits).and_then(|document| {
                Ok((document.deserialize::<Value>()?, document.as_json().len()))
            }),
        };
        match parsed {
            Ok((content, bytes)) if content["kind"] == kind => {
                total_bytes += bytes;
                ensure!(
                    total_bytes <= limits.answer_size,
                    "the specs of {kind} are larger than the limit of {} (--max-answer-size)",
                    format_size(limits.answer_size)
                );
                root.note_read(&path, max_bytes).with_context(cannot_read)?;
                files.push(Spec { path, content });
            }
            Err(error) if notes.len() < MAX_NOTES => {
                notes.push(format!("left out a spec: {error:#}"))
            }
            _ => {}
        }
    }
    Ok(Specs::resolve(files, notes))
}

/// The node paths of the files that a container runtime reads, other than wasdra's own.
fn candidates(call: &Call) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for folder in SPEC_FOLDERS {
        let real_path = call.environment.backends.files.locate(folder);
        let real_path = real_path.with_context(|| format!("cannot list {folder}"))?;
        let mut names = Folder::public(real_path).all_names()?;
        names.retain(|name| is_spec_file(name) && !is_own_file(name));
        names.sort();
        paths.extend(names.iter().map(|name| format!("{folder}/{name}")));
    }
    Ok(paths)
}

/// There is one for each claim on the node, so they are not even opened.
fn is_own_file(name: &str) -> bool {
    name.starts_with("wasdra.") && name.contains("-claim_")
}

/// Anything else counts as absent, since opening a FIFO could block.
fn read_regular(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    if !path.symlink_metadata()?.is_file() {
        return Err(ErrorKind::NotFound.into());
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}
