//! Runs guests within their limits and grants. Nothing outside this module knows wasmtime.
//!
//! Every call into a guest takes a [`Turn`] from a [`Runner`], which bounds threads and memory.

mod cache_folder;
mod capabilities;
mod runtime;
pub mod source;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

pub use capabilities::claim_state::{ClaimStore, NoLedger};
pub use capabilities::files::{Content, FileState, FileUse, Inspector};
pub use capabilities::mounts::{HeldMounts, repeats_at_each_start};
pub use capabilities::scene::{ClaimFacts, Scene};
pub use capabilities::{Grants, Observer, grants_lacking, grants_within};
pub use runtime::answers::Description;
pub use runtime::compiled::{Compiled, World};
pub use runtime::compiler::{COMPILE_COMMAND, run_compiler_process};
pub use runtime::driver::{DriverGuest, GuestContext};
pub use runtime::error::GuestError;
pub use runtime::policy::{Action, Decision, PolicyClaim, PolicyEvent, PolicyGuest};
pub use runtime::runner::{MAX_QUEUED_CALLS, Runner, Turn};

use crate::guest::source::Module;
use crate::links::LinkMover;
use crate::model::text::one_line;
use crate::model::{FactSource, FixedFacts, Limits};
use capabilities::{Backend, Environment};
use runtime::engine::Runtime;
use runtime::loader::Loader;
use runtime::runner::Queues;

/// Where guests find the node, and where their compiled code is kept.
#[derive(Debug, Clone)]
pub struct SandboxOptions {
    /// The folder in which the node's `/` is seen.
    pub host_root: PathBuf,
    pub cache_dir: Option<PathBuf>,
    /// A read-only folder that `wasdra precompile` filled.
    pub precompiled_dir: Option<PathBuf>,
    /// The `wasdra` binary, to compile in a child process. Without it this process compiles,
    /// and cannot stop a compilation that overruns.
    pub compiler: Option<PathBuf>,
    /// The host's own state, sockets, credentials and CDI folders, which no grant reaches.
    pub protected: Vec<PathBuf>,
    /// Whether calls may connect to helpers. If not, only recorded calls are answered.
    pub may_reach_helpers: bool,
    /// What guests learn of the cluster.
    pub facts: Arc<dyn FactSource>,
    /// Without it, links are judged by the node's files, and none moves.
    pub link_mover: Option<Arc<LinkMover>>,
    pub limits: Limits,
}

impl Default for SandboxOptions {
    fn default() -> Self {
        Self {
            host_root: "/".into(),
            cache_dir: None,
            precompiled_dir: None,
            compiler: None,
            protected: Vec::new(),
            may_reach_helpers: true,
            facts: Arc::new(FixedFacts::no_cluster()),
            link_mover: None,
            limits: Limits::default(),
        }
    }
}

/// Compiles modules, and holds what all their instances share.
#[derive(Clone)]
pub struct Sandbox {
    runtime: Arc<Runtime>,
    queues: Arc<Queues>,
    loader: Arc<Loader>,
    environment: Arc<Environment>,
}

impl Sandbox {
    /// Opens the host root, which may block. It writes nothing.
    pub fn new(options: SandboxOptions) -> Result<Arc<Self>> {
        let runtime = Runtime::new(options.limits)?;
        Ok(Arc::new(Self {
            environment: Arc::new(Environment::open(&options)?),
            loader: Loader::new(&runtime.engine, &options),
            queues: Arc::default(),
            runtime: Arc::new(runtime),
        }))
    }

    /// The limits that guests run under.
    pub fn limits(&self) -> &Limits {
        &self.runtime.limits
    }

    /// The runner for the calls of `owner`, which is a driver's name or else a module's origin.
    pub fn runner(&self, owner: &str, limits: Limits) -> Runner {
        self.queues.runner(&self.runtime, owner, "", limits)
    }

    /// A runner that makes one call at a time, beside the owner's other calls. Those with the same
    /// `purpose` take turns.
    pub fn serial_runner(&self, owner: &str, purpose: &str, limits: Limits) -> Runner {
        let limits = Limits {
            concurrent_calls: 1,
            ..limits
        };
        self.queues.runner(&self.runtime, owner, purpose, limits)
    }

    /// A sandbox like this one, which tells `observer` what its guests do.
    pub fn with_observer(&self, observer: Arc<dyn Observer>) -> Arc<Self> {
        let mut sandbox = self.clone();
        Arc::make_mut(&mut sandbox.environment).observer = Some(observer);
        Arc::new(sandbox)
    }

    /// A sandbox like this one, whose guests work on stand-ins and so cannot change the machine.
    pub fn with_stand_ins(&self, empty_folder: &Path) -> Result<Arc<Self>> {
        let mut sandbox = self.clone();
        Arc::make_mut(&mut sandbox.environment).backends =
            self.environment.backends.stand_in(empty_folder)?;
        Ok(Arc::new(sandbox))
    }

    /// The sandbox of one of a fleet's nodes. It shares this one's compiled code and memory. Its
    /// queues, facts and stand-ins are its own, so that its guests affect no other node.
    pub fn for_node(&self, facts: Arc<dyn FactSource>, empty_folder: &Path) -> Result<Arc<Self>> {
        let mut backends = self.environment.backends.stand_in(empty_folder)?;
        (backends.cluster, backends.mounts) = (facts, Default::default());
        Ok(Arc::new(Self {
            environment: Arc::new(Environment::with(backends)),
            queues: Arc::default(),
            ..self.clone()
        }))
    }

    /// A sandbox like this one, whose guests work on a copy of its files.
    pub fn with_copied_files(&self, empty_folder: &Path) -> Result<Arc<Self>> {
        let mut sandbox = self.clone();
        Arc::make_mut(&mut sandbox.environment).backends.files =
            self.environment.backends.files.stand_in(empty_folder)?;
        Ok(Arc::new(sandbox))
    }

    /// The files that this sandbox's guests work on, with no grant in the way.
    pub fn inspector(&self) -> Inspector {
        let root = self.environment.backends.files.clone();
        Inspector::new(root, self.limits().answer_size)
    }

    /// What moves the links that this sandbox's guests declare.
    pub fn link_mover(&self) -> Option<Arc<LinkMover>> {
        self.environment.backends.links.clone()
    }

    /// Like [`Self::with_stand_ins`], but it asks real helpers whatever changes nothing, and records that.
    pub fn capturing(&self, empty_folder: &Path) -> Result<Arc<Self>> {
        let mut sandbox = self.clone();
        Arc::make_mut(&mut sandbox.environment).backends =
            self.environment.backends.capturing(empty_folder)?;
        Ok(Arc::new(sandbox))
    }

    /// Makes the stand-ins' folder usable as a host root of its own. It blocks.
    pub fn finish_capture(&self) -> Result<()> {
        self.environment.backends.finish_capture()
    }

    /// Counts these resolved node paths as writable mounts until the result is dropped, whatever
    /// becomes of the grants that allowed them. Call it for the mounts that containers may still have.
    /// It never blocks.
    pub fn hold_writable_mounts(
        &self,
        paths: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> HeldMounts {
        self.environment.backends.mounts.hold(paths)
    }

    /// Makes a module ready to run. Its code is shared for as long as anything uses it.
    ///
    /// Dropping the future kills the compiler, unless another load waits for the same module.
    pub async fn load(&self, module: &Module) -> Result<Compiled> {
        let code = self
            .loader
            .load(module)
            .await
            .with_context(|| cannot_load(module))?;
        Ok(Compiled::new(
            code,
            &module.origin,
            self.environment.clone(),
        ))
    }

    /// Compiles a module into a folder that serves as `precompiled_dir`, and gives the file's path.
    pub async fn precompile(&self, module: &Module, folder: &Path) -> Result<PathBuf> {
        self.loader
            .precompile(module, folder)
            .await
            .with_context(|| cannot_load(module))
    }
}

fn cannot_load(module: &Module) -> String {
    format!("cannot load {}", one_line(&module.origin))
}
