//! The `node` import, and the optional `files` import that adds to it.

use wasmtime::component::{HasSelf, Linker};

use self::bindings::wasdra::files::files;
use super::{FileError, Files};
use crate::guest::runtime::bindings::node::{self, Entry, Metadata};
use crate::guest::runtime::instance::InstanceState;
use crate::model::text::quoted;

mod bindings {
    wasmtime::component::bindgen!({
        path: ["wit", "wit/optional/files.wit"],
        inline: "package wasdra:host; world host { import wasdra:files/files@1.0.0; }",
        with: { "wasdra:guest/node": crate::guest::runtime::bindings::node },
    });
}

pub fn link(linker: &mut Linker<InstanceState>) -> wasmtime::Result<()> {
    node::add_to_linker::<_, HasSelf<_>>(linker, |state| state)?;
    files::add_to_linker::<_, HasSelf<_>>(linker, |state| state)
}

impl InstanceState {
    /// Runs one file operation, and words its failure as "cannot VERB PATH: cause".
    pub(in crate::guest::capabilities) fn on_file<T>(
        &self,
        verb: &str,
        path: &str,
        operation: impl FnOnce(Files) -> Result<T, FileError>,
    ) -> Result<T, node::FileError> {
        let result = match &self.call {
            Some(call) => Files::new(call).and_then(operation),
            None => Err(FileError::denied(
                "no file is reachable during describe or validate",
            )),
        };
        result.map_err(|error| node::FileError {
            kind: match error {
                FileError::NotFound => "not-found".into(),
                FileError::Denied(_) => "denied".into(),
                FileError::Kernel { kind, .. } => kind.into(),
                FileError::Invalid(_) | FileError::Failed(_) => "other".into(),
            },
            message: format!("cannot {verb} {}: {error}", quoted(path)),
        })
    }
}

impl node::Host for InstanceState {
    fn read(&mut self, path: String) -> Result<Vec<u8>, node::FileError> {
        self.on_file("read", &path, |files| files.read(&path))
    }

    fn list(&mut self, path: String) -> Result<Vec<Entry>, node::FileError> {
        self.on_file("list", &path, |files| files.list(&path))
    }

    fn stat(&mut self, path: String) -> Result<Metadata, node::FileError> {
        self.on_file("stat", &path, |files| files.stat(&path))
    }

    fn read_link(&mut self, path: String) -> Result<String, node::FileError> {
        self.on_file("read the link", &path, |files| files.read_link(&path))
    }

    fn resolve(&mut self, path: String) -> Result<String, node::FileError> {
        self.on_file("resolve", &path, |files| files.resolve(&path))
    }

    fn write(&mut self, path: String, content: Vec<u8>) -> Result<(), node::FileError> {
        self.on_file("write", &path, |files| files.write(&path, &content))
    }

    fn make_dir(&mut self, path: String) -> Result<(), node::FileError> {
        self.on_file("make the folder", &path, |files| files.make_dir(&path))
    }

    fn set_mode(&mut self, path: String, mode: u32) -> Result<(), node::FileError> {
        self.on_file("set the mode of", &path, |files| {
            files.set_mode(&path, mode)
        })
    }

    fn remove(&mut self, path: String) -> Result<(), node::FileError> {
        self.on_file("remove", &path, |files| files.remove(&path))
    }
}

impl files::Host for InstanceState {
    fn write_existing(&mut self, path: String, content: Vec<u8>) -> Result<(), node::FileError> {
        self.on_file("write", &path, |files| {
            files.write_existing(&path, &content)
        })
    }
}
