//! The real binary on a made-up node: a temporary folder, the fake API and the rehearsal kubelet.
//!
//! Everything here blocks, and panics on failure. A failing test prints its hosts' logs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use wasdra::internal::model::{AnsweredDevice, ClaimRef};
use wasdra::internal::rehearsal::{self, DraClient, Kubelet};

use super::fake_api::FakeApi;

pub const NODE_NAME: &str = "node1";
/// The default name of `builtin:sim`.
pub const SIM: &str = "sim.wasdra.local";
/// Long enough for a guest to compile on a machine that is busy with other tests.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Runs `future` on a runtime that all the tests share.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(2).enable_all().build().unwrap()
    });
    RUNTIME.block_on(future)
}

/// Asks `probe` until it gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        let pause = started.elapsed() / 4;
        std::thread::sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// The binary, with none of the caller's settings, and a cache so that each guest compiles once.
/// `WASDRA_TEST_BINARY` names another build to test, such as a faster or an earlier one.
pub fn wasdra() -> Command {
    let other = std::env::var_os("WASDRA_TEST_BINARY");
    let mut command = Command::new(other.unwrap_or(env!("CARGO_BIN_EXE_wasdra").into()));
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if ["WASDRA_", "KUBE", "NODE_NAME"]
            .iter()
            .any(|prefix| text.starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("wasdra-cache");
    command.env("WASDRA_CACHE_DIR", cache).stdin(Stdio::null());
    command
}

/// Runs a command that must succeed, and gives its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(
        output.status.success(),
        "{:?} failed:\n{stdout}{stderr}",
        command.get_args()
    );
    stdout.into_owned()
}

/// Runs a command that must fail without a panic, and gives its standard error.
#[track_caller]
pub fn fail(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_clean_failure(output.status, &stderr);
    stderr
}

#[track_caller]
fn assert_clean_failure(status: ExitStatus, stderr: &str) {
    assert!(
        matches!(status.code(), Some(1 | 2)),
        "expected an error, but got {status}:\n{stderr}"
    );
}

/// What hosts run on.
pub struct Node {
    pub api: FakeApi,
    kubelet: Mutex<Option<Arc<Kubelet>>>,
    serial: AtomicUsize,
    folder: Arc<TempDir>,
}

impl Node {
    pub fn start() -> Self {
        let node = Self {
            api: FakeApi::start(NODE_NAME),
            kubelet: Mutex::default(),
            serial: AtomicUsize::default(),
            folder: Arc::new(rehearsal::short_tempdir().unwrap()),
        };
        fs::create_dir(node.host_root()).unwrap();
        node.start_kubelet();
        node
    }

    /// A path in the node's temporary folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file in one step, with its folders, and gives its path as a flag would take it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let (staged, path) = (
            self.path(format!(".staged-{}", self.next_serial())),
            self.path(name),
        );
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&staged, content).unwrap();
        fs::rename(staged, &path).unwrap();
        path.into_os_string().into_string().unwrap()
    }

    /// Exactly as long as `/var/lib/kubelet`, so that the same socket names fit.
    pub fn kubelet_dir(&self) -> PathBuf {
        self.path("klet")
    }

    pub fn cdi_dir(&self) -> PathBuf {
        self.path("cdi")
    }

    /// The made-up tree that guests see as `/`. It is `root` in the node's folder, and begins empty.
    pub fn host_root(&self) -> PathBuf {
        self.path("root")
    }

    pub fn cdi_files(&self) -> BTreeMap<String, Value> {
        rehearsal::cdi_files(&self.cdi_dir()).unwrap()
    }

    #[track_caller]
    pub fn kubelet(&self) -> Arc<Kubelet> {
        self.kubelet
            .lock()
            .unwrap()
            .clone()
            .expect("the kubelet is stopped")
    }

    pub fn stop_kubelet(&self) {
        if let Some(kubelet) = self.kubelet.lock().unwrap().take() {
            block_on(kubelet.stop());
        }
    }

    /// Starts the kubelet, or restarts it.
    pub fn start_kubelet(&self) {
        self.stop_kubelet();
        let kubelet = block_on(Kubelet::start(&self.kubelet_dir())).unwrap();
        *self.kubelet.lock().unwrap() = Some(Arc::new(kubelet));
    }

    /// A new boot ID, no CDI files and a new kubelet. End the hosts first.
    pub fn reboot(&self) {
        self.write(
            "root/proc/sys/kernel/random/boot_id",
            format!("boot-{}\n", self.next_serial()),
        );
        fs::remove_dir_all(self.cdi_dir()).ok();
        self.start_kubelet();
    }

    /// `wasdra run ARGS` on this node's folders, with an admin socket of its own.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = wasdra();
        command
            .arg("run")
            .args(args)
            .current_dir(self.folder.path());
        // A policy that overruns lets the call pass, and on a busy machine any policy may.
        command.env("WASDRA_MAX_POLICY_TIME", "10s");
        command.env("NODE_NAME", NODE_NAME).envs([
            ("KUBECONFIG", self.api.kubeconfig()),
            ("WASDRA_KUBELET_DIR", self.kubelet_dir()),
            // Otherwise a host would turn to this machine's own kubelet while the test's is stopped.
            (
                "WASDRA_DEVICE_PLUGIN_DIR",
                self.kubelet_dir().join("device-plugins"),
            ),
            ("WASDRA_CDI_DIR", self.cdi_dir()),
            ("WASDRA_NRI_SOCKET", self.path("nri.sock")),
            ("WASDRA_HOST_ROOT", self.host_root()),
            (
                "WASDRA_ADMIN_SOCKET",
                self.path(format!("admin/{}.sock", self.next_serial())),
            ),
        ]);
        command
    }

    /// Starts a host, and waits until `status` answers.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Host {
        let mut host = self.spawn(args);
        host.wait_serving();
        host
    }

    /// Starts a host, and does not wait.
    pub fn spawn(&self, args: &[&str]) -> Host {
        self.spawn_command(self.command(args))
    }

    /// Starts a host from [`Self::command`], and does not wait.
    pub fn spawn_command(&self, mut command: Command) -> Host {
        let log = self.path(format!("host-{}.log", self.next_serial()));
        let file = File::options()
            .create(true)
            .append(true)
            .open(&log)
            .unwrap();
        command.stdout(file.try_clone().unwrap()).stderr(file);
        let mut variables = command.get_envs();
        let admin_socket = variables.find(|(name, _)| *name == "WASDRA_ADMIN_SOCKET");
        Host {
            admin_socket: admin_socket
                .and_then(|(_, path)| path)
                .unwrap_or_default()
                .into(),
            child: command.spawn().unwrap(),
            command,
            log,
            folder: self.folder.clone(),
        }
    }

    /// Starts a host that must refuse to run, and gives what it printed.
    #[track_caller]
    pub fn run_fails(&self, args: &[&str]) -> String {
        let mut host = self.spawn(args);
        assert_clean_failure(host.wait_exit(), &host.log());
        host.log()
    }

    /// A new claim in the fake API, allocated these devices.
    pub fn claim(&self, name: &str, driver: &str, devices: &[&str]) -> ClaimRef {
        self.api.add_claim(name, driver, devices)
    }

    /// Waits until the kubelet has a DRA driver, or a device plugin's resource, of this name.
    #[track_caller]
    pub fn wait_registered(&self, name: &str) {
        match name.contains('/') {
            true => drop(block_on(self.kubelet().resource(name)).unwrap()),
            false => drop(self.dra(name)),
        }
    }

    /// A connection to the newest host of a driver, once there is one.
    #[track_caller]
    pub fn dra(&self, driver: &str) -> DraClient {
        block_on(self.kubelet().dra(driver)).unwrap()
    }

    pub fn prepare(&self, driver: &str, claim: &ClaimRef) -> Result<Vec<AnsweredDevice>> {
        block_on(self.dra(driver).prepare_one(claim))
    }

    pub fn unprepare(&self, driver: &str, claim: &ClaimRef) -> Result<()> {
        block_on(self.dra(driver).unprepare_one(claim))
    }

    fn next_serial(&self) -> usize {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if !self.kubelet.is_poisoned() {
            self.stop_kubelet();
        }
    }
}

/// A `wasdra run` process. It is killed when dropped.
pub struct Host {
    command: Command,
    child: Child,
    admin_socket: PathBuf,
    log: PathBuf,
    /// Keeps the folder for as long as the process could write to it.
    folder: Arc<TempDir>,
}

impl Host {
    /// A client command, such as `status`, aimed at this host.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = wasdra();
        command.args(args).current_dir(self.folder.path());
        command.env("WASDRA_ADMIN_SOCKET", &self.admin_socket);
        command
    }

    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> String {
        succeed(&mut self.command(args))
    }

    #[track_caller]
    pub fn cli_fails(&self, args: &[&str]) -> String {
        fail(&mut self.command(args))
    }

    /// Runs a client command with `-o json`.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&succeed(self.command(args).args(["-o", "json"]))).unwrap()
    }

    pub fn admin_socket(&self) -> &Path {
        &self.admin_socket
    }

    /// All that the host has printed, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || {
            self.log().contains(text)
        });
    }

    /// Waits until `status` answers.
    #[track_caller]
    pub fn wait_serving(&mut self) {
        wait_until("the host to answer `status`", || {
            assert!(self.is_running(), "the host ended before it served");
            UnixStream::connect(&self.admin_socket).is_ok()
                && self.command(&["status"]).output().unwrap().status.success()
        });
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends a signal, unless the process has ended.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    #[track_caller]
    pub fn wait_exit(&mut self) -> ExitStatus {
        wait_for("the host to end", || self.child.try_wait().unwrap())
    }

    /// SIGTERM, and the wait for its end.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_exit()
    }

    /// SIGKILL, and the wait for its end.
    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().unwrap();
    }

    /// Starts the same command again, after SIGTERM if it still runs, and does not wait.
    #[track_caller]
    pub fn respawn(&mut self) {
        self.terminate();
        self.child = self.command.spawn().unwrap();
    }

    /// [`Self::respawn`], and the wait until `status` answers.
    #[track_caller]
    pub fn restart(&mut self) {
        self.respawn();
        self.wait_serving();
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let tail = &log[log.ceil_char_boundary(log.len().saturating_sub(16_000))..];
            eprintln!(
                "--- the log of wasdra {:?}\n{tail}",
                self.command.get_args()
            );
        }
    }
}
