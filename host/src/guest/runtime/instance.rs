//! One instance of a guest: what it can reach, and the limits that it runs under.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wasmtime::{ResourceLimiter, Store, Trap, UpdateDeadline};

use super::GuestError;
use super::compiler::brief;
use super::engine::{MAX_STACK_BYTES, Runtime};
use crate::guest::capabilities::files::Files;
use crate::guest::capabilities::imports::{GuestLog, Ledger, Wasi};
use crate::model::Limits;
use crate::model::format_size;

const MAX_TABLE_ELEMENTS: usize = 200_000;

/// What a guest's imports work on.
pub struct State {
    pub deadline: Instant,
    pub log: GuestLog,
    /// Absent in `describe` and in a policy.
    pub files: Option<Files>,
    /// Absent in `describe` and in a policy.
    pub ledger: Option<Ledger>,
    /// Made at first use, since most guests import no WASI.
    pub wasi: Option<Wasi>,
    name: Arc<str>,
    limiter: Limiter,
}

/// The time that one call has.
#[derive(Clone, Copy)]
pub struct Budget {
    pub deadline: Instant,
    time: Duration,
    /// The flag that set the deadline, unless the caller's own came sooner.
    flag: Option<&'static str>,
}

impl Budget {
    pub fn for_call(limits: &Limits, callers: Option<Instant>) -> Self {
        let own = Self::of(limits.call_time, "--max-call-time");
        match callers {
            Some(deadline) if deadline < own.deadline => Self {
                deadline,
                flag: None,
                ..own
            },
            _ => own,
        }
    }

    pub fn for_decision(limits: &Limits) -> Self {
        Self::of(limits.policy_time, "--max-policy-time")
    }

    fn of(time: Duration, flag: &'static str) -> Self {
        Self {
            deadline: Instant::now() + time,
            time,
            flag: Some(flag),
        }
    }

    /// Ends the call if its time is up.
    pub fn check(&self) -> wasmtime::Result<()> {
        if Instant::now() >= self.deadline {
            return Err(Trap::Interrupt.into());
        }
        Ok(())
    }

    fn overrun(&self) -> String {
        match self.flag {
            Some(flag) => {
                format!(
                    "it ran past the time limit of {} ({flag})",
                    humantime::format_duration(self.time)
                )
            }
            None => "it ran past the caller's deadline".into(),
        }
    }
}

/// Makes the store for one instance. `name` marks the guest's log lines and metrics.
pub fn store(runtime: &Runtime, name: Arc<str>) -> Store<State> {
    let state = State {
        deadline: Instant::now(),
        log: GuestLog::new(name.clone()),
        files: None,
        ledger: None,
        wasi: None,
        name,
        limiter: Limiter {
            max_memory: runtime.limits.memory,
            memory: 0,
            table_elements: 0,
        },
    };
    let mut store = Store::new(&runtime.engine, state);
    store.limiter(|state| &mut state.limiter);
    // Counted as a value is lifted, so a huge answer is never copied.
    store.set_hostcall_fuel(runtime.limits.answer_size);
    store.epoch_deadline_callback(|store| {
        Ok(if Instant::now() < store.data().deadline {
            UpdateDeadline::Continue(1)
        } else {
            UpdateDeadline::Interrupt
        })
    });
    store
}

/// Runs one call within its budget, and turns a trap into a message that names its cause.
pub fn run<T>(
    runtime: &Runtime,
    store: &mut Store<State>,
    call: &str,
    budget: Budget,
    work: impl FnOnce(&mut Store<State>) -> wasmtime::Result<T>,
) -> Result<T, GuestError> {
    let _running = runtime.running();
    store.data_mut().deadline = budget.deadline;
    store.set_epoch_deadline(1);
    let result = work(store);
    let last_words = store.data().log.end_call();
    result.map_err(|error| {
        crate::observe::metrics::guest_trap(&store.data().name);
        GuestError::trap(match broken_limit(&error, &budget, &runtime.limits) {
            Some(limit) => format!("the guest was stopped in {call}: {limit}"),
            None => {
                let cause = last_words.unwrap_or_else(|| brief(&error));
                format!("the guest crashed in {call}: {cause}")
            }
        })
    })
}

fn broken_limit(error: &wasmtime::Error, budget: &Budget, limits: &Limits) -> Option<String> {
    if let Some(TooBig(message)) = error.downcast_ref() {
        return Some(message.clone());
    }
    match error.downcast_ref::<Trap>() {
        Some(Trap::Interrupt) => Some(budget.overrun()),
        Some(Trap::StackOverflow) => Some(format!(
            "it overflowed its stack of {}",
            format_size(MAX_STACK_BYTES)
        )),
        // wasmtime does not export this error's type.
        _ => error
            .root_cause()
            .to_string()
            .contains("fuel allocated for hostcalls")
            .then(|| {
                format!(
                    "it handed over more than the size limit of {} (--max-answer-size)",
                    format_size(limits.answer_size)
                )
            }),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct TooBig(String);

/// Bounds the sum of an instance's memories and tables, since a component may have several.
struct Limiter {
    max_memory: usize,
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
        if total > self.max_memory {
            let limit = format_size(self.max_memory);
            return Err(TooBig(format!(
                "it needs more than the memory limit of {limit} (--max-memory)"
            ))
            .into());
        }
        if own_max.is_some_and(|max| desired > max) {
            return Ok(false);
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
            return Err(TooBig(format!(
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
