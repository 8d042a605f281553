//! Gets a module's code from memory, from a cache or from the compiler.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use futures::FutureExt;
use futures::future::{BoxFuture, WeakShared};
use wasmtime::Engine;

use super::cache::CodeCache;
use super::compiled::LinkedCode;
use super::compiler::{CompileFailure, Compiler, MachineCode};
use crate::guest::SandboxOptions;
use crate::guest::source::Module;
use crate::model::{Digest, format_size};
use crate::os::progress;
use crate::os::sync::{blocking, lock};

const MAX_REMEMBERED_FAILURES: usize = 256;

/// Loads each module once, however many callers want it. Different modules load side by side.
pub struct Loader {
    engine: Engine,
    max_module_size: usize,
    compiler: Compiler,
    precompiled: Option<CodeCache>,
    cache: Option<CodeCache>,
    modules: Mutex<HashMap<Digest, Progress>>,
    /// The latest failures, oldest first. Callers retry, and a compile can cost minutes.
    failures: Mutex<VecDeque<(Digest, CompileFailure)>>,
}

/// Both references are weak. A load ends when nobody waits for it, and code goes when nobody runs it.
enum Progress {
    Loading(WeakShared<BoxFuture<'static, Result<Arc<LinkedCode>, String>>>),
    Loaded(Weak<LinkedCode>),
}

impl Loader {
    pub fn new(engine: &Engine, options: &SandboxOptions) -> Arc<Self> {
        let cache_in = |folder| CodeCache::new(folder, engine);
        Arc::new(Self {
            engine: engine.clone(),
            max_module_size: options.limits.module_size,
            compiler: Compiler::new(options.compiler.clone(), options.limits),
            precompiled: options.precompiled_dir.clone().map(cache_in),
            cache: options
                .cache_dir
                .as_ref()
                .map(|dir| cache_in(dir.join("compiled"))),
            modules: Mutex::default(),
            failures: Mutex::default(),
        })
    }

    /// Dropping the future cancels the load, unless another caller waits for the same module.
    pub async fn load(self: &Arc<Self>, module: &Module) -> Result<Arc<LinkedCode>> {
        ensure!(
            module.bytes.len() <= self.max_module_size,
            "it is larger than the limit of {}; raise --max-module-size",
            format_size(self.max_module_size)
        );
        let load = {
            let mut modules = lock(&self.modules);
            modules.retain(|_, progress| match progress {
                Progress::Loading(load) => load.upgrade().is_some(),
                Progress::Loaded(code) => code.strong_count() > 0,
            });
            match modules.get(&module.digest) {
                Some(Progress::Loaded(code)) if let Some(code) = code.upgrade() => return Ok(code),
                Some(Progress::Loading(load)) if let Some(load) = load.upgrade() => load,
                _ => {
                    let load = self
                        .clone()
                        .load_and_record(module.clone())
                        .boxed()
                        .shared();
                    let progress = load.downgrade().map(Progress::Loading);
                    modules.extend(progress.map(|progress| (module.digest.clone(), progress)));
                    load
                }
            }
        };
        load.await.map_err(|reason| anyhow!(reason))
    }

    /// Compiles a module into `folder`, and gives the file's path.
    pub async fn precompile(&self, module: &Module, folder: &Path) -> Result<PathBuf> {
        let (machine_code, _) = self.compile(module).await?;
        let (cache, digest) = (
            CodeCache::new(folder.into(), &self.engine),
            module.digest.clone(),
        );
        blocking(move || cache.write(&digest, &machine_code)).await
    }

    async fn load_and_record(self: Arc<Self>, module: Module) -> Result<Arc<LinkedCode>, String> {
        let result = self.read_or_compile(&module).await.map(Arc::new);
        match &result {
            Ok(code) => {
                lock(&self.modules).insert(module.digest, Progress::Loaded(Arc::downgrade(code)))
            }
            Err(_) => lock(&self.modules).remove(&module.digest),
        };
        result.map_err(|error| format!("{error:#}"))
    }

    async fn read_or_compile(&self, module: &Module) -> Result<LinkedCode> {
        for cache in self.precompiled.iter().chain(&self.cache) {
            let (cache, digest) = (cache.clone(), module.digest.clone());
            let read = move || {
                cache
                    .read(&digest)
                    .as_ref()
                    .map(LinkedCode::link)
                    .transpose()
            };
            if let Some(code) = blocking(read).await? {
                return Ok(code);
            }
        }
        let (machine_code, code) = self.compile(module).await?;
        if let Some(cache) = self.cache.clone() {
            let digest = module.digest.clone();
            let write = move || {
                cache
                    .write(&digest, &machine_code)
                    .and_then(|_| cache.prune())
            };
            // A failure only costs the next start some time.
            if let Err(error) = blocking(write).await {
                tracing::warn!(
                    "cannot keep the compiled code of {}: {error:#}",
                    module.origin
                );
            }
        }
        Ok(code)
    }

    /// Compiles and links the module, unless an earlier attempt shows that to be a waste.
    async fn compile(&self, module: &Module) -> Result<(MachineCode, LinkedCode), CompileFailure> {
        {
            let mut failures = lock(&self.failures);
            failures.retain(|(_, failure)| !failure.may_retry());
            if let Some((_, failure)) = failures.iter().find(|(digest, _)| *digest == module.digest)
            {
                return Err(failure.clone());
            }
        }
        self.compile_and_link(module).await.inspect_err(|failure| {
            let mut failures = lock(&self.failures);
            if failures.len() == MAX_REMEMBERED_FAILURES {
                failures.pop_front();
            }
            failures.push_back((module.digest.clone(), failure.clone()));
        })
    }

    async fn compile_and_link(
        &self,
        module: &Module,
    ) -> Result<(MachineCode, LinkedCode), CompileFailure> {
        let compile = self.compiler.compile(module.bytes.clone());
        let doing = format!("compiling {} to machine code", module.origin);
        let machine_code = progress::shown(doing, compile).await?;
        let (engine, began) = (self.engine.clone(), Instant::now());
        let link = move || {
            let linked = LinkedCode::link(&machine_code.load(&engine)?);
            Ok(linked
                .map(|code| (machine_code, code))
                .map_err(CompileFailure::permanent))
        };
        blocking(link)
            .await
            .map_err(|error| CompileFailure::temporary(&error, began))?
    }
}
