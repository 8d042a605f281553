//! Reads from a host's status what keeps its drivers from serving.

use std::fmt;

use serde_json::Value;

use super::Status;
use crate::observe::problems::Problem;

impl Status {
    /// The host's problems, and one for each driver that is not registered or not published yet.
    pub fn troubles(&self) -> Vec<Problem> {
        let mut troubles = self.problems.clone();
        for driver in self.drivers.iter().filter(|driver| !driver.retiring) {
            let mut add = |reason: &str, unless: &str, cause: &Option<String>, otherwise: &str| {
                let name = driver.name.to_string();
                if !(troubles.iter()).any(|known| known.driver == name && known.reason == unless) {
                    troubles.push(Problem {
                        driver: name,
                        reason: reason.into(),
                        subject: String::new(),
                        message: cause.as_deref().unwrap_or(otherwise).into(),
                        since: String::new(),
                    });
                }
            };
            if let Some(state) = driver.registration.as_ref().filter(|one| !one.registered) {
                let silence = "the kubelet has not registered the driver";
                add("NotRegistered", "RegistrationFailed", &state.error, silence);
            }
            if let Some(state) = driver.slices.as_ref().filter(|one| !one.published) {
                let silence = "the ResourceSlices do not match the devices yet";
                add("NotPublished", "PublishFailed", &state.last_error, silence);
            }
        }
        troubles
    }

    /// The faults that can fire now. A policy need not give its faults a state.
    pub fn active_faults(&self) -> impl Iterator<Item = &Value> {
        (self.faults.iter()).filter(|fault| fault["state"].as_str().is_none_or(|is| is == "active"))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = self
            .message
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        match self.unmentioned_driver() {
            None => write!(f, "{}: {message}", self.reason),
            Some(driver) => write!(f, "{} of {driver}: {message}", self.reason),
        }
    }
}
