//! A simulated driver on a node, and a pod that uses it.

use std::time::Duration;

use serde_json::Value;
use wasdra_harness::{Claim, Host, Node, PATIENCE, Pod, node::HostBuilder};

/// The name of each test's pod, and of its claim.
pub const POD: &str = "user";

/// Several of the kubelet's sync periods: time enough for it to do what it should not.
pub const A_WHILE: Duration = Duration::from_secs(5);

/// `builtin:sim` with two devices, under the name `driver`.
pub fn sim_host(node: &Node, driver: &str) -> HostBuilder {
    let settings = ["--settings-json", r#"{"count": 2}"#];
    node.host([
        "--module",
        "builtin:sim",
        "--driver-name",
        driver,
        "--allow-faults",
    ])
    .args(settings)
}

/// A host of its own that runs one driver, with a DeviceClass of the same name.
pub struct Sim {
    pub name: String,
    pub host: Host,
    node: Node,
}

impl Sim {
    pub fn start(node: &Node, name: &str) -> Sim {
        Sim::start_with(node, name, &[])
    }

    pub fn start_with(node: &Node, name: &str, arguments: &[&str]) -> Sim {
        let name = node.unique(name);
        let host = sim_host(node, &name).args(arguments).start();
        node.create_device_class(&name);
        node.wait_devices(&name, 2);
        Sim {
            name,
            host,
            node: node.clone(),
        }
    }

    /// Adds a rule and gives its ID.
    #[track_caller]
    pub fn fault(&self, point: &str, effect: &[&str]) -> String {
        self.host
            .cli(["fault", "add", point].iter().chain(effect))
            .trim()
            .to_owned()
    }

    #[track_caller]
    pub fn mend(&self, rule: &str) {
        self.host.cli(["fault", "remove", rule]);
    }

    /// The ID of the latest call.
    #[track_caller]
    pub fn mark(&self) -> u64 {
        self.host.json(["calls"])["lastId"]
            .as_u64()
            .expect("lastId is a number")
    }

    /// Waits for a call, which may have come already, and gives it.
    #[track_caller]
    pub fn wait_call(&self, point: &str, outcome: &str) -> Value {
        self.wait_call_since(0, point, outcome)
    }

    #[track_caller]
    pub fn wait_call_since(&self, mark: u64, point: &str, outcome: &str) -> Value {
        let (since, limit) = (mark.to_string(), format!("{}s", PATIENCE.as_secs()));
        let filters = ["--point", point, "--outcome", outcome, "--since", &since];
        self.host.json(
            ["calls", "--wait", "--timeout", &limit]
                .iter()
                .chain(&filters),
        )["calls"][0]
            .take()
    }

    /// The outcome of each call so far at a point.
    #[track_caller]
    pub fn outcomes(&self, point: &str) -> Vec<String> {
        let calls = self.host.json(["calls", "--point", point]);
        let calls = calls["calls"].as_array().expect("calls is a list");
        calls
            .iter()
            .map(|call| call["outcome"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Whether the driver has a claim prepared. Its CDI file and its ledger must agree.
    #[track_caller]
    pub fn holds_a_claim(&self) -> bool {
        let in_ledger = self.host.json(["status"])["drivers"][0]["claims"]
            .as_array()
            .unwrap()
            .len();
        let prefix = format!("wasdra.{}-claim_", self.name);
        let in_cdi = self
            .node
            .cdi_files()
            .iter()
            .filter(|file| file.starts_with(&prefix))
            .count();
        assert_eq!(in_cdi, in_ledger, "CDI files and ledger entries");
        in_ledger > 0
    }

    /// Waits for a successful unprepare, and checks that it left nothing.
    #[track_caller]
    pub fn wait_unprepared(&self) {
        self.wait_call("unprepare", "ok");
        assert!(!self.holds_a_claim());
    }
}

/// Creates a claim for one device of each driver, and gives a pod that uses it.
pub fn pod_using(node: &Node, name: &str, drivers: &[&str]) -> Pod {
    let mut claim = Claim::new(name);
    for (index, driver) in drivers.iter().enumerate() {
        // The parameter shows in the container whether this driver's edits reached it.
        let parameters = serde_json::json!({format!("driver{index}"): driver});
        claim = claim
            .request(&format!("device{index}"), driver)
            .config(driver, parameters);
    }
    node.create_claim(claim);
    Pod::new(name).claim(name)
}

/// Creates [`POD`], with a device of each driver.
pub fn create_pod(node: &Node, drivers: &[&Sim]) {
    node.create(pod_using(node, POD, &names(drivers)));
}

/// Waits until [`POD`] runs, and checks that each driver's edits reached it.
#[track_caller]
pub fn wait_served(node: &Node, drivers: &[&Sim]) {
    wait_pod_served(node, POD, &names(drivers));
}

#[track_caller]
pub fn wait_pod_served(node: &Node, pod: &str, drivers: &[&str]) {
    node.wait_running(pod);
    let environment = node.env(pod);
    for (index, driver) in drivers.iter().enumerate() {
        let found = environment.get(&format!("user_driver{index}"));
        assert_eq!(found.map(String::as_str), Some(*driver), "{environment:?}");
    }
}

/// Creates [`POD`] and waits until it is served.
#[track_caller]
pub fn run_pod(node: &Node, drivers: &[&Sim]) {
    create_pod(node, drivers);
    wait_served(node, drivers);
}

fn names<'a>(drivers: &[&'a Sim]) -> Vec<&'a str> {
    drivers.iter().map(|driver| driver.name.as_str()).collect()
}
