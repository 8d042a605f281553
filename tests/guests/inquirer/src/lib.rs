//! Asks helpers and the cluster whatever its settings say, granted or not.
//!
//! The outcome of each step of `discover` becomes a note and an attribute of `dev-0`, and that of
//! each step of `prepare` a variable.

use std::time::Duration;

use wasdra_sdk::helper::Helper;
use wasdra_sdk::{Config, cluster, prelude::*};

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Inquirer {
    socket: String,
    reads: Vec<String>,
    changes: Vec<String>,
    node_labels: Vec<String>,
    writable_mounts: Vec<String>,
    /// Whether a step that fails also fails the call.
    strict: bool,
    setup: Vec<Step>,
    discover: Vec<Step>,
    prepare: Vec<Step>,
    unprepare: Vec<Step>,
    /// Each must fail, or the parameters are rejected.
    validate: Vec<Step>,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
enum Step {
    Call(String),
    #[serde(rename_all = "camelCase")]
    CallWith {
        method: String,
        socket: Option<String>,
        timeout_ms: Option<u64>,
        #[serde(default)]
        padding: usize,
    },
    Read(String),
    Labels,
    Version,
    Keeps(String),
    /// Gives the device a taint unless the API server is known to drop it. Only in `discover`.
    TaintIfKept,
    Panic,
}

impl Inquirer {
    fn run(&self, steps: &[Step]) -> Result<Vec<String>> {
        let outcome = |step| match self.take(step) {
            Err(error) if !self.strict => Ok(format!("failed: {error}")),
            outcome => outcome,
        };
        steps.iter().map(outcome).collect()
    }

    fn take(&self, step: &Step) -> Result<String> {
        let call = |helper: Helper, method: &str, request: Value| match helper
            .call::<Value>(method, &request)
        {
            Ok(answer) => Ok(answer.to_string()),
            Err(error) => bail!("{:?}: {error}", error.kind),
        };
        match step {
            Step::Call(method) => call(Helper::at(&self.socket), method, json!({"from": "guest"})),
            Step::CallWith {
                method,
                socket,
                timeout_ms,
                padding,
            } => {
                let helper = Helper::at(socket.as_ref().unwrap_or(&self.socket));
                let helper =
                    timeout_ms.map_or(helper, |ms| helper.timeout(Duration::from_millis(ms)));
                call(helper, method, "x".repeat(*padding).into())
            }
            Step::Read(path) => Ok(format!("{} bytes", node::read(path)?.len())),
            Step::Labels => Ok(json!(cluster::node_labels()?).to_string()),
            Step::Version => {
                cluster::api_support().map(|api| format!("{}.{}", api.major, api.minor))
            }
            Step::Keeps(gate) => Ok(format!("{:?}", cluster::api_support()?.keeps(gate))),
            Step::TaintIfKept => Ok(match cluster::api_support()?.keeps("DRADeviceTaints") {
                Some(false) => "plain".into(),
                _ => "tainted".into(),
            }),
            Step::Panic => panic!("on purpose"),
        }
    }
}

impl Driver for Inquirer {
    fn describe(&self) -> Result<Description> {
        let mut grants = self
            .node_labels
            .iter()
            .fold(Grants::new(), Grants::node_labels);
        grants = self
            .writable_mounts
            .iter()
            .fold(grants, Grants::writable_mount);
        if !self.socket.is_empty() {
            let [reads, changes] = [&self.reads, &self.changes]
                .map(|methods| methods.iter().map(String::as_str).collect::<Vec<_>>());
            grants = grants.helper(&self.socket, &reads, &changes);
        }
        Ok(Description::new().grants(grants))
    }

    fn discover(&self, _: &Context) -> Result<Inventory> {
        let outcomes = self.run(&self.discover)?;
        log::info(format!("discovered {}", outcomes.join(" ")));
        let mut device = Device::new("dev-0");
        for (index, outcome) in outcomes.iter().enumerate() {
            let start: String = outcome.chars().take(64).collect();
            device = device.attribute(&format!("step{index}"), start);
            if outcome == "tainted" {
                device = device.taint("example.com/taint", "", TaintEffect::NoSchedule);
            }
        }
        Ok(outcomes
            .into_iter()
            .fold(Inventory::of([device]), Inventory::note))
    }

    fn prepare(&self, _: &Context, _: &Claim) -> Result<Prepared> {
        let outcomes = self.run(&self.prepare)?.into_iter().enumerate();
        let set = |edits: Edits, (index, outcome)| edits.env(format!("STEP_{index:02}"), outcome);
        Ok(Prepared::new().edits(outcomes.fold(Edits::new(), set)))
    }

    fn unprepare(&self, _: &Context, _: &Claim) -> Result<()> {
        self.run(&self.unprepare).map(drop)
    }
}

impl Setup for Inquirer {
    fn setup(&self, _: &Context, _: &[Claim]) -> Result<()> {
        log::info(format!("set up {}", self.run(&self.setup)?.join(" ")));
        Ok(())
    }
}

impl Validate for Inquirer {
    fn validate(&self, _: &Config) -> Result<()> {
        match self.validate.iter().find_map(|step| self.take(step).ok()) {
            Some(outcome) => bail!("validate learnt {outcome}"),
            None => Ok(()),
        }
    }
}

export!(Inquirer as Driver);
export_setup!(Inquirer);
export_validate!(Inquirer);
