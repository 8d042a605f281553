//! What guests get in place of the node's files: a made-up tree for tests, or a copy for `check`
//! and `capture`. A finished copy is a made-up tree.

mod copy;
mod kernel;
mod made_up;

pub use copy::CopiedTree;
pub use kernel::{EffectsFile, Kernel};
pub use made_up::{FakeDevice, MadeUpTree};

use crate::guest::capabilities::helpers::RECORDING_FILE;

/// A file at the top of a made-up tree, which lists the regular files that stand for device nodes.
const DEVICES_FILE: &str = ".wasdra-devices.json";
/// A file at the top of a made-up tree, which declares its PCI cards and the effects of writes.
const EFFECTS_FILE: &str = ".wasdra-effects.json";
/// Keeps an empty folder in git.
const KEEP_FILE: &str = ".wasdra-keep";

fn is_bookkeeping(path: &[String]) -> bool {
    path == [DEVICES_FILE]
        || path == [RECORDING_FILE]
        || path == [EFFECTS_FILE]
        || path.last().is_some_and(|name| name == KEEP_FILE)
}
