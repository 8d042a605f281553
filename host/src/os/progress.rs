//! Tells the user about work that takes longer than they would wait in silence.

use std::fmt::Display;
use std::io::{Write, stderr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::model::text::one_line;

const FIRST_AFTER: Duration = Duration::from_secs(2);
const THEN_EVERY: Duration = Duration::from_secs(5);

static IS_PRINTED: AtomicBool = AtomicBool::new(false);

tokio::task_local! {
    static IS_WATCHED: ();
}

/// Makes [`shown`] print plain lines, for a command whose log is hidden.
pub fn print_instead_of_logging() {
    IS_PRINTED.store(true, Ordering::Relaxed);
}

/// Runs `work`, and calls `report` with the time so far for as long as it lasts. Of nested calls
/// only the outermost reports.
pub async fn while_slow<T>(work: impl Future<Output = T>, mut report: impl FnMut(Duration)) -> T {
    let is_outermost = IS_WATCHED.try_get().is_err();
    let (began, mut work) = (Instant::now(), std::pin::pin!(IS_WATCHED.scope((), work)));
    let mut next = began + FIRST_AFTER;
    loop {
        tokio::select! {
            biased;
            result = &mut work => return result,
            () = sleep_until(next), if is_outermost => report(began.elapsed()),
        }
        next = Instant::now() + THEN_EVERY;
    }
}

/// Runs `work`, and says "still `doing`" while it is slow.
pub async fn shown<T>(doing: impl Display, work: impl Future<Output = T>) -> T {
    let show = move |time: Duration| {
        let line = format!("still {doing} after {} s", time.as_secs());
        match IS_PRINTED.load(Ordering::Relaxed) {
            true => writeln!(stderr(), "{}", one_line(&line)).unwrap_or_default(),
            false => tracing::info!("{line}"),
        }
    };
    while_slow(work, show).await
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    #[tokio::test]
    async fn slow_work_is_reported_by_the_outermost_watcher_alone() {
        let (reports, mut received) = unbounded_channel();
        let inner = while_slow(pending::<()>(), |time| {
            reports.send(("inner", time)).unwrap()
        });
        let outer = while_slow(inner, |time| reports.send(("outer", time)).unwrap());
        let first = tokio::select! {
            () = outer => unreachable!(),
            first = received.recv() => first.unwrap(),
        };
        assert!(first.0 == "outer" && first.1 >= FIRST_AFTER && received.is_empty());
    }
}
