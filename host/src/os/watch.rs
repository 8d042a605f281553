//! Waits for changes to paths, which need not exist yet.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use crate::os::sync::lock;

/// Beyond this many unread changes, only the fact that something changed is kept.
const MAX_PENDING: usize = 1024;

/// Events are a hint: where the system gives none, the owner's periodic rescan must do.
pub struct PathWatch {
    kinds: EventKindMask,
    watcher: Option<RecommendedWatcher>,
    watched: BTreeSet<PathBuf>,
    shared: Arc<Shared>,
}

struct Shared {
    matters: fn(&Event) -> bool,
    wanted: Mutex<Vec<PathBuf>>,
    pending: Mutex<BTreeSet<PathBuf>>,
    news: Notify,
}

impl PathWatch {
    /// Sees files come, go and be written. Writes to an open device node do not count.
    pub fn changes() -> Self {
        let kinds = EventKindMask::CREATE | EventKindMask::REMOVE | EventKindMask::MODIFY_NAME;
        Self::new(kinds | EventKindMask::ACCESS_CLOSE, |event| {
            use notify::event::{AccessKind, AccessMode, EventKind};
            match event.kind {
                EventKind::Access(AccessKind::Close(AccessMode::Write)) => {
                    event.paths.iter().any(|path| path.is_file())
                }
                kind => !kind.is_access(),
            }
        })
    }

    /// Sees only files go.
    pub fn removals() -> Self {
        Self::new(EventKindMask::REMOVE, |_| true)
    }

    fn new(kinds: EventKindMask, matters: fn(&Event) -> bool) -> Self {
        let shared = Shared {
            matters,
            wanted: Mutex::default(),
            pending: Mutex::default(),
            news: Notify::new(),
        };
        Self {
            kinds,
            watcher: None,
            watched: BTreeSet::new(),
            shared: Arc::new(shared),
        }
    }

    /// Watches these files, and these folders' entries. Call it again after each change, since a
    /// folder may have come or gone. Says whether a watch began, before which changes went unseen.
    pub fn set(&mut self, paths: Vec<PathBuf>) -> bool {
        let folders: BTreeSet<PathBuf> = paths
            .iter()
            .filter_map(|path| {
                path.ancestors()
                    .find(|path| path.is_dir())
                    .map(Path::to_owned)
            })
            .collect();
        *lock(&self.shared.wanted) = paths;
        if self.watcher.is_none() && !folders.is_empty() {
            let shared = self.shared.clone();
            let config = Config::default().with_event_kinds(self.kinds);
            self.watcher = RecommendedWatcher::new(move |event| shared.take(event), config)
                .inspect_err(|error| tracing::debug!(%error, "no file events; relying on rescans"))
                .ok();
        }
        let Some(watcher) = &mut self.watcher else {
            return false;
        };
        for folder in self.watched.difference(&folders) {
            watcher.unwatch(folder).ok();
        }
        // Watching again is harmless, and renews the watch on a folder that was made anew.
        let watched: BTreeSet<_> = folders
            .into_iter()
            .filter(|folder| watcher.watch(folder, RecursiveMode::NonRecursive).is_ok())
            .collect();
        let began = !watched.is_subset(&self.watched);
        self.watched = watched;
        began
    }

    /// Waits for a change.
    pub async fn changed(&self) {
        while lock(&self.shared.pending).is_empty() {
            self.shared.news.notified().await;
        }
    }

    /// Takes the paths that changed. A watched path itself stands for anything in it.
    pub fn take(&self) -> BTreeSet<PathBuf> {
        std::mem::take(&mut lock(&self.shared.pending))
    }
}

impl Shared {
    fn take(&self, event: notify::Result<Event>) {
        let event = event.ok().filter(|event| !event.need_rescan());
        if event.as_ref().is_some_and(|event| !(self.matters)(event)) {
            return;
        }
        let wanted = lock(&self.wanted);
        let mut pending = lock(&self.pending);
        match event {
            Some(event) if pending.len() < MAX_PENDING => {
                let concerns = |path: &PathBuf| {
                    wanted
                        .iter()
                        .any(|w| path.starts_with(w) || w.starts_with(path))
                };
                pending.extend(event.paths.into_iter().filter(concerns));
            }
            _ => pending.extend(wanted.iter().cloned()),
        }
        if !pending.is_empty() {
            self.news.notify_one();
        }
    }
}
