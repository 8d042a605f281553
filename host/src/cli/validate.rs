//! `wasdra validate`.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::flags::ValidatorFlags;
use super::output::{Format, OutputArgs, print, print_json};
use crate::adapters::webhook::{Naming, Object, Validators, Verdict};
use crate::guest::source::ModuleRef;
use crate::model::Limits;
use crate::model::document::{Document, read_limited};
use crate::model::text::{one_line, quoted};
use crate::os::sync::blocking;
use crate::tools::check::counted;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the opaque parameters of the claims, templates and classes in files
    Validate(Box<ValidateArgs>),
}

#[derive(clap::Args)]
pub struct ValidateArgs {
    /// builtin:NAME, a path, or oci://REFERENCE
    module: Option<ModuleRef>,

    /// Manifests as YAML or JSON: a file, a folder of them, or - for standard input. May be repeated
    #[arg(short, long, value_name = "MANIFESTS", required = true, num_args = 1..)]
    filename: Vec<PathBuf>,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    drivers: ValidatorFlags,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    /// Claims, templates and classes.
    objects: usize,
    /// Entries of parameters that a guest accepted.
    accepted: usize,
    refused: Vec<Finding>,
    /// The drivers whose parameters nobody judged.
    other_drivers: BTreeSet<String>,
}

#[derive(Serialize)]
struct Finding {
    kind: String,
    name: String,
    driver: String,
    field: String,
    message: String,
    /// All of the above, after the file and the line.
    text: String,
}

pub async fn run(Command::Validate(args): Command) -> Result<ExitCode> {
    let (paths, limits) = (args.filename, args.drivers.limits.limits());
    let readers = paths.iter().filter(|path| is_stdin(path)).count()
        + usize::from(args.module == Some(ModuleRef::Stdin));
    ensure!(readers <= 1, "standard input can be read only once");
    let objects = blocking(move || read_objects(&paths, &limits)).await?;

    let config = args.drivers.read_config(args.module).await?;
    let (fetcher, sandbox) = args.drivers.runtime().await?;
    let validators = Validators::load(&sandbox, &fetcher, &config, Naming::AnyGuest).await?;
    ensure!(
        !validators.names().is_empty(),
        "no guest exports validate, so nothing can be judged; with the SDK, add `export_validate!`"
    );
    let report = Report::of(&objects, &validators).await;
    if report.accepted + report.refused.len() == 0 {
        let names = validators.names().join(" or ");
        let is_suggested = args.drivers.config.is_none() && args.drivers.driver_name.is_none();
        let source = match is_suggested {
            true => ", the driver name that the guest suggests; --driver-name sets another",
            false => "",
        };
        writeln!(
            std::io::stderr(),
            "warning: no parameters are for {names}{source}"
        )
        .ok();
    }
    match args.output.output {
        Format::Json => print_json(&report)?,
        Format::Table => report.print()?,
    }
    Ok(match report.refused.is_empty() {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    })
}

impl Report {
    async fn of(objects: &[Object], validators: &Validators) -> Self {
        let mut report = Self {
            objects: objects.len(),
            ..Self::default()
        };
        for object in objects {
            for parameters in &object.parameters {
                let driver = parameters.driver.clone();
                let (field, verb, message) = match validators.judge(parameters).await {
                    None => {
                        report.other_drivers.insert(driver);
                        continue;
                    }
                    Some(Verdict::Accepted) => {
                        report.accepted += 1;
                        continue;
                    }
                    Some(Verdict::Refused { field, message }) => (field, "refuses", message),
                    Some(Verdict::Failed(cause)) => {
                        (parameters.path.clone(), "gave no verdict on", cause)
                    }
                };
                let (kind, name) = (object.kind.clone(), object.name.clone());
                let text = format!("{driver} {verb} {kind} {}: {message}", quoted(&name));
                report.refused.push(Finding {
                    text: object.document.explain(Some(&field), &text),
                    kind,
                    name,
                    driver,
                    field,
                    message,
                });
            }
        }
        report
    }

    fn print(&self) -> Result<()> {
        for finding in &self.refused {
            print(&finding.text)?;
        }
        print(format_args!(
            "{}; parameters: {} accepted, {} refused",
            counted(self.objects, "object"),
            self.accepted,
            self.refused.len()
        ))?;
        if !self.other_drivers.is_empty() {
            let others: Vec<_> = self
                .other_drivers
                .iter()
                .map(|name| one_line(name))
                .collect();
            print(format_args!("not judged: {}", others.join(", ")))?;
        }
        Ok(())
    }
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn read_objects(paths: &[PathBuf], limits: &Limits) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for path in paths {
        let mut found_any = false;
        for file in files_at(path)? {
            let (origin, bytes) = read(&file, limits.config_size)?;
            for document in Document::parse_manifests(&origin, &bytes, limits)? {
                found_any = true;
                objects.extend(Object::all_in(&document)?);
            }
        }
        // Such as when the command before a pipe has failed.
        ensure!(found_any, "-f {} holds no manifest", path.display());
    }
    Ok(objects)
}

/// Like kubectl, it takes a folder's manifests and none from the folders below.
fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if is_stdin(path) || !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let listed =
        (path.read_dir()).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> =
        listed.with_context(|| format!("cannot list {}", path.display()))?;
    files.retain(|file| {
        (file.extension())
            .is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end == *known))
    });
    files.sort();
    Ok(files)
}

fn read(file: &Path, limit: usize) -> Result<(String, Vec<u8>)> {
    if !is_stdin(file) {
        return Ok((file.display().to_string(), read_limited(file, limit)?));
    }
    let mut bytes = Vec::new();
    let mut input = std::io::stdin().take((limit as u64).saturating_add(1));
    (input.read_to_end(&mut bytes)).context("cannot read standard input")?;
    Ok(("standard input".into(), bytes))
}
