//! The vendors' CDI specs, played natively. `wasm::cdi` is the real twin.

use super::imports::{CALL, Call};
use crate::Value;
use crate::cdi::{Spec, Specs};
use crate::node::{self, ErrorKind, FileError, FileResult};
use crate::shared::cdi::{SPEC_FOLDERS, is_spec_file};

pub fn specs(kind: &str) -> FileResult<Specs> {
    // Outside a call, every file can be read.
    let call = CALL.take();
    let specs = match &call {
        Some(call) if !is_granted(call, kind) => Err(FileError::new(
            ErrorKind::Denied,
            kind,
            "no `cdi` grant names this kind",
        )),
        _ => read(kind),
    };
    CALL.set(call);
    specs
}

fn is_granted(call: &Call, kind: &str) -> bool {
    let mut kinds = call.optional_grants.get("cdi").into_iter().flatten();
    kinds.any(|granted| granted == kind)
}

fn read(kind: &str) -> FileResult<Specs> {
    let mut files = Vec::new();
    for folder in SPEC_FOLDERS {
        let paths = node::glob(node::join(folder, "*"))?;
        for path in paths.into_iter().filter(|path| is_spec_file(path)) {
            let content: Value = serde_json::from_slice(&node::read(&path)?).map_err(|error| {
                let cause = format!("a FakeNode's specs must be JSON: {error}");
                FileError::new(ErrorKind::Other, &path, &cause)
            })?;
            if content["kind"] == kind {
                files.push(Spec { path, content });
            }
        }
    }
    Ok(Specs::resolve(files, Vec::new()))
}
