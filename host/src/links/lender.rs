//! Moves a link into a pod, and back.
//!
//! A link gets an alias that names its claim before it leaves, and loses it only once all of its old
//! settings are back. So after a crash at any step, the link can be found and put back.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Error, Result, bail, ensure};
use serde_json::{Value, json};

use super::loans::{Loans, open_namespace};
use super::network::{Interface, Network, Setting, has_gateway, pod_address, pod_route};
use super::obstacles::Survey;
use super::{Loan, Request};
use crate::model::shared::links::{ABSENT, ALIAS_PREFIX};
use crate::model::text::one_line;
use crate::model::{ClaimTag, LinkHardware, OriginalLink};

const OWN_NAMESPACE: &str = "/proc/self/ns/net";

#[derive(Debug)]
pub struct Lender {
    loans: Loans,
}

impl Lender {
    pub fn new(loans: Loans) -> Self {
        Self { loans }
    }

    pub fn answer(&self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Inspect(names) => {
                let survey = Survey::of(&Network::open(None)?)?;
                json!(
                    names
                        .iter()
                        .map(|name| survey.original(name))
                        .collect::<Vec<_>>()
                )
            }
            Request::Lend(loan) => {
                let _alone = self.loans.lock()?;
                let failed = || format!("cannot move the link {} into the pod", loan.original.name);
                json!(self.lend(&loan).with_context(failed)?)
            }
            Request::TakeBack {
                claim,
                original,
                sandbox,
            } => {
                let _alone = self.loans.lock()?;
                json!(
                    (self.take_back(&claim, &original, sandbox))
                        .with_context(|| not_back(&original.name))?
                )
            }
            Request::Sweep => json!(self.sweep()?),
        })
    }

    fn lend(&self, loan: &Loan) -> Result<bool> {
        let Some(namespace) = open_namespace(&loan.pod.network)? else {
            return Ok(false);
        };
        if let Some(earlier) = self.loans.get(&loan.original.name)? {
            let other = &earlier.loan.pod;
            if earlier.is_complete && earlier.loan == *loan {
                return Ok(true);
            }
            if earlier.is_complete
                && other.id != loan.pod.id
                && open_namespace(&other.network)?.is_some()
            {
                bail!(
                    "pod {} has it, and a link serves one pod",
                    one_line(&other.name)
                );
            }
            self.end(&earlier.loan)?;
        }
        let id = |file: &File| file.metadata().map(|found| (found.dev(), found.ino()));
        ensure!(
            id(&namespace)? != id(&File::open(OWN_NAMESPACE)?)?,
            "the pod uses the node's network"
        );

        let (node, pod) = (Network::open(None)?, Network::open(Some(&namespace))?);
        let (original, in_pod) = (&loan.original, pod.links()?);
        // Only the loan's file is lost.
        if find(&in_pod, &loan.claim, original).is_some() {
            self.loans.put(loan, true)?;
            return self.loans.namespace(loan).map(|kept| kept.is_some());
        }
        let name = loan.link.interface_name();
        ensure!(
            in_pod.iter().all(|link| link.name != name),
            "the pod has a link named {name} already; choose another interfaceName"
        );
        let survey = Survey::of(&node)?;
        let is_named = |link: &&Interface| link.name == original.name && is_like(link, original);
        let link =
            find(&survey.links, &loan.claim, original).or(survey.links.iter().find(is_named));
        let link = link.context(ABSENT)?;
        survey.check_may_leave(link).map_err(Error::msg)?;

        self.loans.put(loan, false)?;
        let lend = || {
            self.loans.namespace(loan)?;
            node.set(link.index, Setting::Alias(&alias(&loan.claim, original)))?;
            node.set(link.index, Setting::Home(&namespace, name))?;
            set_up(&pod, loan)?;
            self.loans.put(loan, true)
        };
        lend().map(|()| true).inspect_err(|_| {
            if let Err(error) = self.end(loan) {
                tracing::warn!("{}: {error:#}", not_back(&original.name));
            }
        })?;
        tracing::info!(
            link = original.name,
            pod = one_line(&loan.pod.name),
            "moved into the pod"
        );
        Ok(true)
    }

    fn take_back(
        &self,
        claim: &ClaimTag,
        original: &OriginalLink,
        sandbox: Option<String>,
    ) -> Result<()> {
        match self.loans.get(&original.name)?.map(|entry| entry.loan) {
            Some(loan) if loan.claim == *claim && sandbox.is_none_or(|id| id == loan.pod.id) => {
                self.end(&loan)
            }
            Some(_) => Ok(()),
            // The loan's file may have been lost. A link without the alias has never left.
            None => {
                let (node, alias) = (Network::open(None)?, alias(claim, original));
                let survey = Survey::of(&node)?;
                let link = find(&survey.links, claim, original).filter(|link| link.alias == alias);
                link.map_or(Ok(()), |link| restore(&node, &survey, link, original))
            }
        }
    }

    /// One link that cannot be put back keeps no other away.
    fn sweep(&self) -> Result<()> {
        let sweep = |link: &String| {
            let _alone = self.loans.lock()?;
            match self.loans.get(link)? {
                Some(entry)
                    if entry.is_complete && open_namespace(&entry.loan.pod.network)?.is_some() =>
                {
                    self.loans.namespace(&entry.loan).map(drop)
                }
                Some(entry) => self.end(&entry.loan),
                None => Ok(()),
            }
        };
        self.loans.close_ended()?;
        let links = self.loans.links()?;
        let results: Vec<_> = links
            .iter()
            .map(|link| sweep(link).with_context(|| not_back(link)))
            .collect();
        results.into_iter().collect()
    }

    fn end(&self, loan: &Loan) -> Result<()> {
        let Loan {
            claim, original, ..
        } = loan;
        self.loans.put(loan, false)?;
        if let Some(namespace) = self.loans.namespace(loan)? {
            let pod = Network::open(Some(&namespace))?;
            if let Some(link) = find(&pod.links()?, claim, original) {
                // The pod may have changed the alias.
                pod.set(link.index, Setting::Alias(&alias(claim, original)))?;
                pod.set(
                    link.index,
                    Setting::Home(&File::open(OWN_NAMESPACE)?, &original.name),
                )?;
            }
        }
        self.loans.release(&original.name)?;

        let node = Network::open(None)?;
        let survey = Survey::of(&node)?;
        let has_its_name = survey.links.iter().any(|link| link.name == original.name);
        match find(&survey.links, claim, original) {
            Some(link) => restore(&node, &survey, link, original)?,
            // It never left, or another has taken its place.
            None if has_its_name => {}
            // The kernel returns a physical link once nothing uses its namespace. A sweep finds it then.
            None if original.hardware.kind.is_empty() => return Ok(()),
            None => tracing::warn!(
                link = original.name,
                "the link no longer exists, and cannot be put back"
            ),
        }
        self.loans.remove(&original.name)
    }
}

fn set_up(pod: &Network, loan: &Loan) -> Result<()> {
    let (links, settings) = (pod.links()?, &loan.link.settings);
    let link = find(&links, &loan.claim, &loan.original)
        .context("it did not arrive")?
        .index;
    if let Some(mtu) = settings.mtu {
        pod.set(link, Setting::Mtu(mtu))?;
    }
    if let Some(bytes) = settings.hardware_bytes() {
        pod.set(link, Setting::HardwareAddress(&bytes))?;
    }
    pod.set(link, Setting::Up(true))?;
    for address in &settings.addresses {
        (pod.add_address(link, &pod_address(*address)))
            .with_context(|| format!("the kernel refuses the address {address}"))?;
    }
    let mut routes: Vec<_> = settings.routes.iter().map(pod_route).collect();
    routes.sort_by_key(has_gateway);
    for route in &routes {
        let to = route.destination;
        match pod.add_route(link, route) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("the pod has a route to {to} already; give this one another metric")
            }
            added => added.with_context(|| format!("the kernel refuses the route to {to}"))?,
        }
    }
    Ok(())
}

fn restore(
    node: &Network,
    survey: &Survey,
    link: &Interface,
    original: &OriginalLink,
) -> Result<()> {
    let set = |setting| node.set(link.index, setting);
    // A network manager may have put the link to use since the kernel returned it.
    if survey.check_may_leave(link).is_ok() {
        if link.name != original.name {
            ensure!(
                survey.links.iter().all(|other| other.name != original.name),
                "another link has its name now; rename or delete that one"
            );
            set(Setting::Up(false))?;
            set(Setting::Name(&original.name))?;
        }
        if link.mtu != original.mtu {
            set(Setting::Mtu(original.mtu))?;
        }
        if link.hardware_address != original.hardware_address {
            node.set(
                link.index,
                Setting::HardwareAddress(&hex::decode(&original.hardware_address)?),
            )?;
        }
        set(Setting::Up(original.is_up))?;
        // The node's network may have changed meanwhile, and that must not keep the link from it.
        let warn = |what, added: io::Result<()>| match added {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                tracing::warn!(
                    link = original.name,
                    "cannot put back the address or route {what}: {error}"
                );
            }
            _ => {}
        };
        for address in &original.addresses {
            warn(address.address, node.add_address(link.index, address));
        }
        let mut routes = original.routes.clone();
        routes.sort_by_key(has_gateway);
        for route in &routes {
            warn(route.destination, node.append_route(link.index, route));
        }
    }
    set(Setting::Alias(&original.alias))?;
    tracing::info!(link = original.name, "back on the node");
    Ok(())
}

/// Finds a link that has left by its alias. A physical one is known by its hardware too, since a
/// privileged pod can change the alias.
fn find<'a>(
    links: &'a [Interface],
    claim: &ClaimTag,
    original: &OriginalLink,
) -> Option<&'a Interface> {
    let (alias, hardware) = (alias(claim, original), &original.hardware);
    let marked = links
        .iter()
        .find(|link| link.alias == alias && is_like(link, original));
    let is_physical = hardware.kind.is_empty() && *hardware != LinkHardware::default();
    let same: Vec<_> = links
        .iter()
        .filter(|link| is_physical && link.hardware == *hardware)
        .collect();
    marked.or(same.first().copied().filter(|_| same.len() == 1))
}

/// Some drivers change the permanent address along with the current one, so it does not count here.
fn is_like(link: &Interface, original: &OriginalLink) -> bool {
    link.hardware.kind == original.hardware.kind && link.hardware.parent == original.hardware.parent
}

fn alias(claim: &ClaimTag, original: &OriginalLink) -> String {
    format!("{ALIAS_PREFIX}{}:{}", claim.as_str(), original.name)
}

fn not_back(link: &str) -> String {
    format!("cannot put the link {} back", one_line(link))
}
