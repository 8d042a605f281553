//! A queue between the code that logs and standard error.
//!
//! A write to standard error blocks while nobody reads it, as when a log shipper is stuck. So one
//! thread does the writing, and a line that does not fit in the queue is dropped and counted.

use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::metrics;
use crate::os::sync::lock;
use crate::os::tasks;

const MAX_QUEUED_BYTES: usize = 1 << 20;
/// How long the process waits at its end for a reader that may never come.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// The lines that wait to be written.
#[derive(Default)]
pub struct LogQueue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    /// How many lines were dropped since the log last said so.
    dropped: u64,
    is_writing: bool,
}

impl LogQueue {
    /// Starts the thread that writes the queued lines to `output`.
    pub fn start(mut output: impl Write + Send + 'static) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Self::default());
        let reader = queue.clone();
        tasks::spawn_thread("log", move || {
            loop {
                reader.write_batch(&mut output);
            }
        })?;
        Ok(queue)
    }

    /// Queues a line, or drops it if the queue is full. It never waits for the output.
    pub fn push(&self, line: &[u8]) {
        let mut state = lock(&self.state);
        if state.lines.len() + line.len() <= MAX_QUEUED_BYTES {
            state.lines.extend_from_slice(line);
        } else {
            state.dropped += 1;
            metrics::dropped_log_line();
        }
        self.changed.notify_all();
    }

    /// Waits until the queued lines are written, or for [`FLUSH_TIME`].
    pub fn flush(&self) {
        let is_busy = |state: &mut State| state.is_writing || !state.is_empty();
        drop((self.changed).wait_timeout_while(lock(&self.state), FLUSH_TIME, is_busy));
    }

    fn write_batch(&self, output: &mut impl Write) {
        let batch = {
            let state = (self.changed).wait_while(lock(&self.state), |state| state.is_empty());
            let writing = State {
                is_writing: true,
                ..State::default()
            };
            std::mem::replace(&mut *state.unwrap_or_else(PoisonError::into_inner), writing)
        };
        if batch.dropped > 0 {
            tracing::warn!(
                lines = batch.dropped,
                "dropped log lines, because standard error was not read in time"
            );
        }
        // There is nowhere left to report that the log cannot be written.
        output.write_all(&batch.lines).ok();
        lock(&self.state).is_writing = false;
        self.changed.notify_all();
    }
}

impl State {
    fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.dropped == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes a while over each write, as a busy reader makes it.
    struct Slow(Arc<Mutex<Vec<u8>>>);

    impl Write for Slow {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            std::thread::sleep(Duration::from_millis(20));
            lock(&self.0).write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_flush_waits_for_the_lines_and_they_keep_their_order() {
        let written = Arc::default();
        let queue = LogQueue::start(Slow(Arc::clone(&written))).unwrap();
        queue.push(b"first\n");
        queue.push(b"last\n");
        queue.flush();
        assert_eq!(*lock(&written), b"first\nlast\n");
    }
}
