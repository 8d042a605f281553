//! What became of a scenario's steps.

use std::io;

use serde::Serialize;

use crate::tools::junit::{self, Case, Verdict};

#[derive(Serialize)]
pub struct Report {
    pub name: String,
    pub seed: u64,
    pub passed: bool,
    /// In the order of the file, and last the removal of the faults.
    pub steps: Vec<StepReport>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StepReport {
    pub name: String,
    /// `fault`, `clear`, `run`, `expect` or `end`.
    pub kind: &'static str,
    pub outcome: Outcome,
    /// Counted from the scenario's start.
    pub began_ms: u64,
    pub ended_ms: u64,
    /// Empty if the step chooses no nodes.
    pub nodes: Vec<String>,
    /// The devices that a fault picked, as `pool/name`.
    pub devices: Vec<String>,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    Failed,
    /// The scenario ended before the step did.
    Skipped,
}

impl Report {
    /// One test suite, with a test case for each step.
    pub fn junit(&self) -> io::Result<Vec<u8>> {
        let cases = self.steps.iter().map(|step| Case {
            name: &step.name,
            verdict: match step.outcome {
                Outcome::Passed => Verdict::Passed,
                Outcome::Failed => Verdict::Failed,
                Outcome::Skipped => Verdict::Skipped,
            },
            duration_ms: step.ended_ms - step.began_ms,
            message: &step.detail,
            advice: match step.outcome {
                Outcome::Failed => format!("To repeat the run, give --seed {}.", self.seed),
                _ => String::new(),
            },
        });
        let took = self.steps.iter().map(|step| step.ended_ms).max();
        junit::suite(
            &self.name,
            took.unwrap_or_default(),
            &cases.collect::<Vec<_>>(),
        )
    }
}
