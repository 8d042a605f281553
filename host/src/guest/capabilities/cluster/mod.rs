//! The Node's labels, under the `nodeLabels` grant, and what the API server supports.
//!
//! A driver follows a fact from the first time that its guest asks for it, until it is unloaded.

use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{Notify, watch};
use wasmtime::component::{Component, HasSelf, Linker};

use super::labels::{check_prefixes, includes};
use super::{Backend, Call, Capability, CompiledGrants, Grants};
use crate::guest::runtime::instance::InstanceState;
use crate::guest::{SandboxOptions, World};
use crate::model::shared::names::label_prefix_covers;
use crate::model::{ApiSupport, FactSource, FactStream, NodeLabels};
use crate::os::sync::block_within;
use crate::os::tasks::{self, Task};

mod bindings {
    wasmtime::component::bindgen!({ path: "wit/optional/cluster.wit", world: "imports" });
}

use bindings::wasdra::cluster::facts::{self as wit, FactError};

#[derive(Default)]
pub struct ClusterFacts {
    prefixes: Vec<String>,
    labels: OnceLock<Followed<NodeLabels>>,
    api_support: OnceLock<Followed<ApiSupport>>,
    changed: Arc<Notify>,
}

impl Capability for ClusterFacts {
    fn link(
        linker: &mut Linker<InstanceState>,
        world: World,
        _: &Component,
    ) -> wasmtime::Result<()> {
        match world {
            World::Driver => wit::add_to_linker::<_, HasSelf<_>>(linker, |state| state),
            World::Policy => Ok(()),
        }
    }

    fn remove_granted(asked: &mut Grants, granted: &Grants) {
        (asked.node_labels).retain(|prefix| !includes(&granted.node_labels, prefix));
    }

    fn new(grants: &Grants) -> Result<Self> {
        check_prefixes("nodeLabels", &grants.node_labels)?;
        Ok(Self {
            prefixes: grants.node_labels.clone(),
            ..Self::default()
        })
    }
}

/// `check` has a made-up source from the start, so this needs no other stand-in.
impl Backend for Arc<dyn FactSource> {
    fn open(options: &SandboxOptions) -> Result<Self> {
        Ok(options.facts.clone())
    }
}

impl CompiledGrants {
    /// Returns once a fact that the guest has asked for has changed. Cancelling it loses nothing.
    pub async fn fact_changed(&self) {
        self.cluster.changed.notified().await;
    }
}

/// The latest state of one fact.
struct Followed<T> {
    latest: watch::Receiver<Option<Result<T, String>>>,
    _task: Task,
}

impl<T: Clone + PartialEq + Send + Sync + 'static> Followed<T> {
    fn start(mut states: FactStream<T>, changed: Arc<Notify>) -> Self {
        let (sender, latest) = watch::channel(None);
        let follow = async move {
            while let Some(state) = states.next().await {
                if sender.borrow().as_ref() != Some(&state) {
                    sender.send_replace(Some(state));
                    changed.notify_one();
                }
            }
        };
        Self {
            latest,
            _task: tasks::spawn("cluster facts", follow),
        }
    }

    /// Only the first question has to wait. It leaves the guest time to report a failure.
    fn get(&self, state: &InstanceState) -> Result<T> {
        let mut latest = self.latest.clone();
        if latest.borrow().is_none() {
            block_within(state.clock.left() / 2, latest.wait_for(Option::is_some))?;
        }
        let known = self.latest.borrow().clone();
        let known = known.ok_or_else(|| anyhow!("the API server has not answered yet"))?;
        known.map_err(|reason| anyhow!(reason))
    }
}

impl wit::Host for InstanceState {
    fn node_labels(&mut self) -> Result<Vec<(String, String)>, FactError> {
        const WHAT: &str = "the Node's labels";
        let call = self.call_for(WHAT)?;
        let facts = &call.grants.cluster;
        if facts.prefixes.is_empty() {
            return Err(failure(
                "denied",
                WHAT,
                "the guest has no `nodeLabels` grant",
            ));
        }
        call.mark_used(|grants| grants.node_labels.clear());
        let followed = facts.labels.get_or_init(|| {
            let prefixes = facts.prefixes.clone();
            let granted =
                call.environment
                    .backends
                    .cluster
                    .node_labels()
                    .map_ok(move |mut labels| {
                        labels.retain(|name, _| {
                            prefixes
                                .iter()
                                .any(|prefix| label_prefix_covers(prefix, name))
                        });
                        labels
                    });
            Followed::start(granted.boxed(), facts.changed.clone())
        });
        let labels = followed
            .get(self)
            .map_err(|error| failure("unavailable", WHAT, error))?;
        Ok(labels.into_iter().collect())
    }

    fn api_support(&mut self) -> Result<String, FactError> {
        const WHAT: &str = "what the API server supports";
        let call = self.call_for(WHAT)?;
        let (facts, source) = (&call.grants.cluster, &call.environment.backends.cluster);
        let followed = (facts.api_support)
            .get_or_init(|| Followed::start(source.api_support(), facts.changed.clone()));
        (followed.get(self))
            .and_then(|support| Ok(serde_json::to_string(&support)?))
            .map_err(|error| failure("unavailable", WHAT, error))
    }
}

impl InstanceState {
    fn call_for(&self, what: &str) -> Result<&Call, FactError> {
        let cause = "the cluster is not reachable during describe or validate";
        (self.call.as_ref()).ok_or_else(|| failure("denied", what, cause))
    }
}

fn failure(kind: &str, what: &str, cause: impl std::fmt::Display) -> FactError {
    FactError {
        kind: kind.into(),
        message: format!("cannot learn {what}: {cause}"),
    }
}
