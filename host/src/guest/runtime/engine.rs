//! The wasmtime engine, and the clock that interrupts its guests.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use anyhow::{Context, Result};
use wasmtime::{Config, Engine};

use super::memory::MemoryPool;
use crate::model::Limits;

/// How often a running guest compares the time with its deadline.
const TICK: Duration = Duration::from_millis(10);

/// Half of the smallest thread stack that a guest runs on, so that the host's frames fit too.
pub const MAX_STACK_BYTES: usize = 1 << 20;

/// Makes an engine. Code compiled by one runs in any other, on any CPU of the architecture.
pub fn engine(compiles_in_parallel: bool) -> Result<Engine> {
    let mut config = Config::new();
    config
        .parallel_compilation(compiles_in_parallel)
        .epoch_interruption(true)
        .max_wasm_stack(MAX_STACK_BYTES)
        .wasm_memory64(false)
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        .native_unwind_info(false);
    // Naming the target turns off the use of this CPU's own extensions.
    if cfg!(all(
        target_os = "linux",
        any(target_arch = "x86_64", target_arch = "aarch64")
    )) {
        let libc = if cfg!(target_env = "musl") {
            "musl"
        } else {
            "gnu"
        };
        config.target(&format!("{}-unknown-linux-{libc}", std::env::consts::ARCH))?;
    }
    Ok(Engine::new(&config)?)
}

/// An engine whose epoch advances while any call runs.
pub struct Runtime {
    pub engine: Engine,
    pub limits: Limits,
    pub memory: Arc<MemoryPool>,
    // Declared before `ticker`, so that the thread finds it gone when it is woken to end.
    calls: Arc<AtomicUsize>,
    ticker: Ticker,
}

struct Ticker(Thread);

/// Keeps the epoch advancing until it is dropped.
pub struct Running<'a>(&'a AtomicUsize);

impl Runtime {
    pub fn new(limits: Limits) -> Result<Self> {
        let engine = engine(false)?;
        let calls = Arc::new(AtomicUsize::new(0));
        let (ticking, watched) = (engine.clone(), Arc::downgrade(&calls));
        let ticker = thread::Builder::new()
            .name("guest-clock".into())
            .spawn(move || {
                while let Some(calls) = watched.upgrade().map(|calls| calls.load(Ordering::SeqCst))
                {
                    if calls == 0 {
                        thread::park();
                    }
                    thread::sleep(TICK);
                    ticking.increment_epoch();
                }
            })
            .context("cannot start the thread that times guests")?;
        Ok(Self {
            engine,
            limits,
            memory: MemoryPool::new(limits.total_memory),
            calls,
            ticker: Ticker(ticker.thread().clone()),
        })
    }

    pub fn running(&self) -> Running<'_> {
        self.calls.fetch_add(1, Ordering::SeqCst);
        self.ticker.0.unpark();
        Running(&self.calls)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.0.unpark();
    }
}
