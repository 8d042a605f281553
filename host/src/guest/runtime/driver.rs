//! Calls into a driver.
//!
//! Each call gets a fresh instance, so neither a trap nor a leak outlives it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use wasmtime::Store;

use super::bindings::device_types as wit;
use super::bindings::driver::DriverPre;
use super::bindings::driver::exports::wasdra::guest::devices::Guest;
use super::bindings::types;
use super::instance::{self, Budget, State};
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
    pub settings: String,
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

/// What the caller brings to one call.
#[derive(Clone)]
pub struct CallEnv {
    /// The call ends then or at the time limit, whichever is sooner.
    pub deadline: Option<Instant>,
    pub store: Arc<dyn ClaimStore>,
}

impl CallEnv {
    /// For a call with no ledger behind it: there are no other claims, and nothing may be changed.
    pub fn read_only() -> Self {
        Self {
            deadline: None,
            store: Arc::new(NoLedger),
        }
    }
}

struct NoLedger;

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
    name: Arc<str>,
    api: Api,
    context: wit::Context,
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
            name: context.driver_name.as_str().into(),
            api: context.api,
            context: arguments::context(context),
            rules,
        }
    }

    /// Asks what the driver offers. The labels are checked against the grants.
    pub fn discover(&self, env: CallEnv) -> Result<Inventory, GuestError> {
        let answer = self.call("discover", env, Access::Look, |guest, store| {
            guest.call_discover(store, &self.context)
        })?;
        let Compiled { root, runtime, .. } = &self.compiled;
        let inventory = answers::inventory(
            answer,
            &self.context.node_name,
            &self.rules,
            &runtime.limits,
        )
        .map_err(|error| GuestError::refused("discover", &error))?;
        if let Some(trace) = root.trace() {
            trace.note_labels(&inventory);
        }
        Ok(inventory)
    }

    /// Asks for positions in `selection.available`: as many as asked, the required ones included.
    pub fn select(&self, env: CallEnv, selection: &Selection) -> Result<Vec<u32>, GuestError> {
        let answer = self.call("select", env, Access::Look, |guest, store| {
            guest.call_select(store, &self.context, &arguments::selection(selection))
        })?;
        answers::chosen(answer, selection).map_err(|error| GuestError::refused("select", &error))
    }

    /// Prepares a claim. Gives edits that the grants cover, and the state if the guest returned one.
    pub fn prepare(
        &self,
        env: CallEnv,
        claim: &BoundClaim,
        repeat: Option<(RepeatReason, Option<&str>)>,
    ) -> Result<(Prepared, Option<String>), GuestError> {
        let repeat = repeat.map(arguments::repeat);
        let answer = self.call("prepare", env, Access::Change, |guest, store| {
            guest.call_prepare(
                store,
                &self.context,
                &arguments::claim(claim),
                repeat.as_ref(),
            )
        })?;
        let limits = &self.compiled.runtime.limits;
        let files = self.files(Instant::now() + limits.call_time, None);
        let (prepared, state) = answers::prepared(answer, claim.devices.len(), &files, limits)
            .map_err(|error| GuestError::refused("prepare", &error))?;
        if let Some(trace) = self.compiled.root.trace() {
            trace.note_edits(&prepared.edits);
            prepared
                .devices
                .iter()
                .for_each(|device| trace.note_edits(&device.edits));
        }
        Ok((prepared, state))
    }

    /// Undoes a prepare, whether or not it finished.
    pub fn unprepare(
        &self,
        env: CallEnv,
        claim: &BoundClaim,
        state: Option<&str>,
    ) -> Result<(), GuestError> {
        self.call("unprepare", env, Access::Change, |guest, store| {
            guest.call_unprepare(store, &self.context, &arguments::claim(claim), state)
        })
    }

    /// The real path behind a node path that the guest wants watched, if it may see it.
    /// The path may not exist yet.
    pub fn watch_path(&self, node_path: &str) -> Option<PathBuf> {
        let deadline = Instant::now() + self.compiled.runtime.limits.call_time;
        self.files(deadline, None).real_path(node_path).ok()
    }

    fn files(&self, deadline: Instant, changes: Option<Arc<dyn ClaimStore>>) -> Files {
        let Compiled { root, runtime, .. } = &self.compiled;
        Files::new(
            root.clone(),
            self.rules.clone(),
            deadline,
            runtime.limits.answer_size,
            changes,
        )
    }

    fn call<T>(
        &self,
        name: &str,
        env: CallEnv,
        access: Access,
        export: impl FnOnce(&Guest, &mut Store<State>) -> wasmtime::Result<Result<T, types::Error>>,
    ) -> Result<T, GuestError> {
        let runtime = &self.compiled.runtime;
        let budget = Budget::for_call(&runtime.limits, env.deadline);
        let changes = access == Access::Change;
        let mut store = instance::store(runtime, self.name.clone());
        let state = store.data_mut();
        state.files = Some(self.files(budget.deadline, changes.then(|| env.store.clone())));
        state.ledger = Some(Ledger {
            store: env.store,
            may_save: changes && self.api == Api::Dra,
        });
        let answer = instance::run(runtime, &mut store, name, budget, |store| {
            let instance = self.pre.instantiate(&mut *store)?;
            let answer = export(instance.wasdra_guest_devices(), store)?;
            // Past the deadline its sleeps were cut short and its files refused.
            budget.check()?;
            Ok(answer)
        })?;
        Ok(answer?)
    }
}
