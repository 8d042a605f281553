//! The command line. Each file holds the commands of one job.

mod author;
mod compile;
mod condition;
mod demo;
mod flags;
mod fleet;
mod limits;
mod logging;
mod new;
mod output;
mod push;
mod remote;
mod run;
mod run_flags;
mod validate;
mod verify;
mod webhook;

use std::io::Write;
use std::process::ExitCode;
use std::sync::LazyLock;

use clap::{CommandFactory, Parser, Subcommand};

use crate::model::{WIT_VERSION, text};

static VERSION: LazyLock<String> = LazyLock::new(|| {
    format!(
        "{} (WIT wasdra:guest@{WIT_VERSION})",
        env!("CARGO_PKG_VERSION")
    )
});

/// Runs Kubernetes device drivers that are small sandboxed WebAssembly modules
#[derive(Parser)]
#[command(name = "wasdra", version = VERSION.as_str())]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::LogArgs,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one value in a process")]
enum Command {
    #[command(flatten)]
    Demo(demo::Command),
    #[command(flatten)]
    Run(run::Command),
    #[command(flatten)]
    Remote(remote::Command),
    #[command(flatten)]
    Condition(condition::Command),
    #[command(flatten)]
    New(new::Command),
    #[command(flatten)]
    Author(author::Command),
    #[command(flatten)]
    Push(push::Command),
    #[command(flatten)]
    Verify(verify::Command),
    #[command(flatten)]
    Validate(validate::Command),
    #[command(flatten)]
    Webhook(webhook::Command),
    #[command(flatten)]
    Compile(compile::Command),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command named in the process's arguments.
pub fn main() -> ExitCode {
    let cli = match remote::is_kubectl_plugin() {
        // clap calls the program by its first argument.
        true => Cli::parse_from(
            (["kubectl wasdra".into()].into_iter()).chain(std::env::args_os().skip(1)),
        ),
        false => Cli::parse(),
    };
    run_to_end(cli).unwrap_or_else(|error| {
        if output::is_output_closed(&error) {
            return ExitCode::SUCCESS;
        }
        let message = text::lines(&format!("{error:#}"));
        writeln!(std::io::stderr(), "error: {message}").ok();
        ExitCode::FAILURE
    })
}

fn run_to_end(Cli { command, logging }: Cli) -> anyhow::Result<ExitCode> {
    // The compiler's threads would queue for a shared heap, and its memory goes when it ends.
    if !matches!(
        command,
        Command::Compile(compile::Command::CompileModule { .. })
    ) {
        crate::os::heap::share_one_heap();
    }
    let _log = logging.install(matches!(command, Command::Run(_) | Command::Webhook(_)))?;
    // Guests and files run on blocking threads, so one thread is enough for all the sockets.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // Each driver bounds its own threads, and one driver must not use up those of another.
        .max_blocking_threads(usize::MAX >> 1)
        .build()?;
    let result = runtime.block_on(dispatch(command));
    // Sockets are still being removed, but a guest stuck in a write must not keep the process alive.
    runtime.shutdown_timeout(std::time::Duration::from_millis(500));
    result
}

async fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Demo(command) => demo::run(command).await,
        Command::Run(command) => run::run(command).await,
        Command::Remote(command) => remote::run(command).await,
        Command::Condition(command) => condition::run(command).await,
        Command::New(command) => new::run(command).await,
        Command::Author(command) => author::run(command).await,
        Command::Push(command) => push::run(command).await,
        Command::Verify(command) => verify::run(command).await,
        Command::Validate(command) => validate::run(command).await,
        Command::Webhook(command) => webhook::run(command).await,
        Command::Compile(command) => compile::run(command).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "wasdra", &mut script);
            output::print(String::from_utf8(script)?.trim_end())?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_clash() {
        Cli::command().debug_assert();
    }
}
