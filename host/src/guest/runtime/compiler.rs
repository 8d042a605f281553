//! Turns a module into machine code.
//!
//! The compiler runs in a child process. The host can therefore kill it and cap its memory, and
//! gets that memory back when it ends.

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Output, Stdio};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use rayon::ThreadPoolBuilder;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use wasmtime::component::Component;
use wasmtime::{Engine, OutOfMemory};

use super::engine::engine;
use crate::model::text::{clipped, one_line};
use crate::model::{Limits, format_size};
use crate::os::sync::blocking;

/// The hidden subcommand that runs [`run_compiler_process`].
pub const COMPILE_COMMAND: &str = "compile-module";

/// With two, one slow module delays no other. The chart's memory limit counts on this number.
const MAX_CONCURRENT_COMPILES: usize = 2;
/// More threads would take cores from the node's pods, and each needs memory of its own.
const MAX_THREADS: usize = 4;
/// After a failure that may pass, the next attempt waits this many times as long as the last took.
const PAUSE_FACTOR: u32 = 10;
/// The exit code of a compiler that found the module invalid. Its standard error says why.
const EXIT_INVALID: u8 = 3;

const MAGIC: &[u8] = b"\0asm";
const CORE_MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";

/// Machine code that our own compiler made.
pub struct MachineCode(Bytes);

impl MachineCode {
    /// Vouches for bytes that were read back from a verified cache entry.
    pub fn verified(bytes: Bytes) -> Self {
        Self(bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[allow(unsafe_code, reason = "wasmtime cannot check machine code")]
    pub fn load(&self, engine: &Engine) -> Result<Component> {
        // SAFETY: the bytes are the unchanged output of `compile`, and are copied before use.
        Ok(unsafe { Component::deserialize(engine, &self.0) }?)
    }
}

/// Why a module gave no code, and when another attempt is worth its cost.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{reason}")]
pub struct CompileFailure {
    reason: String,
    /// `None` if every attempt would end the same way.
    retry_at: Option<Instant>,
}

impl CompileFailure {
    /// The module itself is at fault.
    pub fn permanent(reason: impl ToString) -> Self {
        Self {
            reason: reason.to_string(),
            retry_at: None,
        }
    }

    /// The machine may be at fault, for example because it was busy.
    pub fn temporary(reason: &anyhow::Error, attempt_began: Instant) -> Self {
        Self {
            reason: format!("{reason:#}"),
            retry_at: Some(Instant::now() + attempt_began.elapsed() * PAUSE_FACTOR),
        }
    }

    pub fn may_retry(&self) -> bool {
        self.retry_at.is_some_and(|time| time <= Instant::now())
    }
}

/// Compiles a bounded number of modules at a time.
pub struct Compiler {
    /// The `wasdra` binary. Without it, this process compiles.
    program: Option<PathBuf>,
    limits: Limits,
    turns: Arc<Semaphore>,
}

impl Compiler {
    pub fn new(program: Option<PathBuf>, limits: Limits) -> Self {
        Self {
            program,
            limits,
            turns: Arc::new(Semaphore::new(MAX_CONCURRENT_COMPILES)),
        }
    }

    /// Waits for a turn, and then compiles within the limits. Dropping the future kills the child.
    pub async fn compile(&self, wasm: Bytes) -> Result<MachineCode, CompileFailure> {
        if !wasm.starts_with(MAGIC) {
            return Err(CompileFailure::permanent(
                "it is not WebAssembly; give the .wasm file that the guest's build made",
            ));
        }
        let turn = self.turns.clone().acquire_owned().await;
        let began = Instant::now();
        let attempt = async {
            match &self.program {
                Some(program) => {
                    let _turn = turn;
                    self.in_child(program, &wasm).await
                }
                // A thread cannot be killed, so it keeps the turn until it ends.
                None => {
                    blocking(move || {
                        let _turn = turn;
                        compile(&wasm)
                    })
                    .await
                }
            }
        };
        let time = self.limits.compile_time;
        let result = tokio::time::timeout(time, attempt)
            .await
            .unwrap_or_else(|_| {
                let time = humantime::format_duration(time);
                Err(anyhow!(
                    "it did not compile within {time}; raise --max-compile-time"
                ))
            });
        result
            .map(|code| MachineCode(code.into()))
            .map_err(|error| {
                error
                    .downcast()
                    .unwrap_or_else(|error| CompileFailure::temporary(&error, began))
            })
    }

    async fn in_child(&self, program: &Path, wasm: &[u8]) -> Result<Vec<u8>> {
        // The kernel kills the child when the thread that started it ends, so a short-lived
        // blocking thread must not start it.
        let mut child = tokio::process::Command::new(program)
            .args([COMPILE_COMMAND, &self.limits.compile_memory.to_string()])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start the compiler {}", program.display()))?;
        let mut input = child.stdin.take().context("the compiler has no input")?;
        let send = async move { input.write_all(wasm).await };
        let (sent, output) = tokio::join!(send, child.wait_with_output());
        let output = output.context("cannot read from the compiler")?;
        if !output.status.success() {
            return Err(self.explain(&output));
        }
        sent.context("cannot write to the compiler")?;
        Ok(output.stdout)
    }

    fn explain(&self, Output { status, stderr, .. }: &Output) -> anyhow::Error {
        let said = String::from_utf8_lossy(stderr);
        // Rust's advice on backtraces cannot be followed, since the child has no environment.
        let (said, _) = said.split_once("\nnote: ").unwrap_or((&said, ""));
        let said = one_line(&clipped(said.trim(), 2000));
        if status.code() == Some(EXIT_INVALID.into()) {
            CompileFailure::permanent(said).into()
        } else if status.signal() == Some(Signal::ABORT.as_raw()) {
            // A Rust program aborts when an allocation fails.
            let limit = format_size(self.limits.compile_memory);
            CompileFailure::permanent(format!(
                "it did not compile within {limit} of memory; raise --max-compile-memory ({said})"
            ))
            .into()
        } else if status.signal() == Some(Signal::KILL.as_raw()) {
            anyhow!(
                "the compiler was killed; if wasdra's container ran out of memory, raise its \
                 limit or lower --max-compile-memory"
            )
        } else {
            anyhow!("the compiler ended with {status}: {said}")
        }
    }
}

/// The whole work of the child process: compiles standard input to standard output.
pub fn run_compiler_process(max_memory: Option<u64>) -> Result<ExitCode> {
    // A host that is killed cannot stop its compiler.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    lower_limit(Resource::Core, 0)?;
    // Unlike the limit on address space, this one leaves out the program's own code.
    if let Some(bytes) = max_memory.filter(|_| cfg!(target_os = "linux")) {
        lower_limit(Resource::Data, bytes)?;
    }
    let mut wasm = Vec::new();
    let read = io::stdin().read_to_end(&mut wasm);
    let error = match read.map_err(Into::into).and_then(|_| compile(&wasm)) {
        Ok(code) => {
            io::stdout().write_all(&code)?;
            io::stdout().flush()?;
            return Ok(ExitCode::SUCCESS);
        }
        Err(error) => error,
    };
    write!(io::stderr(), "{error:#}")?;
    let io_kind = error.downcast_ref().map(io::Error::kind);
    if error.is::<OutOfMemory>() || io_kind == Some(io::ErrorKind::OutOfMemory) {
        std::process::abort();
    }
    Ok(match error.is::<CompileFailure>() {
        true => EXIT_INVALID.into(),
        false => ExitCode::FAILURE,
    })
}

fn lower_limit(resource: Resource, value: u64) -> Result<()> {
    let value = Some(
        getrlimit(resource)
            .current
            .map_or(value, |now| now.min(value)),
    );
    setrlimit(
        resource,
        Rlimit {
            current: value,
            maximum: value,
        },
    )
    .context("cannot limit the compiler")
}

/// Compiles a component, or a core module that was built against the WIT, in this process.
fn compile(wasm: &[u8]) -> Result<Vec<u8>> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    match (ThreadPoolBuilder::new().num_threads(threads.min(MAX_THREADS))).build() {
        Ok(pool) => pool.install(|| compile_with(&engine(true)?, wasm)),
        // A limit on processes or memory may leave no room for threads.
        Err(_) => compile_with(&engine(false)?, wasm),
    }
}

fn compile_with(engine: &Engine, wasm: &[u8]) -> Result<Vec<u8>> {
    let damaged = |cause: String| {
        CompileFailure::permanent(format!(
            "it is damaged, or is not a wasdra guest ({cause}); build it with wasdra-sdk for \
             wasm32-unknown-unknown or wasm32-wasip2"
        ))
    };
    let component = if wasm.starts_with(CORE_MODULE_HEADER) {
        Cow::Owned(into_component(engine, wasm).map_err(|error| damaged(error_line(&error)))?)
    } else {
        Cow::Borrowed(wasm)
    };
    engine.precompile_component(&component).map_err(|error| {
        match error.downcast_ref::<OutOfMemory>() {
            Some(lack) => anyhow::Error::new(*lack),
            None => CompileFailure::permanent(format!(
                "it is not valid WebAssembly ({})",
                error_line(&error)
            ))
            .into(),
        }
    })
}

fn into_component(engine: &Engine, core_module: &[u8]) -> Result<Vec<u8>> {
    // The encoder panics on a module that is cut short.
    wasmtime::Module::validate(engine, core_module)?;
    wit_component::ComponentEncoder::default()
        .module(core_module)?
        .encode()
}

/// The error's causes on one line. They may quote names from the module.
pub fn error_line(error: &impl std::fmt::Display) -> String {
    one_line(&clipped(&format!("{error:#}").replace('\n', " "), 600))
}
