//! The reference OCI registry, on a loopback port of its own.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use anyhow::{Result, bail};
use serde_json::json;
use tempfile::TempDir;

use crate::packages::{debian, on_path};
use crate::wait::{PATIENCE, poll};

/// A running registry. Dropping it ends the process and deletes all that it stored.
pub struct Registry {
    /// `127.0.0.1:PORT`.
    pub host: String,
    folder: TempDir,
    process: Child,
}

impl Registry {
    /// Starts one without TLS or logins.
    pub fn start() -> Result<Self> {
        Self::start_in(tempfile::tempdir()?, &[])
    }

    /// Starts one in `folder`. `settings` are its `REGISTRY_*` variables.
    pub fn start_in(folder: TempDir, settings: &[(&str, &str)]) -> Result<Self> {
        let program = match on_path("docker-registry") {
            Some(program) => program,
            None => debian("registry", &["docker-registry"])?.join("usr/bin/docker-registry"),
        };
        let config = json!({
            "version": "0.1",
            "http": {"addr": "127.0.0.1:0"},
            "storage": {
                "filesystem": {"rootdirectory": folder.path().join("storage")},
                "delete": {"enabled": true},
            },
        });
        fs::write(folder.path().join("config.yml"), config.to_string())?;
        let log = folder.path().join("log");
        let process = Command::new(program)
            .current_dir(&folder)
            .args(["serve", "config.yml"])
            .envs(settings.iter().copied())
            // Otherwise it sends traces to a collector's usual port.
            .env("OTEL_TRACES_EXPORTER", "none")
            .stdout(File::create(folder.path().join("requests"))?)
            .stderr(File::create(&log)?)
            .spawn()?;
        let mut registry = Self {
            host: String::new(),
            folder,
            process,
        };
        registry.host = poll(PATIENCE, "the registry's port", || {
            let log = fs::read_to_string(&log)?;
            if registry.process.try_wait()?.is_some() {
                bail!("the registry ended:\n{log}");
            }
            let rest = log.split_once("listening on ").map(|(_, rest)| rest);
            let address = rest.and_then(|rest| rest.split_once(['"', ',']));
            Ok(address.map(|(address, _)| address.to_owned()))
        })?;
        Ok(registry)
    }

    /// `HOST/name`.
    pub fn reference(&self, name: &str) -> String {
        format!("{}/{name}", self.host)
    }

    /// A path in the registry's folder, which is also a place for the caller's files.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn stop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.stop();
    }
}
