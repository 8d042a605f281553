//! A module that is ready to run.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use wasmtime::component::{Component, InstancePre, Linker};

use super::bindings::driver::DriverPre;
use super::bindings::policy::PolicyPre;
use super::compiler::error_line;
use super::instance::{self, InstanceState};
use super::runner::{Runner, Turn};
use super::{DriverGuest, GuestContext, GuestError, PolicyGuest, answers};
use crate::guest::capabilities::{self, Environment};
use crate::guest::{Description, Grants};
use crate::model::WIT_VERSION;
use crate::model::text::{one_line, quoted};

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
pub struct LinkedCode {
    linked: Linked,
    wit_version: String,
}

enum Linked {
    Driver(DriverPre<InstanceState>),
    Policy(PolicyPre<InstanceState>),
}

impl LinkedCode {
    pub fn link(component: &Component) -> Result<Self> {
        let (world, wit_version) = world_of(component)?;
        let linked = Self::link_world(component, world).map_err(|error| {
            anyhow!(
                "it does not fit the {world} world of wasdra:guest@{WIT_VERSION} ({}); \
                 build it against that WIT, with no other imports than WASI 0.2",
                error_line(&error)
            )
        })?;
        Ok(Self {
            linked,
            wit_version,
        })
    }

    fn link_world(component: &Component, world: World) -> wasmtime::Result<Linked> {
        let mut linker = Linker::new(component.engine());
        capabilities::link(&mut linker, world, component)?;
        let linked = linker.instantiate_pre(component)?;
        Ok(match world {
            World::Driver => Linked::Driver(DriverPre::new(linked)?),
            World::Policy => Linked::Policy(PolicyPre::new(linked)?),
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
                "it was built for version {} of wasdra:guest, and this wasdra release runs {ours}",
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
    code: Arc<LinkedCode>,
    pub(in crate::guest) origin: Arc<str>,

    pub(in crate::guest) environment: Arc<Environment>,
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.world(), self.origin)
    }
}

impl Compiled {
    pub(in crate::guest) fn new(
        code: Arc<LinkedCode>,
        origin: &str,
        environment: Arc<Environment>,
    ) -> Self {
        Self {
            code,
            origin: one_line(origin).into(),
            environment,
        }
    }

    /// Whether the module is a driver or a policy.
    pub fn world(&self) -> World {
        match self.code.linked {
            Linked::Driver(_) => World::Driver,
            Linked::Policy(_) => World::Policy,
        }
    }

    /// The version of `wasdra:guest` that the module was built against.
    pub fn wit_version(&self) -> &str {
        &self.code.wit_version
    }

    /// What a driver's instances are made from, for calling an optional export.
    pub(in crate::guest) fn driver_instance(&self) -> Option<&InstancePre<InstanceState>> {
        match &self.code.linked {
            Linked::Driver(pre) => Some(pre.instance_pre()),
            Linked::Policy(_) => None,
        }
    }

    /// Has the guest check its settings and say what it needs. It reaches no file meanwhile.
    pub async fn describe(&self, turn: Turn, settings: &str) -> Result<Description, GuestError> {
        let (this, settings) = (self.clone(), settings.to_owned());
        turn.run(move |turn| {
            let mut store = instance::store(turn, this.origin.clone(), turn.memory.clone());
            let time_limit = instance::TimeLimit::for_call(turn.limits());
            let answer = instance::run(
                turn,
                &mut store,
                "describe",
                time_limit,
                |store| match &this.code.linked {
                    Linked::Driver(pre) => {
                        let guest = pre.instantiate(&mut *store)?;
                        guest
                            .wasdra_guest_identity()
                            .call_describe(store, &settings)
                    }
                    Linked::Policy(pre) => {
                        let guest = pre.instantiate(&mut *store)?;
                        guest
                            .wasdra_guest_identity()
                            .call_describe(store, &settings)
                    }
                },
            )??;
            answers::description(answer).map_err(|error| GuestError::refused("describe", &error))
        })
        .await
    }

    /// The module as a driver that runs with these grants.
    pub fn driver(&self, context: GuestContext, grants: &Grants) -> Result<Arc<DriverGuest>> {
        let Linked::Driver(pre) = &self.code.linked else {
            bail!(
                "{} is a fault policy, not a driver; give it to --policy or `wasdra policy load`",
                self.origin
            );
        };
        let grants = self
            .environment
            .use_grants(grants)
            .context("the grants are malformed")?;
        DriverGuest::new(self.clone(), pre.clone(), context, grants).map(Arc::new)
    }

    /// The module as a fault policy, whose `runner` must make one call at a time. It has no
    /// instance until its first call.
    pub fn policy(&self, runner: Runner) -> Result<Arc<PolicyGuest>> {
        let Linked::Policy(pre) = &self.code.linked else {
            bail!(
                "{} is a driver, not a fault policy; give it to --module or `wasdra swap`",
                self.origin
            );
        };
        Ok(PolicyGuest::new(self.origin.clone(), pre.clone(), runner))
    }
}
