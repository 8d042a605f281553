//! A Kubernetes device driver for wasdra.

use wasdra_sdk::prelude::*;

/// The settings that the operator gives the driver.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct MyDriver {
    count: Option<u16>,
}

/// The opaque parameters of a DeviceClass or a claim.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    speed: Option<u32>,
}

impl Driver for MyDriver {
    /// Ask here, with `.grants(Grants::new()...)`, for the files and device nodes that you use.
    fn describe(&self) -> Result<Description> {
        Ok(Description::new().driver_name("{{driver_name}}"))
    }

    /// Say what the node has. `node::glob` and `sysfs::devices` find real hardware.
    fn discover(&self, _: &Context) -> Result<Inventory> {
        let device = |n| Device::new(format!("device-{n}")).attribute("index", n);
        Ok(Inventory::of((0..self.count.unwrap_or(2)).map(device)))
    }

    /// Say what a container gets for each device of a claim.
    fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
        Prepared::each(claim, |held| {
            let speed = held.config::<Parameters>()?.speed.unwrap_or(100);
            let variable = format!("{}_SPEED", names::env_name(&held.device.name));
            Ok(Edits::new().env(variable, speed.to_string()))
        })
    }
}

export!(MyDriver as Driver);

#[cfg(test)]
mod tests;
