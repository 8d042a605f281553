//! Catches a misspelt driver, for which a fault would never fire and a count of 0 would always hold.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::Result;
use serde::de::IgnoredAny;

use super::expectation::{Expectation, Subject};
use super::file::{Action, Scenario};
use crate::admin::Request;
use crate::admin::hosts::{Answers, FailureKind, Hosts};
use crate::model::DriverName;

/// The drivers that no host has been seen to run, each with the first step and field that name it.
pub struct UnseenDrivers(RefCell<BTreeMap<DriverName, (usize, &'static str)>>);

impl UnseenDrivers {
    /// Fails at once, unless the scenario has a script that could still install the driver.
    pub async fn named_in(scenario: &Scenario, hosts: &Hosts) -> Result<Self> {
        let steps = scenario.steps.iter().enumerate().rev();
        let named = steps.filter_map(|(index, step)| match &step.action {
            Action::Fault(rule) => {
                let driver = rule.get("driver")?.as_str()?.parse().ok()?;
                Some((driver, (index, "fault.driver")))
            }
            Action::Expect(Expectation {
                subject: Subject::Calls(calls, _),
                ..
            }) => Some((calls.driver.clone()?, (index, "expect.calls.driver"))),
            _ => None,
        });
        let unseen = Self(RefCell::new(named.collect()));
        unseen.look(hosts).await;
        if !(scenario.steps.iter()).any(|step| matches!(step.action, Action::Run { .. })) {
            unseen.check(scenario)?;
        }
        Ok(unseen)
    }

    pub async fn look(&self, hosts: &Hosts) {
        let names = Vec::from_iter(self.0.borrow().keys().cloned());
        for name in names {
            let request = Request::Status {
                driver: Some(name.clone()),
                topology: false,
            };
            let answers: Answers<IgnoredAny> = hosts.ask(&request).await;
            // A host that does not answer may be the one that runs it.
            let denials = answers
                .failures()
                .filter(|(_, why)| why.kind == FailureKind::Unconcerned);
            if denials.count() < answers.0.len() {
                self.0.borrow_mut().remove(&name);
            }
        }
    }

    pub fn check(&self, scenario: &Scenario) -> Result<()> {
        match self.0.borrow().first_key_value() {
            Some((name, (step, field))) => Err(scenario.mistake(
                *step,
                field,
                &format!("no wasdra process runs a driver named {name}"),
            )),
            None => Ok(()),
        }
    }
}
