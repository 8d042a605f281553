//! What the host does for each request.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::connection::Caller;
use super::{Request, UploadLimits, status, uploads};
use crate::agent::Agent;
use crate::calls::CallFilter;
use crate::model::DriverName;

pub(super) async fn run(agent: &Arc<Agent>, request: Request, client: &Caller<'_>) -> Result<()> {
    let (faults, record) = (agent.faults(), agent.problems());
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
            record.changed("CallsReset", "emptied the journal of calls");
            client.reply(()).await
        }
        Request::AddFault(rule) => {
            let text = serde_json::to_string(&rule)?;
            let id = faults.add_rule(agent.sandbox(), rule).await?;
            record.changed("FaultAdded", format!("added the fault {id}: {text}"));
            client.reply(id).await
        }
        Request::ListFaults => {
            faults.check_allowed()?;
            client.reply(faults.list().await).await
        }
        Request::RemoveFaultsOnClose(_) => client.reply(faults.check_allowed()?).await,
        Request::RemoveFaults(ids) => client.reply(remove_faults(agent, &ids).await?).await,
        Request::ClearFaults => {
            faults.clear_rules().await?;
            record.changed("FaultsCleared", "removed all faults");
            client.reply(()).await
        }
        Request::LoadPolicy(upload) => {
            faults.check_allowed()?;
            client
                .reply(uploads::load_policy(agent, upload, client).await?)
                .await
        }
        Request::ClearPolicy => {
            faults.replace_policy(None).await?;
            record.changed("PolicyCleared", "removed the policy");
            client.reply(()).await
        }
        Request::Swap { driver, upload } => {
            let driver = agent.driver(driver.as_ref())?.name().clone();
            client
                .reply(uploads::swap(agent, driver, upload, client).await?)
                .await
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
        remove_faults(agent, &ids).await?;
    }
    Ok(())
}

async fn remove_faults(agent: &Agent, ids: &[String]) -> Result<()> {
    agent.faults().remove_rules(ids).await?;
    let message = format!("removed the faults {}", ids.join(", "));
    agent.problems().changed("FaultRemoved", message);
    Ok(())
}

async fn follow(agent: &Agent, filter: CallFilter, client: &Caller<'_>) -> Result<()> {
    let faults = agent.faults();
    let mut follower = faults.journal().follow(filter);
    loop {
        tokio::select! {
            calls = follower.next() => client.reply(calls).await?,
            () = client.closed() => return Ok(()),
            () = agent.stopping() => anyhow::bail!("wasdra has stopped"),
        }
    }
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
        (agent.problems().of(&name))
            .changed("Reregistered", "offered the driver to the kubelet again");
        names.push(name);
    }
    Ok(names)
}
