//! Has links moved when pods start and stop.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};

use crate::adapters::proto::nri::{Container, Pod};
use crate::claims::{RuntimeClaim, RuntimeClaims};
use crate::links::{LinkMover, Loan, PodSandbox};
use crate::model::LentLink;
use crate::observe::problems::Problems;
use crate::os::sync::{blocking, lock};

const NOT_MOVED: &str = "LinkNotMoved";

pub struct PodLinks {
    mover: Arc<LinkMover>,
    /// Held by the thread that asks the mover, which goes on if its caller gives up.
    turn: Arc<tokio::sync::Mutex<()>>,
    /// What the running pods may lack, by sandbox and link, each with the problems of its driver.
    owed: Mutex<BTreeMap<(String, String), (Loan, Problems)>>,
    /// What pods have, by link. With it a container can start again while the mover is away.
    given: Arc<Mutex<BTreeMap<String, Loan>>>,
    problems: Problems,
}

impl PodLinks {
    pub fn new(mover: Arc<LinkMover>, problems: Problems) -> Self {
        Self {
            mover,
            turn: Arc::default(),
            owed: Mutex::default(),
            given: Arc::default(),
            problems,
        }
    }

    /// Gives the pod its links, and those of this container of it.
    pub async fn lend(
        &self,
        node: &RuntimeClaims,
        pod: &Pod,
        containers: &[&Container],
    ) -> Result<()> {
        let loans = wanted(node, pod, containers).map(|(claim, lent)| loan(claim, lent, pod));
        let mut loans: Vec<_> = loans.collect::<Result<_>>()?;
        loans.retain(|loan| lock(&self.given).get(&loan.link.name) != Some(loan));
        if loans.is_empty() {
            return Ok(());
        }
        let given = self.given.clone();
        self.with_mover(move |mover| {
            loans.into_iter().try_for_each(|loan| {
                let path = loan.pod.network.clone();
                ensure!(
                    give(mover, loan, &given)?,
                    "the link mover finds no network namespace at {}; mount that folder into its \
                     container, with HostToContainer propagation",
                    path.display()
                );
                Ok(())
            })
        })
        .await
    }

    pub async fn take_back(&self, node: &RuntimeClaims, pod: &Pod) -> Result<()> {
        self.forget(|loan| loan.pod.id == pod.id);
        for (claim, lent) in wanted(node, pod, &[]) {
            let (tag, original, id) = (claim.tag.clone(), lent.original.clone(), pod.id.clone());
            if let Some(original) = original {
                self.with_mover(|mover| mover.take_back(tag, original, Some(id)))
                    .await?;
            }
        }
        Ok(())
    }

    /// Notes the links of a pod that may have started unseen. The runtime names no network
    /// namespace for a pod that has stopped.
    pub fn note(&self, node: &RuntimeClaims, pod: &Pod, containers: &[&Container]) {
        for (claim, lent) in wanted(node, pod, containers) {
            if let Ok(loan) = loan(claim, lent, pod) {
                let key = (pod.id.clone(), lent.link.name.clone());
                lock(&self.owed).insert(key, (loan, self.problems.of(&claim.driver)));
            }
        }
    }

    /// Takes links back from the pods that have ended, and gives the others what they lack.
    pub async fn settle(&self, node: &RuntimeClaims) {
        self.problems
            .track(NOT_MOVED, "", self.with_mover(LinkMover::sweep).await);
        self.forget(|loan| {
            !node
                .claims
                .iter()
                .any(|claim| claim.is_in_force && claim.tag == loan.claim)
        });
        let owed = lock(&self.owed).clone();
        for (key, (loan, problems)) in owed {
            let (pod, given) = (loan.pod.name.clone(), self.given.clone());
            let lent = self
                .with_mover(move |mover| give(mover, loan, &given))
                .await;
            let lent = lent.with_context(|| format!("pod {pod} lacks a link"));
            if problems.track(NOT_MOVED, &key.1, lent).is_some() {
                lock(&self.owed).remove(&key);
            }
        }
    }

    fn forget(&self, is_over: impl Fn(&Loan) -> bool) {
        lock(&self.given).retain(|_, loan| !is_over(loan));
        for ((_, link), (_, problems)) in
            lock(&self.owed).extract_if(.., |_, (loan, _)| is_over(loan))
        {
            problems.clear(NOT_MOVED, &link);
        }
    }

    async fn with_mover<T: Send + 'static>(
        &self,
        work: impl FnOnce(&LinkMover) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (turn, mover) = (self.turn.clone().lock_owned().await, self.mover.clone());
        blocking(move || {
            let _turn = turn;
            work(&mover)
        })
        .await
    }
}

fn give(mover: &LinkMover, loan: Loan, given: &Mutex<BTreeMap<String, Loan>>) -> Result<bool> {
    let is_given = mover.lend(loan.clone())?;
    lock(given).extend(is_given.then(|| (loan.link.name.clone(), loan)));
    Ok(is_given)
}

fn wanted<'a>(
    node: &'a RuntimeClaims,
    pod: &'a Pod,
    containers: &'a [&Container],
) -> impl Iterator<Item = (&'a RuntimeClaim, &'a LentLink)> {
    let in_force = node.claims.iter().filter(|claim| claim.is_in_force);
    let all = in_force.flat_map(|claim| {
        claim
            .record
            .prepared
            .runtime
            .links
            .iter()
            .map(move |lent| (claim, lent))
    });
    all.filter(move |(claim, lent)| {
        pod.reserved(claim)
            || containers
                .iter()
                .any(|container| container.has_mark(pod, claim, &lent.variable))
    })
}

fn loan(claim: &RuntimeClaim, lent: &LentLink, pod: &Pod) -> Result<Loan> {
    let mut namespaces = pod.linux.iter().flat_map(|linux| &linux.namespaces);
    let Some(network) =
        namespaces.find(|namespace| namespace.kind == "network" && !namespace.path.is_empty())
    else {
        bail!(
            "the pod has no network of its own to move the link {} into; remove hostNetwork",
            lent.link.name
        );
    };
    Ok(Loan {
        claim: claim.tag.clone(),
        link: lent.link.clone(),
        original: lent
            .original
            .clone()
            .context("the claim was prepared on a simulated node")?,
        pod: PodSandbox {
            id: pod.id.clone(),
            name: pod.full_name(),
            network: network.path.as_str().into(),
        },
    })
}
