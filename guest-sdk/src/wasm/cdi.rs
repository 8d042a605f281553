//! The `wasdra:cdi` import. `testing::cdi` is the native twin.

use bindings::wasdra::cdi::vendor_specs;

use crate::cdi::{Spec, Specs};
use crate::node::{ErrorKind, FileError, FileResult};

mod bindings {
    include!("generated/cdi.rs");
}

pub fn specs(kind: &str) -> FileResult<Specs> {
    let listing = vendor_specs::read(kind).map_err(|error| match error.kind.as_str() {
        "denied" => FileError::new(ErrorKind::Denied, kind, &error.message),
        _ => FileError::new(ErrorKind::Other, kind, &error.message),
    })?;
    let parse = |vendor_specs::Spec { path, content }| match serde_json::from_str(&content) {
        Ok(content) => Ok(Spec { path, content }),
        Err(error) => Err(FileError::new(ErrorKind::Other, &path, &error.to_string())),
    };
    Ok(Specs {
        files: listing
            .specs
            .into_iter()
            .map(parse)
            .collect::<Result<_, _>>()?,
        notes: listing.notes,
    })
}
