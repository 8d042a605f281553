//! `wasdra check`.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::Value;

use crate::cli::output::{self, Format};
use crate::model::text::{lines, one_line};
use crate::tools::check::{self, CheckOptions, Finding, Outcome, Report, Subject};

const INDENT: &str = "\n      ";

#[derive(clap::Args)]
pub struct CheckFlags {
    /// Opaque parameters to put into each claim, for a driver that needs some
    #[arg(long, env = "WASDRA_CLAIM_CONFIG", value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    claim_config: Option<Value>,

    /// Prepare at most this many devices
    #[arg(long, env = "WASDRA_MAX_DEVICES", value_name = "COUNT", default_value = "256", value_parser = clap::value_parser!(u32).range(1..))]
    max_devices: u32,

    /// Let the guest change the host root itself, not a copy of it
    #[arg(long, env = "WASDRA_WRITE_TO_NODE")]
    write_to_node: bool,

    /// Count a warning as a failure
    #[arg(long, env = "WASDRA_STRICT")]
    strict: bool,
}

impl CheckFlags {
    pub fn options(&self) -> CheckOptions {
        CheckOptions {
            claim_config: self.claim_config.clone(),
            max_devices: self.max_devices,
            write_to_node: self.write_to_node,
            strict: self.strict,
        }
    }
}

pub async fn run(subject: &Subject, options: &CheckOptions, format: Format) -> Result<ExitCode> {
    let report = check::check(subject, options).await?;
    let printed = match format {
        Format::Json => output::print_json(&report),
        Format::Table => output::print(text(&report)),
    };
    // A failure must show in the exit code even if nobody read the report.
    if !report.passed {
        return Ok(ExitCode::FAILURE);
    }
    printed.map(|()| ExitCode::SUCCESS)
}

fn text(report: &Report) -> String {
    let kinds = [
        (Outcome::Passed, "passed"),
        (Outcome::Warned, "warned"),
        (Outcome::Failed, "failed"),
        (Outcome::Skipped, "skipped"),
    ];
    let totals = kinds.into_iter().filter_map(|(outcome, word)| {
        let count = report
            .checks
            .iter()
            .filter(|finding| finding.outcome == outcome)
            .count();
        (count > 0).then(|| format!("{count} {word}"))
    });
    let findings: String = report.checks.iter().map(line).collect();
    format!(
        "{findings}\n{}: {}",
        one_line(&report.module),
        totals.collect::<Vec<_>>().join(", ")
    )
}

fn line(finding: &Finding) -> String {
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
    format!("{mark:4}  {name:13} {duration_ms:>5} ms  {detail}{advice}\n")
}
