//! What the host does for each request.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::connection::Caller;
use super::{Loaded, ModuleSource, Request, Upload, UploadLimits, status};
use crate::agent::Agent;
use crate::calls::{CallFilter, LoadedPolicy};
use crate::guest::source::{Module, ModuleRef};
use crate::model::DriverName;
use crate::model::document::Document;
use crate::os::sync::blocking;

pub(super) async fn run(agent: &Arc<Agent>, request: Request, client: &Caller<'_>) -> Result<()> {
    let faults = agent.faults();
    match request {
        Request::Limits => {
            let limits = &agent.options().limits;
            let limits = UploadLimits {
                module_size: limits.module_size,
                config_size: limits.config_size,
            };
            client.reply(limits).await
        }
        Request::Status { driver, topology } => {
            let status = status::gather(agent, driver.as_ref(), topology).await?;
            client.reply(status).await
        }
        Request::Calls(filter) => client.reply(faults.journal().read(&filter)).await,
        Request::Follow(filter) => follow(agent, filter, client).await,
        Request::ResetCalls => {
            faults.journal().reset();
            client.reply(()).await
        }
        Request::AddFault(rule) => {
            let id = faults.add_rule(agent.sandbox(), rule).await?;
            client.reply(id).await
        }
        Request::ListFaults => {
            faults.check_allowed()?;
            client.reply(faults.list().await).await
        }
        Request::RemoveFaults(ids) => client.reply(faults.remove_rules(&ids).await?).await,
        Request::RemoveFaultsOnClose(_) => client.reply(faults.check_allowed()?).await,
        Request::ClearFaults => client.reply(faults.clear_rules().await?).await,
        Request::LoadPolicy(upload) => {
            faults.check_allowed()?;
            let (module, settings) = client.upload_once(receive(agent, upload, client)).await?;
            let settings = settings.unwrap_or_else(Document::empty);
            let policy = LoadedPolicy::load(agent.sandbox(), &module, &settings).await?;
            faults.replace_policy(Some(policy)).await?;
            let loaded = Loaded {
                driver: None,
                module: module.origin,
                digest: module.digest,
            };
            client.reply(loaded).await
        }
        Request::ClearPolicy => client.reply(faults.replace_policy(None).await?).await,
        Request::Swap { driver, upload } => {
            let driver = agent.driver(driver.as_ref())?.name().clone();
            let (module, settings) = client.upload_once(receive(agent, upload, client)).await?;
            let guest = agent.swap(Some(&driver), module, settings).await?;
            let loaded = Loaded {
                driver: Some(driver),
                module: guest.origin.clone(),
                digest: guest.module.digest.clone(),
            };
            client.reply(loaded).await
        }
        Request::Release {
            claim,
            driver,
            force,
        } => {
            let done = agent.release(&claim, driver.as_ref(), force).await?;
            client.reply(done).await
        }
        Request::Reregister(driver) => {
            let drivers = reregister(agent, driver.as_ref()).await?;
            client.reply(drivers).await
        }
    }
}

/// Removes the rules whose IDs begin with `prefix`, if there are any.
pub(super) async fn remove_faults_named(agent: &Agent, prefix: &str) -> Result<()> {
    let ids = agent.faults().rule_ids(prefix)?;
    if !ids.is_empty() {
        agent.faults().remove_rules(&ids).await?;
    }
    Ok(())
}

async fn follow(agent: &Agent, filter: CallFilter, client: &Caller<'_>) -> Result<()> {
    let faults = agent.faults();
    let mut follower = faults.journal().follow(filter);
    loop {
        tokio::select! {
            calls = follower.next() => client.reply(calls).await?,
            () = client.closed() => return Ok(()),
            () = agent.stopping() => anyhow::bail!("the host has stopped"),
        }
    }
}

async fn receive(
    agent: &Agent,
    upload: Upload,
    client: &Caller<'_>,
) -> Result<(Module, Option<Document>)> {
    let limits = agent.options().limits;
    let mut settings = None;
    if let Some(file) = upload.settings {
        let bytes = (client.attached(&file, limits.config_size, "--max-config-size")).await?;
        let parse = move || Document::parse_settings(&file.origin, &bytes, &limits);
        settings = Some(blocking(parse).await?);
    }
    let fetcher = agent.fetcher();
    let module = match upload.module {
        ModuleSource::Builtin(name) => fetcher.fetch(&ModuleRef::Builtin(name), None).await?,
        ModuleSource::Oci(name) => fetcher.fetch(&ModuleRef::Oci(name), None).await?,
        ModuleSource::Attached(file) => {
            let bytes = (client.attached(&file, limits.module_size, "--max-module-size")).await?;
            blocking(move || Ok(Module::new(file.origin, bytes))).await?
        }
    };
    if let Some(pin) = upload.sha256.filter(|pin| *pin != module.digest) {
        let Module { origin, digest, .. } = module;
        bail!("{origin} has the SHA-256 {digest}, but --sha256 says {pin}");
    }
    Ok((module, settings))
}

async fn reregister(agent: &Agent, name: Option<&DriverName>) -> Result<Vec<DriverName>> {
    let drivers = match name {
        Some(_) => vec![agent.driver(name)?],
        None => {
            let drivers = agent.drivers().into_iter();
            (drivers.filter(|driver| driver.registration().is_some())).collect()
        }
    };
    ensure!(!drivers.is_empty(), "no driver is offered to the kubelet");
    let mut names = Vec::new();
    for driver in drivers {
        let name = driver.name().clone();
        (driver.reregister().await).with_context(|| format!("cannot register {name} again"))?;
        names.push(name);
    }
    Ok(names)
}
