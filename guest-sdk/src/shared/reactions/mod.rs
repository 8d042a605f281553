//! How a made-up node reacts to writes: as the PCI bus does, and as a test declares.
//!
//! `wasdra check` and the SDK's fake node both run this code, each on a [`Tree`] of its own.

mod bus;
mod cards;
mod declared;

use std::time::Duration;

use serde::Deserialize;

pub use declared::Declared;

/// More delayed changes than this make a write fail as busy.
const MAX_PENDING: usize = 4096;

/// An error that the kernel gives for a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Errno {
    /// `ENOENT`
    NotFound = 2,
    /// `EIO`
    Io = 5,
    /// `EACCES`
    NoAccess = 13,
    /// `EBUSY`
    Busy = 16,
    /// `ENODEV`
    NoDevice = 19,
    /// `EINVAL`
    Invalid = 22,
    /// `ERANGE`
    OutOfRange = 34,
}

/// Why a write had no effect, or not all of it.
#[derive(Debug)]
pub enum Failure {
    /// The kernel would have refused it.
    Kernel(Errno),
    /// The made-up tree could not be read or changed.
    Tree(String),
}

/// The result of a reaction.
pub type Result<T> = std::result::Result<T, Failure>;

fn refuse<T>(errno: Errno) -> Result<T> {
    Err(Failure::Kernel(errno))
}

/// What is at a path.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    /// Nothing.
    Absent,
    /// A folder. One that exists keeps what it holds.
    Folder,
    /// A regular file with this text.
    File(String),
    /// A symbolic link with this text.
    Link(String),
    /// A character device node with these major and minor numbers.
    CharDevice(u32, u32),
    /// A block device node with these major and minor numbers.
    BlockDevice(u32, u32),
}

/// The files of a made-up node. Paths are absolute, and may pass through links.
pub trait Tree {
    /// The path with its links resolved, if it leads to anything.
    fn resolve(&mut self, path: &str) -> Result<Option<String>>;
    /// A regular file's text, if there is one.
    fn text(&mut self, path: &str) -> Result<Option<String>>;
    /// A symbolic link's text, if there is one.
    fn link(&mut self, path: &str) -> Result<Option<String>>;
    /// The names in a folder. An absent folder has none.
    fn names(&mut self, path: &str) -> Result<Vec<String>>;
    /// Replaces what is at `path` with all below it, and makes missing parents.
    fn set(&mut self, path: &str, entry: &Entry) -> Result<()>;
}

/// A clock that moves only when a guest waits, and the changes that wait for it.
#[derive(Default)]
struct Schedule {
    now: Duration,
    /// In the order in which they fall due.
    pending: Vec<(Duration, String, Entry)>,
}

impl Schedule {
    fn add(
        &mut self,
        tree: &mut dyn Tree,
        delay_ms: u64,
        path: String,
        entry: Entry,
    ) -> Result<()> {
        if delay_ms == 0 {
            return tree.set(&path, &entry);
        }
        if self.pending.len() >= MAX_PENDING {
            return refuse(Errno::Busy);
        }
        let due = self.now.saturating_add(Duration::from_millis(delay_ms));
        let position = self.pending.partition_point(|(other, ..)| *other <= due);
        self.pending.insert(position, (due, path, entry));
        Ok(())
    }

    fn apply_until(&mut self, tree: &mut dyn Tree, time: Duration) -> Result<()> {
        let count = self.pending.partition_point(|(due, ..)| *due <= time);
        (self.pending.drain(..count)).try_for_each(|(_, path, entry)| tree.set(&path, &entry))
    }
}

/// The kernel behind a made-up node.
#[derive(Default)]
pub struct Reactions {
    declared: Declared,
    hidden: bus::Hidden,
    schedule: Schedule,
    /// Until something is declared, every file is an ordinary one.
    is_on: bool,
    has_cards: bool,
}

impl Reactions {
    /// Replaces what is declared, and turns the reactions on. The PCI bus needs no declaration.
    pub fn declare(&mut self, declared: Declared) {
        (self.declared, self.is_on, self.has_cards) = (declared, true, false);
    }

    /// Brings the tree up to date before a call of a guest. The declared cards are plugged in, and
    /// all delayed changes happen, since a guest cannot know how long ago its last call ended.
    pub fn settle(&mut self, tree: &mut dyn Tree) -> Result<()> {
        if !self.has_cards {
            for card in self.declared.pci.cards.clone() {
                self.bus(tree).plug(&card)?;
            }
            self.has_cards = true;
        }
        self.schedule.apply_until(tree, Duration::MAX)
    }

    /// Reacts to a write to the existing file at `path`, which has no link in it. Says whether the
    /// file should then store the content, as an ordinary one does.
    pub fn write(&mut self, tree: &mut dyn Tree, path: &str, content: &[u8]) -> Result<bool> {
        if !self.is_on {
            return Ok(true);
        }
        let content = String::from_utf8_lossy(content);
        let effects = self.declared.effects_of(path, &content)?;
        let is_the_bus = self.bus(tree).write(path, &content)?;
        for (delay_ms, path, entry) in effects.changes {
            self.schedule.add(tree, delay_ms, path, entry)?;
        }
        Ok(!is_the_bus && !effects.is_write_only)
    }

    /// The time on the virtual clock.
    pub fn now(&self) -> Duration {
        self.schedule.now
    }

    /// Moves the virtual clock, and makes the changes that fall due.
    pub fn advance(&mut self, tree: &mut dyn Tree, time: Duration) -> Result<()> {
        self.schedule.now = self.schedule.now.saturating_add(time);
        self.schedule.apply_until(tree, self.schedule.now)
    }

    /// Looks at every file that the bus needs to rebind the function or to make virtual functions
    /// of it. A tree that is copied on demand then holds them.
    pub fn look_at_function(&mut self, tree: &mut dyn Tree, address: &str) -> Result<()> {
        self.bus(tree).look_at(address)
    }

    fn bus<'a>(&'a mut self, tree: &'a mut dyn Tree) -> bus::Bus<'a> {
        bus::Bus {
            tree,
            hidden: &mut self.hidden,
            schedule: &mut self.schedule,
            node_delay_ms: self.declared.pci.node_delay_ms,
        }
    }
}
