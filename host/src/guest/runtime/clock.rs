//! The time limit of one call.
//!
//! Only the guest's own time counts: its computing, its sleeps and its file operations. Time that it
//! spends waiting for a CPU or for memory is given back, so that a busy node fails no sound guest.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::os::sync::{blocking, lock};

/// The most time that a call is given back. By then the kubelet has given up on it.
const MAX_EXCUSED: Duration = Duration::from_secs(45);

/// Shared by the thread that runs a call and the task that waits for it.
pub struct CallClock(Mutex<State>);

struct State {
    deadline: Instant,
    excusable: Duration,
    usage: Option<ThreadUsage>,
}

impl CallClock {
    pub fn new(limit: Duration) -> Self {
        Self(Mutex::new(State {
            deadline: Instant::now() + limit,
            excusable: MAX_EXCUSED,
            usage: None,
        }))
    }

    /// Gives the call `limit` from now on. Only the call's own thread may call this.
    pub fn start(&self, limit: Duration) {
        let mut state = lock(&self.0);
        state.deadline = Instant::now() + limit;
        state.usage = ThreadUsage::now();
    }

    pub fn set_deadline(&self, limit: Duration) {
        lock(&self.0).deadline = Instant::now() + limit;
    }

    /// Whether the call must end. Only the call's own thread may ask.
    pub fn is_up(&self) -> bool {
        self.left().is_zero() && {
            self.excuse_wait_for_cpu();
            self.left().is_zero()
        }
    }

    pub fn left(&self) -> Duration {
        let deadline = lock(&self.0).deadline;
        deadline.saturating_duration_since(Instant::now())
    }

    /// Whether the call is `grace` past its limit, and its thread is not merely waiting for a CPU.
    pub async fn is_blocked(&self, grace: Duration) -> bool {
        let overdue = || lock(&self.0).deadline.elapsed();
        if overdue() < grace {
            return false;
        }
        let thread = lock(&self.0).usage.map(|usage| usage.thread);
        // A thread whose state cannot be read counts as blocked, which only fails its call.
        let is_runnable =
            blocking(move || is_runnable(thread.context("the thread is unknown")?)).await;
        overdue()
            >= if is_runnable.unwrap_or(false) {
                MAX_EXCUSED
            } else {
                grace
            }
    }

    /// Takes away time that passed only on a virtual clock.
    pub fn charge(&self, time: Duration) {
        let mut state = lock(&self.0);
        let left = state.deadline.saturating_duration_since(Instant::now());
        state.deadline -= time.min(left);
    }

    /// Gives back time that the guest spent waiting, and says whether it could give all of it.
    pub fn excuse(&self, waited: Duration) -> bool {
        let mut state = lock(&self.0);
        let given = waited.min(state.excusable);
        state.excusable -= given;
        state.deadline += given;
        given == waited
    }

    /// Gives back the time since the last look in which the thread was ready to run but had no CPU.
    /// Only the call's own thread may call this.
    pub fn excuse_wait_for_cpu(&self) {
        let now = ThreadUsage::now();
        let before = std::mem::replace(&mut lock(&self.0).usage, now);
        // Once the thread has slept, its sleep cannot be told from its wait for a CPU.
        if let Some((before, now)) = before.zip(now).filter(|(a, b)| a.sleeps == b.sleeps) {
            let computed = now.cpu.saturating_sub(before.cpu);
            self.excuse((now.at - before.at).saturating_sub(computed));
        }
    }
}

fn is_runnable(thread: i32) -> Result<bool> {
    let status = std::fs::read_to_string(format!("/proc/self/task/{thread}/status"))?;
    Ok(status.lines().any(|line| line.starts_with("State:\tR")))
}

/// What the kernel has counted for the calling thread.
#[derive(Clone, Copy)]
struct ThreadUsage {
    thread: i32,
    at: Instant,
    cpu: Duration,
    sleeps: nix::libc::c_long,
}

impl ThreadUsage {
    #[cfg(target_os = "linux")]
    fn now() -> Option<Self> {
        use nix::sys::resource::{UsageWho, getrusage};
        use nix::time::{ClockId, clock_gettime};

        Some(Self {
            thread: rustix::thread::gettid().as_raw_pid(),
            at: Instant::now(),
            cpu: clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).ok()?.into(),
            sleeps: getrusage(UsageWho::RUSAGE_THREAD)
                .ok()?
                .voluntary_context_switches(),
        })
    }

    /// Other systems keep no count for each thread, so there all of a call's time is charged.
    #[cfg(not(target_os = "linux"))]
    fn now() -> Option<Self> {
        None
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::sync::{Arc, mpsc};

    use super::*;

    #[tokio::test]
    async fn an_overdue_thread_counts_as_blocked_only_once_it_sleeps() {
        let (clock, computes) = (
            Arc::new(CallClock::new(Duration::ZERO)),
            Arc::new(AtomicBool::new(true)),
        );
        let ((started, has_started), (_wake, asleep)) = (mpsc::channel(), mpsc::channel::<()>());
        let (own_clock, goes_on) = (clock.clone(), computes.clone());
        std::thread::spawn(move || {
            own_clock.start(Duration::ZERO);
            started.send(()).unwrap();
            while goes_on.load(Ordering::Relaxed) {
                std::hint::spin_loop();
            }
            asleep.recv().ok();
        });
        has_started.recv().unwrap();
        assert!(!clock.is_blocked(Duration::ZERO).await);
        computes.store(false, Ordering::Relaxed);
        while !clock.is_blocked(Duration::ZERO).await {}
        assert!(lock(&clock.0).deadline.elapsed() < MAX_EXCUSED);
    }
}
