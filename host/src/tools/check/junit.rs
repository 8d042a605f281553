//! A report as JUnit XML.

use std::io;

use super::{Outcome, Report};
use crate::tools::junit::{Case, Verdict, suite};

/// One test suite, with a test case for each check. A warning passes, and keeps its text.
pub fn junit(report: &Report) -> io::Result<Vec<u8>> {
    let cases = report.checks.iter().map(|finding| Case {
        name: &finding.name,
        verdict: match finding.outcome {
            Outcome::Failed => Verdict::Failed,
            Outcome::Skipped => Verdict::Skipped,
            Outcome::Passed | Outcome::Warned => Verdict::Passed,
        },
        duration_ms: finding.duration_ms,
        message: &finding.detail,
        advice: finding.advice.unwrap_or_default().into(),
    });
    let cases: Vec<_> = cases.collect();
    let duration_ms = cases.iter().map(|case| case.duration_ms).sum();
    suite(&report.module, duration_ms, &cases)
}
