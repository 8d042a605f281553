//! The `links` import, under the `links` grant. It moves nothing: the NRI plugin does that later.
//!
//! Without a link mover, as under `check` and in a fleet, the node's files stand in for its kernel.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, ensure};
use wasmtime::component::{Component, HasSelf, Linker};

use self::bindings::wasdra::links::links as wit;
use super::runtime_edits::{declaring, mark};
use super::{Backend, Call, Capability, Grants, PreparingClaim};
use crate::guest::runtime::instance::InstanceState;
use crate::guest::{SandboxOptions, World};
use crate::links::LinkMover;
pub use crate::model::shared::links::LinkGrant;
use crate::model::shared::links::{
    LinkSettings, NOT_GRANTED, Route, check_name, check_together, covering, obstacle_in_files,
};
use crate::model::text::quoted;
use crate::model::{LentLink, Link, OriginalLink, Prepared};

mod bindings {
    wasmtime::component::bindgen!({ path: "wit/optional/links.wit", world: "imports" });
}

/// How many links a guest may ask about at once.
const MAX_NAMES: usize = 4096;

/// A link as the node has it, or why it cannot be moved.
type Verdict = Result<Option<OriginalLink>, String>;

#[derive(Default)]
pub struct Links(Vec<LinkGrant>);

impl Capability for Links {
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
        (asked.links).retain(|asked| !granted.links.iter().any(|grant| grant.includes(asked)));
    }

    fn new(grants: &Grants) -> Result<Self> {
        for (index, grant) in grants.links.iter().enumerate() {
            (grant.check()).map_err(|cause| anyhow!("links[{index}]: {cause}"))?;
        }
        Ok(Self(grants.links.clone()))
    }

    fn accept_runtime_edits(
        &self,
        claim: &PreparingClaim,
        prepared: &mut Prepared,
        call: &Call,
    ) -> Result<()> {
        for (device, link) in call.state.links.take() {
            let variable = mark(
                prepared,
                &claim.tag.links_prefix(),
                device,
                link.interface_name(),
            )?;
            claim.check_may_take(device)?;
            let original = (self.accept(&link, call))
                .with_context(|| format!("cannot move the link {}", link.name))?;
            prepared.runtime.links.push(LentLink {
                variable,
                link,
                original,
            });
        }
        let links: Vec<_> = prepared
            .runtime
            .links
            .iter()
            .map(|lent| &lent.link)
            .collect();
        check_together(&links).map_err(Error::msg)
    }
}

impl Links {
    fn accept(&self, link: &Link, call: &Call) -> Result<Option<OriginalLink>> {
        let (grants, verdict) = match call.claims.lent_link(&link.name) {
            // The link may be in the claim's pod, where neither sysfs nor the node's kernel shows it.
            Some(lent) => {
                let named = self.0.iter().filter(|grant| grant.has_name(&link.name));
                (named.collect(), Ok(lent.original))
            }
            None => (
                covering(&self.0, &link.name, &call.inspector())?,
                self.judge(std::slice::from_ref(&link.name), call)?
                    .remove(0),
            ),
        };
        let original = verdict.map_err(Error::msg)?;
        link.check(&grants).map_err(Error::msg)?;
        call.mark_used(|all| all.links.retain(|grant| !grants.contains(&grant)));
        Ok(original)
    }

    /// Gives one verdict for each name.
    fn judge(&self, names: &[String], call: &Call) -> Result<Vec<Verdict>> {
        ensure!(
            names.len() <= MAX_NAMES,
            "ask about at most {MAX_NAMES} links at once"
        );
        let (files, mut verdicts) = (call.inspector(), Vec::new());
        for name in names {
            call.check_time()?;
            verdicts.push(match check_name(name) {
                Ok(()) if covering(&self.0, name, &files)?.is_empty() => Err(NOT_GRANTED.into()),
                checked => checked.map(|()| None),
            });
        }
        let granted = names
            .iter()
            .zip(&mut verdicts)
            .filter(|(_, verdict)| verdict.is_ok());
        let (names, slots): (Vec<_>, Vec<_>) = granted.unzip();
        match &call.environment.backends.links {
            Some(mover) if !names.is_empty() => {
                let found = mover.inspect(names.into_iter().cloned().collect())?;
                for (slot, found) in slots.into_iter().zip(found) {
                    *slot = found.map(Some);
                }
            }
            _ => {
                for (slot, name) in slots.into_iter().zip(names) {
                    *slot = obstacle_in_files(name, &files)?.map_or(Ok(None), Err);
                }
            }
        }
        Ok(verdicts)
    }
}

impl Backend for Option<Arc<LinkMover>> {
    fn open(options: &SandboxOptions) -> Result<Self> {
        Ok(options.link_mover.clone())
    }

    fn stand_in(&self, _: &Path) -> Result<Self> {
        Ok(None)
    }
}

fn parse(given: wit::Link) -> Result<Link> {
    fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(text: &str) -> Result<T> {
        text.parse()
            .map_err(|cause| anyhow!("{}: {cause}", quoted(text)))
    }
    let route = |route: &wit::Route| {
        Ok(Route {
            destination: parsed(&route.destination)?,
            gateway: route.gateway.as_deref().map(parsed).transpose()?,
            metric: route.metric,
        })
    };
    check_name(&given.name).map_err(Error::msg)?;
    let settings = LinkSettings {
        interface_name: given.interface_name,
        mtu: given.mtu,
        hardware_address: given.hardware_address,
        addresses: given
            .addresses
            .iter()
            .map(|text| parsed(text))
            .collect::<Result<_>>()?,
        routes: given.routes.iter().map(route).collect::<Result<_>>()?,
    };
    let link = Link {
        name: given.name,
        settings,
    };
    // Checked here against any address, so that only well-formed links of bounded size are kept.
    let anywhere = LinkGrant {
        addresses: vec![parsed("0.0.0.0/0")?, parsed("::/0")?],
        ..LinkGrant::default()
    };
    link.check(&[&anywhere]).map_err(Error::msg)?;
    Ok(link)
}

impl wit::Host for InstanceState {
    fn attach(&mut self, device: Option<u32>, link: wit::Link) -> Result<(), String> {
        let name = quoted(&link.name);
        let attach = || {
            declaring(self.call.as_ref())?
                .state
                .links
                .add(device, parse(link)?)
        };
        attach().map_err(|error| format!("cannot move the link {name}: {error:#}"))
    }

    fn obstacles(&mut self, names: Vec<String>) -> Result<Vec<Option<String>>, String> {
        let call =
            (self.call.as_ref()).context("the node is not reachable during describe or validate");
        let verdicts = call.and_then(|call| call.grants.links.judge(&names, call));
        let verdicts = verdicts.map_err(|error| format!("cannot inspect the links: {error:#}"))?;
        Ok(verdicts.into_iter().map(Result::err).collect())
    }
}
