use std::cell::RefCell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use crate::Value;
use crate::log::Level;
use crate::node::{self, FileKind, Metadata};
use crate::shared::reactions::{Declared, Reactions};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

thread_local!(pub(super) static TREE: RefCell<Tree> = RefCell::default());

pub(super) struct Tree {
    /// By resolved path.
    pub files: BTreeMap<String, File>,
    pub log: Vec<(Level, String)>,
    /// The kernel behind the files, with the virtual clock.
    pub reactions: Reactions,
}

#[derive(Debug)]
pub(super) struct File {
    pub metadata: Metadata,
    /// For a link, its target.
    pub content: Vec<u8>,
}

impl File {
    pub fn new(kind: FileKind, content: &[u8]) -> Self {
        let mode = match kind {
            FileKind::Directory => 0o755,
            FileKind::CharDevice | FileKind::BlockDevice => 0o660,
            _ => 0o644,
        };
        let metadata = Metadata {
            kind,
            size: content.len() as u64,
            mode,
            uid: 0,
            gid: 0,
            major: 0,
            minor: 0,
        };
        let content = content.into();
        Self { metadata, content }
    }
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            files: [("/".into(), File::new(FileKind::Directory, &[]))].into(),
            log: Vec::new(),
            reactions: Reactions::default(),
        }
    }
}

impl Tree {
    /// Every sleep and wait ends up here.
    pub fn pass_time(&mut self, time: Duration) {
        let advanced = self.react(|reactions, tree| reactions.advance(tree, time));
        advanced.expect("the declared effects fit the fake node");
    }

    /// Resolves links, the last component's only if asked. The result need not exist.
    pub fn resolve(&self, path: &str, follow_last: bool) -> Result<String, &'static str> {
        if !path.starts_with('/') {
            return Err("the path is not absolute");
        }
        let reversed = |path: &str| -> Vec<String> {
            let parts = path.rsplit('/').filter(|part| !matches!(*part, "" | "."));
            parts.map(String::from).collect()
        };
        let mut pending = reversed(path);
        let mut resolved = String::from("/");
        let mut links = 0;
        while let Some(part) = pending.pop() {
            if part == ".." {
                resolved = node::parent(&resolved).unwrap_or("/").into();
                continue;
            }
            let next = node::join(&resolved, &part);
            let follow = follow_last || !pending.is_empty();
            match self.files.get(&next) {
                Some(link) if follow && link.metadata.kind == FileKind::Symlink => {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err("too many levels of symbolic links");
                    }
                    let target = String::from_utf8_lossy(&link.content);
                    if target.starts_with('/') {
                        resolved = "/".into();
                    }
                    pending.extend(reversed(&target));
                }
                _ => resolved = next,
            }
        }
        Ok(resolved)
    }

    pub fn make_dir(&mut self, resolved: &str) -> Result<(), &'static str> {
        if let Some(parent) = node::parent(resolved) {
            self.make_dir(parent)?;
        }
        let entry = self.files.entry(resolved.into());
        let folder = entry.or_insert_with(|| File::new(FileKind::Directory, &[]));
        match folder.metadata.kind {
            FileKind::Directory => Ok(()),
            _ => Err("not a folder"),
        }
    }

    pub fn remove(&mut self, resolved: &str) {
        let below = node::join(resolved, "");
        self.files
            .retain(|path, _| path == "/" || path != resolved && !path.starts_with(&below));
    }
}

/// The made-up node of this thread. Missing parent folders are made as needed, and a path that
/// cannot be made panics. Outside a [`TestHost`](super::TestHost)'s calls no grants apply, so a test
/// can look at the tree with [`node`].
///
/// ```
/// # use wasdra_sdk::{prelude::*, testing::FakeNode};
/// let tree = FakeNode::new();
/// tree.block_device("/dev/sda", 8, 0).owner("/dev/sda", 0, 6);
/// assert_eq!(node::stat("/dev/sda")?.gid, 6);
/// tree.remove("/dev/sda");
/// assert!(!node::exists("/dev/sda")?);
/// # Ok::<(), Error>(())
/// ```
pub struct FakeNode(PhantomData<*const ()>);

impl FakeNode {
    /// Empties this thread's node and its log.
    #[expect(clippy::new_without_default, reason = "it has a side effect")]
    pub fn new() -> Self {
        TREE.take();
        Self(PhantomData)
    }

    /// Makes the node react to writes, as the PCI bus does and as `effects` declares. The format is that
    /// of `.wasdra-effects.json`, which `wasdra check` reads. It panics if that is malformed.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use wasdra_sdk::{node::Cause, prelude::*, testing::FakeNode};
    /// let appears = json!({ "path": "/dev/{content}", "becomes": { "charDevice": [240, 0] } });
    /// FakeNode::new().file("/sys/card/create", "").effects(json!({ "writes": [
    ///     { "path": "/sys/card/create", "error": "busy", "times": 1 },
    ///     { "path": "/sys/card/create", "afterMs": 300, "then": [appears] },
    /// ]}));
    /// assert_eq!(node::write("/sys/card/create", "part0").unwrap_err().cause, Some(Cause::Busy));
    /// node::write("/sys/card/create", "part0")?;
    /// assert!(!node::exists("/dev/part0")?);
    /// wait::for_path("/dev/part0", Duration::from_secs(1))?;
    /// assert_eq!(wait::now(), Duration::from_millis(300));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn effects(&self, effects: Value) -> &Self {
        let declared = Declared::parse(&effects.to_string());
        let declared = declared.unwrap_or_else(|cause| panic!("cannot declare effects: {cause}"));
        TREE.with_borrow_mut(|tree| {
            tree.reactions.declare(declared);
            tree.settle();
        });
        self
    }

    /// Adds or replaces a regular file.
    pub fn file(&self, path: impl AsRef<str>, content: impl AsRef<[u8]>) -> &Self {
        self.add(path.as_ref(), File::new(FileKind::File, content.as_ref()))
    }

    /// Adds a folder.
    pub fn dir(&self, path: impl AsRef<str>) -> &Self {
        self.change(path.as_ref(), true, |tree, path| tree.make_dir(&path))
    }

    /// Adds a symbolic link at `path`. The target may be relative, and need not exist.
    pub fn symlink(&self, path: impl AsRef<str>, target: impl AsRef<str>) -> &Self {
        let link = File::new(FileKind::Symlink, target.as_ref().as_bytes());
        self.add(path.as_ref(), link)
    }

    /// Adds a character device node.
    pub fn char_device(&self, path: impl AsRef<str>, major: u32, minor: u32) -> &Self {
        self.device(path.as_ref(), FileKind::CharDevice, major, minor)
    }

    /// Adds a block device node.
    pub fn block_device(&self, path: impl AsRef<str>, major: u32, minor: u32) -> &Self {
        self.device(path.as_ref(), FileKind::BlockDevice, major, minor)
    }

    /// Adds a network link below a device's folder in sysfs, such as `/sys/devices/virtual`.
    pub fn network_link(&self, name: &str, device: &str, hardware_address: &str) -> &Self {
        let folder = format!("{device}/net/{name}");
        self.file(format!("{folder}/address"), format!("{hardware_address}\n"))
            .symlink(node::join(crate::links::LINKS, name), folder)
    }

    /// Sets the permission bits of what is at `path`.
    pub fn mode(&self, path: impl AsRef<str>, mode: u32) -> &Self {
        self.set(path.as_ref(), |metadata| metadata.mode = mode)
    }

    /// Sets the owner of what is at `path`.
    pub fn owner(&self, path: impl AsRef<str>, uid: u32, gid: u32) -> &Self {
        self.set(path.as_ref(), |file| (file.uid, file.gid) = (uid, gid))
    }

    /// Removes a path with all below it, as unplugging a device does.
    pub fn remove(&self, path: impl AsRef<str>) -> &Self {
        self.change(path.as_ref(), false, |tree, path| {
            tree.remove(&path);
            Ok(())
        })
    }

    /// What the guest has logged.
    pub fn logged(&self) -> Vec<(Level, String)> {
        TREE.with_borrow(|tree| tree.log.clone())
    }

    fn device(&self, path: &str, kind: FileKind, major: u32, minor: u32) -> &Self {
        self.add(path, File::new(kind, &[]))
            .set(path, |file| (file.major, file.minor) = (major, minor))
    }

    fn add(&self, path: &str, file: File) -> &Self {
        self.change(path, false, |tree, path| {
            tree.make_dir(node::parent(&path).ok_or("the root is a folder")?)?;
            tree.files.insert(path, file);
            Ok(())
        })
    }

    fn set(&self, path: &str, set: impl FnOnce(&mut Metadata)) -> &Self {
        self.change(path, true, |tree, path| {
            set(&mut tree.files.get_mut(&path).ok_or("no such file")?.metadata);
            Ok(())
        })
    }

    fn change(
        &self,
        path: &str,
        follow_last: bool,
        change: impl FnOnce(&mut Tree, String) -> Result<(), &'static str>,
    ) -> &Self {
        TREE.with_borrow_mut(|tree| {
            let resolved = tree.resolve(path, follow_last)?;
            change(tree, resolved)
        })
        .unwrap_or_else(|cause| panic!("cannot make up {path}: {cause}"));
        self
    }
}
