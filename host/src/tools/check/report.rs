//! What the checks found.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use serde::Serialize;

use super::CheckOptions;
use super::progress::Progress;

/// The name of a check, as the report shows it.
pub(super) struct Check {
    pub name: &'static str,
    /// What to change if it fails.
    pub advice: &'static str,
}

/// How a check ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    Warned,
    Failed,
    Skipped,
}

/// The result of one check.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub name: String,
    pub outcome: Outcome,
    /// What was seen.
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<&'static str>,
    pub duration_ms: u64,
}

/// The results of all checks, in the order in which they ran.
#[derive(Serialize)]
pub struct Report {
    pub module: String,
    pub passed: bool,
    pub checks: Vec<Finding>,
    #[serde(skip)]
    strict: bool,
    #[serde(skip)]
    accepted: Vec<String>,
    #[serde(skip)]
    pub(super) progress: Arc<Progress>,
}

/// What a check saw, if it did not fail.
pub(super) enum Verdict {
    Pass(String),
    Warn(String),
}

impl Report {
    pub(super) fn new(module: &str, options: &CheckOptions) -> Self {
        Self {
            module: module.into(),
            passed: true,
            checks: Vec::new(),
            strict: options.strict,
            accepted: options.accepted.clone(),
            progress: Arc::new(Progress::new(options.show_progress)),
        }
    }

    /// How many checks ended in this way.
    pub fn count(&self, outcome: Outcome) -> usize {
        let findings = self.checks.iter();
        findings
            .filter(|finding| finding.outcome == outcome)
            .count()
    }

    /// Runs a check, and gives its result for later checks to use. `None` means that it failed.
    pub(super) async fn run_and_keep<T>(
        &mut self,
        check: &Check,
        work: impl Future<Output = Result<T>>,
        summary: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        let start = Instant::now();
        let result = self.progress.during(check.name, work).await;
        match &result {
            Ok(value) => self.add(check, Outcome::Passed, summary(value), start),
            Err(error) => self.add(check, Outcome::Failed, format!("{error:#}"), start),
        }
        result.ok()
    }

    /// Runs a check that says what it saw. `None` means that it failed.
    pub(super) async fn run(
        &mut self,
        check: &Check,
        work: impl Future<Output = Result<String>>,
    ) -> Option<()> {
        self.run_and_keep(check, work, String::clone)
            .await
            .map(drop)
    }

    /// Runs a check that may warn. `None` means that it found a fault, which a warning is not.
    pub(super) async fn run_or_warn(
        &mut self,
        check: &Check,
        work: impl Future<Output = Result<Verdict>>,
    ) -> Option<()> {
        let start = Instant::now();
        let result = self.progress.during(check.name, work).await;
        let is_accepted = self.accepted.iter().any(|name| name == check.name);
        let (outcome, detail) = match &result {
            Ok(Verdict::Pass(detail)) => (Outcome::Passed, detail.clone()),
            Ok(Verdict::Warn(detail)) if self.strict && !is_accepted => {
                (Outcome::Failed, detail.clone())
            }
            Ok(Verdict::Warn(detail)) => (Outcome::Warned, detail.clone()),
            Err(error) => (Outcome::Failed, format!("{error:#}")),
        };
        self.add(check, outcome, detail, start);
        result.ok().map(drop)
    }

    /// Tells the last result from the others of a check that runs many times.
    pub(super) fn rename_last(&mut self, name: String) {
        if let Some(finding) = self.checks.last_mut() {
            finding.name = name;
        }
    }

    /// Marks as skipped those of `checks` that have no result yet.
    pub(super) fn skip_rest(&mut self, checks: &[&Check], reason: &str) {
        for check in checks {
            if !self.checks.iter().any(|finding| finding.name == check.name) {
                self.add(check, Outcome::Skipped, reason.into(), Instant::now());
            }
        }
    }

    /// Skips the rest, since the last check that ran has failed.
    pub(super) fn skip_after_failure(&mut self, checks: &[&Check]) {
        let failed = self
            .checks
            .iter()
            .rfind(|finding| finding.outcome == Outcome::Failed);
        let reason = format!(
            "it needs {} to pass",
            failed.map_or("an earlier check", |finding| &finding.name)
        );
        self.skip_rest(checks, &reason);
    }

    fn add(&mut self, check: &Check, outcome: Outcome, detail: String, start: Instant) {
        self.passed &= outcome != Outcome::Failed;
        self.checks.push(Finding {
            name: check.name.into(),
            outcome,
            detail,
            advice: matches!(outcome, Outcome::Failed | Outcome::Warned).then_some(check.advice),
            duration_ms: start.elapsed().as_millis() as u64,
        });
    }
}
