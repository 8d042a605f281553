//! The steps that a call carries out before it answers.

use std::hint::black_box;

use serde::Deserialize;

use crate::bindings::device_types::Claim;
use crate::bindings::{ledger, log, node, wasi};

/// One step. A file step that fails ends the call with `<kind>: <message>`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    Loop,
    Recurse,
    Allocate,
    /// Traps without a word.
    Trap,
    Panic(String),
    Fail(String),
    FailForNow(String),
    /// Logs a text so many times.
    Log(String, u64),
    SleepMs(u64),
    /// Sleeps for as long as the path exists.
    WaitWhile(String),
    /// Computes for so many million rounds.
    Compute(u64),
    /// Writes to so many MiB of memory, and keeps them until the call ends.
    UseMib(usize),
    PrintError(String),
    /// Outputs how many variables and folders WASI offers.
    LookAround,
    Read(String),
    List(String),
    Stat(String),
    ReadLink(String),
    Resolve(String),
    Write(String, String),
    MakeDir(String),
    SetMode(String, u32),
    Remove(String),
    Save(String),
    /// Outputs the text.
    Say(String),
    /// Goes on if the step fails, and outputs the failure.
    Try(Box<Step>),
    When(Condition, Vec<Step>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Condition {
    Repeat,
    Reboot,
    HasConfig,
    OtherClaims,
    Device(String),
    Exists(String),
}

/// What one call knows.
#[derive(Default)]
pub struct Call<'a> {
    pub boot_id: &'a str,
    pub claim: Option<&'a Claim>,
    pub repeat_reason: Option<&'a str>,
    pub state: Option<&'a str>,
}

impl Call<'_> {
    /// Fills in `{uid}`, `{device}`, `{state}`, `{boot}`, `{others}` and `{random}`.
    pub fn fill(&self, text: &str) -> String {
        let device = self.claim.and_then(|claim| claim.devices.first());
        let mut text = text
            .replace("{uid}", self.claim.map_or("", |claim| &claim.uid))
            .replace("{device}", device.map_or("", |first| &first.device.name))
            .replace("{state}", self.state.unwrap_or_default())
            .replace("{boot}", self.boot_id);
        if text.contains("{others}") {
            text = text.replace("{others}", &ledger::other_claims().len().to_string());
        }
        if text.contains("{random}") {
            text = text.replace(
                "{random}",
                &wasi::random::random::get_random_u64().to_string(),
            );
        }
        text
    }

    /// Runs the steps, and gives what they output.
    pub fn run(&self, steps: &[Step]) -> Result<Vec<String>, Failure> {
        let mut output = Vec::new();
        for step in steps {
            self.step(step, &mut output)?;
        }
        Ok(output)
    }

    fn step(&self, step: &Step, output: &mut Vec<String>) -> Result<(), Failure> {
        match step {
            Step::Loop => loop {
                black_box(());
            },
            Step::Recurse => recurse(),
            Step::Allocate => loop {
                std::mem::forget(black_box(Vec::<u8>::with_capacity(1 << 20)));
            },
            Step::Trap => std::process::abort(),
            Step::Panic(message) => panic!("{message}"),
            Step::Fail(message) => return Err(Failure::from(self.fill(message))),
            Step::FailForNow(message) => {
                return Err(Failure {
                    retry: true,
                    ..self.fill(message).into()
                });
            }
            Step::Log(text, times) => (0..*times).for_each(|_| log::log(log::Level::Warn, text)),
            Step::SleepMs(ms) => {
                wasi::clocks::monotonic_clock::subscribe_duration(ms * 1_000_000).block()
            }
            Step::WaitWhile(path) => {
                while node::stat(&self.fill(path)).is_ok() {
                    self.step(&Step::SleepMs(50), output)?;
                }
            }
            Step::Compute(millions) => {
                for round in 0..millions * 1_000_000 {
                    black_box(round);
                }
            }
            Step::UseMib(size) => std::mem::forget(black_box(vec![1_u8; size << 20])),
            Step::PrintError(text) => {
                let stream = wasi::cli::stderr::get_stderr();
                stream
                    .blocking_write_and_flush(text.as_bytes())
                    .expect("standard error is open");
            }
            Step::LookAround => output.push(format!(
                "{} variables, {} folders",
                wasi::cli::environment::get_environment().len(),
                wasi::filesystem::preopens::get_directories().len()
            )),
            Step::Read(path) => {
                output.push(String::from_utf8_lossy(&node::read(&self.fill(path))?).into())
            }
            Step::List(path) => {
                let names: Vec<_> = node::list(&self.fill(path))?
                    .into_iter()
                    .map(|entry| entry.name)
                    .collect();
                output.push(names.join(" "));
            }
            Step::Stat(path) => {
                let found = node::stat(&self.fill(path))?;
                output.push(format!("{:?} {}:{}", found.kind, found.major, found.minor));
            }
            Step::ReadLink(path) => output.push(node::read_link(&self.fill(path))?),
            Step::Resolve(path) => output.push(node::resolve(&self.fill(path))?),
            Step::Write(path, text) => node::write(&self.fill(path), self.fill(text).as_bytes())?,
            Step::MakeDir(path) => node::make_dir(&self.fill(path))?,
            Step::SetMode(path, mode) => node::set_mode(&self.fill(path), *mode)?,
            Step::Remove(path) => node::remove(&self.fill(path))?,
            Step::Save(state) => ledger::save(&self.fill(state))?,
            Step::Say(text) => output.push(self.fill(text)),
            Step::Try(step) => {
                if let Err(failure) = self.step(step, output) {
                    output.push(failure.message);
                }
            }
            Step::When(condition, steps) if self.holds(condition) => {
                output.extend(self.run(steps)?)
            }
            Step::When(..) => {}
        }
        Ok(())
    }

    fn holds(&self, condition: &Condition) -> bool {
        let mut devices = self.claim.iter().flat_map(|claim| &claim.devices);
        match condition {
            Condition::Repeat => self.repeat_reason.is_some(),
            Condition::Reboot => self.repeat_reason == Some("reboot"),
            Condition::HasConfig => devices.any(|device| !device.config.is_empty()),
            Condition::OtherClaims => !ledger::other_claims().is_empty(),
            Condition::Device(name) => devices.any(|device| device.device.name == *name),
            Condition::Exists(path) => node::stat(&self.fill(path)).is_ok(),
        }
    }
}

/// Keeps nothing in linear memory, so that it is the machine's stack that runs out.
#[allow(unconditional_recursion)]
#[inline(never)]
fn recurse() {
    recurse();
    ledger::other_claims();
}

pub use crate::bindings::types::Error as Failure;

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self {
            message,
            retry: false,
            field: None,
        }
    }
}

impl From<node::FileError> for Failure {
    fn from(error: node::FileError) -> Self {
        format!("{}: {}", error.kind, error.message).into()
    }
}
