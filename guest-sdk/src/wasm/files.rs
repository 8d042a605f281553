//! `wasdra:files`.

use crate::node::FileResult;

mod bindings {
    include!("generated/files.rs");
}

pub fn write_existing(path: &str, content: &[u8]) -> FileResult<()> {
    super::imports::at(
        path,
        bindings::wasdra::files::files::write_existing(path, content),
    )
}
