//! How compiles and pulls are bounded, shared and cancelled.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use tempfile::TempDir;
use tokio::task::JoinHandle;
use wasdra::internal::guest::{Compiled, Sandbox, SandboxOptions};
use wasdra::internal::model::Limits;
use wasdra::internal::oci::{self, RegistryArgs};
use wasdra::internal::source::Module;

use super::cage::{assert_says, module, patient};
use crate::support::host::{block_on, succeed, wait_for, wait_until};

const NO_GUEST: &str = "it is not a wasdra guest";

/// A sandbox whose compiler records each start. The first `held` starts wait for [`Self::release`].
struct Compilers {
    folder: TempDir,
    sandbox: Arc<Sandbox>,
}

impl Compilers {
    fn new(held: usize, limits: Limits) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            "#!/bin/sh\ncd '{}'\necho $$ >> started\n\
             if head -n {held} started | grep -qx $$; then\n\
             while [ -e hold ]; do sleep 0.05; done\nfi\nexec '{}' \"$@\"\n",
            folder.path().display(),
            env!("CARGO_BIN_EXE_wasdra")
        );
        for (name, content) in [("script", script.as_str()), ("hold", ""), ("started", "")] {
            fs::write(folder.path().join(name), content).unwrap();
        }
        // Another process writes the program: a thread that forks meanwhile would keep it busy.
        succeed(
            Command::new("install")
                .args(["script", "compiler"])
                .current_dir(&folder),
        );
        let compiler = Some(folder.path().join("compiler"));
        let sandbox = Sandbox::new(SandboxOptions {
            compiler,
            limits,
            ..SandboxOptions::default()
        });
        Self {
            sandbox: sandbox.unwrap(),
            folder,
        }
    }

    /// The `/proc` folder of each compiler that has started.
    fn started(&self) -> Vec<PathBuf> {
        let pids = fs::read_to_string(self.folder.path().join("started")).unwrap();
        pids.lines()
            .map(|pid| Path::new("/proc").join(pid))
            .collect()
    }

    fn wait_started(&self, count: usize) {
        wait_until("a compiler's start", || self.started().len() == count);
    }

    fn release(&self) {
        fs::remove_file(self.folder.path().join("hold")).unwrap();
    }

    /// Begins a load, which has joined or queued its compile when this returns.
    fn begin(&self, module: &Module) -> JoinHandle<Result<Compiled>> {
        let (sandbox, module) = (self.sandbox.clone(), module.clone());
        let mut load = async move { sandbox.load(&module).await }.boxed();
        let [task] = block_on(async {
            assert!((&mut load).now_or_never().is_none());
            [tokio::spawn(load)]
        });
        task
    }

    fn refusal(&self, module: &Module) -> String {
        format!("{:#}", block_on(self.sandbox.load(module)).unwrap_err())
    }
}

/// A component that compiles at once, and is then found to be no guest.
fn empty_component(name: u8) -> Module {
    Module::new(
        "m.wasm",
        [&b"\0asm\x0d\0\x01\0\0\x02\x01"[..], &[name]].concat(),
    )
}

fn cancel<T>(task: JoinHandle<T>) {
    task.abort();
    assert!(block_on(task).is_err_and(|error| error.is_cancelled()));
}

#[test]
fn a_slow_compile_delays_no_other_and_dies_with_its_load() {
    let compilers = Compilers::new(1, patient());
    let slow = compilers.begin(&empty_component(b'a'));
    compilers.wait_started(1);
    assert_says(compilers.refusal(&empty_component(b'b')), NO_GUEST);

    let process = &compilers.started()[0];
    assert!(process.exists());
    cancel(slow);
    wait_until("the compiler's end", || !process.exists());
    // A cancelled compile is no failure of the module.
    assert_says(compilers.refusal(&empty_component(b'a')), NO_GUEST);
    assert_eq!(compilers.started().len(), 3);
}

#[test]
fn a_third_compile_waits_for_a_turn() {
    let compilers = Compilers::new(2, patient());
    let [first, _second] = b"ab".map(|name| compilers.begin(&empty_component(name)));
    compilers.wait_started(2);
    // With no program to start, a compile that got a turn would fail before `begin` returns.
    let [program, aside] = ["compiler", "aside"].map(|name| compilers.folder.path().join(name));
    fs::rename(&program, &aside).unwrap();
    let third = compilers.begin(&empty_component(b'c'));
    fs::rename(aside, program).unwrap();

    cancel(first);
    assert_says(
        format!("{:#}", block_on(third).unwrap().unwrap_err()),
        NO_GUEST,
    );
}

#[test]
fn loads_of_one_module_share_a_compile_that_outlives_the_first_of_them() {
    let compilers = Compilers::new(1, patient());
    let guest = module("misbehave-policy");
    let [first, second] = [(); 2].map(|()| compilers.begin(&guest));
    compilers.wait_started(1);
    cancel(first);
    compilers.release();
    let _in_use = block_on(second).unwrap().unwrap();
    block_on(compilers.sandbox.load(&guest)).unwrap();
    assert_eq!(compilers.started().len(), 1);
}

#[test]
fn a_module_that_failed_is_refused_again_without_a_compile() {
    let compilers = Compilers::new(0, patient());
    let invalid = Module::new("m.wasm", &b"\0asm\x0d\0\x01\0\xff"[..]);
    for _ in 0..3 {
        assert_says(compilers.refusal(&invalid), "it is not valid WebAssembly");
        assert_says(compilers.refusal(&empty_component(b'a')), NO_GUEST);
    }
    assert_eq!(compilers.started().len(), 2);
}

#[test]
fn a_module_that_ran_out_of_time_is_tried_again_only_after_a_pause() {
    let limits = Limits {
        compile_time: Duration::from_millis(300),
        ..patient()
    };
    let compilers = Compilers::new(usize::from(u16::MAX), limits);
    let slow = empty_component(b'a');
    assert_says(compilers.refusal(&slow), "--max-compile-time");
    let ends_at_once =
        || block_on(async { compilers.sandbox.load(&slow).now_or_never() }).is_some();
    assert!(ends_at_once());
    wait_until("another attempt", || !ends_at_once());
}

#[test]
#[cfg(target_os = "linux")]
fn the_compiler_has_a_memory_limit() {
    // The second leaves room to start, but not for a thread's stack.
    for mebibytes in [1, 4] {
        let limits = Limits {
            compile_memory: mebibytes << 20,
            ..patient()
        };
        let compilers = Compilers::new(0, limits);
        for _ in 0..2 {
            assert_says(
                compilers.refusal(&module("misbehave")),
                &format!(
                    "did not compile within {mebibytes}Mi of memory; raise --max-compile-memory"
                ),
            );
        }
        assert_eq!(compilers.started().len(), 1);
    }
}

#[test]
fn a_pull_that_is_given_up_closes_its_connection() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    silent.set_nonblocking(true).unwrap();
    let host = silent.local_addr().unwrap().to_string();
    let no_logins = tempfile::NamedTempFile::new().unwrap();
    fs::write(&no_logins, "{}").unwrap();
    let options = RegistryArgs {
        registry_config: Some(no_logins.path().into()),
        registry_plain_http: vec![host.clone()],
        ..RegistryArgs::default()
    };
    let pull = async move { oci::pull(&format!("{host}/a:1"), &options, None, &patient()).await };
    let [pull] = block_on(async { [tokio::spawn(pull)] });
    let (mut connection, _) = wait_for("the pull's connection", || silent.accept().ok());
    connection.set_nonblocking(false).unwrap();
    connection.read_exact(&mut [0]).unwrap();

    cancel(pull);
    // A pull that went on would wait 20 seconds for an answer.
    connection
        .set_read_timeout(Some(Duration::from_secs(15)))
        .unwrap();
    connection.read_to_end(&mut Vec::new()).unwrap();
}
