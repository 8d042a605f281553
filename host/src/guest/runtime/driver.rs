//! Calls into a driver.
//!
//! Each call gets a fresh instance, so neither a trap nor a leak outlives it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use wasmtime::{Store, Trap};

use super::bindings::device_types as wit;
use super::bindings::driver::DriverPre;
use super::bindings::driver::exports::wasdra::guest::devices::Guest;
use super::bindings::types;
use super::instance::{self, Budget, State};
use super::runner::Turn;
use super::{Compiled, GuestError, answers, arguments};
use crate::guest::capabilities::files::Files;
use crate::guest::capabilities::grants::CompiledGrants;
use crate::guest::capabilities::imports::Ledger;
use crate::model::{
    Api, BoundClaim, DriverName, Inventory, NodeName, Prepared, RepeatReason, Selection,
};

/// Where and how a driver runs.
#[derive(Debug, Clone)]
pub struct GuestContext {
    /// JSON text.
    pub settings: Arc<str>,
    pub driver_name: DriverName,
    pub node_name: NodeName,
    pub boot_id: String,
    pub api: Api,
}

/// The ledger, as one call sees it.
pub trait ClaimStore: Send + Sync {
    /// Called before each change to the node. A failure refuses the change.
    fn before_write(&self) -> Result<()>;
    /// Stores state for the claim in hand, durably.
    fn save(&self, state: &str) -> Result<()>;
    /// The driver's other claims, each with its state.
    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)>;
}

/// For a call with no ledger behind it: there are no other claims, and nothing may be changed.
pub struct NoLedger;

impl ClaimStore for NoLedger {
    fn before_write(&self) -> Result<()> {
        anyhow::bail!("this call may not change the node")
    }

    fn save(&self, _: &str) -> Result<()> {
        anyhow::bail!("this call has no ledger")
    }

    fn other_claims(&self) -> Vec<(Arc<BoundClaim>, Option<String>)> {
        Vec::new()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Look,
    Change,
}

/// A driver with its settings and grants. Calls may run side by side.
pub struct DriverGuest {
    compiled: Compiled,
    pre: DriverPre<State>,

    context: GuestContext,
    rules: Arc<CompiledGrants>,
}

impl DriverGuest {
    pub(in crate::guest) fn new(
        compiled: Compiled,
        pre: DriverPre<State>,
        context: GuestContext,
        rules: Arc<CompiledGrants>,
    ) -> Self {
        Self {
            compiled,
            pre,
            context,
            rules,
        }
    }

    /// Asks what the driver offers. The labels are checked against the grants.
    pub async fn discover(
        self: &Arc<Self>,
        turn: Turn,
        ledger: Arc<dyn ClaimStore>,
    ) -> Result<Inventory, GuestError> {
        let this = self.clone();
        turn.run(move |turn| {
            let answer = this.call(
                turn,
                "discover",
                ledger,
                Access::Look,
                |guest, store, context| guest.call_discover(store, context),
            )?;
            let inventory = answers::inventory(
                answer,
                this.context.node_name.as_str(),
                &this.rules,
                turn.limits(),
            )
            .map_err(|error| GuestError::refused("discover", &error))?;
            if let Some(trace) = this.compiled.root.trace() {
                trace.note_labels(&inventory);
            }
            Ok(inventory)
        })
        .await
    }

    /// Asks for positions in `selection.available`: as many as asked, the required ones included.
    pub async fn select(
        self: &Arc<Self>,
        turn: Turn,
        selection: Selection,
    ) -> Result<Vec<u32>, GuestError> {
        let this = self.clone();
        turn.run(move |turn| {
            let answer = this.call(
                turn,
                "select",
                Arc::new(NoLedger),
                Access::Look,
                |guest, store, context| {
                    guest.call_select(store, context, &arguments::selection(&selection))
                },
            )?;
            answers::chosen(answer, &selection)
                .map_err(|error| GuestError::refused("select", &error))
        })
        .await
    }

    /// Prepares a claim. Gives edits that the grants cover, and the state if the guest returned one.
    pub async fn prepare(
        self: &Arc<Self>,
        turn: Turn,
        ledger: Arc<dyn ClaimStore>,
        claim: Arc<BoundClaim>,
        repeat: Option<(RepeatReason, Option<&str>)>,
    ) -> Result<(Prepared, Option<String>), GuestError> {
        let (this, repeat) = (self.clone(), repeat.map(arguments::repeat));
        turn.run(move |turn| {
            // A clone, since `ledger` holds the claim's locks and checking the edits may block too.
            let answer = this.call(
                turn,
                "prepare",
                ledger.clone(),
                Access::Change,
                |guest, store, context| {
                    guest.call_prepare(store, context, &arguments::claim(&claim), repeat.as_ref())
                },
            )?;
            let files = this.files(turn, None);
            let (prepared, state) =
                answers::prepared(answer, claim.devices.len(), &files, turn.limits())
                    .map_err(|error| GuestError::refused("prepare", &error))?;
            if let Some(trace) = this.compiled.root.trace() {
                trace.note_edits(&prepared.edits);
                prepared
                    .devices
                    .iter()
                    .for_each(|device| trace.note_edits(&device.edits));
            }
            Ok((prepared, state))
        })
        .await
    }

    /// Undoes a prepare, whether or not it finished.
    pub async fn unprepare(
        self: &Arc<Self>,
        turn: Turn,
        ledger: Arc<dyn ClaimStore>,
        claim: Arc<BoundClaim>,
        state: Option<String>,
    ) -> Result<(), GuestError> {
        let this = self.clone();
        turn.run(move |turn| {
            this.call(
                turn,
                "unprepare",
                ledger,
                Access::Change,
                |guest, store, context| {
                    guest.call_unprepare(
                        store,
                        context,
                        &arguments::claim(&claim),
                        state.as_deref(),
                    )
                },
            )
        })
        .await
    }

    /// Resolves node paths that the guest wants watched, and hands the real ones to `watch`, which
    /// may block on them too. A path need not exist yet. One that the guest may not see is left out.
    pub async fn watch_paths<T: Send + 'static>(
        self: &Arc<Self>,
        turn: Turn,
        node_paths: Vec<String>,
        watch: impl FnOnce(Vec<PathBuf>) -> T + Send + 'static,
    ) -> Result<T, GuestError> {
        let this = self.clone();
        turn.run(move |turn| {
            let files = this.files(turn, None);
            Ok(watch(
                node_paths
                    .iter()
                    .filter_map(|path| files.real_path(path).ok())
                    .collect(),
            ))
        })
        .await
    }

    fn files(&self, turn: &Turn, changes: Option<Arc<dyn ClaimStore>>) -> Files {
        let root = self.compiled.root.clone();
        Files::new(
            root,
            self.rules.clone(),
            turn.clock.clone(),
            turn.limits().answer_size,
            changes,
        )
    }

    fn call<T>(
        &self,
        turn: &Turn,
        name: &str,
        ledger: Arc<dyn ClaimStore>,
        access: Access,
        export: impl FnOnce(
            &Guest,
            &mut Store<State>,
            &wit::Context,
        ) -> wasmtime::Result<Result<T, types::Error>>,
    ) -> Result<T, GuestError> {
        let changes = access == Access::Change;
        let mut store = instance::store(
            turn,
            self.context.driver_name.as_str().into(),
            turn.memory.clone(),
        );
        let state = store.data_mut();
        state.files = Some(self.files(turn, changes.then(|| ledger.clone())));
        state.ledger = Some(Ledger {
            store: ledger,
            may_save: changes && self.context.api == Api::Dra,
        });
        let answer = instance::run(
            turn,
            &mut store,
            name,
            Budget::for_call(turn.limits()),
            |store| {
                let instance = self.pre.instantiate(&mut *store)?;
                let answer = export(
                    instance.wasdra_guest_devices(),
                    store,
                    &arguments::context(&self.context),
                )?;
                // Past the deadline its sleeps were cut short and its files refused.
                if turn.clock.is_up() {
                    return Err(Trap::Interrupt.into());
                }
                Ok(answer)
            },
        )?;
        Ok(answer?)
    }
}
