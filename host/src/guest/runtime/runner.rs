//! The only way to call a guest, or to resolve a path that a guest names.
//!
//! Either may compute for seconds or block in the kernel, so it runs on a thread of its own. Each
//! driver has its own bounded queue for those threads, and a call that waits in it holds none.

use std::collections::HashMap;

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};

use super::GuestError;
use super::clock::CallClock;
use super::engine::Runtime;
use super::memory::Lease;
use crate::model::Limits;
use crate::os::sync::lock;
use crate::os::tasks::spawn_detached;

/// Far above the claims of a full node.
pub const MAX_QUEUED_CALLS: usize = 4096;
/// A guest is stopped at its time limit. One that still runs this much later is blocked in the kernel.
const BLOCKED_AFTER: Duration = Duration::from_secs(1);

/// A driver's queue and limits. Clones share the queue.
#[derive(Clone)]
pub struct Runner {
    runtime: Arc<Runtime>,
    limits: Limits,
    queue: Arc<Queue>,
}

struct Queue {
    /// Whose share of the memory the calls use.
    owner: Arc<str>,
    turns: Arc<Semaphore>,
    places: Semaphore,
    /// How many turns are held by threads that are blocked in the kernel.
    blocked: watch::Sender<usize>,
    /// What the last few calls used. The next one reserves the least of that before it takes a thread,
    /// so that one large call does not make the small ones after it hold memory that they never use.
    recent_memory: Mutex<[usize; 4]>,
}

/// The queues in use. A blocked thread keeps its queue, so a reload cannot pile up such threads.
#[derive(Default)]
pub struct Queues(Mutex<HashMap<(String, String, usize), Weak<Queue>>>);

impl Queues {
    /// The runner for the calls of `owner` that serve `purpose`.
    pub fn runner(
        &self,
        runtime: &Arc<Runtime>,
        owner: &str,
        purpose: &str,
        limits: Limits,
    ) -> Runner {
        let mut queues = lock(&self.0);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let known = queues
            .entry((owner.into(), purpose.into(), limits.concurrent_calls))
            .or_default();
        let queue = known.upgrade().unwrap_or_else(|| {
            Arc::new(Queue {
                owner: owner.into(),
                turns: Arc::new(Semaphore::new(limits.concurrent_calls)),
                places: Semaphore::new(MAX_QUEUED_CALLS),
                blocked: watch::Sender::new(0),
                recent_memory: Mutex::default(),
            })
        });
        *known = Arc::downgrade(&queue);
        Runner {
            runtime: runtime.clone(),
            limits,
            queue,
        }
    }
}

impl Runner {
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The same queue, with room for a call that was meant to run under `other`.
    pub fn allowing(&self, other: &Limits) -> Self {
        let limits = Limits {
            call_time: self.limits.call_time.max(other.call_time),
            memory: self.limits.memory.max(other.memory),
            answer_size: self.limits.answer_size.max(other.answer_size),
            ..self.limits
        };
        Self {
            limits,
            ..self.clone()
        }
    }

    /// Waits for the right to make one call. Dropping the future gives up the place in the queue.
    pub async fn turn(&self) -> Result<Turn, GuestError> {
        let queue = &self.queue;
        let _place = queue.places.try_acquire().map_err(|_| {
            GuestError::new(format!(
                "{MAX_QUEUED_CALLS} calls are already waiting for {}",
                queue.owner
            ))
        })?;
        let mut blocked = queue.blocked.subscribe();
        let permit = tokio::select! {
            biased;
            Ok(permit) = queue.turns.clone().acquire_owned() => permit,
            _ = blocked.wait_for(|blocked| *blocked >= self.limits.concurrent_calls) => {
                return Err(GuestError::new("an earlier call is still blocked in a file operation"));
            }
        };
        let memory = self
            .runtime
            .memory
            .lease(queue.owner.clone(), Some(self.limits.memory));
        let expected = || {
            lock(&queue.recent_memory)
                .iter()
                .copied()
                .fold(self.limits.memory, usize::min)
        };
        memory.reserve(expected).await;
        Ok(Turn {
            runner: self.clone(),
            clock: Arc::new(CallClock::new(self.limits.call_time)),
            memory: Arc::new(memory),
            _permit: permit,
        })
    }
}

/// The right to make one call. Every function that runs a guest takes one.
pub struct Turn {
    runner: Runner,
    pub(in crate::guest) clock: Arc<CallClock>,
    pub(in crate::guest) memory: Arc<Lease>,
    _permit: OwnedSemaphorePermit,
}

impl Turn {
    pub(in crate::guest) fn limits(&self) -> &Limits {
        &self.runner.limits
    }

    pub(in crate::guest) fn runtime(&self) -> &Runtime {
        &self.runner.runtime
    }

    /// Runs `work` to its end, even if this future is dropped. A thread that is blocked in the
    /// kernel cannot be stopped: the call then fails, and the thread keeps all that `work` owns.
    pub(in crate::guest) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> Result<T, GuestError> + Send + 'static,
    ) -> Result<T, GuestError> {
        let (queue, clock) = (self.runner.queue.clone(), self.clock.clone());
        // The turn may have been taken long ago, and the thread may be slow to start the clock itself.
        clock.set_deadline(self.limits().call_time);
        let span = tracing::Span::current();
        let mut thread = tokio::task::spawn_blocking(move || {
            self.clock.start(self.limits().call_time);
            let result = span.in_scope(|| work(&self));
            let mut recent = lock(&self.runner.queue.recent_memory);
            recent.rotate_right(1);
            recent[0] = self.memory.used();
            result
        });
        let (answer, answered) = oneshot::channel();
        spawn_detached("guest call", async move {
            while !clock.is_blocked(BLOCKED_AFTER).await {
                if let Ok(result) =
                    tokio::time::timeout(clock.left() + BLOCKED_AFTER, &mut thread).await
                {
                    return result.map_or((), |result| drop(answer.send(result)));
                }
            }
            queue.blocked.send_modify(|blocked| *blocked += 1);
            answer.send(Err(GuestError::blocked())).ok();
            thread.await.ok();
            queue.blocked.send_modify(|blocked| *blocked -= 1);
        });
        answered
            .await
            .unwrap_or_else(|_| Err(GuestError::new("the thread that ran the guest failed")))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::FutureExt;

    use super::*;

    fn runners<const N: usize>(owners: [&str; N], call_time: Duration) -> [Runner; N] {
        let limits = Limits {
            call_time,
            concurrent_calls: 1,
            ..Limits::default()
        };
        let (runtime, queues) = (Arc::new(Runtime::new(limits).unwrap()), Queues::default());
        owners.map(|owner| queues.runner(&runtime, owner, "", limits))
    }

    #[tokio::test]
    async fn a_thread_blocked_in_the_kernel_fails_its_own_drivers_calls_until_it_returns() {
        let [stuck, reloaded, other] = runners(["a", "a", "b"], Duration::from_millis(1));
        let (unblock, blocked) = mpsc::channel::<()>();
        let call = stuck.turn().await.unwrap().run(move |_| Ok(blocked.recv()));
        assert!(call.await.unwrap_err().still_running);
        let refusal = reloaded.turn().await.err().unwrap();
        assert!(refusal.message.contains("still blocked"), "{refusal}");
        assert!(other.turn().await.is_ok());

        drop(unblock);
        stuck
            .queue
            .blocked
            .subscribe()
            .wait_for(|blocked| *blocked == 0)
            .await
            .unwrap();
        assert!(reloaded.turn().await.is_ok());
    }

    #[tokio::test]
    async fn one_large_call_makes_no_later_call_reserve_memory() {
        let runtime = Arc::new(Runtime::new(Limits::default()).unwrap());
        let runner = Queues::default().runner(&runtime, "a", "", runtime.limits);
        let large = |turn: &Turn| Ok(turn.memory.grow(turn.limits().memory, &turn.clock));
        assert!(runner.turn().await.unwrap().run(large).await.unwrap());
        let turns: Vec<_> = (0..8).map(|_| runner.turn().now_or_never()).collect();
        assert!(turns.iter().all(|turn| matches!(turn, Some(Ok(_)))));
    }

    #[tokio::test]
    async fn a_full_queue_refuses_at_once_and_a_call_that_is_given_up_frees_its_place() {
        let [runner] = runners(["a"], Duration::from_secs(600));
        let _running = runner.turn().await.unwrap();
        let mut waiting: Vec<_> = (0..MAX_QUEUED_CALLS)
            .map(|_| Box::pin(runner.turn()))
            .collect();
        assert!(waiting.iter_mut().all(|turn| turn.now_or_never().is_none()));
        assert!(
            runner
                .turn()
                .now_or_never()
                .is_some_and(|turn| turn.is_err())
        );
        waiting.pop();
        assert!(runner.turn().now_or_never().is_none());
    }
}
