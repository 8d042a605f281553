//! Word that a name appeared in, or left, one of a few folders.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::watch;

use crate::os::sync::lock;

/// Lets a burst of changes, such as a kubelet emptying a folder, end before anyone reacts.
const SETTLE_TIME: Duration = Duration::from_millis(50);
/// Used only where the system refuses file events, as when inotify's limits are reached.
const POLL_PERIOD: Duration = Duration::from_secs(1);

/// Watches the folders of one driver's sockets. Clones share one watcher.
#[derive(Clone)]
pub struct FolderWatch {
    watcher: Arc<Mutex<Option<RecommendedWatcher>>>,
    /// Holds whether events can be relied on.
    changes: watch::Sender<bool>,
}

impl FolderWatch {
    pub fn new() -> Self {
        let changes = watch::Sender::new(true);
        let sender = changes.clone();
        let kinds = EventKindMask::CREATE | EventKindMask::REMOVE | EventKindMask::MODIFY_NAME;
        let watcher = RecommendedWatcher::new(
            move |_| sender.send_modify(|_| {}),
            Config::default().with_event_kinds(kinds),
        );
        let watcher = watcher.inspect_err(|error| fall_back_to_polling(&changes, error));
        Self {
            watcher: Arc::new(Mutex::new(watcher.ok())),
            changes,
        }
    }

    /// Makes the folder that `socket` belongs in, if need be, and watches it.
    pub fn include_folder_of(&self, socket: &Path) -> Result<()> {
        self.include(socket.parent().unwrap_or(socket))
    }

    /// Makes `folder`, if need be, and watches it.
    pub fn include(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let mut watcher = lock(&self.watcher);
        if let Some(watcher) = watcher.as_mut()
            && let Err(error) = watcher.watch(folder, RecursiveMode::NonRecursive)
            && folder.exists()
        {
            fall_back_to_polling(&self.changes, &error);
        }
        Ok(())
    }

    /// The changes from now on.
    pub fn changes(&self) -> Changes {
        Changes {
            receiver: self.changes.subscribe(),
            pending: false,
        }
    }
}

fn fall_back_to_polling(changes: &watch::Sender<bool>, error: &notify::Error) {
    if changes.send_replace(false) {
        tracing::warn!(%error, "no file events for the kubelet's folders: polling them instead");
    }
}

/// One listener's view of a [`FolderWatch`].
pub struct Changes {
    receiver: watch::Receiver<bool>,
    pending: bool,
}

impl Changes {
    /// Returns when something may have changed. No change is lost if the future is dropped.
    pub async fn next(&mut self) {
        if !self.pending {
            let has_events = *self.receiver.borrow();
            if !has_events || self.receiver.changed().await.is_err() {
                tokio::time::sleep(POLL_PERIOD).await;
            }
            self.pending = true;
        }
        tokio::time::sleep(SETTLE_TIME).await;
        self.receiver.mark_unchanged();
        self.pending = false;
    }
}
