//! Hosts that run several drivers from a config, and test guests that stop on cue.

use std::fs;
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use serde_json::{Value, json};
use wasdra::internal::model::ClaimRef;
use wasdra_harness::folders::entries;
use wasdra_harness::test_guest;

use super::host::{Host, Node, block_on, wait_for, wait_until};
use super::port::Port;

/// The driver that behaves, and that no other may disturb.
pub const BYSTANDER: &str = "bystander.example.com";
/// The driver that a test puts under strain.
pub const SUBJECT: &str = "subject.example.com";
/// Lets a guest wait for as long as a test needs.
pub const LONG_CALLS: &[&str] = &["--max-call-time", "5m"];

/// A config entry for `misbehave` with the devices `dev-0` and so on, unless `settings` name others.
/// It may read `/control` and write `/data`, or else gets the grants that `settings` ask for.
pub fn misbehaving(name: &str, devices: usize, settings: Value) -> Value {
    let mut all = json!({
        "grants": {"read": ["/control"], "write": ["/data"]},
        "devices": (0..devices).map(|n| format!("dev-{n}")).collect::<Value>(),
    });
    for (key, value) in settings.as_object().unwrap() {
        all[key] = value.clone();
    }
    json!({"module": test_guest("misbehave"), "name": name, "grants": all["grants"], "settings": all})
}

pub fn bystander(devices: usize) -> Value {
    misbehaving(BYSTANDER, devices, json!({"grants": {}}))
}

/// The guest's step that lasts from [`Node::hold`] to [`Node::let_go`].
pub fn held() -> Value {
    json!({"waitWhile": "/control/hold"})
}

/// The guest's step that makes a folder for its claim, which [`Node::data`] lists.
pub fn make_folder() -> Value {
    json!({"makeDir": "/data/{uid}"})
}

impl Node {
    pub fn configure(&self, drivers: &[Value]) {
        for folder in ["control", "data"] {
            fs::create_dir_all(self.host_root().join(folder)).unwrap();
        }
        self.write("config.json", json!({"drivers": drivers}).to_string());
    }

    /// Starts a host on the config of [`Self::configure`], with its probes, and does not wait.
    pub fn spawn_configured(&self, flags: &[&str]) -> Host {
        self.spawn(
            &[
                &["--config", "config.json", "--listen", "127.0.0.1:0"],
                flags,
            ]
            .concat(),
        )
    }

    /// Starts a host, and waits until the kubelet has each of the drivers.
    #[track_caller]
    pub fn run_drivers(&self, drivers: &[Value], flags: &[&str]) -> Host {
        self.configure(drivers);
        let mut host = self.spawn_configured(flags);
        host.wait_serving();
        for driver in drivers {
            self.wait_registered(driver["name"].as_str().unwrap());
        }
        host
    }

    pub fn hold(&self) {
        self.write("root/control/hold", "");
    }

    pub fn let_go(&self) {
        fs::remove_file(self.path("root/control/hold")).unwrap();
    }

    /// The names of what guests have made in `/data`.
    pub fn data(&self) -> Vec<String> {
        let paths = entries(&self.path("root/data")).unwrap();
        let names = paths.iter().filter_map(|path| path.file_name()?.to_str());
        names.map(str::to_owned).collect()
    }

    /// The folder of a driver's ledger.
    pub fn ledger(&self, driver: &str) -> PathBuf {
        self.kubelet_dir().join("plugins").join(driver)
    }

    /// A new claim for each of the driver's first devices.
    pub fn claims(&self, driver: &str, count: usize) -> Vec<ClaimRef> {
        let claim = |n| self.claim(&format!("c{n}.{driver}"), driver, &[&format!("dev-{n}")]);
        (0..count).map(claim).collect()
    }

    /// Sends all the prepares at once, five claims to a call, and does not wait.
    pub fn begin_prepares(&self, driver: &str, claims: &[ClaimRef]) -> Prepares {
        // The deadline is the test's and not the kubelet's, since the machine may be busy.
        let client = self.dra(driver).with_timeout(Duration::from_secs(300));
        let claims = claims.to_vec();
        Prepares(std::thread::spawn(move || {
            let mut errors = Vec::new();
            for answers in block_on(join_all(claims.chunks(5).map(|call| client.prepare(call)))) {
                errors.extend(answers?.into_values().filter_map(Result::err));
            }
            Ok(errors)
        }))
    }

    #[track_caller]
    pub fn wait_devices(&self, driver: &str, count: usize) {
        wait_until(&format!("{count} devices of {driver}"), || {
            self.api.device_names(driver).len() == count
        });
    }

    /// Checks that [`bystander`] still prepares, publishes and follows the config, and that the
    /// host still answers. `others` are the rest of the config, which stays as it is.
    #[track_caller]
    pub fn assert_bystander_is_served(&self, host: &Host, others: &[Value]) {
        let claim = self.claim("bystander", BYSTANDER, &["dev-0"]);
        self.prepare(BYSTANDER, &claim).unwrap();
        self.unprepare(BYSTANDER, &claim).unwrap();

        let devices = wait_for("the bystander's slices", || {
            Some(self.api.device_names(BYSTANDER).len()).filter(|count| *count > 0)
        });
        self.api.wipe_slices();
        self.wait_devices(BYSTANDER, devices);
        self.configure(&[others, &[bystander(devices + 1)]].concat());
        self.wait_devices(BYSTANDER, devices + 1);

        let port = Port::of(host);
        assert_eq!(port.ask("GET", "/healthz").0, 200);
        assert_eq!(port.ask("GET", "/metrics").0, 200);
        assert!(host.cli(&["status"]).contains(BYSTANDER));
    }
}

/// Prepares that are under way. They give the error of each claim that fails.
pub struct Prepares(JoinHandle<Result<Vec<String>>>);

impl Prepares {
    pub fn are_answered(&self) -> bool {
        self.0.is_finished()
    }

    pub fn errors(self) -> Vec<String> {
        self.0.join().unwrap().unwrap()
    }

    #[track_caller]
    pub fn assert_all_succeed(self) {
        let errors = self.errors();
        assert!(
            errors.is_empty(),
            "{} failed, such as: {}",
            errors.len(),
            errors[0]
        );
    }
}
