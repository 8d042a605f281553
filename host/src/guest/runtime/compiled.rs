//! A module that is ready to run.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use wasmtime::component::{Component, HasSelf, Linker};

use super::bindings::driver::{Driver, DriverPre};
use super::bindings::policy::{Policy, PolicyPre};
use super::compiler::brief;
use super::instance::{self, State};
use super::runner::{Runner, Turn};
use super::{DriverGuest, GuestContext, GuestError, PolicyGuest, answers};
use crate::guest::capabilities::files::NodeRoot;
use crate::guest::capabilities::grants::CompiledGrants;
use crate::guest::capabilities::imports;
use crate::model::text::{one_line, quoted};
use crate::model::{Description, Grants, WIT_VERSION};

/// The kind of a guest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum World {
    Driver,
    Policy,
}

impl fmt::Display for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Driver => "driver",
            Self::Policy => "policy",
        })
    }
}

/// Machine code with its imports resolved, so that an instance costs little.
pub struct Code {
    entry: Entry,
    wit_version: String,
}

enum Entry {
    Driver(DriverPre<State>),
    Policy(PolicyPre<State>),
}

impl Code {
    pub fn link(component: &Component) -> Result<Self> {
        let (world, wit_version) = world_of(component)?;
        let entry = Self::entry(component, world).map_err(|error| {
            anyhow!(
                "it does not fit the {world} world of wasdra:guest@{WIT_VERSION} ({}); \
                 build it against that WIT, with no other imports than WASI 0.2",
                brief(&error)
            )
        })?;
        Ok(Self { entry, wit_version })
    }

    fn entry(component: &Component, world: World) -> wasmtime::Result<Entry> {
        let engine = component.engine();
        let mut linker = Linker::new(engine);
        if component
            .component_type()
            .imports(engine)
            .any(|(name, _)| name.starts_with("wasi:"))
        {
            imports::add_wasi(&mut linker)?;
        }
        Ok(match world {
            World::Driver => {
                Driver::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
                Entry::Driver(DriverPre::new(linker.instantiate_pre(component)?)?)
            }
            World::Policy => {
                Policy::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
                Entry::Policy(PolicyPre::new(linker.instantiate_pre(component)?)?)
            }
        })
    }
}

fn world_of(component: &Component) -> Result<(World, String)> {
    let ours = semver::Version::parse(WIT_VERSION)?;
    for (name, _) in component.component_type().exports(component.engine()) {
        let (world, version) = match name.split_once('@') {
            Some(("wasdra:guest/devices", version)) => (World::Driver, version),
            Some(("wasdra:guest/faults", version)) => (World::Policy, version),
            _ => continue,
        };
        if !semver::Version::parse(version).is_ok_and(|theirs| theirs.major == ours.major) {
            bail!(
                "it was built for version {} of wasdra:guest, and this host runs {ours}",
                quoted(version)
            );
        }
        return Ok((world, version.to_owned()));
    }
    bail!(
        "it is not a wasdra guest: it exports neither the driver world nor the policy world; \
         `wasdra new` makes a project that does"
    )
}

/// A handle to a compiled module.
#[derive(Clone)]
pub struct Compiled {
    code: Arc<Code>,
    pub(in crate::guest) origin: Arc<str>,

    pub(in crate::guest) root: Arc<NodeRoot>,
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.world(), self.origin)
    }
}

impl Compiled {
    pub(in crate::guest) fn new(code: Arc<Code>, origin: &str, root: Arc<NodeRoot>) -> Self {
        Self {
            code,
            origin: one_line(origin).into(),
            root,
        }
    }

    /// Whether the module is a driver or a policy.
    pub fn world(&self) -> World {
        match self.code.entry {
            Entry::Driver(_) => World::Driver,
            Entry::Policy(_) => World::Policy,
        }
    }

    /// The version of `wasdra:guest` that the module was built against.
    pub fn wit_version(&self) -> &str {
        &self.code.wit_version
    }

    /// Has the guest check its settings and say what it needs. It reaches no file meanwhile.
    pub async fn describe(&self, turn: Turn, settings: &str) -> Result<Description, GuestError> {
        let (this, settings) = (self.clone(), settings.to_owned());
        turn.run(move |turn| {
            let mut store = instance::store(turn, this.origin.clone(), turn.memory.clone());
            let budget = instance::Budget::for_call(turn.limits());
            let answer = instance::run(turn, &mut store, "describe", budget, |store| match &this
                .code
                .entry
            {
                Entry::Driver(pre) => {
                    let guest = pre.instantiate(&mut *store)?;
                    guest
                        .wasdra_guest_identity()
                        .call_describe(store, &settings)
                }
                Entry::Policy(pre) => {
                    let guest = pre.instantiate(&mut *store)?;
                    guest
                        .wasdra_guest_identity()
                        .call_describe(store, &settings)
                }
            })??;
            answers::description(answer).map_err(|error| GuestError::refused("describe", &error))
        })
        .await
    }

    /// The module as a driver that runs with these grants.
    pub fn driver(&self, context: GuestContext, grants: &Grants) -> Result<Arc<DriverGuest>> {
        let Entry::Driver(pre) = &self.code.entry else {
            bail!(
                "{} is a fault policy, not a driver; give it to --policy or `wasdra policy load`",
                self.origin
            );
        };
        let rules = Arc::new(CompiledGrants::new(grants).context("the grants are malformed")?);
        self.root.register(&rules);
        Ok(Arc::new(DriverGuest::new(
            self.clone(),
            pre.clone(),
            context,
            rules,
        )))
    }

    /// The module as a fault policy, whose `runner` must make one call at a time. It has no
    /// instance until its first call.
    pub fn policy(&self, runner: Runner) -> Result<Arc<PolicyGuest>> {
        let Entry::Policy(pre) = &self.code.entry else {
            bail!(
                "{} is a driver, not a fault policy; give it to --module or `wasdra swap`",
                self.origin
            );
        };
        Ok(PolicyGuest::new(self.origin.clone(), pre.clone(), runner))
    }
}
