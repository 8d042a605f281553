//! Pools copied from the ResourceSlices of a real cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::value::RawValue;
use wasdra_sdk::prelude::*;

use crate::invent::name_stem;
use crate::settings::Sim;

#[derive(Deserialize)]
pub struct Slice {
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    driver: String,
    pool: PoolRef,
    node_name: Option<Text>,
    node_selector: Option<Value>,
    all_nodes: Option<bool>,
    per_device_node_selection: Option<bool>,
    // Left unread until needed: the file may hold a whole cluster, and each call copies one node.
    shared_counters: Option<Box<RawValue>>,
    devices: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct PoolRef {
    name: Text,
    #[serde(default)]
    generation: i64,
}

impl Spec {
    fn node(&self) -> Option<&str> {
        self.node_name.as_deref().filter(|node| !node.is_empty())
    }
}

/// The slices in the settings, each with its place there.
pub struct Slices<'a> {
    sim: &'a Sim,
    specs: Vec<(String, &'a Spec)>,
}

impl<'a> Slices<'a> {
    /// `None` if the settings are not kubectl's output.
    pub fn of(sim: &'a Sim) -> Result<Option<Self>> {
        let items = sim.items.iter().flatten().enumerate();
        let mut specs: Vec<_> = items
            .map(|(position, slice)| (format!("items[{position}].spec"), &slice.spec))
            .collect();
        specs.extend(sim.spec.iter().map(|spec| ("spec".into(), spec)));

        if specs.is_empty() {
            let meant_to_copy = sim.kind.is_some() || sim.items.is_some();
            if meant_to_copy || sim.copy_driver.is_some() || sim.copy_node.is_some() {
                bail!(
                    "there is no ResourceSlice to copy: save `kubectl get resourceslices -o yaml`"
                );
            }
            return Ok(None);
        }
        if sim.top_kind().is_some() || sim.devices.is_some() || sim.pools.is_some() {
            bail!("give either ResourceSlices to copy or devices to make up, not both");
        }
        Ok(Some(Self { sim, specs }))
    }

    /// Reads every slice that may be copied, and gives the driver's name if the settings decide it.
    pub fn check(&self) -> Result<Option<&'a str>> {
        let driver = self.chosen_driver()?;
        let specs = self.of_driver(driver);
        if let Some(node) = self.sim.copy_node.as_deref()
            && !specs.iter().any(|(_, spec)| spec.node() == Some(node))
        {
            let nodes = specs.iter().filter_map(|(_, spec)| spec.node()).collect();
            return Err(Error::setting("copyNode", not_among(node, &nodes)));
        }
        for (place, spec) in specs {
            add(&mut Pool::default(), spec).map_err(|error| error.within(place))?;
        }
        Ok(driver)
    }

    pub fn pools(&self, context: &Context) -> Result<Vec<Pool>> {
        let driver = self.chosen_driver()?.unwrap_or(&context.driver_name);
        let specs = self.of_driver(Some(driver));
        if specs.is_empty() {
            let cause = not_among(driver, &self.drivers());
            bail!("{cause}: choose one with `copyDriver` or --driver-name");
        }
        let mut newest = BTreeMap::new();
        for (_, spec) in &specs {
            let generation = newest.entry(&spec.pool.name).or_insert(i64::MIN);
            *generation = spec.pool.generation.max(*generation);
        }
        let nodes = || specs.iter().filter_map(|(_, spec)| spec.node());
        let source = nodes().find(|node| *node == context.node_name);
        let source = source.or(self.sim.copy_node.as_deref()).or(nodes().next());

        let mut pools: Vec<Pool> = Vec::new();
        for (place, spec) in &specs {
            let name = match spec.node() {
                _ if spec.pool.generation < newest[&spec.pool.name] => continue,
                None => spec.pool.name.to_string(),
                Some(node) if Some(node) == source => {
                    rename(&spec.pool.name, node, &context.node_name)
                }
                Some(_) => continue,
            };
            let known = pools.iter().position(|pool| pool.name == name);
            let position = known.unwrap_or_else(|| {
                pools.push(Pool::default().named(name));
                pools.len() - 1
            });
            add(&mut pools[position], spec).map_err(|error| error.within(place))?;
        }
        Ok(pools)
    }

    fn drivers(&self) -> BTreeSet<&'a str> {
        self.specs.iter().map(|(_, spec)| &*spec.driver).collect()
    }

    fn chosen_driver(&self) -> Result<Option<&'a str>> {
        let drivers = self.drivers();
        match self.sim.copy_driver.as_deref() {
            Some(driver) if drivers.contains(driver) => Ok(Some(driver)),
            Some(driver) => Err(Error::setting("copyDriver", not_among(driver, &drivers))),
            None => Ok(drivers.first().copied().filter(|_| drivers.len() == 1)),
        }
    }

    /// With no driver, all slices.
    fn of_driver(&self, driver: Option<&str>) -> Vec<&(String, &'a Spec)> {
        let specs = self.specs.iter();
        specs
            .filter(|(_, spec)| driver.is_none_or(|driver| driver == spec.driver))
            .collect()
    }
}

fn not_among(name: &str, known: &BTreeSet<&str>) -> String {
    let shown: Vec<_> = known.iter().take(10).copied().collect();
    let more = if known.len() > shown.len() {
        ", …"
    } else {
        ""
    };
    format!(
        "no slice is of {name}; there are {}{more}",
        shown.join(", ")
    )
}

/// A pool's name must be unique in the cluster, however many nodes copy it.
fn rename(pool: &str, from: &str, to: &str) -> String {
    if from == to || pool.contains(from) {
        pool.replacen(from, to, 1)
    } else {
        format!("{to}/{pool}")
    }
}

fn add(pool: &mut Pool, spec: &Spec) -> Result<()> {
    let flag = |flag: Option<bool>| flag.filter(|&set| set).map(Value::from);
    let placement = [
        ("nodeSelector", spec.node_selector.clone()),
        ("allNodes", flag(spec.all_nodes)),
        (
            "perDeviceNodeSelection",
            flag(spec.per_device_node_selection),
        ),
    ];
    for (field, value) in placement {
        pool.published
            .extend(value.map(|value| (field.into(), value)));
    }
    for set in objects(&spec.shared_counters).map_err(|error| error.within("sharedCounters"))? {
        let sets = pool.published.entry("sharedCounters").or_insert(json!([]));
        // Before Kubernetes 1.35 each slice repeats the sets that its devices draw on.
        if let Value::Array(sets) = sets
            && !sets
                .iter()
                .any(|known| known.get("name") == set.get("name"))
        {
            sets.push(set.into());
        }
    }
    let devices = objects(&spec.devices).map_err(|error| error.within("devices"))?;
    for (position, fields) in devices.into_iter().enumerate() {
        let nameless = || Error::setting(format!("devices[{position}]"), "missing field `name`");
        pool.devices.push(device(fields).ok_or_else(nameless)?);
    }
    Ok(())
}

fn objects(list: &Option<Box<RawValue>>) -> Result<Vec<Object>> {
    wasdra_sdk::settings::parse(list.as_ref().map_or("[]", |list| list.get()))
}

fn device(mut fields: Object) -> Option<Device> {
    let name = fields.remove("name")?;
    let name = name.as_str()?;
    // v1beta1 keeps all but the name one level down.
    if let Some(Value::Object(basic)) = fields.remove("basic") {
        fields.extend(basic);
    }
    // Timed tolerations would count from the original's time.
    let taints = fields.get_mut("taints").and_then(Value::as_array_mut);
    for taint in taints
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
    {
        taint.remove("timeAdded");
    }
    let mut device = Device::new(name).group(name_stem(name));
    device.published = fields;
    Some(device)
}
