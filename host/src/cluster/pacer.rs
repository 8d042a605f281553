//! Paces the requests that a fleet's nodes make through one client.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use super::api::ApiError;
use crate::os::sync::lock;

/// With this bound a slow server slows the fleet down, whatever the rate.
const MAX_IN_FLIGHT: usize = 32;
/// How far ahead of its turn a request may go. Timers are too coarse for a wait before each one.
const BURST: Duration = Duration::from_millis(50);
/// The pause after a 429 that names none.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const MAX_ATTEMPTS: u32 = 10;
/// How long after a 429 the bound stays narrow. The server doubles its pauses while refusals go on.
const NARROW_FOR: Duration = Duration::from_secs(10);
/// After that it widens by one request in this time.
const WIDEN_EVERY: Duration = Duration::from_secs(1);

/// Requests take turns in the order in which they came.
pub struct Pacer {
    in_flight: Semaphore,
    interval: Duration,
    state: Mutex<State>,
}

struct State {
    next_turn: Instant,
    paused_until: Instant,
    /// How many requests may be in flight.
    bound: usize,
    widens_at: Instant,
}

impl Pacer {
    pub fn new(per_second: u32) -> Self {
        let now = Instant::now();
        Self {
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
            interval: Duration::from_secs(1) / per_second.max(1),
            state: Mutex::new(State {
                next_turn: now,
                paused_until: now,
                bound: MAX_IN_FLIGHT,
                widens_at: now,
            }),
        }
    }

    /// Runs `send` in its turn. A 429 pauses all requests for as long as the server asks, and takes
    /// the request's place away, so that no more are in flight than the server took. The server did
    /// not act on such a request, so it is sent again, whatever its verb.
    pub async fn pace<T, F>(&self, send: impl Fn() -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let mut attempts = 0;
        loop {
            let place = self
                .in_flight
                .acquire()
                .await
                .map_err(ApiError::no_answer)?;
            self.turn().await;
            attempts += 1;
            match send().await {
                Err(error) if error.code() == Some(429) => {
                    if lock(&self.state).narrow(error.retry_after().max(SHORTEST_PAUSE)) {
                        place.forget();
                    }
                    if attempts == MAX_ATTEMPTS {
                        return Err(error);
                    }
                }
                result => {
                    if lock(&self.state).widen() {
                        self.in_flight.add_permits(1);
                    }
                    return result;
                }
            }
        }
    }

    async fn turn(&self) {
        loop {
            let (now, turn) = (Instant::now(), lock(&self.state).take_turn(self.interval));
            if turn > now + BURST {
                sleep_until(turn - BURST).await;
            }
            let paused_until = lock(&self.state).paused_until;
            if paused_until <= Instant::now() {
                return;
            }
            sleep_until(paused_until).await;
        }
    }
}

impl State {
    /// Begins a pause. False if the bound cannot narrow any further.
    fn narrow(&mut self, pause: Duration) -> bool {
        self.paused_until = self.paused_until.max(Instant::now() + pause);
        self.widens_at = self.paused_until + NARROW_FOR;
        let can_narrow = self.bound > 1;
        self.bound -= usize::from(can_narrow);
        can_narrow
    }

    fn widen(&mut self) -> bool {
        let is_due = self.bound < MAX_IN_FLIGHT && Instant::now() >= self.widens_at;
        if is_due {
            (self.bound, self.widens_at) = (self.bound + 1, Instant::now() + WIDEN_EVERY);
        }
        is_due
    }

    fn take_turn(&mut self, interval: Duration) -> Instant {
        let turn = self.next_turn.max(Instant::now());
        self.next_turn = turn + interval;
        turn
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use futures::future::{join, join_all};

    use super::*;

    fn too_many(retry_after: Duration) -> ApiError {
        ApiError::Refused {
            code: 429,
            message: String::new(),
            retry_after: Some(retry_after),
        }
    }

    #[tokio::test]
    async fn requests_keep_to_the_rate_and_to_the_bound() {
        let (pacer, began) = (Pacer::new(1000), Instant::now());
        let (open, most) = (Cell::new(0), Cell::new(0));
        let send = || async {
            open.set(open.get() + 1);
            most.set(most.get().max(open.get()));
            tokio::task::yield_now().await;
            open.set(open.get() - 1);
            Ok(())
        };
        join_all((0..201).map(|_| pacer.pace(send))).await;
        assert!(began.elapsed() >= Duration::from_millis(200) - BURST);
        assert!(most.get() <= MAX_IN_FLIGHT);
    }

    #[tokio::test]
    async fn a_server_with_two_seats_refuses_only_the_first_burst() {
        let (pacer, open, refused) = (Pacer::new(1_000_000), Cell::new(0), Cell::new(0));
        let send = || async {
            let has_seat = open.get() < 2;
            let counter = if has_seat { &open } else { &refused };
            counter.set(counter.get() + 1);
            tokio::time::sleep(Duration::from_millis(1)).await;
            open.set(open.get() - usize::from(has_seat));
            has_seat
                .then_some(())
                .ok_or_else(|| too_many(Duration::ZERO))
        };
        let results = join_all((0..100).map(|_| pacer.pace(send))).await;
        assert!(results.iter().all(Result::is_ok));
        assert!((1..MAX_IN_FLIGHT).contains(&refused.get()));
    }

    #[tokio::test]
    async fn a_429_is_sent_again_and_holds_back_the_other_requests() {
        let (pacer, sent) = (Pacer::new(1000), RefCell::new(Vec::new()));
        let pause = SHORTEST_PAUSE + Duration::from_millis(50);
        let send = || async {
            sent.borrow_mut().push(Instant::now());
            match sent.borrow().len() {
                1 => Err(too_many(pause)),
                _ => Ok(()),
            }
        };
        let (refused, other) = join(pacer.pace(send), pacer.pace(send)).await;
        assert!(refused.is_ok() && other.is_ok());
        let sent = sent.borrow();
        assert_eq!(sent.len(), 3);
        assert!(sent[1] >= sent[0] + pause);
    }
}
