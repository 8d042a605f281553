//! Tells the user about work that takes longer than they would wait in silence.

use std::fmt::Display;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// The log target of these lines. Commands show it even though they hide the rest of the log.
pub const LOG_TARGET: &str = module_path!();

const FIRST_AFTER: Duration = Duration::from_secs(2);
const THEN_EVERY: Duration = Duration::from_secs(5);

/// Runs `work`, and calls `report` with the time so far for as long as it lasts.
pub async fn while_slow<T>(work: impl Future<Output = T>, mut report: impl FnMut(Duration)) -> T {
    let (began, mut work) = (Instant::now(), std::pin::pin!(work));
    let mut next = began + FIRST_AFTER;
    loop {
        tokio::select! {
            biased;
            result = &mut work => return result,
            () = sleep_until(next) => report(began.elapsed()),
        }
        next = Instant::now() + THEN_EVERY;
    }
}

/// Runs `work`, and logs "still `doing`" while it is slow.
pub async fn logged<T>(doing: impl Display, work: impl Future<Output = T>) -> T {
    let log = move |time: Duration| tracing::info!("still {doing} after {} s", time.as_secs());
    while_slow(work, log).await
}
