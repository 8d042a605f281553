//! Logs, on standard error.

use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogArgs {
    /// off, error, warn, info, debug or trace [default: info when serving, else error]
    #[arg(long, global = true, env = "WASDRA_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Option<LevelFilter>,

    /// How log lines are written
    #[arg(
        long,
        global = true,
        env = "WASDRA_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: Format,
}

impl LogArgs {
    pub fn install(&self, serving: bool) {
        let default = if serving {
            LevelFilter::INFO
        } else {
            LevelFilter::ERROR
        };
        let level = self.log_level.unwrap_or(default);
        // Libraries repeat errors that the host reports itself, with more context.
        let libraries = if level == LevelFilter::TRACE {
            LevelFilter::DEBUG
        } else {
            LevelFilter::OFF
        };
        let filter = Targets::new()
            .with_default(libraries)
            .with_target("wasdra", level);
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(stderr)
            .with_target(false)
            .log_internal_errors(false);
        let layer = match self.log_format {
            Format::Text => layer.with_ansi(stderr().is_terminal()).boxed(),
            Format::Json => layer.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry()
            .with(layer)
            .with(filter)
            .init();
    }
}
