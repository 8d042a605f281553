//! The `log` import, which also takes WASI's standard output and error. It needs no grant.

use std::sync::{Arc, Mutex};

use wasmtime::component::{Component, HasSelf, Linker};

use super::Capability;
use crate::guest::World;
use crate::guest::runtime::bindings::log::{Host, Level, add_to_linker};
use crate::guest::runtime::instance::InstanceState;
use crate::model::text::{clipped, one_line};
use crate::os::sync::lock;

const MAX_LINES_PER_CALL: u64 = 100;
const MAX_LINE_BYTES: usize = 2048;

#[derive(Default)]
pub struct Log;

impl Capability for Log {
    fn link(linker: &mut Linker<InstanceState>, _: World, _: &Component) -> wasmtime::Result<()> {
        add_to_linker::<_, HasSelf<_>>(linker, |state| state)
    }
}

/// The log of one instance.
#[derive(Clone)]
pub struct GuestLog(Arc<Mutex<Lines>>);

#[derive(Default)]
struct Lines {
    guest: Arc<str>,
    count: u64,
    last_error: Option<String>,
    /// Output that has no line break yet.
    unfinished: Vec<u8>,
    /// The end of standard error, where a WASI program reports its panic.
    error_tail: Vec<u8>,
}

impl GuestLog {
    pub fn new(guest: Arc<str>) -> Self {
        Self(Arc::new(Mutex::new(Lines {
            guest,
            ..Lines::default()
        })))
    }

    /// Takes bytes written to standard output or, with `is_error`, standard error.
    pub fn output(&self, bytes: &[u8], is_error: bool) {
        let mut lines = lock(&self.0);
        if is_error {
            lines
                .error_tail
                .extend(&bytes[bytes.len().saturating_sub(MAX_LINE_BYTES)..]);
            let excess = lines.error_tail.len().saturating_sub(MAX_LINE_BYTES);
            lines.error_tail.drain(..excess);
        }
        for byte in bytes {
            if *byte == b'\n' {
                lines.finish_line();
            } else if lines.unfinished.len() <= MAX_LINE_BYTES {
                lines.unfinished.push(*byte);
            }
        }
    }

    /// Resets the line count, and gives the last error that the guest logged, which explains a crash.
    pub fn end_call(&self) -> Option<String> {
        let mut lines = lock(&self.0);
        lines.finish_line();
        let dropped = std::mem::take(&mut lines.count).saturating_sub(MAX_LINES_PER_CALL);
        if dropped > 0 {
            tracing::warn!(
                guest = &*lines.guest,
                "dropped {dropped} further log lines of one call"
            );
        }
        let tail = std::mem::take(&mut lines.error_tail);
        let printed = Some(String::from_utf8_lossy(&tail).trim().to_owned());
        lines
            .last_error
            .take()
            .or(printed)
            .filter(|cause| !cause.is_empty())
    }
}

impl Lines {
    fn finish_line(&mut self) {
        let line = std::mem::take(&mut self.unfinished);
        if !line.is_empty() {
            self.emit(Level::Info, &String::from_utf8_lossy(&line));
        }
    }

    fn emit(&mut self, level: Level, message: &str) {
        if matches!(level, Level::Error) {
            self.last_error = Some(clipped(message, MAX_LINE_BYTES));
        }
        self.count += 1;
        if self.count > MAX_LINES_PER_CALL {
            return;
        }
        let guest = &*self.guest;
        let line = || one_line(&clipped(message, MAX_LINE_BYTES));
        match level {
            Level::Debug => tracing::debug!(guest, "{}", line()),
            Level::Info => tracing::info!(guest, "{}", line()),
            Level::Warn => tracing::warn!(guest, "{}", line()),
            Level::Error => tracing::error!(guest, "{}", line()),
        }
    }
}

impl Host for InstanceState {
    fn log(&mut self, level: Level, message: String) {
        lock(&self.log.0).emit(level, &message);
    }
}
