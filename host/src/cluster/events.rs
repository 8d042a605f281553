//! Turns the host's problems into Events on its Node.

use std::collections::HashMap;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::api::with_retries;
use super::{Cluster, timestamp};
use crate::model::NodeName;
use crate::model::text::clipped;
use crate::observe::problems::{Problem, Problems};
use crate::os::tasks;

/// Events about an object without a namespace belong in `default`.
pub(super) const PATH: &str = "/api/v1/namespaces/default/events";
const BURST: u32 = 10;
const REFILL: Duration = Duration::from_secs(60);
/// A problem that comes and goes is sent once in this time.
const QUIET: Duration = Duration::from_secs(600);
const MAX_MESSAGE_BYTES: usize = 1024;

impl Cluster {
    /// Sends the open problems and each later one: ten at once, then one a minute. It also
    /// sends each change over the admin socket.
    pub fn send_events(&self, node: NodeName, problems: &Problems) -> JoinHandle<()> {
        let cluster = self.clone();
        let mut news = problems.subscribe();
        let mut backlog = problems.list().into_iter();
        let changes = self.send_changes(node.clone(), problems);
        let problems = async move {
            let mut limiter = RateLimiter::new(Instant::now());
            loop {
                let problem = match backlog.next() {
                    Some(problem) => problem,
                    None => match news.recv().await {
                        Ok(problem) => problem,
                        Err(RecvError::Lagged(skipped)) => {
                            tracing::info!(skipped, "too many problems to send each as an Event");
                            continue;
                        }
                        Err(RecvError::Closed) => return,
                    },
                };
                let Some(turn) = limiter.turn(&problem, Instant::now()) else {
                    continue;
                };
                sleep_until(turn).await;
                let event = event(&node, &problem);
                let sent = with_retries(|| cluster.request(Method::POST, PATH, Some(&event))).await;
                if let Err(error) = sent {
                    tracing::info!("cannot send an Event: {error}");
                }
            }
        };
        tasks::spawn_detached("events", async move {
            tokio::join!(problems, changes);
        })
    }
}

/// A token bucket that needs no timer, and a memory of what was sent lately.
struct RateLimiter {
    full_at: Instant,
    sent: HashMap<[String; 3], Instant>,
}

impl RateLimiter {
    fn new(now: Instant) -> Self {
        Self {
            full_at: now,
            sent: HashMap::new(),
        }
    }

    /// When the problem may be sent, or `None` if it was sent lately.
    fn turn(&mut self, problem: &Problem, now: Instant) -> Option<Instant> {
        self.sent.retain(|_, at| now < *at + QUIET);
        let key = [&problem.driver, &problem.reason, &problem.message].map(String::clone);
        if self.sent.contains_key(&key) {
            return None;
        }
        self.full_at = self.full_at.max(now) + REFILL;
        let turn = now + (self.full_at - now).saturating_sub(REFILL * BURST);
        self.sent.insert(key, turn);
        Some(turn)
    }
}

/// An Event has no field for the driver, so its message must name it, but only once.
fn message_with_driver(problem: &Problem) -> String {
    match problem.unmentioned_driver() {
        Some(driver) => format!("{driver}: {}", problem.message),
        None => problem.message.clone(),
    }
}

pub(super) fn event(node: &NodeName, problem: &Problem) -> Value {
    let message = message_with_driver(problem);
    let now = timestamp();
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": "wasdra-", "namespace": "default"},
        // The kubelet also gives the name as the UID, and `kubectl describe node` looks for it.
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node},
        "type": "Warning",
        "reason": problem.reason,
        "message": clipped(&message, MAX_MESSAGE_BYTES),
        "source": {"component": "wasdra", "host": node},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(number: u32) -> Problem {
        Problem {
            driver: "d".into(),
            reason: "Broken".into(),
            subject: String::new(),
            message: number.to_string(),
            since: String::new(),
        }
    }

    #[test]
    fn an_event_names_its_driver_once() {
        for (message, expected) in [
            ("it broke", "d: it broke"),
            ("d keeps its last version", "d keeps its last version"),
            ("cannot register d again", "cannot register d again"),
            ("d/gpu is not registered", "d/gpu is not registered"),
            ("d.io has the device", "d: d.io has the device"),
        ] {
            let problem = Problem {
                message: message.into(),
                ..problem(0)
            };
            assert_eq!(message_with_driver(&problem), expected);
            assert_eq!(problem.to_string().contains(" of d: "), expected != message);
        }
    }

    #[test]
    fn a_burst_goes_at_once_and_the_rest_one_a_minute() {
        let now = Instant::now();
        let mut limiter = RateLimiter::new(now);
        let waits: Vec<_> = (0..12)
            .map(|number| (limiter.turn(&problem(number), now).unwrap() - now).as_secs())
            .collect();
        assert_eq!(waits, [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 60, 120]);
    }

    #[test]
    fn a_problem_that_comes_and_goes_is_sent_once_in_the_quiet_time() {
        let now = Instant::now();
        let mut limiter = RateLimiter::new(now);
        assert!(limiter.turn(&problem(1), now).is_some());
        assert!(limiter.turn(&problem(1), now + QUIET / 2).is_none());
        assert!(limiter.turn(&problem(1), now + QUIET).is_some());
    }
}
