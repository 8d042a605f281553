//! A driver for tests of waiting, unfinished work and setup. Its settings list each call's steps.
//!
//! ```json
//! {"grants": {"read": ["/dev"]}, "prepare": [{"waitFor": ["/dev/late", 500]}]}
//! ```

use std::time::Duration;

use serde::Deserialize;
use wasdra_sdk::prelude::*;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Laggard {
    grants: Paths,
    /// Each entry of this folder is offered as a device, whose hardware is the entry's path.
    /// Without it there is one device, `dev-0`.
    folder: Option<String>,
    setup: Vec<Step>,
    discover: Vec<Step>,
    prepare: Vec<Step>,
    unprepare: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Paths {
    read: Vec<String>,
    write: Vec<String>,
    setup: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Step {
    SleepMs(u64),
    /// Waits for a path for so many milliseconds.
    WaitFor(String, u64),
    /// Answers "not finished" unless the path exists.
    Until(String),
    /// Fails if the path exists.
    FailIf(String),
    /// Fails unless the call has lasted for so many milliseconds.
    LastedMs(u64),
    Write(String, String),
    WriteExisting(String, String),
    MakeDir(String),
    Remove(String),
    /// Adds a line to a file: the text, the reason for the repeat, the state and the claims in use.
    Note(String, String),
    Save(String),
}

fn run(steps: &[Step], claim: Option<&Claim>, in_use: &[Claim]) -> Result<()> {
    let began = wait::now();
    for step in steps {
        match step {
            Step::SleepMs(ms) => wait::sleep(Duration::from_millis(*ms)),
            Step::WaitFor(path, ms) => wait::for_path(path, Duration::from_millis(*ms))?,
            Step::Until(path) if !node::exists(path)? => {
                return Err(Error::not_finished(format!("waiting for {path}")));
            }
            Step::FailIf(path) if node::exists(path)? => bail!("{path} exists"),
            Step::LastedMs(ms) if wait::now() - began < Duration::from_millis(*ms) => {
                bail!("too little time has passed")
            }
            Step::Until(_) | Step::FailIf(_) | Step::LastedMs(_) => {}
            Step::Write(path, text) => node::write(path, text)?,
            Step::WriteExisting(path, text) => node::write_existing(path, text)?,
            Step::MakeDir(path) => node::make_dir(path)?,
            Step::Remove(path) => node::remove(path)?,
            Step::Note(path, text) => {
                let mut line = vec![text.clone()];
                if let Some(claim) = claim {
                    line.extend(claim.repeat.map(|reason| format!("{reason:?}")));
                    line.extend(claim.saved::<String>()?);
                }
                line.extend(in_use.iter().map(|claim| claim.name.clone()));
                let earlier = node::optional(node::read_text(path))?.unwrap_or_default();
                node::write(path, format!("{earlier}{}\n", line.join(" ")))?;
            }
            Step::Save(state) => ledger::save(state)?,
        }
    }
    Ok(())
}

impl Driver for Laggard {
    fn describe(&self) -> Result<Description> {
        let grants = self.grants.read.iter().fold(Grants::new(), Grants::read);
        let grants = self.grants.write.iter().fold(grants, Grants::write);
        let grants = self.grants.setup.iter().fold(grants, Grants::setup);
        let mut description = Description::new().grants(grants);
        description.needs_unprepare = !self.unprepare.is_empty();
        Ok(description)
    }

    fn discover(&self, _: &Context) -> Result<Inventory> {
        run(&self.discover, None, &[])?;
        let Some(folder) = &self.folder else {
            return Ok(Inventory::of([Device::new("dev-0")]));
        };
        let entries = node::list(folder)?.into_iter();
        Ok(Inventory::of(entries.map(|entry| {
            Device::new(&entry.name).hardware(node::join(folder, &entry.name))
        })))
    }

    fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
        run(&self.prepare, Some(claim), &[])?;
        Prepared::each(claim, |_| Ok(Edits::new().env("LAGGARD", "ready")))
    }

    fn unprepare(&self, _: &Context, claim: &Claim) -> Result<()> {
        run(&self.unprepare, Some(claim), &[])
    }
}

impl Setup for Laggard {
    fn setup(&self, _: &Context, in_use: &[Claim]) -> Result<()> {
        run(&self.setup, None, in_use)
    }
}

export!(Laggard as Driver);
export_setup!(Laggard);
