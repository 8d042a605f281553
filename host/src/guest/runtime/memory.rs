//! The memory that all guests share.
//!
//! Reserving each call's whole limit would let only a few calls run at once. Handing out memory
//! freely could leave every call waiting for more. So memory is handed out as guests grow, but only
//! while the calls could still all reach their limits one after another (the banker's algorithm).

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::clock::CallClock;
use crate::os::sync::lock;

/// Guests grow in steps of 64 KiB, most of which should not need the pool's lock.
const STEP: usize = 256 << 10;
/// How often a waiting thread moves its call's deadline, so that it is not taken for stuck.
const WAIT_SLICE: Duration = Duration::from_millis(100);

/// Bounds the memory of all instances together.
pub struct MemoryPool {
    total: usize,
    holders: Mutex<HashMap<u64, Holder>>,
    next_id: AtomicU64,
    freed_for_tasks: Notify,
    freed_for_threads: Condvar,
}

struct Holder {
    owner: Arc<str>,
    held: usize,
    /// The most that it may come to hold. `None` for an instance that outlives its calls, and so
    /// cannot be counted on to give anything back.
    limit: Option<usize>,
}

/// One instance's part of the pool. Dropping it gives the memory back.
pub struct Lease {
    pool: Arc<MemoryPool>,
    id: u64,
    held: AtomicUsize,
    used: AtomicUsize,
}

impl MemoryPool {
    pub fn new(total: usize) -> Arc<Self> {
        Arc::new(Self {
            total,
            holders: Mutex::default(),
            next_id: AtomicU64::new(0),
            freed_for_tasks: Notify::new(),
            freed_for_threads: Condvar::new(),
        })
    }

    /// An empty lease for one call of `owner`, or without a limit for an instance that stays.
    pub fn lease(self: &Arc<Self>, owner: Arc<str>, limit: Option<usize>) -> Lease {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        lock(&self.holders).insert(
            id,
            Holder {
                owner,
                held: 0,
                limit,
            },
        );
        Lease {
            pool: self.clone(),
            id,
            held: AtomicUsize::new(0),
            used: AtomicUsize::new(0),
        }
    }

    /// Lets the holder have `bytes` if that is safe, both among all guests and among its owner's calls.
    fn try_grant(&self, holders: &mut HashMap<u64, Holder>, id: u64, bytes: usize) -> bool {
        let Some(holder) = holders.get_mut(&id) else {
            return false;
        };
        let (before, owner) = (
            std::mem::replace(&mut holder.held, bytes),
            holder.owner.clone(),
        );
        let own = || holders.values().filter(|holder| holder.owner == owner);
        // Some memory stays out of any one driver's reach, so that it cannot stall the others. The share
        // is always above one call's limit, or else the driver's calls could not run side by side.
        let largest_limit = own().filter_map(|holder| holder.limit).max();
        let share = (self.total / 3 * 2).max(self.total.midpoint(largest_limit.unwrap_or(bytes)));
        let is_safe = all_can_finish(holders.values(), self.total) && all_can_finish(own(), share);
        if !is_safe {
            holders.entry(id).and_modify(|holder| holder.held = before);
        }
        is_safe
    }
}

/// Whether there is an order in which each call can reach its limit, end, and free its memory.
fn all_can_finish<'a>(holders: impl Iterator<Item = &'a Holder>, total: usize) -> bool {
    let (calls, staying): (Vec<_>, Vec<_>) = holders.partition(|holder| holder.limit.is_some());
    let held_by = |holders: &[&Holder]| holders.iter().map(|holder| holder.held).sum();
    let Some(for_calls) = total.checked_sub(held_by(&staying)) else {
        return false;
    };
    let Some(mut free) = for_calls.checked_sub(held_by(&calls)) else {
        return false;
    };
    let need = |call: &Holder| {
        call.limit
            .unwrap_or(0)
            .min(for_calls)
            .saturating_sub(call.held)
    };
    let mut calls: Vec<_> = calls.iter().map(|call| (need(call), call.held)).collect();
    calls.sort_unstable();
    calls.into_iter().all(|(need, held)| {
        let fits = need <= free;
        free += held;
        fits
    })
}

impl Lease {
    /// Waits, without a thread, until the lease holds as much as `expected` says by then.
    pub async fn reserve(&self, expected: impl Fn() -> usize) {
        loop {
            let freed = self.pool.freed_for_tasks.notified();
            if self.try_hold(&mut lock(&self.pool.holders), expected()) {
                return;
            }
            freed.await;
        }
    }

    /// Blocks until the instance may use `bytes`. It is false if the clock could not wait that long.
    pub fn grow(&self, bytes: usize, clock: &CallClock) -> bool {
        if bytes > self.held.load(Ordering::Relaxed) {
            let rounded = bytes.next_multiple_of(STEP);
            let mut holders = lock(&self.pool.holders);
            while !self.try_hold(&mut holders, rounded) && !self.try_hold(&mut holders, bytes) {
                let began = Instant::now();
                let woken = self
                    .pool
                    .freed_for_threads
                    .wait_timeout(holders, WAIT_SLICE);
                holders = woken.unwrap_or_else(PoisonError::into_inner).0;
                if !clock.excuse(began.elapsed()) {
                    return false;
                }
            }
        }
        self.used.store(bytes, Ordering::Relaxed);
        true
    }

    /// How much the instance has really used.
    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    fn try_hold(&self, holders: &mut HashMap<u64, Holder>, bytes: usize) -> bool {
        let granted = bytes == 0 || self.pool.try_grant(holders, self.id, bytes);
        if granted {
            self.held.store(bytes, Ordering::Relaxed);
        }
        granted
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.pool.holders).remove(&self.id);
        self.pool.freed_for_tasks.notify_waiters();
        self.pool.freed_for_threads.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn gets(lease: &Lease, bytes: usize) -> bool {
        lease.reserve(|| bytes).now_or_never().is_some()
    }

    #[test]
    fn one_driver_leaves_a_third_for_the_others() {
        let pool = MemoryPool::new(300);
        let [a, b, c] = ["fat"; 3].map(|owner| pool.lease(owner.into(), Some(100)));
        assert!(gets(&a, 100) && gets(&b, 100) && !gets(&c, 1));
        assert!(gets(&pool.lease("other".into(), Some(100)), 100));
        drop(a);
        assert!(gets(&c, 100));
    }

    #[test]
    fn small_calls_run_side_by_side_under_the_highest_limit_that_a_driver_may_have() {
        let pool = MemoryPool::new(300);
        let calls = ["a", "b"]
            .repeat(8)
            .into_iter()
            .map(|owner| pool.lease(owner.into(), Some(200)));
        assert!(calls.collect::<Vec<_>>().iter().all(|call| gets(call, 5)));
    }

    #[test]
    fn an_instance_that_stays_does_not_keep_calls_from_starting() {
        let pool = MemoryPool::new(100);
        let policy = pool.lease("policy".into(), None);
        let call = pool.lease("driver".into(), Some(100));
        assert!(gets(&policy, 10) && gets(&call, 90));
        assert!(!gets(&call, 91) && !gets(&policy, 11));
    }

    #[test]
    fn however_calls_grow_the_total_holds_and_one_can_always_finish() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let pool = MemoryPool::new(300);
            let mut calls: Vec<_> = (0..12)
                .map(|n| (format!("driver-{}", n % 3), random.usize(1..=300)))
                .map(|(owner, limit)| (pool.lease(owner.into(), Some(limit)), limit))
                .collect();
            let held = |lease: &Lease| lease.held.load(Ordering::Relaxed);
            while !calls.is_empty() {
                for (lease, limit) in &calls {
                    gets(lease, random.usize(held(lease)..=*limit));
                }
                assert!(calls.iter().map(|(lease, _)| held(lease)).sum::<usize>() <= 300);
                let finished = calls.iter().position(|(lease, limit)| gets(lease, *limit));
                calls.remove(finished.expect("every call waits for another"));
            }
        }
    }
}
