//! `scenario`: its flags, its timeline and its report.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Write, stderr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::reach::{HostArgs, WayArgs};
use crate::cli::output::{Format, OutputArgs, print, print_json};
use crate::cli::run::stop_signal;
use crate::guest::{Sandbox, SandboxOptions};
use crate::model::Limits;
use crate::model::document::Document;
use crate::model::text::{lines, one_line};
use crate::os::sync::blocking;
use crate::tools::scenario::{Outcome, Plan, Report, Scenario, Shell, Stage, StepReport};

#[derive(clap::Args)]
pub struct ScenarioArgs {
    /// The steps, as YAML or JSON
    file: PathBuf,

    /// Decides every random choice [default: the file's, or else a new one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// Also write the result to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// Check the file and show the nodes of each step, but run none
    #[arg(long, conflicts_with_all = ["junit", "output"])]
    dry_run: bool,

    /// Where the compiled builtin:rules is kept, which checks the faults [default: ~/.cache/wasdra]
    #[arg(long, env = "WASDRA_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    host: HostArgs,
}

pub async fn run(args: ScenarioArgs) -> Result<ExitCode> {
    // The file is made first, so that a bad path costs no run and no older result stays in it.
    let cannot_write = || "cannot write the file that --junit names";
    let junit = args.junit.clone();
    let junit = blocking(move || {
        junit
            .map(File::create)
            .transpose()
            .with_context(cannot_write)
    })
    .await?;
    let scenario = args.read().await?;
    let seed = (args.seed.or(scenario.seed)).unwrap_or_else(|| fastrand::u64(..1_000_000));
    let (stage, _context_file) = args.stage(&scenario, seed).await?;
    let plan = Plan::new(&scenario, &stage, seed).await?;

    let name = (scenario.name.clone()).unwrap_or_else(|| args.file.display().to_string());
    let format = args.output.output;
    // The faults must be removed even if nobody reads the timeline any more.
    let say = |line: &str| match format {
        Format::Table => drop(print(line)),
        Format::Json => drop(writeln!(stderr(), "{line}")),
    };
    let nodes = stage.hosts.real_nodes().len();
    say(&one_line(&format!(
        "Scenario {name}, with seed {seed}, on {nodes} nodes"
    )));
    if args.dry_run {
        plan.steps().iter().for_each(|step| say(&line(step)));
        return Ok(ExitCode::SUCCESS);
    }
    let steps = plan.run(stop_signal()?, &|step| say(&line(step))).await?;
    let count = |outcome| steps.iter().filter(|step| step.outcome == outcome).count();
    let [passed, failed, skipped] = [Outcome::Passed, Outcome::Failed, Outcome::Skipped].map(count);
    say(&format!(
        "{passed} passed, {failed} failed, {skipped} skipped. To repeat the run, give --seed {seed}."
    ));
    let report = Report {
        name,
        seed,
        passed: failed == 0,
        steps,
    };
    if let Some(mut file) = junit {
        let xml = report.junit()?;
        blocking(move || file.write_all(&xml).with_context(cannot_write)).await?;
    }
    let printed = match format {
        Format::Json => print_json(&report),
        Format::Table => Ok(()),
    };
    match report.passed {
        true => printed.map(|()| ExitCode::SUCCESS),
        false => Ok(ExitCode::FAILURE),
    }
}

impl ScenarioArgs {
    async fn read(&self) -> Result<Scenario> {
        let options = SandboxOptions {
            cache_dir: self
                .cache_dir
                .clone()
                .or_else(crate::cli::author::user_cache),
            precompiled_dir: std::env::var_os("WASDRA_PRECOMPILED_DIR").map(Into::into),
            compiler: crate::cli::compile::compiler_program(),
            ..SandboxOptions::default()
        };
        let file = self.file.clone();
        let read = move || {
            Ok((
                Document::read(&file, &Limits::default())?,
                Sandbox::new(options)?,
            ))
        };
        let (document, sandbox) = blocking(read).await?;
        Scenario::check(document, &sandbox).await
    }

    /// The file must be kept while the scenario's commands run.
    async fn stage(
        &self,
        scenario: &Scenario,
        seed: u64,
    ) -> Result<(Stage, Option<NamedTempFile>)> {
        let way = &self.host.way;
        let mut hosts = self.host.hosts().await?;
        // The timeline is the progress.
        hosts.pace.progress = None;
        let cluster = match scenario.needs_cluster() {
            true => Some(way.connect().await?),
            false => None,
        };
        let (kubeconfig, context_file) = kubeconfig_for_commands(way).await?;
        let mut variables = vec![("SCENARIO_SEED", seed.to_string().into())];
        variables.extend(kubeconfig.map(|files| ("KUBECONFIG", files)));
        let file = std::path::absolute(&self.file)?;
        let shell = Shell {
            folder: file.parent().unwrap_or(Path::new("/")).into(),
            variables,
        };
        Ok((
            Stage {
                hosts,
                is_narrowed: !self.host.choice().is_all(),
                cluster,
                shell,
            },
            context_file,
        ))
    }
}

/// A step's kubectl must reach the same cluster as the scenario. It has no variable for a context,
/// but takes the current one from the first of its files that sets one.
async fn kubeconfig_for_commands(
    way: &WayArgs,
) -> Result<(Option<OsString>, Option<NamedTempFile>)> {
    let (Some(files), context) = (way.kubeconfig().await?, way.context.clone()) else {
        return Ok((None, None));
    };
    blocking(move || {
        let first = context.map(|context| {
            let mut file = NamedTempFile::new()?;
            let config = serde_json::json!({"apiVersion": "v1", "kind": "Config", "current-context": context});
            write!(file, "{config}").map(|()| file)
        });
        let first = first.transpose()?;
        let given = std::env::split_paths(&files).filter_map(|file| std::path::absolute(file).ok());
        let all = first.iter().map(|file| file.path().to_owned()).chain(given);
        Ok((Some(std::env::join_paths(all)?), first))
    })
    .await
}

fn line(step: &StepReport) -> String {
    let mark = match step.outcome {
        Outcome::Passed => "ok",
        Outcome::Failed => "FAIL",
        Outcome::Skipped => "plan",
    };
    let (seconds, name) = (step.ended_ms as f64 / 1000.0, one_line(&step.name));
    let detail = lines(&step.detail).replace('\n', "\n                        ");
    format!(
        "{seconds:7.1}s  {mark:4}  {:6}  {name}: {detail}",
        step.kind
    )
}
