//! Tells the operator how publishing goes: in `status`, as problems and in metrics.

use tokio::sync::watch;

use super::PublishStatus;
use crate::cluster::slices::{FieldSupport, TAINTS};
use crate::model::DriverName;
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
}

impl StatusReporter {
    pub fn new(driver: DriverName, problems: Problems) -> (Self, watch::Receiver<PublishStatus>) {
        let (status, receiver) = watch::channel(PublishStatus::default());
        let reporter = Self {
            problems: problems.of(&driver),
            driver,
            status,
            gates: Vec::new(),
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

    pub fn dropped_fields(&mut self, support: &FieldSupport) {
        let earlier = std::mem::take(&mut self.gates);
        for (gate, fields) in support.dropped_by_gate() {
            let mend = match gate {
                Some(gate) => format!("turn on the feature gate {gate}"),
                None => "check the spelling, and whether this Kubernetes has such a field".into(),
            };
            let meanwhile = match fields.contains(&TAINTS) {
                true => ". Until then, unhealthy devices are withdrawn instead of tainted",
                false => "",
            };
            let fields = fields.join(", ");
            let message = format!("the API server drops {fields} from slices: {mend}{meanwhile}");
            self.problems
                .report(DROPPED, gate.unwrap_or_default(), message);
            self.gates.push(gate.unwrap_or_default());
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
        self.dropped_fields(&FieldSupport::default());
    }
}
