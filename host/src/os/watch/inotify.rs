//! The process's one inotify instance.
//!
//! All root processes of a node share 128 instances by default, so every watch goes through this
//! one. Adding a watch resolves a path, which can hang on a dead mount. It therefore happens on the
//! caller's thread with no lock held, and the thread that reads the events touches no path.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::{Inbox, Interest};
use crate::os::sync::lock;
use crate::os::tasks;

static INSTANCE: Mutex<Option<Arc<Instance>>> = Mutex::new(None);

struct Instance {
    fd: OwnedFd,
    /// By watch descriptor. The kernel gives all who watch one folder the same descriptor.
    listeners: Mutex<BTreeMap<i32, Vec<Arc<Listener>>>>,
}

struct Listener {
    folder: PathBuf,
    events: WatchFlags,
    inbox: Arc<Inbox>,
}

/// Sends a folder's events to an inbox until it is dropped.
pub struct FolderWatch {
    instance: Arc<Instance>,
    descriptor: i32,
    listener: Arc<Listener>,
}

impl FolderWatch {
    /// Blocks while the path is resolved.
    pub fn add(folder: &Path, interest: Interest, inbox: &Arc<Inbox>) -> io::Result<Self> {
        let instance = Instance::get()?;
        let events = events_for(interest);
        let flags = events | WatchFlags::ONLYDIR | WatchFlags::MASK_ADD;
        // The last ancestor of a relative path is empty.
        let add = || inotify::add_watch(&instance.fd, Path::new(".").join(folder), flags);
        let mut descriptor = add()?;
        loop {
            let listener = Arc::new(Listener {
                folder: folder.to_owned(),
                events,
                inbox: inbox.clone(),
            });
            let is_shared = instance.listen(descriptor, &listener);
            let watch = Self {
                instance: instance.clone(),
                descriptor,
                listener,
            };
            // The last other listener may have removed the kernel's watch just after we added it.
            // Nobody can now that we are listed, so adding it again shows whether that happened.
            if !is_shared {
                descriptor = add()?;
            }
            if descriptor == watch.descriptor {
                return Ok(watch);
            }
        }
    }

    /// Differs between two folders, even if one has taken the other's path.
    pub fn id(&self) -> i32 {
        self.descriptor
    }
}

impl Drop for FolderWatch {
    fn drop(&mut self) {
        let mut all = lock(&self.instance.listeners);
        let listeners = all.entry(self.descriptor).or_default();
        listeners.retain(|listener| !Arc::ptr_eq(listener, &self.listener));
        if listeners.is_empty() {
            all.remove(&self.descriptor);
            // This fails only if the kernel has ended the watch itself, as when the folder is gone.
            inotify::remove_watch(&self.instance.fd, self.descriptor).ok();
        }
    }
}

impl Instance {
    /// Makes the instance on first use. A failure is not remembered, so a later call tries again.
    fn get() -> io::Result<Arc<Self>> {
        let mut slot = lock(&INSTANCE);
        if let Some(instance) = &*slot {
            return Ok(instance.clone());
        }
        let instance = Arc::new(Self {
            fd: inotify::init(CreateFlags::CLOEXEC)?,
            listeners: Mutex::default(),
        });
        let reader = instance.clone();
        tasks::spawn_thread("file events", move || reader.read_events())?;
        Ok(slot.insert(instance).clone())
    }

    /// Returns whether the descriptor had listeners already.
    fn listen(&self, descriptor: i32, listener: &Arc<Listener>) -> bool {
        let mut all = lock(&self.listeners);
        let listeners = all.entry(descriptor).or_default();
        listeners.push(listener.clone());
        listeners.len() > 1
    }

    fn read_events(&self) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.fd, &mut buffer);
        loop {
            match reader.next() {
                Ok(event) => self.deliver(&event),
                Err(Errno::INTR) => {}
                Err(error) => return tracing::error!(%error, "cannot read file events"),
            }
        }
    }

    fn deliver(&self, event: &inotify::Event) {
        let (all, kinds) = (lock(&self.listeners), event.events());
        if kinds.contains(ReadFlags::QUEUE_OVERFLOW) {
            for listener in all.values().flatten() {
                listener.inbox.note(listener.folder.clone(), false);
            }
            return;
        }
        for listener in all.get(&event.wd()).into_iter().flatten() {
            match event.file_name() {
                // The folder itself was deleted, moved or unmounted.
                None => listener.inbox.note(listener.folder.clone(), false),
                Some(name) if listener.events.bits() & kinds.bits() != 0 => {
                    let path = listener.folder.join(OsStr::from_bytes(name.to_bytes()));
                    let is_write = kinds.contains(ReadFlags::CLOSE_WRITE);
                    listener.inbox.note(path, is_write);
                }
                // Another listener asked for this kind.
                Some(_) => {}
            }
        }
    }
}

fn events_for(interest: Interest) -> WatchFlags {
    let removals = WatchFlags::DELETE | WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF;
    let names = removals | WatchFlags::CREATE | WatchFlags::MOVED_FROM | WatchFlags::MOVED_TO;
    match interest {
        Interest::Removals => removals,
        Interest::Names => names,
        Interest::Changes => names | WatchFlags::CLOSE_WRITE,
    }
}
