//! A driver's process, and what it costs.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use wasdra::internal::rehearsal::DraClient;

/// Holds the path of the binary under test.
pub const BINARY_VARIABLE: &str = "BENCH_BINARY";
pub const KUBELET: &str = "/var/lib/kubelet";

/// A DRA driver, and the shell command that starts it.
pub struct Subject {
    pub driver: String,
    pub command: String,
}

pub struct Running {
    child: Child,
    /// From the start of the process until its registration socket took a connection.
    pub start_time: Duration,
}

pub fn admin_socket(driver: &str) -> PathBuf {
    format!("/run/wasdra/{driver}.sock").into()
}

impl Subject {
    pub fn wasdra(driver: &str, devices: usize, flags: &str) -> Self {
        let guest = format!(
            "--module builtin:sim --driver-name {driver} --settings-json '{{\"count\": {devices}}}'"
        );
        Self::wasdra_with(driver, &format!("{guest} {flags}"))
    }

    pub fn wasdra_with(driver: &str, flags: &str) -> Self {
        let socket = admin_socket(driver);
        Self {
            driver: driver.into(),
            command: format!(
                r#""${BINARY_VARIABLE}" run --admin-socket {} {flags}"#,
                socket.display()
            ),
        }
    }

    pub fn spawn(&self) -> Result<Running> {
        let log = File::create(format!("{}.log", self.driver))?;
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("exec {}", self.command)])
            .stdout(log.try_clone()?)
            .stderr(log);
        Ok(Running {
            child: shell.spawn()?,
            start_time: Duration::ZERO,
        })
    }

    pub fn start(&self) -> Result<Running> {
        let begun = Instant::now();
        let mut running = self.spawn()?;
        while !self.takes_registrations() {
            let is_hopeful = running.child.try_wait()?.is_none() && begun.elapsed().as_secs() < 120;
            ensure!(
                is_hopeful,
                "{} did not start: {}",
                self.driver,
                fs::read_to_string(format!("{}.log", self.driver))?
            );
            std::thread::sleep(Duration::from_micros(250));
        }
        running.start_time = begun.elapsed();
        Ok(running)
    }

    pub async fn client(&self) -> Result<DraClient> {
        let socket = Path::new(KUBELET)
            .join("plugins")
            .join(&self.driver)
            .join("dra.sock");
        let client = DraClient::connect(&socket, &["v1.DRAPlugin"]).await?;
        match client.prepare(&[]).await {
            Ok(_) => Ok(client),
            Err(_) => Ok(client.with_version("v1beta1.DRAPlugin")),
        }
    }

    fn takes_registrations(&self) -> bool {
        let sockets = fs::read_dir(Path::new(KUBELET).join("plugins_registry"))
            .into_iter()
            .flatten()
            .flatten();
        let mut own = sockets.filter(|socket| {
            socket
                .file_name()
                .to_string_lossy()
                .starts_with(&self.driver)
        });
        own.any(|socket| UnixStream::connect(socket.path()).is_ok())
    }
}

/// A process's user and system time, to the kernel's tick.
pub fn cpu_of(pid: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat
        .rsplit(')')
        .next()
        .unwrap_or_default()
        .split_whitespace();
    let ticks = fields
        .skip(11)
        .take(2)
        .map(str::parse::<u32>)
        .sum::<Result<u32, _>>()?;
    Ok(Duration::from_secs(ticks.into()) / rustix::param::clock_ticks_per_second().try_into()?)
}

impl Running {
    pub fn cpu(&self) -> Result<Duration> {
        cpu_of(self.child.id())
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// The entries of a folder in `/proc/PID`, such as `fd`.
    pub fn count(&self, folder: &str) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/{folder}", self.child.id()))?.count())
    }

    /// A line of `/proc/PID/status`, such as `VmRSS`.
    pub fn megabytes(&self, name: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status
            .lines()
            .find(|line| line.starts_with(name))
            .context("no such figure")?;
        Ok(line
            .split_whitespace()
            .nth(1)
            .unwrap_or_default()
            .parse::<f64>()?
            * 1024.0
            / 1e6)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.is_alive() {
            kill_process(Pid::from_child(&self.child), Signal::TERM).ok();
            self.child.wait().ok();
        }
    }
}
