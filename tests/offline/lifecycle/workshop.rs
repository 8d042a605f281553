//! A node whose driver has real side effects, which files in `/control` steer.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use wasdra::internal::model::{AnsweredDevice, ClaimRef};
use wasdra::internal::rehearsal::DraClient;
use wasdra_harness::test_guest;

use crate::support::host::{Host, Node, block_on, wait_for, wait_until};

pub const DRIVER: &str = "work.example.com";

pub struct Workshop {
    pub node: Node,
    pub module: String,
}

/// Prepare fills the folder `/data/<uid>.<tag>`, which only the same tag's unprepare removes.
/// Each run of prepare puts a new random number into the CDI file.
pub fn settings(tag: &str) -> Value {
    let folder = format!("/data/{{uid}}.{tag}");
    let on = |switch: &str, steps: Value| json!({"when": [{"exists": format!("/control/{switch}")}, steps]});
    json!({
        "grants": {"read": ["/control"], "write": ["/data"]},
        "needsUnprepare": true,
        "devices": ["dev-0", "dev-1", "dev-2"],
        "edits": {"env": {"RUN": "{random}", "EARLIER": "{state}"}},
        "prepare": [
            {"makeDir": folder},
            {"save": "saved-by-{uid}"},
            {"waitWhile": "/control/pause-{device}"},
            on("fail", json!([{"fail": "told to fail"}])),
            on("busy", json!([{"write": ["/data/was-busy", ""]}, {"failForNow": "busy"}])),
            {"write": [format!("{folder}/done"), "{boot}"]},
        ],
        "unprepare": [
            on("stuck", json!([{"fail": "told to stick"}])),
            {"remove": format!("{folder}/done")},
            on("halfway", json!([{"sleepMs": 60_000}])),
            {"remove": folder},
        ],
    })
}

/// [`settings`] with a moment's sleep in place of the pause, so that a kill can fall inside a prepare.
pub fn brisk_settings(tag: &str) -> Value {
    let mut settings = settings(tag);
    settings["prepare"][2] = json!({"sleepMs": 1});
    settings
}

impl Workshop {
    pub fn new() -> Self {
        Self::with(&settings("a"))
    }

    pub fn with(settings: &Value) -> Self {
        let node = Node::start();
        for folder in ["data", "control"] {
            fs::create_dir(node.host_root().join(folder)).unwrap();
        }
        node.write("settings.json", settings.to_string());
        node.write("grants.json", settings["grants"].to_string());
        Self {
            node,
            module: test_guest("misbehave").display().to_string(),
        }
    }

    pub fn args<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        let files = ["--settings", "settings.json", "--grants", "grants.json"];
        [
            &[
                "--module",
                &self.module,
                "--driver-name",
                DRIVER,
                "--max-call-time",
                "90s",
            ],
            &files[..],
            more,
        ]
        .concat()
    }

    pub fn run(&self, more: &[&str]) -> Host {
        self.node.run(&self.args(more))
    }

    pub fn claim(&self, name: &str, device: &str) -> ClaimRef {
        self.node.claim(name, DRIVER, &[device])
    }

    pub fn prepared(&self, name: &str, device: &str) -> ClaimRef {
        let claim = self.claim(name, device);
        self.prepare(&claim).unwrap();
        claim
    }

    pub fn prepare(&self, claim: &ClaimRef) -> Result<Vec<AnsweredDevice>> {
        block_on(self.client().prepare_one(claim))
    }

    pub fn unprepare(&self, claim: &ClaimRef) -> Result<()> {
        block_on(self.client().unprepare_one(claim))
    }

    #[track_caller]
    pub fn refusal(&self, claim: &ClaimRef) -> String {
        format!("{:#}", self.prepare(claim).unwrap_err())
    }

    /// A new connection, so that it is never one to a host that has since been killed.
    pub fn client(&self) -> DraClient {
        let socket = self.state("dra.sock");
        wait_for("the service socket", || {
            block_on(DraClient::connect(&socket, &["v1.DRAPlugin"])).ok()
        })
    }

    pub fn switch(&self, name: &str, on: bool) {
        let path = self.node.host_root().join("control").join(name);
        if on {
            fs::write(path, "")
        } else {
            fs::remove_file(path)
        }
        .unwrap();
    }

    pub fn state(&self, name: &str) -> PathBuf {
        self.node
            .kubelet_dir()
            .join("plugins")
            .join(DRIVER)
            .join(name)
    }

    pub fn record(&self, claim: &ClaimRef) -> PathBuf {
        self.state(&format!("claims/{}.json", claim.uid))
    }

    pub fn cdi_path(&self, claim: &ClaimRef) -> PathBuf {
        self.node
            .cdi_dir()
            .join(format!("wasdra.{DRIVER}-claim_{}.json", claim.uid))
    }

    pub fn cdi(&self, claim: &ClaimRef) -> Option<String> {
        fs::read_to_string(self.cdi_path(claim)).ok()
    }

    /// The claim's folders, whichever tag made them.
    pub fn folders(&self, claim: &ClaimRef) -> Vec<PathBuf> {
        let all = fs::read_dir(self.node.host_root().join("data"))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        all.filter(|path| {
            path.file_stem()
                .is_some_and(|stem| stem == claim.uid.as_str())
        })
        .collect()
    }

    #[track_caller]
    pub fn wait_begun(&self, claim: &ClaimRef) {
        wait_until("the guest to begin", || !self.folders(claim).is_empty());
    }

    #[track_caller]
    pub fn assert_whole(&self, claim: &ClaimRef) {
        let folders = self.folders(claim);
        assert!(
            folders.len() == 1 && folders[0].join("done").exists(),
            "{claim} has {folders:?}"
        );
        assert!(
            self.record(claim).exists() && self.cdi(claim).is_some(),
            "{claim} lacks its record or CDI file"
        );
    }

    #[track_caller]
    pub fn assert_no_trace(&self, claim: &ClaimRef) {
        assert_eq!(self.folders(claim), Vec::<PathBuf>::new());
        assert!(
            !self.record(claim).exists() && self.cdi(claim).is_none(),
            "{claim} left its record or CDI file"
        );
    }
}
