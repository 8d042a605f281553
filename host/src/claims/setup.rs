//! Runs a guest's `setup` once for each boot and version, while no claim is worked on.
//!
//! `setup.json` says what the node was last set up for. That is struck out before a setup's first change
//! and written after its success, so that whoever finds anything else sets up again.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::Claims;
use super::cdi::CdiFiles;
use super::jobs::{Attempt, KUBELET_DEADLINE};
use super::ledger::{HeldAll, Ledger};
use crate::devices::{CallChanges, LoadedGuest, NodeChanges};
use crate::guest::ClaimStore;
use crate::model::{BoundClaim, Digest};
use crate::observe::problems::Problems;
use crate::os::backoff::Backoff;
use crate::os::folder::Folder;

const FILE: &str = "setup.json";
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// What becomes of `setup` when a driver starts.
#[derive(Clone, Copy, PartialEq)]
pub enum SetupAtStart {
    /// A failure fails the start, so that the last good version runs instead.
    Required,
    /// A driver that holds claims starts even after a failure, since nothing else can unprepare them.
    RequiredUnlessHolding,
    /// The guest has none, or the driver was removed from the config and only finishes its claims.
    Skipped,
}

/// The content of `setup.json`.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SetUpFor {
    /// Of the last setup that succeeded.
    boot_id: String,
    /// The digest of the module, settings and grants. Absent while a later setup is unfinished.
    version: Option<Digest>,
}

/// Marks the failure of a setup that had begun to change the node.
#[derive(Debug, thiserror::Error)]
#[error("the node was left partly set up")]
pub struct PartlySetUp;

/// Sets the node up for one driver.
pub(super) struct NodeSetup {
    ledger: Arc<Ledger>,
    cdi: CdiFiles,
    folder: Folder,
    boot_id: String,
    /// Keeps the version that serves from setting the node back while its successor is loading.
    turn: Arc<Mutex<()>>,
}

/// While this lives, the host begins no other setup. If one ran, no claim is worked on either, so that
/// no prepare acts on devices that were discovered before it.
pub struct SetupGuard {
    _turn: OwnedMutexGuard<()>,
    _claims: Option<Arc<HeldAll>>,
}

impl NodeSetup {
    pub fn new(ledger: Arc<Ledger>, cdi: CdiFiles, state_dir: &Path, boot_id: &str) -> Arc<Self> {
        Arc::new(Self {
            ledger,
            cdi,
            folder: Folder::private(state_dir),
            boot_id: boot_id.into(),
            turn: Arc::default(),
        })
    }

    pub async fn at_start(
        self: &Arc<Self>,
        guest: &LoadedGuest,
        need: SetupAtStart,
        problems: &Problems,
    ) -> Result<()> {
        if need == SetupAtStart::Skipped {
            return Ok(());
        }
        // The first discovery follows, so nobody needs to hear of the changes.
        let Err(error) = self.run_if_due(guest, &NodeChanges::default()).await else {
            return Ok(());
        };
        let holds_claims_alone = |this: &Self| {
            let has_peer = this.ledger.catch_up()?;
            Ok(!has_peer && (this.ledger.count() > 0 || this.has_unknown_claims()?))
        };
        if need == SetupAtStart::Required || !self.on_thread(holds_claims_alone).await? {
            return Err(error);
        }
        problems.report_error("SetupFailed", "", &error);
        Ok(())
    }

    /// Gives the lock on all claims if the guest ran. It tries again while the guest asks for that.
    async fn run_if_due(
        self: &Arc<Self>,
        guest: &LoadedGuest,
        changes: &NodeChanges,
    ) -> Result<Option<Arc<HeldAll>>> {
        if guest.module.refusal.is_some() {
            return Ok(None);
        }
        let attempt = Attempt::lasting(KUBELET_DEADLINE);
        let result = attempt.retrying(|| self.try_once(&attempt, guest, changes));
        (result.await).with_context(|| format!("{} failed to set the node up", guest.origin))
    }

    async fn try_once(
        self: &Arc<Self>,
        attempt: &Attempt,
        guest: &LoadedGuest,
        changes: &NodeChanges,
    ) -> Result<Option<Arc<HeldAll>>> {
        let wanted = self.wanted_by(guest);
        if self.on_thread(Self::read).await?.as_ref() == Some(&wanted) {
            return Ok(None);
        }
        let locked = attempt.wait("the calls on claims to end", self.ledger.lock_all_claims());
        let locked = Arc::new(locked.await?);
        // Another host may have done it meanwhile.
        let found = self.on_thread(Self::read).await?;
        if found.as_ref() == Some(&wanted) {
            return Ok(Some(locked));
        }
        let is_first_of_boot = found.is_some_and(|found| found.boot_id != self.boot_id);
        let call = SetupCall {
            knows_claims_in_use: is_first_of_boot
                || !self.on_thread(Self::has_unknown_claims).await?,
            setup: self.clone(),
            changes: changes.of_one_call(),
            _locked: locked.clone(),
        };
        let turn = attempt.wait("its turn", async { Ok(guest.runner.turn().await?) });
        guest.calls.setup(turn.await?, Arc::new(call)).await?;
        tracing::info!(driver = %guest.name, "set up");

        let write = move |this: &Self| {
            let content = serde_json::to_vec(&wanted)?;
            this.folder.write_contended(FILE, &content)?;
            Ok(Some(locked))
        };
        self.on_thread(write).await
    }

    fn wanted_by(&self, guest: &LoadedGuest) -> SetUpFor {
        SetUpFor {
            boot_id: self.boot_id.clone(),
            version: Some(Digest::of(
                json!([
                    guest.module.digest,
                    Digest::of(guest.settings.as_json()),
                    guest.grants
                ])
                .to_string(),
            )),
        }
    }

    /// A damaged file counts as none, since a setup may always run again. It blocks.
    fn read(&self) -> Result<Option<SetUpFor>> {
        let content = (self.folder.read(FILE))
            .with_context(|| format!("cannot read {}", self.folder.path().join(FILE).display()))?;
        Ok(content.and_then(|content| serde_json::from_slice(&content).ok()))
    }

    /// Whether a claim's record is damaged or lost. It blocks.
    fn has_unknown_claims(&self) -> Result<bool> {
        let with_files = self.cdi.claims()?;
        Ok(!self.ledger.damaged().is_empty()
            || with_files.iter().any(|uid| self.ledger.get(uid).is_none()))
    }

    async fn on_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        self.ledger.on_thread(move |_| work(&this)).await
    }
}

/// The ledger, as a guest reaches it during `setup`. The guest's thread owns it, so the lock lasts
/// for as long as the guest can still act.
struct SetupCall {
    setup: Arc<NodeSetup>,
    knows_claims_in_use: bool,
    changes: CallChanges,
    _locked: Arc<HeldAll>,
}

impl ClaimStore for SetupCall {
    fn before_write(&self) -> Result<()> {
        ensure!(
            self.knows_claims_in_use,
            "a claim's record is damaged or lost, so wasdra cannot tell which devices are in use"
        );
        // The boot ID stays, so that a retry still knows that no claim has been prepared since the reboot.
        if let Some(last) = self.setup.read()? {
            let unfinished = serde_json::to_vec(&SetUpFor {
                version: None,
                ..last
            })?;
            self.setup.folder.write_contended(FILE, &unfinished)?;
        }
        self.changes.note();
        Ok(())
    }

    fn save(&self, _state: &str) -> Result<()> {
        bail!("state may be saved only in prepare and unprepare")
    }

    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        self.setup.ledger.other_claims()
    }

    fn claims_in_use(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        (self.setup.ledger.all().iter())
            .filter(|record| record.boot_id == self.setup.boot_id)
            .map(|record| (record.bound.clone(), record.state.clone()))
            .collect()
    }
}

impl Claims {
    /// Sets the node up for a guest that is about to be swapped in. Keep the guard until it is.
    pub async fn set_up_for(&self, guest: &LoadedGuest) -> Result<Option<SetupGuard>> {
        if !guest.calls.has_setup() {
            return Ok(None);
        }
        let turn = self.setup.turn.clone().lock_owned().await;
        let before = self.setup.on_thread(NodeSetup::read).await?;
        match self.setup.run_if_due(guest, self.devices.changes()).await {
            Ok(claims) => Ok(Some(SetupGuard {
                _turn: turn,
                _claims: claims,
            })),
            Err(error) if self.setup.on_thread(NodeSetup::read).await? != before => {
                Err(error.context(PartlySetUp))
            }
            Err(error) => Err(error),
        }
    }

    /// Sets the node up again for the version that serves: after a failure at the start, and after a
    /// swap or a newer host that changed the node and then did not stay.
    pub(super) async fn keep_set_up(self: Arc<Self>) {
        let mut catalogs = self.devices.discoveries();
        let (mut backoff, mut seen) = (Backoff::new(CHECK_INTERVAL, LONGEST_RETRY), None);
        loop {
            if !self.devices.guest().calls.has_setup() {
                self.problems.clear("SetupFailed", "");
                catalogs
                    .wait_for(|now| now.guest.calls.has_setup())
                    .await
                    .ok();
            }
            tokio::time::sleep(backoff.next_wait()).await;
            let checked = self.check_setup(&mut seen).await;
            if self.problems.track("SetupFailed", "", checked).is_some() {
                backoff.reset();
            }
        }
    }

    /// `seen` is what `setup.json` held at the last check.
    async fn check_setup(&self, seen: &mut Option<SetUpFor>) -> Result<()> {
        let _turn = self.setup.turn.lock().await;
        let (guest, changes) = (self.devices.guest(), self.devices.changes());
        let found = self.setup.on_thread(NodeSetup::read).await?;
        // The setup may have been another host's.
        if std::mem::replace(seen, found) != *seen {
            changes.announce();
        }
        let is_newest = |ledger: &Ledger| ledger.presence.is_newest();
        if guest.calls.has_setup()
            && *seen != Some(self.setup.wanted_by(&guest))
            && !self.devices.is_retiring()
            && self.ledger.on_thread(is_newest).await?
        {
            self.setup.run_if_due(&guest, changes).await?;
        }
        Ok(())
    }
}
