//! Caps the clusters on the machine, and lets tests share one.

use std::cell::RefCell;
use std::fs::File;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Options;
use super::cluster::Cluster;
use crate::folders;

const RETRY: Duration = Duration::from_millis(250);

/// How long a shared cluster waits for its next test.
const LINGER: Duration = Duration::from_secs(10);

static SHARED: Mutex<Vec<(Options, Weak<Cluster>)>> = Mutex::new(Vec::new());

thread_local! {
    static LEASE: RefCell<Weak<()>> = const { RefCell::new(Weak::new()) };
}

/// Marks this thread's test as having a cluster. Such a test never waits for another, so that
/// no two can wait for each other.
pub fn lease() -> Arc<()> {
    LEASE.with_borrow_mut(|lease| {
        let held = lease.upgrade().unwrap_or_default();
        *lease = Arc::downgrade(&held);
        held
    })
}

pub fn private(options: Options) -> Result<Arc<Cluster>> {
    loop {
        if let Some(cluster) = start_if_room(&options)? {
            return Ok(cluster);
        }
        thread::sleep(RETRY);
    }
}

pub fn shared(options: Options) -> Result<Arc<Cluster>> {
    loop {
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let mut alike = shared.iter().filter(|(other, _)| *other == options);
        if let Some(cluster) = alike.find_map(|(_, cluster)| cluster.upgrade()) {
            return Ok(cluster);
        }
        if let Some(cluster) = start_if_room(&options)? {
            shared.push((options, Arc::downgrade(&cluster)));
            return Ok(cluster);
        }
        drop(shared);
        thread::sleep(RETRY);
    }
}

/// Keeps `cluster` up for a while, or until the process ends.
pub fn linger(cluster: Arc<Cluster>) {
    thread::spawn(move || {
        thread::sleep(LINGER);
        drop(cluster);
    });
}

fn start_if_room(options: &Options) -> Result<Option<Arc<Cluster>>> {
    let slot = free_slot()?;
    if slot.is_none() && LEASE.with_borrow(Weak::strong_count) == 0 {
        return Ok(None);
    }
    Ok(Some(Arc::new(Cluster::start(options.clone(), slot)?)))
}

fn free_slot() -> Result<Option<File>> {
    for slot in 0..capacity()? {
        let file = folders::lock_file(&folders::cache().join(format!("slots/{slot}")))?;
        if file.try_lock().is_ok() {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// How many clusters may run on this machine at once.
pub fn capacity() -> Result<usize> {
    match std::env::var("WASDRA_TEST_NODES") {
        Ok(text) => text
            .parse()
            .ok()
            .filter(|count| *count > 0)
            .context("WASDRA_TEST_NODES must be a number above 0"),
        Err(_) => Ok(thread::available_parallelism().map_or(2, |cores| (2 * cores.get()).min(8))),
    }
}
