//! Waits for changes to paths, which need not exist yet.
//!
//! A path that inotify cannot watch is polled: it is reported as changed at a steady pace, and its
//! owner looks for itself.

#[cfg(target_os = "linux")]
mod inotify;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::Notify;
use tokio::time::Instant;

#[cfg(target_os = "linux")]
use self::inotify::FolderWatch;
use super::backoff::jittered;
use super::sync::{blocking, lock};

/// Beyond this many unread changes, every watched path counts as changed.
const MAX_PENDING: usize = 1024;
const POLL_PERIOD: Duration = Duration::from_millis(1500);

/// Lets a burst of changes, such as a kubelet emptying a folder, end before anyone reacts.
const SETTLE_TIME: Duration = Duration::from_millis(50);
/// A rename or a mount further up changes where a path leads, but causes no event on its watch.
const RECHECK_PERIOD: Duration = Duration::from_secs(40);

/// Yields whenever `paths`, or the entries of those that are folders, may have come or gone. That
/// includes the start, since earlier changes were not seen. The stream never ends.
pub fn name_changes(paths: Vec<PathBuf>) -> BoxStream<'static, ()> {
    let next = |(watch, paths): (PathWatch, Vec<PathBuf>)| async move {
        let (renewed, wanted) = (watch.clone(), paths.clone());
        if !matches!(blocking(move || Ok(renewed.set(wanted))).await, Ok(true)) {
            let limit = jittered(RECHECK_PERIOD);
            tokio::time::timeout(limit, watch.changed()).await.ok();
        }
        tokio::time::sleep(SETTLE_TIME).await;
        watch.take();
        Some(((), (watch, paths)))
    };
    stream::unfold((PathWatch::names(), paths), next).boxed()
}

/// A subscription to a set of paths, which its clones share. Only [`Self::set`] can block.
#[derive(Clone)]
pub struct PathWatch {
    interest: Interest,
    inbox: Arc<Inbox>,
    /// For each path, the watch on it, or on the nearest folder above it.
    watches: Arc<Mutex<BTreeMap<PathBuf, FolderWatch>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Interest {
    Removals,
    Names,
    Changes,
}

impl PathWatch {
    /// Sees files come, go and be written. Writes to a device node or a pipe do not count.
    pub fn changes() -> Self {
        Self::new(Interest::Changes)
    }

    /// Sees files come and go.
    pub fn names() -> Self {
        Self::new(Interest::Names)
    }

    /// Sees files be deleted.
    pub fn removals() -> Self {
        Self::new(Interest::Removals)
    }

    fn new(interest: Interest) -> Self {
        Self {
            interest,
            inbox: Arc::default(),
            watches: Arc::default(),
        }
    }

    /// Watches these files, and these folders' entries. Call it again after each change, since a
    /// folder may have come or gone, and inotify may be available again.
    ///
    /// Returns whether a watch began, before which changes went unseen. It blocks while the paths
    /// are resolved, but holds up no other subscription.
    pub fn set(&self, paths: Vec<PathBuf>) -> bool {
        let wanted = Arc::new(BTreeSet::from_iter(paths));
        lock(&self.inbox.state).wanted = wanted.clone();
        let (mut watches, mut polled, mut devices) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
        for path in wanted.iter() {
            match self.watch_nearest_folder(path) {
                Ok(watch) => drop(watches.insert(path.clone(), watch)),
                Err(error) => {
                    warn_of_polling(path, &error);
                    polled.push(path.clone());
                }
            }
            if self.interest == Interest::Changes {
                devices.extend(devices_at(path));
            }
        }

        let mut current = lock(&self.watches);
        {
            let mut state = lock(&self.inbox.state);
            if !Arc::ptr_eq(&state.wanted, &wanted) {
                // A later call overtook this one, and its paths are the ones that count.
                return false;
            }
            let next_poll = state.next_poll.unwrap_or(Instant::now() + POLL_PERIOD);
            state.next_poll = (!polled.is_empty()).then_some(next_poll);
            (state.polled, state.devices) = (polled, devices);
        }
        self.inbox.wake.notify_waiters();
        let began = (watches.iter())
            .any(|(path, watch)| current.get(path).is_none_or(|old| old.id() != watch.id()));
        *current = watches;
        began
    }

    /// Waits until [`Self::take`] has something to give. Cancelling it loses nothing.
    pub async fn changed(&self) {
        loop {
            let woken = self.inbox.wake.notified();
            let next_poll = {
                let mut state = lock(&self.inbox.state);
                state.poll_if_due();
                if !state.pending.is_empty() {
                    return;
                }
                state.next_poll
            };
            match next_poll {
                Some(due) => drop(tokio::time::timeout_at(due, woken).await),
                None => woken.await,
            }
        }
    }

    /// Whether some path is polled, so that a report does not prove that anything changed.
    pub fn is_polling(&self) -> bool {
        !lock(&self.inbox.state).polled.is_empty()
    }

    /// Takes the paths that may have changed. A folder stands for anything below it.
    pub fn take(&self) -> BTreeSet<PathBuf> {
        let mut state = lock(&self.inbox.state);
        let mut changed = std::mem::take(&mut state.pending);
        if changed.len() >= MAX_PENDING {
            changed.extend(state.wanted.iter().cloned());
        }
        changed
    }

    fn watch_nearest_folder(&self, path: &Path) -> io::Result<FolderWatch> {
        let is_no_folder = |error: &io::Error| {
            use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound};
            matches!(
                error.kind(),
                NotFound | NotADirectory | InvalidFilename | InvalidInput
            ) || error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error())
        };
        path.ancestors()
            .map(|folder| FolderWatch::add(folder, self.interest, &self.inbox))
            .find(|added| !added.as_ref().is_err_and(is_no_folder))
            .unwrap_or_else(|| Err(ErrorKind::NotFound.into()))
    }
}

/// Where a subscription's events wait to be taken.
#[derive(Default)]
struct Inbox {
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    wanted: Arc<BTreeSet<PathBuf>>,
    /// The device nodes and pipes among the watched files. Programs write to those all the time.
    devices: BTreeSet<PathBuf>,
    /// The wanted paths that have no watch.
    polled: Vec<PathBuf>,
    next_poll: Option<Instant>,
    pending: BTreeSet<PathBuf>,
}

impl Inbox {
    /// Keeps the event if it concerns a wanted path, an entry of one, or a folder above one.
    #[cfg(target_os = "linux")]
    fn note(&self, path: PathBuf, is_write: bool) {
        let mut state = lock(&self.state);
        // Paths sort by their components, so what lies below a path comes right after it.
        let mut below = state.wanted.range::<PathBuf, _>(&path..);
        let is_wanted = below.next().is_some_and(|next| next.starts_with(&path))
            || path.parent().is_some_and(|up| state.wanted.contains(up));
        let is_noise = is_write && state.devices.contains(&path);
        if is_wanted && !is_noise && state.pending.len() < MAX_PENDING {
            state.pending.insert(path);
            self.wake.notify_waiters();
        }
    }
}

impl State {
    fn poll_if_due(&mut self) {
        let now = Instant::now();
        if self.next_poll.is_some_and(|due| due <= now) {
            self.pending.extend(self.polled.iter().cloned());
            self.next_poll = Some(now + POLL_PERIOD);
        }
    }
}

/// The device nodes and pipes at or directly in `path`. One that cannot be looked at is left out,
/// which can only cause a needless report.
fn devices_at(path: &Path) -> Vec<PathBuf> {
    let is_device =
        |kind: FileType| kind.is_char_device() || kind.is_block_device() || kind.is_fifo();
    if fs::metadata(path).is_ok_and(|file| is_device(file.file_type())) {
        return vec![path.to_owned()];
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(is_device))
        .map(|entry| entry.path())
        .collect()
}

fn warn_of_polling(path: &Path, error: &io::Error) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            "cannot watch {} for file events ({error}), so such paths are polled; check the \
             sysctls fs.inotify.max_user_instances and fs.inotify.max_user_watches",
            path.display()
        );
    });
}

/// Other systems have no inotify, so no watch ever exists there.
#[cfg(not(target_os = "linux"))]
enum FolderWatch {}

#[cfg(not(target_os = "linux"))]
impl FolderWatch {
    fn add(_: &Path, _: Interest, _: &Arc<Inbox>) -> io::Result<Self> {
        Err(ErrorKind::Unsupported.into())
    }

    fn id(&self) -> i32 {
        match *self {}
    }
}
