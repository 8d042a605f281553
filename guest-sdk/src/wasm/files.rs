//! `wasdra:files`.

use crate::node::FileResult;

mod bindings {
    wit_bindgen::generate!({
        path: ["wit", "wit/optional/files.wit"],
        inline: "package wasdra:sdk-files; world files-part { import wasdra:files/files@1.0.0; }",
        with: { "wasdra:guest/node@1.0.0": crate::wasm::wit::node },
        generate_all,
    });
}

pub fn write_existing(path: &str, content: &[u8]) -> FileResult<()> {
    super::imports::at(
        path,
        bindings::wasdra::files::files::write_existing(path, content),
    )
}
