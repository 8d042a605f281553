//! The sandbox in this process, with the `misbehave` guest and a made-up node.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use wasdra::internal::guest::{
    ClaimStore, Compiled, Description, DriverGuest, GuestContext, GuestError, PolicyGuest, Sandbox,
    SandboxOptions, Turn,
};
use wasdra::internal::model::{Api, BoundClaim, DeviceId, Inventory, Limits, Prepared};
use wasdra::internal::source::Module;

use crate::support::host::block_on;

/// The host's own folder in the made-up node.
pub const STATE: &str = "/var/lib/kubelet/plugins";

pub fn module(name: &str) -> Module {
    Module::new(name, fs::read(wasdra_harness::test_guest(name)).unwrap())
}

/// Long enough for any call that ends by itself, however busy the machine is.
pub fn patient() -> Limits {
    Limits {
        call_time: Duration::from_secs(120),
        policy_time: Duration::from_secs(120),
        ..Limits::default()
    }
}

pub struct Cage {
    folder: TempDir,
    pub sandbox: Arc<Sandbox>,
    pub ledger: Arc<Ledger>,
}

impl Cage {
    pub fn new() -> Self {
        Self::with_limits(patient())
    }

    pub fn with_limits(limits: Limits) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("root");
        fs::create_dir_all(root.join(&STATE[1..])).unwrap();
        let stand_ins = json!({
            "/dev/ttyUSB0": {"kind": "char", "major": 188, "minor": 0},
            "/dev/sda": {"kind": "block", "major": 8, "minor": 0},
        });
        fs::write(root.join(".wasdra-devices.json"), stand_ins.to_string()).unwrap();
        let sandbox = Sandbox::new(SandboxOptions {
            protected: vec![root.join(&STATE[1..]), "/var/run/cdi".into()],
            host_root: root,
            cache_dir: Some(Path::new(env!("CARGO_TARGET_TMPDIR")).join("wasdra-cache")),
            compiler: Some(env!("CARGO_BIN_EXE_wasdra").into()),
            limits,
            ..SandboxOptions::default()
        });
        let cage = Self {
            folder,
            sandbox: sandbox.unwrap(),
            ledger: Arc::default(),
        };
        cage.file("/dev/ttyUSB0", "").file("/dev/sda", "");
        cage
    }

    /// A folder beside the host root.
    pub fn outside(&self) -> &Path {
        self.folder.path()
    }

    pub fn real(&self, node_path: &str) -> PathBuf {
        self.folder
            .path()
            .join("root")
            .join(node_path.trim_start_matches('/'))
    }

    pub fn dir(&self, path: &str) -> &Self {
        fs::create_dir_all(self.real(path)).unwrap();
        self
    }

    pub fn file(&self, path: &str, content: &str) -> &Self {
        fs::write(self.with_parent(path), content).unwrap();
        self
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) -> &Self {
        std::os::unix::fs::symlink(target, self.with_parent(path)).unwrap();
        self
    }

    pub fn with_parent(&self, path: &str) -> PathBuf {
        let real = self.real(path);
        fs::create_dir_all(real.parent().unwrap()).unwrap();
        real
    }

    pub fn load(&self, name: &str) -> Compiled {
        // Taking turns, only the first test compiles.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = wasdra::internal::os::lock(&TURN);
        block_on(self.sandbox.load(&module(name))).unwrap()
    }

    /// The guest with these settings, granted what they ask for.
    pub fn guest(&self, settings: Value) -> Arc<DriverGuest> {
        self.guest_for(Api::Dra, settings)
    }

    pub fn guest_for(&self, api: Api, settings: Value) -> Arc<DriverGuest> {
        let grants = serde_json::from_value(settings.get("grants").cloned().unwrap_or(json!({})));
        let context = GuestContext {
            settings: settings.to_string().into(),
            driver_name: "bad.example.com".parse().unwrap(),
            node_name: "node1".parse().unwrap(),
            boot_id: "boot".into(),
            api,
        };
        self.load("misbehave")
            .driver(context, &grants.unwrap())
            .unwrap()
    }

    pub fn turn(&self) -> Turn {
        block_on(self.sandbox.runner("test", *self.sandbox.limits()).turn()).unwrap()
    }

    pub fn policy(&self, name: &str) -> anyhow::Result<Arc<PolicyGuest>> {
        self.load(name).policy(
            self.sandbox
                .serial_runner(name, "policy", *self.sandbox.limits()),
        )
    }

    pub fn describe(&self, compiled: &Compiled, settings: &str) -> Result<Description, GuestError> {
        block_on(compiled.describe(self.turn(), settings))
    }

    pub fn discover(&self, guest: &Arc<DriverGuest>) -> Result<Inventory, GuestError> {
        block_on(guest.discover(self.turn(), self.ledger.clone()))
    }

    pub fn prepare(&self, settings: Value) -> Result<Prepared, GuestError> {
        self.prepare_with(&self.guest(settings))
    }

    pub fn prepare_with(&self, guest: &Arc<DriverGuest>) -> Result<Prepared, GuestError> {
        Ok(block_on(guest.prepare(self.turn(), self.ledger.clone(), Arc::new(claim()), None))?.0)
    }

    /// Runs the steps in `prepare`, and gives what each put out or why it failed.
    pub fn try_steps<const N: usize>(&self, grants: Value, steps: [Value; N]) -> Vec<String> {
        let steps = steps.map(|step| json!({ "try": step })).to_vec();
        let prepared = self
            .prepare(json!({"grants": grants, "prepare": steps}))
            .unwrap();
        let outputs = prepared
            .edits
            .env
            .into_iter()
            .filter(|(name, _)| name.starts_with("OUTPUT_"));
        outputs.map(|(_, text)| text).collect()
    }
}

/// A claim of one device.
pub fn claim() -> BoundClaim {
    let device = DeviceId {
        pool: "node1".into(),
        name: "dev-0".into(),
    };
    BoundClaim {
        claim: wasdra::internal::rehearsal::claim("c", &[device]),
        devices: vec![Arc::default()],
    }
}

#[derive(Default)]
pub struct Ledger {
    pub is_full: AtomicBool,
    pub intents: AtomicUsize,
    pub saved: Mutex<Vec<String>>,
}

impl ClaimStore for Ledger {
    fn before_write(&self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.is_full.load(Ordering::SeqCst), "the disk is full");
        self.intents.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }

    fn save(&self, state: &str) -> anyhow::Result<()> {
        self.saved.lock().unwrap().push(state.into());
        Ok(())
    }

    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        Vec::new()
    }
}

#[track_caller]
pub fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// Asserts that there are `count` outputs, and that each holds `part`.
#[track_caller]
pub fn assert_all_say(outputs: &[String], count: usize, part: &str) {
    assert_eq!(outputs.len(), count, "{outputs:#?}");
    outputs.iter().for_each(|output| assert_says(output, part));
}
