//! What a capability has to work with while it serves a guest.

use std::sync::{Arc, Mutex, Weak};

use anyhow::{Result, ensure};

use super::files::{FileUse, Inspector};
use super::{Backend, Backends, CallState, CompiledGrants, Grants};
use crate::guest::runtime::clock::CallClock;
use crate::guest::{ClaimStore, SandboxOptions, Turn};
use crate::model::{Api, Limits};
use crate::os::sync::lock;

/// Is told what guests do. `wasdra check` has one, and a host that serves a node has none.
pub trait Observer: Send + Sync {
    /// A guest has used a grant. `remove_used` drops from a set of grants those that cover the use.
    fn used_grant(&self, remove_used: &dyn Fn(&mut Grants));

    /// A guest is about to change something, in a file or elsewhere. An error refuses the change.
    fn before_change(&self) -> Result<()>;

    /// A call that may change the node is about to use the file at this resolved path.
    /// An error refuses the use.
    fn before_file_use(&self, path: &str, file_use: FileUse) -> Result<()>;

    /// A guest has failed a call with this message, and asks to be called again.
    fn asked_for_retry(&self, call: &str, message: &str);

    /// A guest's `setup` begins or ends. No call on a claim runs in between.
    fn setting_up(&self, is_running: bool);
}

/// What all guests of one sandbox share.
#[derive(Clone)]
pub struct Environment {
    pub backends: Backends,
    pub observer: Option<Arc<dyn Observer>>,
    /// One driver's grants can make another's edits unsafe, so those of all drivers are listed.
    grants_in_use: Arc<Mutex<Vec<Weak<CompiledGrants>>>>,
}

impl Environment {
    pub fn open(options: &SandboxOptions) -> Result<Self> {
        Backends::open(options).map(Self::with)
    }

    pub fn with(backends: Backends) -> Self {
        Self {
            backends,
            observer: None,
            grants_in_use: Arc::default(),
        }
    }

    /// Compiles a driver's grants, which count as in use until the result is dropped.
    pub fn use_grants(&self, grants: &Grants) -> Result<Arc<CompiledGrants>> {
        let grants = Arc::new(CompiledGrants::new(grants)?);
        let mut in_use = lock(&self.grants_in_use);
        in_use.retain(|grants| grants.strong_count() > 0);
        in_use.push(Arc::downgrade(&grants));
        Ok(grants)
    }

    /// Whether the grants of any loaded driver pass `test`.
    pub(super) fn any_driver(&self, test: impl Fn(&CompiledGrants) -> bool) -> bool {
        // The test runs outside the lock, which the async thread takes too.
        let in_use = lock(&self.grants_in_use).clone();
        in_use
            .iter()
            .filter_map(Weak::upgrade)
            .any(|grants| test(&grants))
    }
}

/// One call of a driver. It lives on the runner's thread, so its capabilities may block.
pub struct Call {
    pub(super) environment: Arc<Environment>,
    pub(super) grants: Arc<CompiledGrants>,
    pub(super) state: CallState,
    pub(super) limits: Limits,
    pub(super) api: Api,
    pub(super) claims: Arc<dyn ClaimStore>,
    pub(super) may_change: bool,
    pub(super) is_setup: bool,
    pub(super) clock: Arc<CallClock>,
}

impl Call {
    /// A call that may only look at the node.
    pub fn new(
        turn: &Turn,
        environment: Arc<Environment>,
        grants: Arc<CompiledGrants>,
        api: Api,
        claims: Arc<dyn ClaimStore>,
    ) -> Self {
        environment.backends.files.settle();
        Self {
            environment,
            grants,
            state: CallState::default(),
            limits: *turn.limits(),
            api,
            claims,
            may_change: false,
            is_setup: false,
            clock: turn.clock.clone(),
        }
    }

    /// Lets the call change the node too, as `prepare` and `unprepare` may.
    pub fn allowing_changes(self) -> Self {
        Self {
            may_change: true,
            ..self
        }
    }

    /// Lets the call change the node as `setup` may.
    pub fn setting_up(self) -> Self {
        Self {
            is_setup: true,
            ..self.allowing_changes()
        }
    }

    /// The node's files, for the host's own questions.
    pub(super) fn inspector(&self) -> Inspector {
        Inspector::new(
            self.environment.backends.files.clone(),
            self.limits.answer_size,
        )
    }

    pub(super) fn check_time(&self) -> Result<()> {
        ensure!(!self.clock.is_up(), "the call's time is up");
        Ok(())
    }

    /// Every change to the node must pass here first, so that a crash leaves a record to undo it by.
    pub(super) fn before_change(&self) -> Result<()> {
        ensure!(self.may_change, "this call may not change the node");
        self.claims.before_write()?;
        // Recording the intent may have taken long.
        self.check_time()?;
        (self.environment.observer.iter()).try_for_each(|observer| observer.before_change())
    }

    /// Tells the observer, if there is one, which grants were of use. See [`Observer::used_grant`].
    pub(super) fn mark_used(&self, remove_used: impl Fn(&mut Grants)) {
        if let Some(observer) = &self.environment.observer {
            observer.used_grant(&remove_used);
        }
    }
}
