//! Runs guests within their limits and grants. Nothing outside this module knows wasmtime.
//!
//! Every call into a guest takes a [`Turn`] from a [`Runner`], which bounds threads and memory.

mod capabilities;
mod runtime;
pub mod source;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result, ensure};
use tokio::task::spawn_blocking;

pub use capabilities::files::{DeviceKind, STAND_INS_FILE, StandIn, Trace};
pub use capabilities::grants::{check_grants, grant_covers, grants_lacking};
pub use runtime::compiled::{Compiled, World};
pub use runtime::compiler::{COMPILE_COMMAND, compile};
pub use runtime::driver::{ClaimStore, DriverGuest, GuestContext, NoLedger};
pub use runtime::error::GuestError;
pub use runtime::policy::{Action, Decision, PolicyClaim, PolicyEvent, PolicyGuest};
pub use runtime::runner::{MAX_QUEUED_CALLS, Runner, Turn};

use crate::guest::source::Module;
use crate::model::text::one_line;
use crate::model::{Digest, Limits};
use crate::os::sync::lock;
use capabilities::files::NodeRoot;
use runtime::cache::Cache;
use runtime::compiled::Code;
use runtime::compiler;
use runtime::engine::Runtime;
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
            limits: Limits::default(),
        }
    }
}

/// Locked while its module compiles, so that two loads of one module compile it once.
type Slot = Arc<tokio::sync::Mutex<Weak<Code>>>;

/// Compiles modules, and holds what all their instances share.
pub struct Sandbox {
    runtime: Arc<Runtime>,
    queues: Queues,
    root: Arc<NodeRoot>,
    cache: Option<Cache>,
    precompiled: Option<Cache>,
    compiler: Option<PathBuf>,
    loaded: Mutex<HashMap<Digest, Slot>>,
}

impl Sandbox {
    /// Opens the host root. It writes nothing.
    pub fn new(options: SandboxOptions) -> Result<Arc<Self>> {
        let runtime = Runtime::new(options.limits)?;
        let mut protected = options.protected;
        protected.extend(options.cache_dir.clone());
        protected.extend(options.precompiled_dir.clone());
        let cache_in = |folder| Cache::new(folder, &runtime.engine);
        Ok(Arc::new(Self {
            root: Arc::new(NodeRoot::open(&options.host_root, protected)?),
            cache: options.cache_dir.map(|dir| cache_in(dir.join("compiled"))),
            precompiled: options.precompiled_dir.map(cache_in),
            compiler: options.compiler,
            loaded: Mutex::default(),
            queues: Queues::default(),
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

    /// Records, from now on, which grants guests use and which files they make.
    pub fn trace(&self) -> Arc<Trace> {
        self.root.start_trace()
    }

    /// From now on guests get a copy of the node, which is filled as they look at it.
    /// Nothing under the host root is changed after this.
    pub fn work_on_copy(&self, empty_folder: &Path) -> Result<()> {
        self.root.start_mirror(empty_folder)
    }

    /// Makes the copy usable as a host root of its own.
    pub fn seal_copy(&self) -> Result<()> {
        Ok(self
            .root
            .mirror()
            .context("the sandbox works on no copy")?
            .seal()?)
    }

    /// Makes a module ready to run. Its code is shared for as long as anything uses it.
    pub async fn load(&self, module: &Module) -> Result<Compiled> {
        let slot = self.slot(&module.digest);
        let mut slot = slot.lock().await;
        let code = match slot.upgrade() {
            Some(code) => code,
            None => Arc::new(
                self.load_code(module)
                    .await
                    .with_context(|| cannot_load(module))?,
            ),
        };
        *slot = Arc::downgrade(&code);
        Ok(Compiled::new(code, &module.origin, self.root.clone()))
    }

    /// Compiles a module into a folder that serves as `precompiled_dir`, and gives the file's path.
    pub async fn precompile(&self, module: &Module, folder: &Path) -> Result<PathBuf> {
        let (artifact, _) = self
            .compile(module)
            .await
            .with_context(|| cannot_load(module))?;
        Cache::new(folder.to_owned(), &self.runtime.engine)
            .store(&module.digest, &artifact)
            .with_context(|| format!("cannot write to {}", folder.display()))
    }

    fn slot(&self, digest: &Digest) -> Slot {
        let mut loaded = lock(&self.loaded);
        loaded.retain(|_, slot| {
            Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|code| code.strong_count() > 0)
        });
        loaded.entry(digest.clone()).or_default().clone()
    }

    async fn load_code(&self, module: &Module) -> Result<Code> {
        let limit = self.limits().module_size;
        ensure!(
            module.bytes.len() <= limit,
            "it is larger than the limit of {}; raise --max-module-size",
            crate::model::format_size(limit)
        );
        for cache in self.precompiled.iter().chain(&self.cache) {
            let cache = cache.clone();
            let (runtime, digest) = (self.runtime.clone(), module.digest.clone());
            if let Some(component) =
                spawn_blocking(move || cache.load(&digest, &runtime.engine)).await?
            {
                return Code::link(&component);
            }
        }
        let (artifact, code) = self.compile(module).await?;
        if let Some(cache) = self.cache.clone() {
            let digest = module.digest.clone();
            spawn_blocking(move || cache.keep(&digest, &artifact)).await?;
        }
        Ok(code)
    }

    async fn compile(&self, module: &Module) -> Result<(compiler::Artifact, Code)> {
        let time = self.limits().compile_time;
        let artifact = compiler::run(self.compiler.as_deref(), module.bytes.clone(), time).await?;
        let runtime = self.runtime.clone();
        spawn_blocking(move || {
            let code = Code::link(&artifact.load(&runtime.engine)?)?;
            Ok((artifact, code))
        })
        .await?
    }
}

fn cannot_load(module: &Module) -> String {
    format!("cannot load {}", one_line(&module.origin))
}
