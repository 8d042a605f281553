//! What ran, what failed, and what was left out and why.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

enum Outcome {
    Passed(Duration),
    Failed(anyhow::Error),
    LeftOut(anyhow::Error),
}

/// Runs every step even after a failure, so that one run shows all that is wrong.
#[derive(Default)]
pub struct Report {
    steps: Vec<(&'static str, Outcome)>,
}

impl Report {
    pub fn step(&mut self, name: &'static str, work: impl FnOnce() -> Result<()>) {
        self.step_with(name, || Ok(()), |()| work());
    }

    /// A step that is left out if this machine cannot give what it needs.
    pub fn step_with<T>(
        &mut self,
        name: &'static str,
        needs: impl FnOnce() -> Result<T>,
        work: impl FnOnce(T) -> Result<()>,
    ) {
        eprintln!("\n==> {name}");
        let start = Instant::now();
        let outcome = match needs().map(work) {
            Ok(Ok(())) => Outcome::Passed(start.elapsed()),
            Ok(Err(error)) => Outcome::Failed(error),
            Err(reason) => Outcome::LeftOut(reason),
        };
        self.steps.push((name, outcome));
    }

    pub fn summary(&self) -> String {
        let line = |(name, outcome): &(&str, Outcome)| match outcome {
            Outcome::Passed(time) => format!("ok        {name} ({} s)\n", time.as_secs()),
            Outcome::Failed(error) => format!("FAILED    {name}: {error:#}\n"),
            Outcome::LeftOut(reason) => format!("LEFT OUT  {name}: {reason:#}\n"),
        };
        self.steps.iter().map(line).collect()
    }

    pub fn verdict(&self, in_ci: bool) -> Result<()> {
        let names = |wanted: fn(&Outcome) -> bool| {
            let steps = self.steps.iter().filter(|(_, outcome)| wanted(outcome));
            steps.map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
        };
        let failed = names(|outcome| matches!(outcome, Outcome::Failed(_)));
        ensure!(failed.is_empty(), "failed: {failed}");
        let left_out = names(|outcome| matches!(outcome, Outcome::LeftOut(_)));
        ensure!(
            !in_ci || left_out.is_empty(),
            "with CI=true nothing may be left out: {left_out}"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn a_step_that_cannot_run_is_named_and_fails_only_ci() {
        let mut report = Report::default();
        report.step_with("node", || bail!("needs root"), |()| unreachable!());
        assert_eq!(report.summary(), "LEFT OUT  node: needs root\n");
        assert!(report.verdict(false).is_ok());
        assert!(report.verdict(true).is_err());
    }

    #[test]
    fn a_failure_fails_the_run_but_stops_no_later_step() {
        let mut report = Report::default();
        report.step("first", || bail!("broken"));
        report.step("second", || Ok(()));
        assert!(report.summary().contains("ok        second"));
        assert_eq!(
            report.verdict(false).unwrap_err().to_string(),
            "failed: first"
        );
    }
}
