//! What an operator must act on. Each problem is logged once, shown by `status` while it lasts,
//! and sent on as a Kubernetes Event.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

use super::changes::{Change, Changes};
use crate::model::text::{clipped, lines, one_line};
use crate::os::folder::DeletedMount;
use crate::os::sync::lock;

const MAX_PROBLEMS: usize = 1000;
const MAX_MESSAGE_BYTES: usize = 4096;

/// Something that is wrong now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// Empty where the whole host is concerned.
    pub driver: String,
    /// A word in UpperCamelCase, as an Event's reason.
    pub reason: String,
    /// Tells apart problems with one reason, such as by claim UID. May be empty.
    pub subject: String,
    pub message: String,
    /// RFC 3339.
    pub since: String,
}

impl Problem {
    /// The driver's name, if there is one and the message does not give it already.
    pub fn unmentioned_driver(&self) -> Option<&str> {
        let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '.';
        let mut words = self.message.split(is_separator);
        let is_mentioned = words.any(|word| word.trim_end_matches('.') == self.driver);
        (!self.driver.is_empty() && !is_mentioned).then_some(&self.driver)
    }
}

type Key = (String, &'static str, String);

/// A handle to the host's problems, for the whole host or for one driver.
#[derive(Clone)]
pub struct Problems {
    driver: String,
    open: Arc<Mutex<BTreeMap<Key, Problem>>>,
    /// The problems that only a restart can mend.
    fatal: Arc<Mutex<BTreeMap<Key, String>>>,
    news: broadcast::Sender<Problem>,
    changes: Arc<Changes>,
}

impl Default for Problems {
    fn default() -> Self {
        Self {
            driver: String::new(),
            open: Arc::default(),
            fatal: Arc::default(),
            news: broadcast::channel(64).0,
            changes: Arc::default(),
        }
    }
}

impl Problems {
    /// A handle that reports in the name of `driver`.
    pub fn of(&self, driver: impl ToString) -> Self {
        Self {
            driver: driver.to_string(),
            ..self.clone()
        }
    }

    /// Opens or updates a problem. Repeating the same message does nothing.
    pub fn report(&self, reason: &'static str, subject: &str, message: impl ToString) {
        let message = lines(&clipped(&message.to_string(), MAX_MESSAGE_BYTES));
        let key = (self.driver.clone(), reason, subject.to_owned());
        let mut open = lock(&self.open);
        if open.get(&key).is_some_and(|known| known.message == message) {
            return;
        }
        tracing::warn!(driver = self.driver, reason, "{}", one_line(&message));
        let problem = Problem {
            driver: self.driver.clone(),
            reason: reason.to_owned(),
            subject: one_line(subject),
            message,
            since: humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
        };
        if open.len() < MAX_PROBLEMS || open.contains_key(&key) {
            open.insert(key, problem.clone());
        }
        // This fails if nobody sends Events, as when there is no cluster.
        self.news.send(problem).ok();
    }

    /// Like [`Self::report`], for a problem that only a restart can mend. It fails `/healthz` while
    /// it is open.
    pub fn report_fatal(&self, reason: &'static str, subject: &str, message: impl ToString) {
        let message = message.to_string();
        self.report(reason, subject, &message);
        let mut fatal = lock(&self.fatal);
        if fatal.len() < MAX_PROBLEMS {
            let key = (self.driver.clone(), reason, subject.to_owned());
            fatal.insert(key, clipped(&message, MAX_MESSAGE_BYTES));
        }
    }

    /// Reports an error with its causes, as fatal if only a restart can mend its cause.
    pub fn report_error(&self, reason: &'static str, subject: &str, error: &anyhow::Error) {
        match error.is::<DeletedMount>() {
            true => self.report_fatal(reason, subject, format!("{error:#}")),
            false => self.report(reason, subject, format!("{error:#}")),
        }
    }

    /// The messages of the open problems that only a restart can mend.
    pub fn fatal(&self) -> Vec<String> {
        lock(&self.fatal).values().cloned().collect()
    }

    /// Closes a problem, if it is open.
    pub fn clear(&self, reason: &'static str, subject: &str) {
        let key = (self.driver.clone(), reason, subject.to_owned());
        lock(&self.open).remove(&key);
        lock(&self.fatal).remove(&key);
    }

    /// Reports the error, or closes the problem on success.
    pub fn track<T>(
        &self,
        reason: &'static str,
        subject: &str,
        result: anyhow::Result<T>,
    ) -> Option<T> {
        match &result {
            Ok(_) => self.clear(reason, subject),
            Err(error) => self.report_error(reason, subject, error),
        }
        result.ok()
    }

    /// Closes all of this driver's problems.
    pub fn clear_all(&self) {
        lock(&self.open).retain(|(driver, ..), _| *driver != self.driver);
        lock(&self.fatal).retain(|(driver, ..), _| *driver != self.driver);
    }

    /// The open problems of every driver.
    pub fn list(&self) -> Vec<Problem> {
        lock(&self.open).values().cloned().collect()
    }

    /// Logs a change that an operator has made, and sends it on as an Event. It opens no problem.
    pub fn changed(&self, reason: &'static str, message: impl ToString) {
        self.note_change(reason, &message.to_string(), false);
    }

    /// Like [`Self::changed`], for a change that was refused.
    pub fn refused(&self, reason: &'static str, error: &anyhow::Error) {
        self.note_change(reason, &format!("{error:#}"), true);
    }

    fn note_change(&self, reason: &str, message: &str, is_refused: bool) {
        let message = one_line(&clipped(message, MAX_MESSAGE_BYTES));
        tracing::info!(driver = self.driver, reason, "{message}");
        let details = Problem {
            driver: self.driver.clone(),
            reason: reason.to_owned(),
            subject: String::new(),
            message,
            since: humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
        };
        self.changes.add(Change {
            details,
            is_refused,
        });
    }

    pub fn changes(&self) -> &Arc<Changes> {
        &self.changes
    }

    /// How many problems are open, by driver and reason.
    pub fn counts(&self) -> BTreeMap<(String, &'static str), usize> {
        let mut counts = BTreeMap::new();
        for (driver, reason, _) in lock(&self.open).keys() {
            *counts.entry((driver.clone(), *reason)).or_default() += 1;
        }
        counts
    }

    /// Each problem as it opens or changes.
    pub fn subscribe(&self) -> broadcast::Receiver<Problem> {
        self.news.subscribe()
    }
}
