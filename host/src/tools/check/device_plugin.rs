//! The checks of a driver under the device plugin API.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::counted;
use super::driver::Setup;
use super::report::{Check, Report};
use super::stage::Stage;
use crate::adapters::{plugin_device_ids, resource_name};
use crate::model::{Device, Selection};

const ALLOCATE: Check = Check {
    name: "allocate",
    advice: "Make prepare succeed for every device, with no hooks, groups or modes: this API cannot carry them.",
};
const SELECT: Check = Check {
    name: "select",
    advice: "Return as many different positions as asked for, the required ones among them.",
};

pub const CHECKS: &[&Check] = &[&ALLOCATE, &SELECT];

/// `None` means that a failure left the later checks nothing to work with.
pub async fn check(stage: &Stage, setup: &Setup<'_>, report: &mut Report) -> Option<()> {
    report.run(&ALLOCATE, allocate(stage, setup)).await?;
    report.run(&SELECT, select(stage, setup)).await;
    Some(())
}

async fn allocate(stage: &Stage, setup: &Setup<'_>) -> Result<String> {
    let node_name = &stage.rehearsal.agent().options().node_name;
    for (id, device) in &setup.devices {
        let plugin = stage
            .rehearsal
            .kubelet()
            .resource(&resource_name(&setup.version.name, device))
            .await?;
        let replica = plugin_device_ids(node_name, id, device).next();
        let replica = replica.with_context(|| format!("the device {id} has no replicas"))?;
        // Twice, since the kubelet hands a device on without a word.
        for _ in 0..2 {
            plugin
                .allocate(&[&replica])
                .await
                .with_context(|| format!("the device {id}"))?;
        }
    }
    Ok(format!(
        "{} allocated twice",
        counted(setup.devices.len(), "device")
    ))
}

async fn select(stage: &Stage, setup: &Setup<'_>) -> Result<String> {
    let mut groups: BTreeMap<&str, Vec<Arc<Device>>> = BTreeMap::new();
    for (_, device) in &setup.devices {
        groups
            .entry(&device.group)
            .or_default()
            .push(device.clone());
    }
    let served = stage.rehearsal.agent().driver(None)?;
    for (group, available) in &groups {
        let all = available.len() as u32;
        for (count, required) in [(1, vec![]), (all.min(2), vec![all - 1]), (all, vec![])] {
            let selection = Selection {
                group: group.to_string(),
                available: available.clone(),
                required,
                count,
            };
            served
                .driver()
                .select(selection)
                .await
                .with_context(|| format!("choosing {count} of {all}"))?;
        }
    }
    Ok(format!(
        "valid choices in {}",
        counted(groups.len(), "group")
    ))
}
