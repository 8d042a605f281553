//! Waits on conditions.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

/// Long enough for the kubelet's slowest retry on a busy machine. A passing test never waits it out.
pub const PATIENCE: Duration = Duration::from_secs(240);

const INTERVAL: Duration = Duration::from_millis(200);

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, probe)
}

#[track_caller]
pub fn wait_within<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    crate::must(poll(limit, what, || Ok(probe())))
}

/// Checks that `condition` is true throughout `period`.
#[track_caller]
pub fn holds_for(period: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        assert!(
            condition(),
            "no longer true after {:.1?}: {what}",
            start.elapsed()
        );
        if start.elapsed() >= period {
            return;
        }
        sleep(INTERVAL);
    }
}

/// Probes until there is a value. An error from `probe` ends the wait at once.
pub(crate) fn poll<T>(
    limit: Duration,
    what: &str,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        if start.elapsed() >= limit {
            return Err(anyhow!("waited {limit:?} in vain for: {what}"));
        }
        sleep((start.elapsed() / 4).clamp(INTERVAL / 20, INTERVAL));
    }
}
