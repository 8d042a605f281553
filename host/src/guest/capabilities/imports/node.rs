//! The `node` import.

use crate::guest::capabilities::files::{Files, Refusal};
use crate::guest::runtime::bindings::node::{Entry, FileError, Host, Metadata};
use crate::guest::runtime::instance::State;
use crate::model::text::quoted;

impl State {
    fn on_file<T>(
        &self,
        verb: &str,
        path: &str,
        operation: impl FnOnce(&Files, &str) -> Result<T, Refusal>,
    ) -> Result<T, FileError> {
        let result = match &self.files {
            Some(files) => operation(files, path),
            None => Err(Refusal::Denied(
                "no file is reachable during describe".into(),
            )),
        };
        result.map_err(|refusal| FileError {
            kind: refusal.kind().into(),
            message: format!("cannot {verb} {}: {refusal}", quoted(path)),
        })
    }
}

impl Host for State {
    fn read(&mut self, path: String) -> Result<Vec<u8>, FileError> {
        self.on_file("read", &path, Files::read)
    }

    fn list(&mut self, path: String) -> Result<Vec<Entry>, FileError> {
        self.on_file("list", &path, Files::list)
    }

    fn stat(&mut self, path: String) -> Result<Metadata, FileError> {
        self.on_file("stat", &path, Files::stat)
    }

    fn read_link(&mut self, path: String) -> Result<String, FileError> {
        self.on_file("read the link", &path, Files::read_link)
    }

    fn resolve(&mut self, path: String) -> Result<String, FileError> {
        self.on_file("resolve", &path, Files::resolve)
    }

    fn write(&mut self, path: String, content: Vec<u8>) -> Result<(), FileError> {
        self.on_file("write", &path, |files, path| files.write(path, &content))
    }

    fn make_dir(&mut self, path: String) -> Result<(), FileError> {
        self.on_file("make the folder", &path, Files::make_dir)
    }

    fn set_mode(&mut self, path: String, mode: u32) -> Result<(), FileError> {
        self.on_file("set the mode of", &path, |files, path| {
            files.set_mode(path, mode)
        })
    }

    fn remove(&mut self, path: String) -> Result<(), FileError> {
        self.on_file("remove", &path, Files::remove)
    }
}
