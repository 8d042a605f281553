//! What the checks found.

use std::time::Instant;

use anyhow::Result;
use serde::Serialize;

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
    pub name: &'static str,
    pub outcome: Outcome,
    /// What was seen.
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<&'static str>,
    pub duration_ms: u64,
}

/// The results of all checks, in the order in which they ran.
#[derive(Debug, Serialize)]
pub struct Report {
    pub module: String,
    pub passed: bool,
    pub checks: Vec<Finding>,
    #[serde(skip)]
    strict: bool,
}

impl Report {
    pub(super) fn new(module: &str, strict: bool) -> Self {
        Self {
            module: module.into(),
            passed: true,
            checks: Vec::new(),
            strict,
        }
    }

    /// Runs a check, and gives its result for later checks to use. `None` means that it failed.
    pub(super) async fn run_and_keep<T>(
        &mut self,
        check: &Check,
        work: impl Future<Output = Result<T>>,
        summary: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        let start = Instant::now();
        let result = work.await;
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

    pub(super) fn warn(&mut self, check: &Check, detail: String) {
        let outcome = if self.strict {
            Outcome::Failed
        } else {
            Outcome::Warned
        };
        self.add(check, outcome, detail, Instant::now());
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
            failed.map_or("an earlier check", |finding| finding.name)
        );
        self.skip_rest(checks, &reason);
    }

    fn add(&mut self, check: &Check, outcome: Outcome, detail: String, start: Instant) {
        self.passed &= outcome != Outcome::Failed;
        self.checks.push(Finding {
            name: check.name,
            outcome,
            detail,
            advice: matches!(outcome, Outcome::Failed | Outcome::Warned).then_some(check.advice),
            duration_ms: start.elapsed().as_millis() as u64,
        });
    }
}
