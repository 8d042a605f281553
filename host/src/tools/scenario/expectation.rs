//! What a scenario can expect, and how long it waits for that.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use humantime::format_duration;
use serde::Deserialize;
use tokio::time::{Instant, sleep_until};

use super::file::{Mistake, OneOrMore, Step, find_fault};
use crate::calls::{Outcome, Point};
use crate::model::{DriverName, LabelSelector};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "an expectation, which has one of calls, pods and devices")]
pub struct ExpectationSpec {
    calls: Option<CallsSpec>,
    pods: Option<PodsSpec>,
    devices: Option<DevicesSpec>,
    count: Option<usize>,
    at_least: Option<usize>,
    at_most: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct CallsSpec {
    pub driver: Option<DriverName>,
    pub point: Option<Point>,
    pub namespace: Option<String>,
    pub claim: Option<String>,
    pub outcome: Option<OneOrMore<Outcome>>,
    /// A part of the error's text.
    pub error: Option<String>,
    caused_by: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PodsSpec {
    pub namespace: Option<String>,
    pub selector: Option<LabelSelector>,
    pub phase: Option<Phase>,
}

/// The names are Kubernetes' own, and are compared as `Debug` prints them.
#[derive(Debug, Clone, Copy, Deserialize)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DevicesSpec {
    pub driver: Option<DriverName>,
    pub state: DeviceState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceState {
    /// In a ResourceSlice, so the scheduler sees it.
    Published,
    Offered,
    Held,
    Unhealthy,
    Vanished,
}

pub struct Expectation {
    pub subject: Subject,
    pub bounds: Bounds,
    within: Duration,
    throughout: Duration,
}

pub enum Subject {
    /// With the index of the step whose fault must have hit them.
    Calls(CallsSpec, Option<usize>),
    Pods(PodsSpec),
    Devices(DevicesSpec),
}

/// How many there must be.
#[derive(Clone, Copy)]
pub enum Bounds {
    Between(usize, Option<usize>),
    /// Every pod, and at least one.
    All,
}

/// One look at the subject.
pub struct Observation {
    pub matching: usize,
    /// The pods that are in another phase.
    pub others: usize,
    /// Such as `2 calls`.
    pub text: String,
}

impl ExpectationSpec {
    pub fn check(
        self,
        earlier: &[Step],
        within: Duration,
        throughout: Duration,
    ) -> Result<Expectation, Mistake> {
        let subject = match (self.calls, self.pods, self.devices) {
            (Some(calls), None, None) if calls.point == Some(Point::Device) => {
                return Err((
                    "expect.calls.point",
                    "is no call; expect devices instead".into(),
                ));
            }
            (Some(calls), None, None) => {
                let cause = calls.caused_by.as_ref();
                let cause = cause.map(|name| find_fault(earlier, "expect.calls.causedBy", name));
                Subject::Calls(calls, cause.transpose()?)
            }
            (None, Some(pods), None) => Subject::Pods(pods),
            (None, None, Some(devices)) => Subject::Devices(devices),
            _ => {
                return Err((
                    "expect",
                    "give exactly one of calls, pods and devices".into(),
                ));
            }
        };
        let bounds = match (self.count, self.at_least, self.at_most) {
            (Some(count), None, None) => Bounds::Between(count, Some(count)),
            (Some(_), ..) => {
                return Err(("expect.count", "cannot go with atLeast or atMost".into()));
            }
            (None, None, None) if matches!(subject, Subject::Pods(_)) => Bounds::All,
            (None, None, None) => Bounds::Between(1, None),
            (None, Some(0), None) => {
                return Err(("expect.atLeast", "0 can never be missed".into()));
            }
            (None, Some(least), Some(most)) if least > most => {
                return Err(("expect.atMost", "is less than atLeast".into()));
            }
            (None, least, most) => Bounds::Between(least.unwrap_or(0), most),
        };
        Ok(Expectation {
            subject,
            bounds,
            within,
            throughout,
        })
    }
}

impl Expectation {
    pub fn needs_cluster(&self) -> bool {
        match &self.subject {
            Subject::Calls(..) => false,
            Subject::Pods(_) => true,
            Subject::Devices(devices) => devices.state == DeviceState::Published,
        }
    }

    /// Looks again and again, and says what it saw last. A look that fails meets no expectation.
    pub async fn judge(
        &self,
        mut look: impl AsyncFnMut() -> Result<Observation>,
    ) -> Result<String, String> {
        let mut deadline = Instant::now() + self.within;
        let mut has_held = false;
        loop {
            let began = Instant::now();
            let (holds, is_hopeless, seen) = match look().await {
                Ok(seen) => (self.bounds.admit(&seen), self.is_hopeless(&seen), seen.text),
                Err(error) => (false, false, format!("no answer: {error:#}")),
            };
            if holds && !has_held {
                (has_held, deadline) = (true, began + self.throughout);
            }
            let is_over = began >= deadline;
            if holds && is_over {
                return Ok(seen);
            }
            if !holds && (has_held || is_over || is_hopeless) {
                return Err(format!("expected {self}, but found {seen}"));
            }
            // A large cluster gets as much rest as it had work.
            let next = Instant::now() + began.elapsed().max(SHORTEST_PAUSE);
            sleep_until(next.min(deadline)).await;
        }
    }

    /// Calls only ever become more, unless they are counted by an outcome that they will leave.
    fn is_hopeless(&self, seen: &Observation) -> bool {
        let (Subject::Calls(calls, _), Bounds::Between(_, Some(most))) =
            (&self.subject, self.bounds)
        else {
            return false;
        };
        let mut outcomes = calls.outcome.iter().flat_map(|all| &all.0);
        seen.matching > most && !outcomes.any(|outcome| outcome.is_open())
    }
}

impl Bounds {
    fn admit(self, seen: &Observation) -> bool {
        match self {
            Self::All => seen.matching > 0 && seen.others == 0,
            Self::Between(least, most) => {
                (least..=most.unwrap_or(usize::MAX)).contains(&seen.matching)
            }
        }
    }
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.bounds {
            Bounds::All => write!(f, "all"),
            Bounds::Between(least, None) => write!(f, "at least {least}"),
            Bounds::Between(least, Some(most)) if least == most => write!(f, "{most}"),
            Bounds::Between(0, Some(most)) => write!(f, "at most {most}"),
            Bounds::Between(least, Some(most)) => write!(f, "{least} to {most}"),
        }?;
        match &self.subject {
            Subject::Calls(..) => write!(f, " matching calls"),
            Subject::Pods(PodsSpec {
                phase: Some(phase), ..
            }) => write!(f, " pods {phase:?}"),
            Subject::Pods(_) => write!(f, " pods"),
            Subject::Devices(devices) => write!(
                f,
                " devices {}",
                format!("{:?}", devices.state).to_lowercase()
            ),
        }?;
        for (word, time) in [("within", self.within), ("throughout", self.throughout)] {
            if !time.is_zero() {
                write!(f, " {word} {}", format_duration(time))?;
            }
        }
        Ok(())
    }
}
