//! The time that policies are told.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

/// Milliseconds since 1970. The wall clock is read only once, and the time goes on from there by
/// the monotonic clock, so that setting the node's clock makes no fault shorter or longer.
pub(super) fn now_ms() -> u64 {
    static START: LazyLock<(SystemTime, Instant)> =
        LazyLock::new(|| (SystemTime::now(), Instant::now()));
    let (wall_time, instant) = *START;
    let since_1970 = wall_time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    u64::try_from((since_1970 + instant.elapsed()).as_millis()).unwrap_or(u64::MAX)
}
