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
use super::instance::{self, InstanceState, TimeLimit};
use super::runner::Turn;
use super::{Compiled, GuestError, answers, arguments};
use crate::guest::capabilities::files::{FileError, Files};
use crate::guest::capabilities::setup::{self, SetupExport};
use crate::guest::capabilities::{Call, CompiledGrants, PreparingClaim};
use crate::guest::{ClaimStore, NoLedger};
use crate::model::text::quoted;
use crate::model::{
    Api, BoundClaim, ClaimTag, DriverName, Inventory, NodeName, Prepared, RepeatReason, Selection,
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

/// A driver with its settings and grants. Calls may run side by side.
pub struct DriverGuest {
    compiled: Compiled,
    pre: DriverPre<InstanceState>,
    setup: Option<SetupExport>,
    context: GuestContext,
    grants: Arc<CompiledGrants>,
}

impl DriverGuest {
    pub(in crate::guest) fn new(
        compiled: Compiled,
        pre: DriverPre<InstanceState>,
        context: GuestContext,
        grants: Arc<CompiledGrants>,
    ) -> Result<Self> {
        Ok(Self {
            setup: setup::find_export(pre.instance_pre())?,
            compiled,
            pre,
            context,
            grants,
        })
    }

    /// Whether the guest exports `setup`.
    pub fn has_setup(&self) -> bool {
        self.setup.is_some()
    }

    pub fn node_name(&self) -> &NodeName {
        &self.context.node_name
    }

    /// Has the guest set the node up, if it exports `setup`.
    pub async fn setup(
        self: &Arc<Self>,
        turn: Turn,
        claims: Arc<dyn ClaimStore>,
    ) -> Result<(), GuestError> {
        let this = self.clone();
        turn.run(move |turn| {
            let Some(export) = &this.setup else {
                return Ok(());
            };
            let call = this.new_call(turn, claims).setting_up();
            let observer = this.compiled.environment.observer.as_ref();
            observer.inspect(|observer| observer.setting_up(true));
            let result = this.run_in_store(turn, "setup", call, |store, context| {
                let instance = export.instantiate(&mut *store)?;
                instance.wasdra_setup_setup().call_setup(store, context)
            });
            observer.inspect(|observer| observer.setting_up(false));
            result.map(drop)
        })
        .await
    }

    /// Asks what the driver offers. The labels are checked against the grants.
    pub async fn discover(
        self: &Arc<Self>,
        turn: Turn,
        claims: Arc<dyn ClaimStore>,
    ) -> Result<Inventory, GuestError> {
        let this = self.clone();
        turn.run(move |turn| {
            let call = this.new_call(turn, claims);
            let (answer, call) = this.run(turn, "discover", call, |guest, store, context| {
                guest.call_discover(store, context)
            })?;
            answers::inventory(
                answer,
                this.context.node_name.as_str(),
                &call,
                turn.limits(),
            )
            .map_err(|error| GuestError::refused("discover", &error))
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
            let call = this.new_call(turn, Arc::new(NoLedger));
            let (answer, _) = this.run(turn, "select", call, |guest, store, context| {
                guest.call_select(store, context, &arguments::selection(&selection))
            })?;
            answers::chosen(answer, &selection)
                .map_err(|error| GuestError::refused("select", &error))
        })
        .await
    }

    /// Prepares a claim. Gives edits that the grants cover, and the state if the guest returned one.
    pub async fn prepare(
        self: &Arc<Self>,
        turn: Turn,
        claims: Arc<dyn ClaimStore>,
        claim: Arc<BoundClaim>,
        repeat: Option<(RepeatReason, Option<&str>)>,
    ) -> Result<(Prepared, Option<String>), GuestError> {
        let (this, repeat) = (self.clone(), repeat.map(arguments::repeat));
        turn.run(move |turn| {
            let call = this.new_call(turn, claims).allowing_changes();
            let (answer, call) = this.run(turn, "prepare", call, |guest, store, context| {
                guest.call_prepare(store, context, &arguments::claim(&claim), repeat.as_ref())
            })?;
            let claim = PreparingClaim {
                claim: &claim.claim,
                tag: ClaimTag::new(&this.context.driver_name, &claim.claim.id.uid),
            };
            answers::prepared(answer, &claim, &call, turn.limits())
                .map_err(|error| GuestError::refused("prepare", &error))
        })
        .await
    }

    /// Undoes a prepare, whether or not it finished.
    pub async fn unprepare(
        self: &Arc<Self>,
        turn: Turn,
        claims: Arc<dyn ClaimStore>,
        claim: Arc<BoundClaim>,
        state: Option<String>,
    ) -> Result<(), GuestError> {
        let this = self.clone();
        turn.run(move |turn| {
            let call = this.new_call(turn, claims).allowing_changes();
            this.run(turn, "unprepare", call, |guest, store, context| {
                guest.call_unprepare(store, context, &arguments::claim(&claim), state.as_deref())
            })?;
            Ok(())
        })
        .await
    }

    /// Returns once something that the guest has asked about the cluster has changed.
    pub async fn fact_changed(&self) {
        self.grants.fact_changed().await;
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
            let call = this.new_call(turn, Arc::new(NoLedger));
            let mut real_paths = call.cdi_folders_to_watch().map_err(|cause| {
                GuestError::new(format!("cannot watch the CDI folders: {cause}"))
            })?;
            for path in &node_paths {
                match Files::new(&call).and_then(|files| files.real_path(path)) {
                    Ok(real) => real_paths.push(real),
                    Err(FileError::Failed(cause) | FileError::Kernel { cause, .. }) => {
                        return Err(GuestError::new(format!(
                            "cannot watch {}: {cause}",
                            quoted(path)
                        )));
                    }
                    Err(refusal) => tracing::debug!("not watching {}: {refusal}", quoted(path)),
                }
            }
            Ok(watch(real_paths))
        })
        .await
    }

    fn new_call(&self, turn: &Turn, claims: Arc<dyn ClaimStore>) -> Call {
        Call::new(
            turn,
            self.compiled.environment.clone(),
            self.grants.clone(),
            self.context.api,
            claims,
        )
    }

    /// Runs one export in a fresh instance. It gives `call` back for checking the answer, which may
    /// block too and so must keep whatever locks the call's [`ClaimStore`] holds.
    fn run<T>(
        &self,
        turn: &Turn,
        name: &str,
        call: Call,
        export: impl FnOnce(
            &Guest,
            &mut Store<InstanceState>,
            &wit::Context,
        ) -> wasmtime::Result<Result<T, types::Error>>,
    ) -> Result<(T, Call), GuestError> {
        self.run_in_store(turn, name, call, |store, context| {
            let instance = self.pre.instantiate(&mut *store)?;
            export(instance.wasdra_guest_devices(), store, context)
        })
    }

    /// Like [`Self::run`], for an `export` that makes its own instance.
    fn run_in_store<T>(
        &self,
        turn: &Turn,
        name: &str,
        call: Call,
        export: impl FnOnce(
            &mut Store<InstanceState>,
            &wit::Context,
        ) -> wasmtime::Result<Result<T, types::Error>>,
    ) -> Result<(T, Call), GuestError> {
        let mut store = instance::store(
            turn,
            self.context.driver_name.as_str().into(),
            turn.memory.clone(),
        );
        store.data_mut().call = Some(call);
        let answer = instance::run(
            turn,
            &mut store,
            name,
            TimeLimit::for_call(turn.limits()),
            |store| {
                let answer = export(store, &arguments::context(&self.context))?;
                // Past the deadline its sleeps were cut short and its files refused.
                if turn.clock.is_up() {
                    return Err(Trap::Interrupt.into());
                }
                Ok(answer)
            },
        )?;
        let call = store
            .into_data()
            .call
            .expect("only this function sets or takes the call");
        let answer = answer.map_err(|error| match call.is_not_finished() {
            true => GuestError::from(error).into_not_finished(),
            false => error.into(),
        });
        if let (Err(error), Some(observer)) = (&answer, &self.compiled.environment.observer)
            && error.retry
        {
            observer.asked_for_retry(name, &error.message);
        }
        Ok((answer?, call))
    }
}
