//! Fault injection and the journal of calls. A policy guest decides; this only carries it out.

mod clock;
mod decide;
mod device_lists;
mod devices;
mod gate;
mod journal;
mod plan;
mod policy;
mod record;
mod rules;
mod shared_gate;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio_util::sync::CancellationToken;

pub use crate::model::Point;
pub use gate::{Call, ClaimAnswers, Gate};
pub use journal::{Journal, MAX_LAST_ERRORS};
pub use policy::LoadedPolicy;
pub use record::*;
pub use rules::rule_warning;
pub use shared_gate::SharedGate;

use crate::model::Digest;
use crate::observe::problems::Problems;
use device_lists::DeviceLists;

const POLICY_FAILED: &str = "PolicyFailed";
const POLICY_IGNORED: &str = "PolicyActionIgnored";

/// The host's one policy, and its journal.
pub struct Faults {
    allowed_by_flag: bool,
    /// An operator who configures a policy has allowed faults.
    allowed_by_config: AtomicBool,
    /// Each send has the held calls and the device lists decided again.
    active: watch::Sender<Option<Arc<Active>>>,
    /// A change reads the policy, waits for the guest and writes it back, so changes take turns.
    changing: Mutex<()>,
    /// Of the policy now active.
    failures: AtomicU64,
    last_revision: AtomicU64,
    device_lists: DeviceLists,
    logged_warnings: std::sync::Mutex<BTreeSet<String>>,
    stopping: CancellationToken,
    /// If set, the `crash` effect cancels this, and the process goes on.
    crashed: std::sync::OnceLock<CancellationToken>,
    journal: Journal,
    problems: Problems,
}

struct Active {
    policy: LoadedPolicy,
    /// Counts up with each change of the policy or its settings.
    revision: u64,
    changed_over_admin_socket: bool,
}

/// The policy, and what it says of itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FaultList {
    pub policy: Option<PolicyStatus>,
    /// The `faults` list of the policy's report.
    pub faults: Vec<Value>,
    /// The rest of the report.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub report: Value,
}

/// Which policy is active.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    pub module: String,
    pub digest: Digest,
    pub changed_over_admin_socket: bool,
    /// How often it trapped or overran.
    pub failures: u64,
}

impl Faults {
    /// Starts with no policy. `allowed` is `--allow-faults`.
    pub fn new(allowed: bool, problems: Problems) -> Arc<Self> {
        Arc::new(Self {
            allowed_by_flag: allowed,
            allowed_by_config: AtomicBool::new(false),
            active: watch::Sender::new(None),
            changing: Mutex::new(()),
            failures: AtomicU64::new(0),
            last_revision: AtomicU64::new(0),
            device_lists: DeviceLists::default(),
            logged_warnings: std::sync::Mutex::default(),
            stopping: CancellationToken::new(),
            crashed: Default::default(),
            journal: Journal::default(),
            problems,
        })
    }

    /// Confines the `crash` effect to this host, for a process that runs many.
    pub fn crash_by_cancelling(&self, crashed: CancellationToken) {
        self.crashed.get_or_init(|| crashed);
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Whether the policy may be changed over the admin socket.
    pub fn is_allowed(&self) -> bool {
        self.allowed_by_flag || self.allowed_by_config.load(Ordering::Relaxed)
    }

    /// Fails, naming the flag, unless faults are allowed.
    pub fn check_allowed(&self) -> Result<()> {
        ensure!(
            self.is_allowed(),
            "faults are off in this wasdra process: start it with --allow-faults (or --policy)"
        );
        Ok(())
    }

    /// Takes the policy of the flags or config. If its module is already active, that instance
    /// gets the new settings and keeps its counts.
    pub async fn set_configured_policy(&self, policy: Option<LoadedPolicy>) -> Result<()> {
        let _turn = self.changing.lock().await;
        let policy = match (policy, self.current()) {
            (Some(new), Some(old)) if new.digest == old.policy.digest => {
                let mut kept = old.policy.configured(new.settings).await?;
                kept.origin = new.origin;
                Some(kept)
            }
            (policy, _) => policy,
        };
        (self.allowed_by_config).store(policy.is_some(), Ordering::Relaxed);
        self.activate(policy, false);
        Ok(())
    }

    /// Replaces the policy at the operator's command.
    pub async fn replace_policy(&self, policy: Option<LoadedPolicy>) -> Result<()> {
        let _turn = self.turn_to_change().await?;
        let module = policy.as_ref().map_or("none", |policy| &policy.origin);
        tracing::info!(module, "replacing the fault policy");
        self.activate(policy, true);
        Ok(())
    }

    /// The policy and its report.
    pub async fn list(&self) -> FaultList {
        let Some(active) = self.current() else {
            return FaultList::default();
        };
        let report = active.policy.report().await;
        // Otherwise `status` would show only that the policy lists no faults.
        match &report {
            Ok(_) => self.problems.clear(POLICY_FAILED, "report"),
            Err(error) => self.problems.report(
                POLICY_FAILED,
                "report",
                format!("the policy cannot list its faults: {error:#}"),
            ),
        }
        let mut report = report.unwrap_or_else(|error| json!({ "error": format!("{error:#}") }));
        let mut faults = Vec::new();
        if let Some(fields) = report.as_object_mut()
            && let Some(list) = fields.get_mut("faults").and_then(Value::as_array_mut)
        {
            faults = std::mem::take(list);
            fields.remove("faults");
        }
        FaultList {
            policy: Some(PolicyStatus {
                module: active.policy.origin.clone(),
                digest: active.policy.digest.clone(),
                changed_over_admin_socket: active.changed_over_admin_socket,
                failures: self.failures.load(Ordering::Relaxed),
            }),
            faults,
            report: if report == json!({}) {
                Value::Null
            } else {
                report
            },
        }
    }

    /// Fails the calls that are held or delayed, now and from now on, so that the host can stop.
    pub fn release_all(&self) {
        self.stopping.cancel();
    }

    /// Whether there is a policy to ask.
    fn has_policy(&self) -> bool {
        (self.active.borrow().as_ref()).is_some_and(|active| !active.policy.is_idle())
    }

    fn current(&self) -> Option<Arc<Active>> {
        self.active.borrow().clone()
    }

    async fn turn_to_change(&self) -> Result<MutexGuard<'_, ()>> {
        let turn = self.changing.lock().await;
        self.check_allowed()?;
        Ok(turn)
    }

    fn activate(&self, policy: Option<LoadedPolicy>, changed_over_admin_socket: bool) {
        let old = self.current();
        let pair = policy.as_ref().zip(old.as_ref());
        if !pair.is_some_and(|(new, old)| new.is_same_instance(&old.policy)) {
            self.failures.store(0, Ordering::Relaxed);
        }
        self.problems.clear(POLICY_FAILED, "");
        self.problems.clear(POLICY_FAILED, "report");
        self.problems.clear(POLICY_IGNORED, "");
        self.active.send_replace(policy.map(|policy| {
            Arc::new(Active {
                policy,
                revision: self.last_revision.fetch_add(1, Ordering::Relaxed) + 1,
                changed_over_admin_socket,
            })
        }));
    }
}
