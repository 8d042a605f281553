//! Logs, on standard error.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt;
use std::io::{self, IsTerminal, Write, stderr};
use std::sync::Arc;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format;
use tracing_subscriber::prelude::*;

use crate::model::text::one_line;
use crate::observe::log::LogQueue;
use crate::os::progress;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogArgs {
    /// off, error, warn, info, debug or trace [default: info when serving, else errors and progress]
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
    /// Starts the log. A host that serves must never wait for it, so its lines are queued.
    pub fn install(&self, serving: bool) -> io::Result<FlushOnDrop> {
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
        if !serving && self.log_level.is_none() && matches!(self.log_format, Format::Text) {
            progress::print_instead_of_logging();
        }
        let queue = serving.then(|| LogQueue::start(stderr())).transpose()?;
        let output = Output {
            queue: queue.clone(),
            format: self.log_format,
        };
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(Arc::new(output))
            .with_target(false)
            .log_internal_errors(false);
        let layer = match self.log_format {
            Format::Text => layer
                .with_ansi(stderr().is_terminal())
                .fmt_fields(format::debug_fn(write_field).delimited(" "))
                .boxed(),
            Format::Json => layer.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry()
            .with(layer)
            .with(filter)
            .init();
        if serving && level != LevelFilter::OFF {
            log_panics();
        }
        Ok(FlushOnDrop(queue))
    }
}

/// Writes out the queued lines when it is dropped, which must happen before the process ends.
pub struct FlushOnDrop(Option<Arc<LogQueue>>);

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        if let Some(queue) = &self.0 {
            queue.flush();
        }
    }
}

/// The default hook writes straight to standard error, and would block on it.
fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = Backtrace::capture();
        match backtrace.status() {
            BacktraceStatus::Captured => tracing::error!(%backtrace, "{panic}"),
            _ => tracing::error!("{panic}"),
        }
    }));
}

/// Escapes every field here, so that no text from a user or a guest can act on a terminal or
/// forge a line, whichever code logs it.
fn write_field(line: &mut format::Writer, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    let value = one_line(&format!("{value:?}"));
    match field.name() {
        "message" => write!(line, "{value}"),
        name => write!(line, "{name}={value}"),
    }
}

/// JSON escapes only ASCII's control characters. This escapes all else that is not plain text.
fn escape_json(line: &str) -> String {
    let mut escaped = String::with_capacity(line.len());
    for c in line.chars() {
        if c < '\x7f' || c.is_alphanumeric() {
            escaped.push(c);
        } else {
            let mut units = [0; 2];
            let units = c.encode_utf16(&mut units).iter();
            escaped.extend(units.map(|unit| format!("\\u{unit:04x}")));
        }
    }
    escaped
}

/// Takes each log line in one write.
struct Output {
    queue: Option<Arc<LogQueue>>,
    format: Format,
}

impl Write for &Output {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        let text = match self.format {
            Format::Text => text,
            Format::Json => escape_json(&text).into(),
        };
        match &self.queue {
            Some(queue) => queue.push(text.as_bytes()),
            None => stderr().write_all(text.as_bytes())?,
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
