//! Turns a module into machine code.
//!
//! The compiler runs in a child process: it can be stopped, and its memory goes when it ends.

use std::borrow::Cow;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use wasmtime::Engine;
use wasmtime::component::Component;

use super::engine::engine;
use crate::model::text::{clipped, one_line};

/// The hidden subcommand that runs [`compile`] from standard input to standard output.
pub const COMPILE_COMMAND: &str = "compile-module";

const MAGIC: &[u8] = b"\0asm";
const CORE_MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";

/// Machine code that our own compiler made.
pub struct Artifact(Bytes);

impl Artifact {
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

/// Compiles a component, or a core module that was built against the WIT, in this process.
pub fn compile(wasm: &[u8]) -> Result<Vec<u8>> {
    check_magic(wasm)?;
    let engine = engine()?;
    let component = if wasm.starts_with(CORE_MODULE_HEADER) {
        Cow::Owned(wrap(&engine, wasm).map_err(|error| {
            anyhow!(
                "it is damaged, or is not a wasdra guest ({}); build it with wasdra-sdk for \
                 wasm32-unknown-unknown or wasm32-wasip2",
                brief(&error)
            )
        })?)
    } else {
        Cow::Borrowed(wasm)
    };
    engine
        .precompile_component(&component)
        .map_err(|error| anyhow!("it is not valid WebAssembly ({})", brief(&error)))
}

/// Compiles within `time`, in a child process if there is a `program` to start.
pub async fn run(program: Option<&Path>, wasm: Bytes, time: Duration) -> Result<Artifact> {
    check_magic(&wasm)?;
    let work = async {
        match program {
            Some(program) => in_child(program, &wasm).await,
            None => tokio::task::spawn_blocking(move || compile(&wasm)).await?,
        }
    };
    let Ok(code) = tokio::time::timeout(time, work).await else {
        bail!(
            "it did not compile within {}; raise --max-compile-time",
            humantime::format_duration(time)
        );
    };
    Ok(Artifact(code?.into()))
}

async fn in_child(program: &Path, wasm: &[u8]) -> Result<Vec<u8>> {
    let mut child = tokio::process::Command::new(program)
        .arg(COMPILE_COMMAND)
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
        let said = String::from_utf8_lossy(&output.stderr);
        match said.trim().strip_prefix("error: ") {
            Some(reason) => bail!("{}", one_line(&clipped(reason, 2000))),
            None => bail!(
                "the compiler ended with {}; it may have run out of memory. {}",
                output.status,
                one_line(&clipped(said.trim(), 500))
            ),
        }
    }
    sent.context("cannot write to the compiler")?;
    Ok(output.stdout)
}

fn check_magic(wasm: &[u8]) -> Result<()> {
    ensure!(
        wasm.starts_with(MAGIC),
        "it is not WebAssembly; give the .wasm file that the guest's build made"
    );
    Ok(())
}

fn wrap(engine: &Engine, core_module: &[u8]) -> Result<Vec<u8>> {
    // The encoder panics on a module that is cut short.
    wasmtime::Module::validate(engine, core_module)?;
    wit_component::ComponentEncoder::default()
        .module(core_module)?
        .encode()
}

/// The error's causes on one line. They may quote names from the module.
pub fn brief(error: &impl std::fmt::Display) -> String {
    one_line(&clipped(&format!("{error:#}").replace('\n', " "), 600))
}
