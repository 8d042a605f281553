//! A Prometheus on loopback that scrapes one host.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Command};

use serde_json::{Value, json};
use tempfile::TempDir;
use wasdra_harness::packages::{conda, on_path};

use crate::support::host::{NODE_NAME, PATIENCE, wait_until};
use crate::support::port::Port;

/// It is killed when dropped.
pub struct Prometheus {
    child: Child,
    address: String,
    folder: TempDir,
}

impl Prometheus {
    /// The target gets the labels that a cluster's Prometheus gives a pod of the release.
    pub fn start(target: &Port, rule_file: &Value) -> Self {
        let install = || conda("prometheus", &["prometheus"]).unwrap();
        let program = on_path("prometheus").unwrap_or_else(|| install().join("bin/prometheus"));
        let folder = TempDir::new().unwrap();
        let labels = json!({"namespace": "devices", "pod": "wasdra-x7k2p", "node": NODE_NAME});
        let config = json!({
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": ["rules.json"],
            "scrape_configs": [{
                "job_name": "kubernetes-pods",
                "static_configs": [{"targets": [target.0], "labels": labels}],
            }],
        });
        for (name, content) in [("config.json", &config), ("rules.json", rule_file)] {
            fs::write(folder.path().join(name), content.to_string()).unwrap();
        }
        let free_port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = free_port.local_addr().unwrap().to_string();
        drop(free_port);
        let mut command = Command::new(program);
        command.current_dir(folder.path());
        command.args(["--config.file=config.json", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={address}"));
        command.stderr(File::create(folder.path().join("log")).unwrap());
        let mut prometheus = Self {
            child: command.spawn().unwrap(),
            address,
            folder,
        };
        wait_until("Prometheus to scrape the host", || {
            assert!(prometheus.child.try_wait().unwrap().is_none(), "it ended");
            let answer = prometheus.ask("/api/v1/query?query=wasdra_build_info");
            answer.is_some_and(|answer| answer["data"]["result"][0].is_object())
        });
        prometheus
    }

    /// The series that a query gives now.
    #[track_caller]
    pub fn query(&self, query: &str) -> Vec<Value> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let answer = self.ask(&format!("/api/v1/query?query={escaped}")).unwrap();
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        answer["data"]["result"].as_array().unwrap().clone()
    }

    /// The alerts that fire, each as its name and its description.
    pub fn firing(&self) -> Vec<(String, String)> {
        let answer = self.ask("/api/v1/alerts").unwrap();
        let alerts = answer["data"]["alerts"].as_array().unwrap().iter();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        (alerts.filter(|alert| alert["state"] == "firing"))
            .map(|it| {
                (
                    text(&it["labels"]["alertname"]),
                    text(&it["annotations"]["description"]),
                )
            })
            .collect()
    }

    /// HTTP/1.0 keeps the answer from coming in chunks.
    fn ask(&self, path: &str) -> Option<Value> {
        let mut stream = TcpStream::connect(&self.address).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = format!("GET {path} HTTP/1.0\r\n\r\n");
        stream.write_all(request.as_bytes()).ok()?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).ok()?;
        serde_json::from_str(answer.split_once("\r\n\r\n")?.1).ok()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("log"));
            eprintln!("--- the log of Prometheus\n{}", log.unwrap_or_default());
        }
    }
}
