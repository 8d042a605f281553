//! `wasdra check`.

use std::fs::File;
use std::io::{IsTerminal, Write, stderr};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::Value;

use super::SubjectArgs;
use crate::cli::output::{self, CLEAR_LINE, Format};
use crate::model::text::{lines, one_line};
use crate::tools::check::{self, CheckOptions, ConfigSubject, Finding, Outcome, Report, Update};

const NAME_WIDTH: usize = 13;
const INDENT: &str = "\n      ";

#[derive(clap::Args)]
pub struct ClaimConfigFlag {
    /// Opaque parameters to put into each claim, for a driver that needs some
    #[arg(long, env = "WASDRA_CLAIM_CONFIG", value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    pub claim_config: Option<Value>,
}

#[derive(clap::Args)]
pub struct CheckFlags {
    /// Instead of one module, load all that a config file or the chart's values name
    #[arg(long, value_name = "FILE",
          conflicts_with_all = ["module", "driver_name", "settings", "settings_json", "grants", "partial_grants",
                                "device_metadata", "api", "sha256", "claim_config", "max_devices", "write_to_node"])]
    config: Option<PathBuf>,

    /// With --config: the folder that stands for / in the paths of modules, such as an image's files
    #[arg(
        long,
        value_name = "DIR",
        requires = "config",
        conflicts_with = "module"
    )]
    module_root: Option<PathBuf>,

    #[command(flatten)]
    claim: ClaimConfigFlag,

    /// Prepare at most this many devices
    #[arg(long, env = "WASDRA_MAX_DEVICES", value_name = "COUNT", default_value = "256", value_parser = clap::value_parser!(u32).range(1..))]
    max_devices: u32,

    /// Let the guest change the node root (--host-root) itself, not a copy of it
    #[arg(long, env = "WASDRA_WRITE_TO_NODE")]
    write_to_node: bool,

    /// Count a warning as a failure
    #[arg(long, env = "WASDRA_STRICT")]
    strict: bool,

    /// Let this check's warning pass under --strict
    #[arg(long, env = "WASDRA_ACCEPT", value_name = "CHECK", value_delimiter = ',', value_parser = check::WARNINGS)]
    accept: Vec<String>,

    /// Also write the results to this file, as JUnit XML
    #[arg(long, env = "WASDRA_JUNIT", value_name = "FILE")]
    junit: Option<PathBuf>,
}

pub async fn run(subject: SubjectArgs, flags: CheckFlags, format: Format) -> Result<ExitCode> {
    let options = CheckOptions {
        claim_config: flags.claim.claim_config,
        max_devices: flags.max_devices,
        write_to_node: flags.write_to_node,
        strict: flags.strict,
        accepted: flags.accept,
        show_progress,
    };
    // The file is made first, so that a bad path costs no run and no older result stays in it.
    let cannot_write =
        |path: &PathBuf| format!("cannot write the JUnit file {} (--junit)", path.display());
    let junit = (flags.junit.as_ref())
        .map(|path| File::create(path).with_context(|| cannot_write(path)))
        .transpose()?;
    let report = match flags.config {
        Some(path) => {
            let (sandbox, fetcher) = subject.surroundings().await?;
            let subject = ConfigSubject {
                path,
                module_root: flags.module_root,
                options: sandbox,
                fetcher,
            };
            check::check_config(&subject, &options).await
        }
        None => check::check(&subject.fetch().await?, &options).await,
    };
    end_progress();
    let report = report?;
    let printed = match format {
        Format::Json => output::print_json(&report),
        Format::Table => output::print(text(&report)),
    };
    if let Some((mut file, path)) = junit.zip(flags.junit) {
        let written = file.write_all(&check::junit(&report)?);
        written.with_context(|| cannot_write(&path))?;
    }
    // A failure must show in the exit code even if nobody read the report.
    if !report.passed {
        return Ok(ExitCode::FAILURE);
    }
    printed.map(|()| ExitCode::SUCCESS)
}

/// On a terminal, the line that names the running check is overwritten by the next.
pub fn show_progress(update: Update) {
    let line = match (update, stderr().is_terminal()) {
        (Update::Began(text), true) => format!("{CLEAR_LINE}{text}\r"),
        (Update::Note(text), true) => format!("{CLEAR_LINE}{text}\n"),
        (Update::Began(text) | Update::Note(text), false) => text + "\n",
    };
    stderr().write_all(line.as_bytes()).ok();
}

pub fn end_progress() {
    if stderr().is_terminal() {
        write!(stderr(), "{CLEAR_LINE}").ok();
    }
}

fn text(report: &Report) -> String {
    let kinds = [
        (Outcome::Passed, "passed"),
        (Outcome::Warned, "warned"),
        (Outcome::Failed, "failed"),
        (Outcome::Skipped, "skipped"),
    ];
    let totals = kinds.into_iter().filter_map(|(outcome, word)| {
        let count = report.count(outcome);
        (count > 0).then(|| format!("{count} {word}"))
    });
    let names = report.checks.iter().map(|finding| finding.name.len());
    let width = names.fold(NAME_WIDTH, usize::max);
    let findings: String = report.checks.iter().map(|one| line(one, width)).collect();
    format!(
        "{findings}\n{}: {}",
        one_line(&report.module),
        totals.collect::<Vec<_>>().join(", ")
    )
}

fn line(finding: &Finding, width: usize) -> String {
    let Finding {
        name,
        outcome,
        detail,
        advice,
        duration_ms,
    } = finding;
    let mark = match outcome {
        Outcome::Passed => "ok",
        Outcome::Warned => "warn",
        Outcome::Failed => "FAIL",
        Outcome::Skipped => "skip",
    };
    let detail = lines(detail).replace('\n', INDENT);
    let advice = advice
        .map(|advice| format!("{INDENT}{advice}"))
        .unwrap_or_default();
    format!("{mark:4}  {name:width$} {duration_ms:>5} ms  {detail}{advice}\n")
}
