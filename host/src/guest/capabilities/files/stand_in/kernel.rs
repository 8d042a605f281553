//! Runs the model of the kernel on a made-up tree or a copy, with a virtual clock.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, anyhow};

use super::{EFFECTS_FILE, FakeDevice};
use crate::guest::capabilities::files::tree::{RealTree, Tree, real_time};
use crate::guest::capabilities::files::walk::{Guard, is_dead_end, walk};
use crate::guest::capabilities::files::{FileError, Place};
use crate::guest::capabilities::paths::join_path;
use crate::model::Limits;
use crate::model::document::Document;
use crate::model::shared::pci::DEVICES;
use crate::model::shared::reactions::{self, Declared, Entry, Failure, Reactions};
use crate::model::text::quoted;
use crate::os::folder::absent_as_none;
use crate::os::sync::lock;

/// No attribute in sysfs is longer than a page.
const MAX_ATTRIBUTE_BYTES: u64 = 64 << 10;

/// A tree's `.wasdra-effects.json`.
#[derive(Clone)]
pub struct EffectsFile {
    text: String,
    declared: Declared,
}

impl EffectsFile {
    pub fn read(root: &RealTree) -> anyhow::Result<Option<Self>> {
        let path = root.path.join(EFFECTS_FILE);
        let failed = || format!("cannot read {}", path.display());
        if !path.try_exists().with_context(failed)? {
            return Ok(None);
        }
        let text = Document::read(&path, &Limits::default())?.json();
        let declared =
            (Declared::parse(&text).map_err(|cause| anyhow!(cause))).with_context(failed)?;
        Ok(Some(Self { text, declared }))
    }
}

/// Makes a tree react to the writes of guests.
pub struct Kernel {
    tree: Arc<dyn Tree>,
    pub effects: Option<EffectsFile>,
    state: Mutex<State>,
}

struct State {
    reactions: Reactions,
    /// The real time at the start of the latest call. Within a call, only sleeps move the clock.
    call_began: Duration,
}

impl Kernel {
    pub fn new(tree: Arc<dyn Tree>, effects: Option<EffectsFile>) -> Arc<Self> {
        let declared = effects.as_ref().map(|file| file.declared.clone());
        let mut reactions = Reactions::default();
        reactions.declare(declared.unwrap_or_default());
        let state = Mutex::new(State {
            reactions,
            call_began: real_time(),
        });
        Arc::new(Self {
            tree,
            effects,
            state,
        })
    }

    /// Brings the tree and the clock up to date between calls.
    pub fn settle(&self) {
        let mut state = lock(&self.state);
        state.call_began = real_time();
        report(state.reactions.settle(&mut self.files()));
    }

    /// Reacts to a write, and says whether the file should then store the content.
    pub fn write(&self, path: &[String], content: &[u8]) -> Result<bool, FileError> {
        let reactions = &mut lock(&self.state).reactions;
        Ok(reactions.write(&mut self.files(), &join_path(path), content)?)
    }

    /// Holds reactions back until the result is dropped, so that a reader sees no half-written file.
    pub fn pause(&self) -> impl Sized {
        lock(&self.state)
    }

    pub fn now(&self) -> Duration {
        let state = lock(&self.state);
        state.call_began.saturating_add(state.reactions.now())
    }

    pub fn sleep(&self, time: Duration) {
        report(lock(&self.state).reactions.advance(&mut self.files(), time));
    }

    /// Adds what the model needs in order to react in a capture as it did here. That is more than
    /// the guest has read, so it is done only for the functions that the guest seems about to change.
    pub fn finish_capture(&self) -> anyhow::Result<()> {
        let root = &self.tree.on_disk().path;
        let functions = absent_as_none(fs::read_dir(root.join(&DEVICES[1..])))?;
        for function in functions.into_iter().flatten() {
            let function = function?;
            let was_seen = |name: &str| function.path().join(name).exists();
            if was_seen("driver_override") || was_seen("sriov_numvfs") {
                let address = function.file_name();
                (lock(&self.state).reactions)
                    .look_at_function(&mut self.files(), &address.to_string_lossy())
                    .map_err(FileError::from)?;
            }
        }
        if let Some(file) = &self.effects {
            fs::write(root.join(EFFECTS_FILE), &file.text)?;
        }
        Ok(())
    }

    fn files(&self) -> ModelFiles<'_> {
        ModelFiles(&*self.tree)
    }
}

/// No guest's operation is there to fail, so the tree's author is told through the log.
fn report(result: reactions::Result<()>) {
    if let Err(failure) = result {
        tracing::warn!(
            "an effect of {EFFECTS_FILE} failed: {}",
            FileError::from(failure)
        );
    }
}

impl From<Failure> for FileError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Kernel(errno) => io::Error::from_raw_os_error(errno as i32).into(),
            Failure::Tree(cause) => Self::Failed(cause),
        }
    }
}

/// The tree as the model sees it: all of it, with links that never lead out of it.
struct ModelFiles<'a>(&'a dyn Tree);

impl Guard for ModelFiles<'_> {
    fn before_lookup(&self, path: &[String]) -> io::Result<()> {
        self.0.before_lookup(path)
    }

    fn check(&self, path: &[String], _: Option<&cap_std::fs::Metadata>) -> Result<(), FileError> {
        match self.0.hides(path) {
            true => Err(FileError::denied("it is one of the tree's own files")),
            false => Ok(()),
        }
    }
}

impl ModelFiles<'_> {
    fn at<T>(
        &self,
        path: &str,
        follow: bool,
        work: impl FnOnce(Place, PathBuf) -> io::Result<T>,
    ) -> reactions::Result<T> {
        let root = self.0.on_disk();
        let result = walk(&root.folder, path, follow, self).and_then(|place| {
            let real_path = root.real_path(&place.path);
            Ok(work(place, real_path)?)
        });
        result.map_err(|error| Failure::Tree(format!("the made-up {}: {error}", quoted(path))))
    }

    fn replace(&self, place: &Place, real_path: PathBuf, entry: &Entry) -> io::Result<()> {
        let is_folder = place.metadata().is_ok_and(|found| found.is_dir());
        if is_folder && *entry == Entry::Folder {
            return Ok(());
        }
        let Some(parent) = real_path.parent().filter(|_| !place.remaining.is_empty()) else {
            return Err(io::Error::other("an effect must name a file below /"));
        };
        self.0.before_replace(&place.path);
        let removed = match (place.metadata(), entry) {
            // A guest that is opening the file would fail if it were replaced.
            (Ok(found), Entry::File(_)) if found.is_file() => Ok(()),
            _ if is_folder => fs::remove_dir_all(&real_path),
            _ => fs::remove_file(&real_path),
        };
        removed.or_else(|error| is_dead_end(&error).then_some(()).ok_or(error))?;
        if *entry != Entry::Absent {
            fs::create_dir_all(parent)?;
        }
        if let Some(device) = FakeDevice::declared(entry) {
            self.0.add_device(&place.path, device)?;
        }
        match entry {
            Entry::Absent => Ok(()),
            Entry::Folder => fs::create_dir(real_path),
            Entry::File(text) => fs::write(real_path, text),
            Entry::Link(text) => symlink(text, real_path),
            Entry::CharDevice(..) | Entry::BlockDevice(..) => fs::write(real_path, ""),
        }
    }
}

impl reactions::Tree for ModelFiles<'_> {
    fn resolve(&mut self, path: &str) -> reactions::Result<Option<String>> {
        self.at(path, true, |place, _| {
            Ok(place.metadata().is_ok().then(|| join_path(&place.path)))
        })
    }

    fn text(&mut self, path: &str) -> reactions::Result<Option<String>> {
        self.at(path, true, |place, real_path| {
            if !place.metadata().is_ok_and(|found| found.is_file()) {
                return Ok(None);
            }
            self.0.before_read(&place.path, MAX_ATTRIBUTE_BYTES)?;
            fs::read_to_string(real_path).map(Some)
        })
    }

    fn link(&mut self, path: &str) -> reactions::Result<Option<String>> {
        self.at(path, false, |place, real_path| {
            if !place.metadata().is_ok_and(|found| found.is_symlink()) {
                return Ok(None);
            }
            Ok(Some(real_path.read_link()?.to_string_lossy().into()))
        })
    }

    fn names(&mut self, path: &str) -> reactions::Result<Vec<String>> {
        self.at(path, true, |place, real_path| {
            let mut names = Vec::new();
            if place.metadata().is_ok_and(|found| found.is_dir()) {
                self.0.before_list(&place.path, &|_| true)?;
                for entry in fs::read_dir(real_path)? {
                    names.push(entry?.file_name().to_string_lossy().into_owned());
                }
            }
            names.retain(|name| {
                !self
                    .0
                    .hides(&[&place.path[..], std::slice::from_ref(name)].concat())
            });
            names.sort();
            Ok(names)
        })
    }

    fn set(&mut self, path: &str, entry: &Entry) -> reactions::Result<()> {
        self.at(path, false, |place, real_path| {
            self.replace(&place, real_path, entry)
        })
    }
}
