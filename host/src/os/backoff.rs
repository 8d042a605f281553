//! Growing waits between attempts.

use std::time::Duration;

/// An exponential back-off, whose step doubles up to a ceiling. Each wait is a random time in the
/// upper half of its step, so that the nodes of a cluster do not all retry at once.
pub struct Backoff {
    first: Duration,
    ceiling: Duration,
    failures: u32,
}

impl Backoff {
    pub fn new(first: Duration, ceiling: Duration) -> Self {
        Self {
            first,
            ceiling,
            failures: 0,
        }
    }

    /// Counts a failure and gives the wait that should follow it.
    pub fn next_wait(&mut self) -> Duration {
        let step = self.first * (1 << self.failures.min(16));
        self.failures = self.failures.saturating_add(1);
        jittered(step.min(self.ceiling))
    }

    /// Failures since the last success.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// A random time between half of `longest` and all of it.
pub fn jittered(longest: Duration) -> Duration {
    longest.mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_ceiling_and_start_over_after_a_success() {
        let seconds = Duration::from_secs;
        let mut backoff = Backoff::new(seconds(2), seconds(8));
        for step in [2, 4].into_iter().chain([8; 100]) {
            assert!((seconds(step / 2)..=seconds(step)).contains(&backoff.next_wait()));
        }
        backoff.reset();
        assert!(backoff.next_wait() <= seconds(2));
    }
}
