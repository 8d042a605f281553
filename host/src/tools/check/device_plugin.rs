//! The checks of a driver under the device plugin API.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::counted;
use super::driver::DriverUnderTest;
use super::host::TestHost;
use super::report::{Check, Report};
use crate::adapters::{plugin_device_ids, resource_name};
use crate::model::{Device, Selection};

const ALLOCATE: Check = Check {
    name: "allocate",
    advice: "Make prepare succeed for every device, with no hooks, groups, modes, owners or mount options: this API cannot carry them.",
};
const SELECT: Check = Check {
    name: "select",
    advice: "Return as many different positions as asked for, the required ones among them.",
};

pub const CHECKS: &[&Check] = &[&ALLOCATE, &SELECT];

/// `None` means that a failure left the later checks nothing to work with.
pub async fn check(
    host: &TestHost,
    driver: &DriverUnderTest<'_>,
    report: &mut Report,
) -> Option<()> {
    report.run(&ALLOCATE, allocate(host, driver)).await?;
    report.run(&SELECT, select(host, driver)).await;
    Some(())
}

async fn allocate(host: &TestHost, driver: &DriverUnderTest<'_>) -> Result<String> {
    let node_name = &host.rehearsal.agent().options().node_name;
    for (id, device) in &driver.devices {
        let plugin = host
            .rehearsal
            .kubelet()
            .resource(&resource_name(&driver.version.name, device))
            .await?;
        let replica = plugin_device_ids(node_name, id, device).next();
        let replica = replica.with_context(|| format!("the device {id} has no replicas"))?;
        // The kubelet never releases a device, but simply allocates it again for the next pod.
        for _ in 0..2 {
            plugin
                .allocate(&[&replica])
                .await
                .with_context(|| format!("the device {id}"))?;
        }
    }
    Ok(format!(
        "{} allocated twice",
        counted(driver.devices.len(), "device")
    ))
}

async fn select(host: &TestHost, driver: &DriverUnderTest<'_>) -> Result<String> {
    let mut groups: BTreeMap<&str, Vec<Arc<Device>>> = BTreeMap::new();
    for (_, device) in &driver.devices {
        groups
            .entry(&device.group)
            .or_default()
            .push(device.clone());
    }
    let served = host.rehearsal.agent().driver(None)?;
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
                .devices()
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
