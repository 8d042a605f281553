//! The metrics that describe the present. They are made anew for each scrape, so they cost nothing
//! in between, and a driver, problem or module that has gone leaves no series behind.

use std::collections::BTreeMap;

use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::metrics::Series;
use super::problems::Problems;
use crate::model::DeviceId;

/// How many of a driver's unhealthy devices get a series of their own.
pub const MAX_NAMED_DEVICES: usize = 64;

/// A driver's state on one node, at the moment of a scrape.
#[derive(Debug, Clone, Default)]
pub struct DriverGauges {
    pub driver: String,
    pub module: RunningModule,
    pub devices: usize,
    pub unhealthy: usize,
    /// The first [`MAX_NAMED_DEVICES`] of those.
    pub unhealthy_devices: Vec<DeviceId>,
    pub prepared_claims: usize,
    pub queue_depth: usize,
    /// `None` where there is no kubelet to register with.
    pub registered: Option<bool>,
    /// `None` where there are no slices to publish.
    pub published: Option<bool>,
}

/// The module that prepares a driver's new claims.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunningModule {
    pub digest: String,
    pub source: String,
    /// What the guest calls its own version.
    pub version: String,
}

/// The nodes of each driver. They are added up, so that a fleet has no more series than one node.
type ByDriver<'a> = BTreeMap<&'a str, Vec<&'a DriverGauges>>;

pub(super) fn registry(drivers: &[DriverGauges], problems: &[Problems]) -> Registry {
    let mut by_driver = ByDriver::new();
    for node in drivers {
        by_driver.entry(&node.driver).or_default().push(node);
    }
    let mut registry = Registry::with_prefix("wasdra");
    add_counts(&mut registry, &by_driver);
    add_states(&mut registry, &by_driver);
    add_modules(&mut registry, &by_driver);
    add_unhealthy_devices(&mut registry, &by_driver);
    add_problems(&mut registry, problems);
    registry
}

fn add_counts(registry: &mut Registry, drivers: &ByDriver) {
    let mut add = |name, help, count: fn(&DriverGauges) -> usize| {
        let series = gauge(registry, name, help);
        for (driver, nodes) in drivers {
            let sum = nodes.iter().map(|node| count(node)).sum();
            series.with(&[("driver", driver)]).inc_by(value(sum));
        }
    };
    add("devices", "Devices offered", |node| node.devices);
    add("unhealthy_devices", "Devices not healthy", |node| {
        node.unhealthy
    });
    add("prepared_claims", "Claims in the ledger", |node| {
        node.prepared_claims
    });
    add("queue_depth", "Calls on claims that run or wait", |node| {
        node.queue_depth
    });
}

fn add_states(registry: &mut Registry, drivers: &ByDriver) {
    let mut add = |name, help, holds: fn(&DriverGauges) -> Option<bool>| {
        let series = gauge(registry, name, help);
        for (driver, nodes) in drivers {
            if let Some(on_all) = nodes.iter().filter_map(|node| holds(node)).min() {
                series.with(&[("driver", driver)]).set(on_all.into());
            }
        }
    };
    add("registered", "Whether the kubelet has the driver", |node| {
        node.registered
    });
    add(
        "slices_published",
        "Whether the ResourceSlices are up to date",
        |node| node.published,
    );
}

fn add_modules(registry: &mut Registry, drivers: &ByDriver) {
    let series = gauge(registry, "module_info", "Nodes that run this module");
    for (driver, nodes) in drivers {
        let mut counts = BTreeMap::<_, i64>::new();
        for node in nodes {
            *counts.entry(&node.module).or_default() += 1;
        }
        for (module, count) in counts {
            let labels = [
                ("driver", *driver),
                ("digest", &module.digest),
                ("source", &module.source),
                ("version", &module.version),
            ];
            series.with(&labels).inc_by(count);
        }
    }
}

fn add_unhealthy_devices(registry: &mut Registry, drivers: &ByDriver) {
    let series = gauge(
        registry,
        "device_unhealthy",
        "A device that is unhealthy or has vanished",
    );
    for (driver, nodes) in drivers {
        let devices = nodes.iter().flat_map(|node| &node.unhealthy_devices);
        for id in devices.take(MAX_NAMED_DEVICES) {
            let labels = [
                ("driver", *driver),
                ("pool", &id.pool),
                ("device", &id.name),
            ];
            series.with(&labels).inc();
        }
    }
}

fn add_problems(registry: &mut Registry, problems: &[Problems]) {
    let series = gauge(registry, "problems", "Open problems");
    for ((driver, reason), count) in problems.iter().flat_map(Problems::counts) {
        let labels = [("driver", driver.as_str()), ("reason", reason)];
        series.with(&labels).inc_by(value(count));
    }
}

fn gauge(registry: &mut Registry, name: &str, help: &str) -> Series<Gauge> {
    Series::register(registry, name, help, Gauge::default)
}

fn value(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_nodes_are_added_up_in_few_series() {
        let node = |number: usize| DriverGauges {
            driver: "d".into(),
            module: RunningModule {
                digest: if number < 50 { "canary" } else { "stable" }.into(),
                ..RunningModule::default()
            },
            devices: 8,
            unhealthy: 1,
            unhealthy_devices: vec![DeviceId {
                pool: format!("node-{number}"),
                name: "gpu".into(),
            }],
            registered: Some(number != 7),
            ..DriverGauges::default()
        };
        let problems = [(); 2].map(|()| Problems::default());
        for (node, subject) in [(0, "a"), (0, "b"), (1, "a")] {
            problems[node].of("d").report("Broken", subject, "");
        }
        let (nodes, mut text) = ((0..1000).map(node).collect::<Vec<_>>(), String::new());
        prometheus_client::encoding::text::encode(&mut text, &registry(&nodes, &problems)).unwrap();
        for sample in [
            r#"wasdra_devices{driver="d"} 8000"#,
            r#"wasdra_unhealthy_devices{driver="d"} 1000"#,
            r#"wasdra_registered{driver="d"} 0"#,
            r#"wasdra_module_info{driver="d",digest="canary",source="",version=""} 50"#,
            r#"wasdra_problems{driver="d",reason="Broken"} 3"#,
        ] {
            assert!(text.lines().any(|line| line == sample), "{sample}: {text}");
        }
        let count = |name| text.matches(name).count();
        assert_eq!(count("wasdra_device_unhealthy{"), MAX_NAMED_DEVICES);
        assert_eq!(count("wasdra_slices_published{"), 0);
    }
}
