//! The wasdra binary on a node.

use std::ffi::{OsStr, OsString};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::process::tail;
use super::{Node, Process};
use crate::command::CommandExt;
use crate::wait::{PATIENCE, poll};
use crate::{folders, must};

impl Node {
    /// `wasdra run` with these arguments, its own admin socket and the tests' common cache.
    pub fn host(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> HostBuilder {
        let name = format!("wasdra-{}", super::serial());
        let builder = HostBuilder {
            socket: self
                .cluster()
                .namespaces
                .folder
                .join(format!("{name}.sock")),
            node: self.clone(),
            verb: "run",
            name,
            binary: binary(),
            arguments: Vec::new(),
            environment: Vec::new(),
        };
        // A policy that overruns lets the call pass, and on a busy machine any policy may.
        builder.args(arguments).env("WASDRA_MAX_POLICY_TIME", "10s")
    }

    /// Like [`host`](Self::host), for `wasdra fleet`. Starting it waits until the fleet is ready.
    pub fn fleet(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> HostBuilder {
        HostBuilder {
            verb: "fleet",
            ..self.host(arguments)
        }
    }

    /// The binary on this node, for commands that need no running host.
    pub fn wasdra(&self) -> Command {
        wasdra(self, &binary())
    }
}

fn binary() -> PathBuf {
    let built = std::env::var_os("CARGO_BIN_EXE_wasdra").map(PathBuf::from);
    built.unwrap_or_else(|| folders::target().join("debug/wasdra"))
}

fn wasdra(node: &Node, binary: &Path) -> Command {
    let mut command = node.command(binary);
    command.env("WASDRA_CACHE_DIR", folders::compiled_guests());
    command
}

#[must_use]
pub struct HostBuilder {
    node: Node,
    verb: &'static str,
    name: String,
    socket: PathBuf,
    binary: PathBuf,
    arguments: Vec<OsString>,
    environment: Vec<(String, OsString)>,
}

impl HostBuilder {
    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.arguments.extend(
            arguments
                .into_iter()
                .map(|argument| argument.as_ref().to_owned()),
        );
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment
            .push((name.to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Runs another build than the one under test.
    pub fn binary(mut self, binary: impl Into<PathBuf>) -> Self {
        self.binary = binary.into();
        self
    }

    /// Starts the host and waits until the kubelet has registered all its drivers.
    #[track_caller]
    pub fn start(self) -> Host {
        let mut host = self.spawn();
        match host.recipe.verb {
            "fleet" => host.wait_for_log("fleet ready"),
            _ => host.wait_registered(),
        }
        host
    }

    /// Starts the host and waits for nothing.
    #[track_caller]
    pub fn spawn(self) -> Host {
        Host {
            process: self.launch(),
            recipe: self,
        }
    }

    #[track_caller]
    fn launch(&self) -> Process {
        let mut run = self.command();
        run.arg(self.verb)
            .args(&self.arguments)
            .envs(self.environment.iter().cloned());
        self.node.spawn(&self.name, &mut run)
    }

    fn command(&self) -> Command {
        let mut command = wasdra(&self.node, &self.binary);
        command.env("WASDRA_ADMIN_SOCKET", &self.socket);
        command
    }
}

/// A running `wasdra run`. [`Process`] gives it `stop`, `kill`, `wait`, `pid` and `log`.
pub struct Host {
    process: Process,
    recipe: HostBuilder,
}

impl Host {
    /// A client command aimed at this host, for a test that expects failure or pipes input.
    pub fn command(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = self.recipe.command();
        command.args(arguments);
        command
    }

    /// The output of a client command that must succeed.
    #[track_caller]
    pub fn cli(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> String {
        must(self.command(arguments).read())
    }

    /// Like [`cli`](Self::cli), with `-o json`.
    #[track_caller]
    pub fn json(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Value {
        must(read_json(&mut self.command(arguments)))
    }

    /// Fails at once if the host ends first.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        must(poll(PATIENCE, &format!("the log says {text:?}"), || {
            let is_there = self.log().contains(text);
            if !is_there {
                self.process.check()?;
            }
            Ok(is_there.then_some(()))
        }));
    }

    /// Waits until the admin socket answers, which it does with or without a kubelet.
    #[track_caller]
    pub fn wait_serving(&mut self) {
        self.wait_drivers("the host serves", |_| true);
    }

    #[track_caller]
    pub fn wait_registered(&mut self) {
        self.wait_drivers("the host's drivers are registered", |driver| {
            driver["registration"]["registered"] == true
        });
    }

    #[track_caller]
    fn wait_drivers(&mut self, what: &str, ready: impl Fn(&Value) -> bool) {
        must(poll(PATIENCE, what, || {
            self.process.check()?;
            let status = read_json(&mut self.command(["status"])).unwrap_or_default();
            let drivers = status["drivers"]
                .as_array()
                .filter(|drivers| !drivers.is_empty());
            Ok(drivers
                .is_some_and(|drivers| drivers.iter().all(&ready))
                .then_some(()))
        }));
    }

    /// Stops the host if it runs, starts it as before, and waits for nothing.
    #[track_caller]
    pub fn respawn(&mut self) {
        self.process.stop();
        self.process = self.recipe.launch();
    }

    /// [`respawn`](Self::respawn), then waits until it is registered.
    #[track_caller]
    pub fn restart(&mut self) {
        self.respawn();
        self.wait_registered();
    }
}

fn read_json(command: &mut Command) -> anyhow::Result<Value> {
    Ok(serde_json::from_str(&command.args(["-o", "json"]).read()?)?)
}

impl Deref for Host {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Host {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "the end of {}'s log:\n{}",
                self.recipe.name,
                tail(&self.log())
            );
        } else {
            // Killed, it would leave sockets for a shared kubelet to keep dialling.
            self.process.stop();
        }
    }
}
