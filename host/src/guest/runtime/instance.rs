//! One instance of a guest: what it can reach, and the limits that it runs under.

use std::sync::Arc;
use std::time::Duration;

use wasmtime::{ResourceLimiter, Store, Trap, UpdateDeadline};

use super::GuestError;
use super::clock::CallClock;
use super::compiler::error_line;
use super::engine::MAX_STACK_BYTES;
use super::memory::Lease;
use super::runner::Turn;
use crate::guest::capabilities::Call;
use crate::guest::capabilities::log::GuestLog;
use crate::guest::capabilities::scene::Deciding;
use crate::guest::capabilities::wasi::WasiState;
use crate::model::Limits;
use crate::model::format_size;

const MAX_TABLE_ELEMENTS: usize = 200_000;

/// What a guest's imports work on.
pub struct InstanceState {
    pub clock: Arc<CallClock>,
    pub log: GuestLog,
    /// Absent in `describe` and in a policy, which reach nothing of the node.
    pub call: Option<Call>,
    /// Present only while a policy decides.
    pub deciding: Option<Box<Deciding>>,
    /// Made at first use, since most guests import no WASI.
    pub wasi: Option<WasiState>,
    name: Arc<str>,
    limiter: Limiter,
}

/// The time that one call has, and the flag that sets it.
#[derive(Clone, Copy)]
pub struct TimeLimit(Duration, &'static str);

impl TimeLimit {
    pub fn for_call(limits: &Limits) -> Self {
        Self(limits.call_time, limits.call_time_setting())
    }

    pub fn for_decision(limits: &Limits) -> Self {
        Self(limits.policy_time, "--max-policy-time")
    }

    fn overrun(&self) -> String {
        let time = humantime::format_duration(self.0);
        format!("it ran past the time limit of {time} ({})", self.1)
    }
}

/// Makes the store for one instance, which grows within `memory`. `name` marks the guest's log
/// lines and metrics.
pub fn store(turn: &Turn, name: Arc<str>, memory: Arc<Lease>) -> Store<InstanceState> {
    let state = InstanceState {
        clock: turn.clock.clone(),
        log: GuestLog::new(name.clone()),
        call: None,
        deciding: None,
        wasi: None,
        name,
        limiter: Limiter {
            lease: memory,
            clock: turn.clock.clone(),
            limits: *turn.limits(),
            memory: 0,
            table_elements: 0,
        },
    };
    let mut store = Store::new(&turn.runtime().engine, state);
    store.limiter(|state| &mut state.limiter);
    // Counted as a value is lifted, so a huge answer is never copied.
    store.set_hostcall_fuel(turn.limits().answer_size);
    store.epoch_deadline_callback(|store| {
        let clock = &store.data().clock;
        clock.excuse_wait_for_cpu();
        Ok(match clock.is_up() {
            true => UpdateDeadline::Interrupt,
            false => UpdateDeadline::Continue(1),
        })
    });
    store
}

/// Runs one call within its time limit, and turns a trap into a message that names its cause.
pub fn run<T>(
    turn: &Turn,
    store: &mut Store<InstanceState>,
    call: &str,
    time_limit: TimeLimit,
    work: impl FnOnce(&mut Store<InstanceState>) -> wasmtime::Result<T>,
) -> Result<T, GuestError> {
    let _running = turn.runtime().running();
    turn.clock.start(time_limit.0);
    store.data_mut().clock = turn.clock.clone();
    store.data_mut().limiter.clock = turn.clock.clone();
    store.set_epoch_deadline(1);
    let result = work(store);
    // The host's own work on the answer is not the guest's time.
    turn.clock.start(turn.limits().call_time);
    let last_logged_error = store.data().log.end_call();
    result.map_err(|error| {
        crate::observe::metrics::guest_trap(&store.data().name);
        GuestError::trap(match broken_limit(&error, &time_limit, turn.limits()) {
            Some(limit) => format!("the guest was stopped in {call}: {limit}"),
            None => {
                let cause = last_logged_error.unwrap_or_else(|| error_line(&error));
                format!("the guest crashed in {call}: {cause}")
            }
        })
    })
}

fn broken_limit(
    error: &wasmtime::Error,
    time_limit: &TimeLimit,
    limits: &Limits,
) -> Option<String> {
    if let Some(OverMemoryLimit(message)) = error.downcast_ref() {
        return Some(message.clone());
    }
    match error.downcast_ref::<Trap>() {
        Some(Trap::Interrupt) => Some(time_limit.overrun()),
        Some(Trap::StackOverflow) => Some(format!(
            "it overflowed its stack of {}",
            format_size(MAX_STACK_BYTES)
        )),
        Some(_) => None,
        None if error.is::<wasmtime_wasi::I32Exit>() => None,
        // wasmtime has no public error type for a value that is too large. So the size limit is
        // named after each of its remaining errors, of which that is the likeliest.
        None => Some(format!(
            "{}; what a guest hands over has a size limit of {} ({})",
            error_line(error),
            format_size(limits.answer_size),
            limits.answer_size_setting()
        )),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct OverMemoryLimit(String);

/// Bounds the sum of an instance's memories and tables, since a component may have several.
struct Limiter {
    lease: Arc<Lease>,
    clock: Arc<CallClock>,
    limits: Limits,
    memory: usize,
    table_elements: usize,
}

impl ResourceLimiter for Limiter {
    // A trap, not a refusal, so that the error names the limit and not a failed allocation.
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        own_max: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let total = self.memory.saturating_add(desired.saturating_sub(current));
        if total > self.limits.memory {
            let (limit, setting) = (
                format_size(self.limits.memory),
                self.limits.memory_setting(),
            );
            return Err(OverMemoryLimit(format!(
                "it needs more than the memory limit of {limit} ({setting})"
            ))
            .into());
        }
        if own_max.is_some_and(|max| desired > max) {
            return Ok(false);
        }
        if !self.lease.grow(total, &self.clock) {
            let message =
                "other calls held the memory that it needs for too long (--max-total-memory)";
            return Err(OverMemoryLimit(message.into()).into());
        }
        self.memory = total;
        Ok(true)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.table_elements = self
            .table_elements
            .saturating_add(desired.saturating_sub(current));
        if self.table_elements > MAX_TABLE_ELEMENTS {
            return Err(OverMemoryLimit(format!(
                "it needs more than {MAX_TABLE_ELEMENTS} table elements"
            ))
            .into());
        }
        Ok(true)
    }

    fn instances(&self) -> usize {
        1000
    }

    fn tables(&self) -> usize {
        100
    }

    fn memories(&self) -> usize {
        16
    }
}
