//! Runs a file of timed faults and expectations against many hosts.

mod drivers;
mod expectation;
mod faults;
mod file;
mod nodes;
mod observe;
mod report;
mod shell;

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};
use futures::future::try_join_all;
use serde_json::json;
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep_until};

pub use file::Scenario;
pub use report::{Outcome, Report, StepReport};
pub use shell::Shell;

use self::drivers::UnseenDrivers;
use self::expectation::{Bounds, DeviceState, Expectation, Subject};
use self::faults::{Faults, seeded};
use self::file::{Action, Step};
use self::nodes::Chosen;
use self::observe::{Baseline, CallCounter};
use crate::admin::hosts::Hosts;
use crate::cluster::Cluster;
use crate::model::text::abridged;

/// What a scenario runs against.
pub struct Stage {
    pub hosts: Hosts,
    /// The command itself chose among the nodes.
    pub is_narrowed: bool,
    /// Present if the scenario [needs it](Scenario::needs_cluster).
    pub cluster: Option<Cluster>,
    pub shell: Shell,
}

/// A scenario whose nodes have been chosen.
pub struct Plan<'a> {
    scenario: &'a Scenario,
    stage: &'a Stage,
    seed: u64,
    chosen: Vec<Chosen>,
    unseen: UnseenDrivers,
}

/// A scenario under way.
struct Run<'a> {
    plan: &'a Plan<'a>,
    faults: Faults,
    baseline: Baseline,
    start: Instant,
    steps: RefCell<Vec<StepReport>>,
    show: &'a dyn Fn(&StepReport),
}

impl<'a> Plan<'a> {
    pub async fn new(scenario: &'a Scenario, stage: &'a Stage, seed: u64) -> Result<Self> {
        let chosen = nodes::choose(scenario, stage, seed).await?;
        let unseen = UnseenDrivers::named_in(scenario, &stage.hosts).await?;
        Ok(Self {
            scenario,
            stage,
            seed,
            chosen,
            unseen,
        })
    }

    /// What each step would do, as if it had been skipped at its time.
    pub fn steps(&self) -> Vec<StepReport> {
        let mut at_ms = 0;
        let steps = self.scenario.steps.iter().zip(&self.chosen);
        let steps = steps.map(|(step, chosen)| {
            at_ms = step.at.map_or(at_ms, |at| at.as_millis() as u64);
            let nodes = if chosen.is_all {
                Vec::new()
            } else {
                chosen.names()
            };
            let (kind, what) = match &step.action {
                Action::Fault(rule) => ("fault", json!(rule).to_string()),
                Action::Clear(fault) => ("clear", self.scenario.steps[*fault].name.clone()),
                Action::Run { script, .. } => ("run", script.trim().replace('\n', "; ")),
                Action::Expect(expectation) => ("expect", expectation.to_string()),
            };
            StepReport {
                name: step.name.clone(),
                kind,
                outcome: Outcome::Skipped,
                began_ms: at_ms,
                ended_ms: at_ms,
                detail: match nodes.is_empty() {
                    true => what,
                    false => format!("{what} on {}", abridged(&nodes)),
                },
                nodes,
                devices: Vec::new(),
            }
        });
        steps.collect()
    }

    /// Runs the steps until they have ended or `stop` does, and removes the faults. `show` gets each
    /// step as it ends. An error means that no step has run.
    pub async fn run(
        &self,
        stop: impl Future<Output = ()>,
        show: &dyn Fn(&StepReport),
    ) -> Result<Vec<StepReport>> {
        let run = async {
            let mut stop = std::pin::pin!(stop);
            let run = tokio::select! {
                run = self.begin(show) => run?,
                () = &mut stop => return Err(anyhow!("told to stop before the first step")),
            };
            let was_stopped = tokio::select! {
                () = run.all_steps() => false,
                () = stop => true,
            };
            Ok(run.end(was_stopped).await)
        };
        LocalSet::new().run_until(run).await
    }

    async fn begin<'b>(&'b self, show: &'b dyn Fn(&StepReport)) -> Result<Run<'b>> {
        let faults = Faults::new();
        let faulted = self.hosts_of(|action| matches!(action, Action::Fault(_)));
        (faults.guard(&faulted).await).context("cannot inject faults")?;
        let counted = self.hosts_of(|action| {
            matches!(
                action,
                Action::Expect(Expectation {
                    subject: Subject::Calls(..),
                    ..
                })
            )
        });
        let baseline = (observe::baseline(&counted).await).context("cannot read the journals")?;
        Ok(Run {
            plan: self,
            faults,
            baseline,
            start: Instant::now(),
            steps: RefCell::new(self.steps()),
            show,
        })
    }

    fn hosts_of(&self, is_wanted: impl Fn(&Action) -> bool) -> Hosts {
        let steps = self.scenario.steps.iter().zip(&self.chosen);
        let wanted = steps.filter(|(step, _)| is_wanted(&step.action));
        let nodes: BTreeSet<_> = wanted
            .flat_map(|(_, chosen)| chosen.hosts.nodes())
            .collect();
        self.stage.hosts.only(|node| nodes.contains(node))
    }
}

impl Run<'_> {
    /// A step with a time begins a chain, and the chains run side by side. A missed expectation stops
    /// nothing. Any other failure stops all, since later steps would test something else.
    async fn all_steps(&self) {
        let steps: Vec<_> = self.plan.scenario.steps.iter().enumerate().collect();
        let chains = steps
            .chunk_by(|_, (_, next)| next.at.is_none())
            .map(|chain| async move {
                sleep_until(self.start + chain[0].1.at.unwrap_or_default()).await;
                for (index, step) in chain {
                    if !self.step(*index, step).await && !matches!(step.action, Action::Expect(_)) {
                        return Err(());
                    }
                }
                Ok(())
            });
        try_join_all(chains).await.ok();
    }

    /// Runs a step, reports it, and says whether it passed.
    async fn step(&self, index: usize, step: &Step) -> bool {
        let mut report = self.steps.borrow()[index].clone();
        let (chosen, planned) = (&self.plan.chosen[index], report.detail.clone());
        report.began_ms = self.now_ms();
        let done = match &step.action {
            Action::Fault(rule) => {
                let rule = seeded(rule, self.plan.seed, &step.name);
                (self.faults.add(index, &chosen.hosts, rule).await).map(|devices| {
                    report.devices = devices;
                    match report.devices.is_empty() {
                        true => planned,
                        false => format!("{planned}; it picked {}", abridged(&report.devices)),
                    }
                })
            }
            Action::Clear(fault) => self.faults.remove(*fault).await.map(|()| planned),
            Action::Run { script, within } => {
                let ran = self
                    .plan
                    .stage
                    .shell
                    .run(script, &chosen.names(), *within)
                    .await;
                ran.map(|()| planned)
            }
            Action::Expect(expectation) => self.expect(expectation, chosen).await,
        };
        self.plan.unseen.look(&self.plan.stage.hosts).await;
        let report = self.ended(report, done);
        let passed = report.outcome == Outcome::Passed;
        self.steps.borrow_mut()[index] = report;
        passed
    }

    async fn expect(&self, expectation: &Expectation, chosen: &Chosen) -> Result<String> {
        let cluster = || {
            self.plan
                .stage
                .cluster
                .as_ref()
                .context("there is no API server")
        };
        let judged = match &expectation.subject {
            Subject::Calls(spec, cause) => {
                let rule = cause.map(|step| self.faults.rule_id(step));
                let must_be_exact = !matches!(expectation.bounds, Bounds::Between(_, None));
                let mut counter =
                    CallCounter::new(&chosen.hosts, spec, rule, must_be_exact, &self.baseline);
                expectation.judge(async || counter.look().await).await
            }
            Subject::Pods(spec) => {
                expectation
                    .judge(async || observe::pods(cluster()?, spec, chosen).await)
                    .await
            }
            Subject::Devices(spec) if spec.state == DeviceState::Published => {
                expectation
                    .judge(async || observe::published(cluster()?, spec, chosen).await)
                    .await
            }
            Subject::Devices(spec) => {
                expectation
                    .judge(async || observe::devices(spec, &chosen.hosts).await)
                    .await
            }
        };
        judged.map_err(anyhow::Error::msg)
    }

    async fn end(self, was_stopped: bool) -> Vec<StepReport> {
        let report = StepReport {
            name: "clean up".into(),
            kind: "end",
            outcome: Outcome::Skipped,
            began_ms: self.now_ms(),
            ended_ms: 0,
            nodes: Vec::new(),
            devices: Vec::new(),
            detail: String::new(),
        };
        let removed = match self.faults.remove_all().await {
            Ok(removed) if was_stopped => Err(anyhow!("told to stop early; {removed}")),
            Ok(removed) => self.plan.unseen.check(self.plan.scenario).map(|()| removed),
            failed => failed,
        };
        let last = self.ended(report, removed);
        let mut steps = self.steps.into_inner();
        steps.push(last);
        steps
    }

    fn ended(&self, mut report: StepReport, done: Result<String>) -> StepReport {
        report.ended_ms = self.now_ms();
        (report.outcome, report.detail) = match done {
            Ok(detail) => (Outcome::Passed, detail),
            Err(error) => (Outcome::Failed, format!("{error:#}").trim_end().into()),
        };
        (self.show)(&report);
        report
    }

    fn now_ms(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }
}
