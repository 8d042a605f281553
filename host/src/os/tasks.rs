//! Background tasks whose death is noticed.

use std::collections::BTreeSet;
use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Mutex;

use futures::FutureExt;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;
use tracing::instrument::Instrumented;
use tracing::{Instrument, Span};

use super::sync::lock;

/// Nothing starts a dead task again, so this concerns the whole process until it is restarted.
static DEAD: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());

/// A background task. Dropping it ends the task.
pub type Task = AbortOnDropHandle<()>;

/// Runs `work` as a [`supervised`] task.
pub fn spawn(name: &'static str, work: impl Future<Output = ()> + Send + 'static) -> Task {
    AbortOnDropHandle::new(spawn_detached(name, work))
}

/// Like [`spawn`], for a task that goes on when its handle is dropped.
pub fn spawn_detached(
    name: &'static str,
    work: impl Future<Output = ()> + Send + 'static,
) -> JoinHandle<()> {
    // Boxed, since each wrapper would otherwise keep room for `work` twice.
    tokio::spawn(on_this_node(supervised(name, Box::pin(work))))
}

/// The span of one of a fleet's nodes. The tasks that start in it stay in it, so that their log
/// lines name the node.
pub fn node_span(node: &str) -> Span {
    tracing::error_span!(parent: None, "fleet", node)
}

/// `work` in the current span, if that is a [`node_span`].
pub fn on_this_node<F: Future>(work: F) -> Instrumented<F> {
    let span = Span::current();
    match span.metadata().is_some_and(|span| span.name() == "fleet") {
        true => work.instrument(span),
        false => work.instrument(Span::none()),
    }
}

/// Runs `work`, and lists it in [`dead`] if it panics, which fails the liveness probe.
pub async fn supervised(name: &'static str, work: impl Future<Output = ()>) {
    if AssertUnwindSafe(work).catch_unwind().await.is_err() {
        report_dead(name);
    }
}

/// Runs `work`, which is meant never to end, on a thread of its own. If it ends, it is [`dead`].
pub fn spawn_thread(name: &'static str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let run = move || {
        // The panic hook has printed the cause.
        std::panic::catch_unwind(AssertUnwindSafe(work)).ok();
        report_dead(name);
    };
    std::thread::Builder::new().name(name.into()).spawn(run)?;
    Ok(())
}

fn report_dead(name: &'static str) {
    tracing::error!(task = name, "a background task died; restart wasdra");
    lock(&DEAD).insert(name);
}

/// The names of the background tasks that have died.
pub fn dead() -> Vec<&'static str> {
    lock(&DEAD).iter().copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_is_listed_and_one_that_ends_is_not() {
        spawn("finishes", async {}).await.unwrap();
        spawn("panics", async { panic!("on purpose") })
            .await
            .unwrap();
        assert!(dead().contains(&"panics") && !dead().contains(&"finishes"));
    }
}
