//! Tells the operator how publishing goes: in `status`, as problems and in metrics.

use tokio::sync::watch;

use super::PublishStatus;
use crate::cluster::slices::{FieldSupport, PER_DEVICE_NODES, Scope, TAINTS};
use crate::model::text::clipped;
use crate::model::{DriverName, Inventory};
use crate::observe::metrics;
use crate::observe::problems::Problems;

const FAILED: &str = "PublishFailed";
const DROPPED: &str = "FieldsDropped";

pub struct StatusReporter {
    driver: DriverName,
    problems: Problems,
    status: watch::Sender<PublishStatus>,
    /// The subjects of the open problems about dropped fields.
    gates: Vec<&'static str>,
    /// What was last logged, so that it is logged again only if it changes.
    warnings: Vec<String>,
    out_of_scope: Option<String>,
}

impl StatusReporter {
    pub fn new(driver: DriverName, problems: Problems) -> (Self, watch::Receiver<PublishStatus>) {
        let (status, receiver) = watch::channel(PublishStatus::default());
        let reporter = Self {
            problems: problems.of(&driver),
            driver,
            status,
            gates: Vec::new(),
            warnings: Vec::new(),
            out_of_scope: None,
        };
        (reporter, receiver)
    }

    pub fn progress(&self, published: bool, slices: usize) {
        self.status
            .send_modify(|status| (status.published, status.slices) = (published, slices));
    }

    pub fn succeeded(&self) {
        self.status.send_modify(|status| status.last_error = None);
        self.problems.clear(FAILED, "");
    }

    /// A failure becomes a problem only if it is `lasting`: a brief one needs no operator.
    pub fn failed(&self, message: String, lasting: bool) {
        metrics::publish_error(self.driver.as_str());
        if lasting {
            self.problems
                .report(FAILED, "", format!("cannot publish slices: {message}"));
        } else {
            tracing::info!(driver = %self.driver, "publishing will be tried again: {message}");
        }
        self.status
            .send_modify(|status| status.last_error = Some(message));
    }

    pub fn warn_once(&mut self, warnings: Vec<String>) {
        for warning in warnings.iter().filter(|new| !self.warnings.contains(new)) {
            tracing::warn!(driver = %self.driver, "{warning}");
        }
        self.warnings = warnings;
    }

    /// Says what of the inventory is another command's to publish.
    pub fn out_of_scope(&mut self, scope: &Scope, inventory: &Inventory) {
        let message = out_of_scope(scope, inventory);
        match &message {
            _ if message == self.out_of_scope => {}
            Some(message) if *scope == Scope::Shared => {
                tracing::warn!(driver = %self.driver, "{message}");
            }
            Some(message) => tracing::info!(driver = %self.driver, "{message}"),
            None => {}
        }
        self.out_of_scope = message;
    }

    pub fn dropped_fields(&mut self, support: &FieldSupport, minor: u32) {
        let earlier = std::mem::take(&mut self.gates);
        for (gate, fields) in support.dropped_by_gate() {
            let mend = match gate {
                Some(gate) => gate.mend(minor),
                None => "check the spelling, and whether this Kubernetes has such a field".into(),
            };
            let meanwhile = if fields.contains(&TAINTS) {
                ". Until then, unhealthy devices are withdrawn instead of tainted"
            } else if fields.contains(&PER_DEVICE_NODES) {
                ". Until then, slices select the nodes of their devices, and a device may be left out"
            } else {
                ""
            };
            let fields = fields.join(", ");
            let message = format!("the API server drops {fields} from slices: {mend}{meanwhile}");
            let subject = gate.map_or("", |gate| gate.name);
            self.problems.report(DROPPED, subject, message);
            self.gates.push(subject);
        }
        for gate in earlier
            .into_iter()
            .filter(|gate| !self.gates.contains(gate))
        {
            self.problems.clear(DROPPED, gate);
        }
    }
}

impl Drop for StatusReporter {
    fn drop(&mut self) {
        self.problems.clear(FAILED, "");
        for gate in &self.gates {
            self.problems.clear(DROPPED, gate);
        }
    }
}

fn out_of_scope(scope: &Scope, inventory: &Inventory) -> Option<String> {
    let pools = inventory.pools.iter();
    let others: Vec<_> = pools
        .filter(|pool| !scope.covers(pool) && !pool.devices.is_empty())
        .collect();
    if let Scope::Node(_) = scope {
        let names: Vec<_> = others.iter().map(|pool| pool.name.as_str()).collect();
        let names = clipped(&names.join(", "), 300);
        return (!others.is_empty())
            .then(|| format!("the shared pools are left to `wasdra publish`: {names}"));
    }
    let devices: usize = others.iter().map(|pool| pool.devices.len()).sum();
    let mut parts = Vec::new();
    if !inventory.pools.iter().any(|pool| pool.is_shared()) {
        parts.push(format!(
            "nothing is published, since no pool has nodeSelector, allNodes or {PER_DEVICE_NODES}"
        ));
    }
    for (what, count) in [("devices", devices), ("labels", inventory.labels.len())] {
        if count > 0 {
            parts.push(format!(
                "a node's own {what} ({count}) are left to `wasdra run` on that node"
            ));
        }
    }
    (!parts.is_empty()).then(|| parts.join("; "))
}
