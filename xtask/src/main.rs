//! Builds and tests the project.

mod bindings;
mod guests;
mod pin;
mod ship;
mod test;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use wasdra_harness::command::{CommandExt, cargo};
use wasdra_harness::guests::{bundled, for_tests};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Set up what is missing, then lint and run every test
    Test(test::Options),
    /// Generate the SDK's bindings, and build the bundled guests that are stale into host/builtin
    Guests {
        /// A folder of plugins/ [default: all]
        name: Option<String>,
        /// Build nothing, and fail if a guest is stale
        #[arg(long)]
        check: bool,
    },
    /// Build the guests that tests load into target/test-guests
    TestGuests {
        /// A folder of tests/guests/ or examples/ [default: all]
        name: Option<String>,
    },
    /// Record what a release offers into tests/released, for later ones to keep
    Pin(pin::Options),
    /// Measure the release binary on a real node
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    #[command(flatten)]
    Ship(ship::Command),
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Test(options) => test::run(&options),
        Task::Guests { name, check } => {
            let chosen = guests::choose(bundled()?, name.as_deref())?;
            if check {
                guests::check(&chosen)
            } else {
                bindings::write()?;
                guests::build(&chosen)
            }
        }
        Task::TestGuests { name } => guests::build(&guests::choose(for_tests()?, name.as_deref())?),
        Task::Pin(options) => pin::run(&options),
        Task::Bench { arguments } => cargo()
            .args(["bench", "--bench", "costs", "--"])
            .args(arguments)
            .run(),
        Task::Ship(command) => ship::run(command),
    }
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
