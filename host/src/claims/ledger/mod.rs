//! What is prepared, on disk: one file for each claim, with an index in memory.
//!
//! Anyone may read the index, which never blocks. Records change only through [`LockedClaim`] and
//! [`LockedDevices`]. Taking a lock also reads what other hosts have changed.

mod catch_up;
mod changes;
mod files;
mod index;
mod locked;
mod locks;
mod presence;
mod record;
mod store;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use tokio::sync::Semaphore;

pub use locked::{LockedClaim, LockedDevices};
pub use locks::{Held, HeldAll};
pub use presence::Presence;
pub use record::{DeviceMetadata, Phase, Record};
pub use store::{LastGood, ModuleStore};

use self::changes::Bookmark;
use self::files::{RecordFiles, Stamp};
use self::index::{Entry, Index};
use self::locks::Locks;
use super::cdi::CdiFiles;
use crate::guest::Sandbox;
use crate::model::{ClaimUid, DeviceId};
use crate::os::folder::{Durability, Folder};
use crate::os::sync::{blocking, lock};

/// How many threads one driver's file work may take. Those that sync at once share one flush.
const MAX_THREADS: usize = 32;
/// How often a lock that another host holds is tried again.
const LOCK_POLL: Duration = Duration::from_millis(10);

const STORE_LOCK: &str = "kept";

/// One driver's state folder.
pub struct Ledger {
    pub store: ModuleStore,
    pub presence: Presence,
    locks: Locks,
    claims: Folder,
    files: RecordFiles,
    damaged: Folder,
    index: Mutex<Index>,
    /// How far each peer's log has been read. It is locked while this host catches up.
    bookmarks: Mutex<HashMap<String, Bookmark>>,
    /// Changes share it and reading takes it whole, so that reading sees no change half made.
    reading: RwLock<()>,
    threads: Arc<Semaphore>,
    sandbox: Arc<Sandbox>,
    /// A claim that still has its CDI file was not unprepared.
    cdi: CdiFiles,
    /// The folder that the records were last read from. While it is open, no other gets its inode.
    read_from: Mutex<Option<fs::File>>,
}

impl Ledger {
    /// Reads every record, and sets aside those that are damaged. It blocks.
    ///
    /// With a `fleet_store` the ledger has no peers, and keeps no file open.
    pub fn open(
        state_dir: &Path,
        fleet_store: Option<&Path>,
        cdi: CdiFiles,
        sandbox: Arc<Sandbox>,
    ) -> Result<Arc<Self>> {
        let claims = Folder::private(state_dir.join("claims"));
        claims.check_writable().with_context(|| {
            format!(
                "cannot write in {}, which is in the kubelet's folder (--kubelet-dir)",
                state_dir.display()
            )
        })?;
        let (store, locks, presence) = match fleet_store {
            Some(shared) => (
                ModuleStore::sharing(state_dir, shared),
                Locks::closed_while_idle(state_dir),
                Presence::alone(state_dir),
            ),
            None => (
                ModuleStore::new(state_dir),
                Locks::new(state_dir),
                Presence::join(state_dir)?,
            ),
        };
        let ledger = Self {
            store,
            locks,
            presence,
            files: RecordFiles::new(claims.clone())?,
            claims,
            damaged: Folder::private(state_dir.join("damaged")),
            index: Mutex::default(),
            bookmarks: Mutex::default(),
            reading: RwLock::default(),
            threads: Arc::new(Semaphore::new(MAX_THREADS)),
            sandbox,
            cdi,
            read_from: Mutex::default(),
        };
        ledger.read_all()?;
        if fleet_store.is_some() {
            lock(&ledger.read_from).take();
        }
        Ok(Arc::new(ledger))
    }

    /// Whether the folder has claims that are not yet unprepared. It blocks.
    pub fn has_claims(state_dir: &Path) -> Result<bool> {
        let has_some =
            |name| uids(&Folder::private(state_dir.join(name))).map(|uids| !uids.is_empty());
        Ok(has_some("claims")? || has_some("damaged")?)
    }

    /// Runs blocking work on one of this driver's threads, and waits for one without holding any.
    pub async fn on_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let thread = self.threads.clone().acquire_owned().await?;
        let (ledger, span) = (self.clone(), tracing::Span::current());
        blocking(move || {
            let _thread = thread;
            span.in_scope(|| work(&ledger))
        })
        .await
    }

    /// Keeps other tasks and hosts from changing the [`ModuleStore`].
    pub async fn lock_store(self: &Arc<Self>) -> Result<Held> {
        self.lock([STORE_LOCK.to_owned()].into()).await
    }

    /// Keeps other tasks and hosts from giving CPUs or links to a claim. Take it last.
    pub async fn lock_runtime_edits(self: &Arc<Self>) -> Result<Held> {
        self.lock(["runtime edits".to_owned()].into()).await
    }

    /// Waits for a moment in which no task or host works on any claim, and keeps it so.
    pub async fn lock_all_claims(self: &Arc<Self>) -> Result<HeldAll> {
        loop {
            let take = |ledger: &Self| {
                let held = ledger.locks.try_take_all(STORE_LOCK)?;
                held.map(|held| ledger.catch_up().map(|_| held)).transpose()
            };
            if let Some(held) = self.on_thread(take).await? {
                return Ok(held);
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
    }

    pub fn get(&self, uid: &ClaimUid) -> Option<Arc<Record>> {
        Some(lock(&self.index).entries.get(uid)?.record.clone())
    }

    pub fn all(&self) -> Vec<Arc<Record>> {
        lock(&self.index)
            .entries
            .values()
            .map(|entry| entry.record.clone())
            .collect()
    }

    /// How many claims are held, with a whole record or a damaged one.
    pub fn count(&self) -> usize {
        let index = lock(&self.index);
        index.entries.len() + index.damaged.len()
    }

    /// The records that name the device.
    pub fn holders(&self, device: &DeviceId) -> Vec<Arc<Record>> {
        lock(&self.index).holders(device)
    }

    /// The claims whose records were set aside, and that are not yet prepared or unprepared again.
    pub fn damaged(&self) -> BTreeSet<ClaimUid> {
        lock(&self.index).damaged.clone()
    }

    pub fn is_damaged(&self, uid: &ClaimUid) -> bool {
        lock(&self.index).damaged.contains(uid)
    }

    /// Where the claim's record was set aside.
    pub fn damaged_path(&self, uid: &ClaimUid) -> PathBuf {
        self.damaged.path().join(file_name(uid))
    }

    /// Whether the claim's file is still the one that the index was made from. It blocks.
    pub fn is_intact(&self, uid: &ClaimUid) -> bool {
        let stamp = self.stamp(uid);
        stamp.is_some()
            && lock(&self.index)
                .entries
                .get(uid)
                .is_some_and(|entry| entry.stamp == stamp)
    }

    /// Makes durable a record whose writer may have been killed before its last sync. It blocks.
    pub fn sync(&self) -> Result<()> {
        self.claims.sync()
    }

    async fn lock(self: &Arc<Self>, names: BTreeSet<String>) -> Result<Held> {
        let mut held = self.locks.take_here(names).await?;
        loop {
            let is_taken;
            (is_taken, held) = self
                .on_thread(move |ledger| {
                    let is_taken = ledger.locks.try_take_everywhere(&mut held)?;
                    if is_taken {
                        ledger.catch_up()?;
                    }
                    Ok((is_taken, held))
                })
                .await?;
            if is_taken {
                return Ok(held);
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
    }

    fn put(&self, record: Record) -> Result<Arc<Record>> {
        let (name, content, record) = (file_name(record.uid()), record.encode()?, Arc::new(record));
        self.change(record.uid(), || {
            let written = self.files.write(&name, &content);
            // The last sync can fail with the file in place, and the index must not lag behind it.
            let is_in_place = |found: Option<Vec<u8>>| {
                found.is_some_and(|found| found.trim_ascii_end() == content)
            };
            if written.is_ok() || self.claims.read(&name).is_ok_and(is_in_place) {
                self.index_record(record.clone(), self.stamp(record.uid()));
            }
            written?;
            self.settle_damage(record.uid())
        })?;
        Ok(record)
    }

    /// A marked file counts as `unpreparing`, whatever its content says.
    fn mark_unpreparing(&self, record: Record) -> Result<()> {
        let uid = record.uid().clone();
        self.change(&uid, || {
            self.files
                .mark(&file_name(&uid))
                .context("cannot mark the claim's record")?;
            self.index_record(Arc::new(record), self.stamp(&uid));
            Ok(())
        })
    }

    fn remove(&self, uid: &ClaimUid) -> Result<()> {
        self.change(uid, || {
            self.files.remove(&file_name(uid))?;
            lock(&self.index).remove(uid);
            self.settle_damage(uid)
        })
    }

    fn mark_lost(&self, uid: &ClaimUid) -> Result<()> {
        self.change(uid, || {
            lock(&self.index).damaged.insert(uid.clone());
            self.damaged.write(&file_name(uid), b"", Durability::Synced)
        })
    }

    fn change(&self, uid: &ClaimUid, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let _changing = self.reading.read().unwrap_or_else(PoisonError::into_inner);
        self.presence.announcing(uid, change)
    }

    /// The set-aside file stays for the operator, under a name that no longer counts.
    fn settle_damage(&self, uid: &ClaimUid) -> Result<()> {
        if !self.is_damaged(uid) {
            return Ok(());
        }
        let path = self.damaged_path(uid);
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_millis();
        match fs::rename(&path, path.with_extension(format!("settled-{now}"))) {
            Ok(()) => self.damaged.sync()?,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error).context(format!("cannot rename {}", path.display())),
        }
        lock(&self.index).damaged.remove(uid);
        Ok(())
    }

    fn index_record(&self, record: Arc<Record>, stamp: Option<Stamp>) {
        let edits = (record.prepared.devices.iter().map(|device| &device.edits))
            .chain([&record.prepared.edits]);
        let writable = edits
            .flat_map(|edits| &edits.mounts)
            .filter(|mount| mount.writable);
        let _writable_mounts = self
            .sandbox
            .hold_writable_mounts(writable.map(|mount| mount.path.as_str()));
        lock(&self.index).insert(Entry {
            record,
            stamp,
            _writable_mounts,
        });
    }

    fn stamp(&self, uid: &ClaimUid) -> Option<Stamp> {
        self.files.stamp(&file_name(uid))
    }
}

fn file_name(uid: &ClaimUid) -> String {
    format!("{uid}.json")
}

fn uids(folder: &Folder) -> Result<Vec<ClaimUid>> {
    Ok(folder
        .names()?
        .iter()
        .filter_map(|name| name.strip_suffix(".json")?.parse().ok())
        .collect())
}
