//! Pools copied from the ResourceSlices of a real cluster.

use std::collections::{BTreeMap, BTreeSet};

use wasdra_sdk::prelude::*;

use crate::budget::Budget;
use crate::settings::Sim;
use crate::slice::{self, Metadata, Spec};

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
            let meant_to_copy = sim.api_version.is_some()
                || sim.kind.is_some()
                || sim.metadata.is_some()
                || sim.items.is_some();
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
            Copier::new(self.sim)
                .add(String::new(), spec)
                .map_err(|error| error.within(place))?;
        }
        Ok(driver)
    }

    pub fn inventory(&self, context: &Context) -> Result<Inventory> {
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

        let mut copier = Copier::new(self.sim);
        // How many slices of each pool were found, and how many it says that it has.
        let mut counts = BTreeMap::new();
        for (place, spec) in &specs {
            let pool = &spec.pool.name;
            let name = match spec.node() {
                None => pool.to_string(),
                Some(node) if Some(node) == source => rename(pool, node, &context.node_name),
                Some(_) => continue,
            };
            if spec.pool.generation < newest[pool] {
                copier
                    .notes
                    .insert(format!("older generations of pool {pool} are not copied"));
                continue;
            }
            counts
                .entry(pool)
                .or_insert((0, spec.pool.resource_slice_count))
                .0 += 1;
            copier
                .add(name, spec)
                .map_err(|error| error.within(place))?;
        }
        for (pool, (found, all)) in counts.into_iter().filter(|(_, (found, all))| found < all) {
            copier.notes.insert(format!(
                "the file has only {found} of the {all} slices of pool {pool}"
            ));
        }
        if copier.pools.iter().all(|pool| pool.devices.is_empty()) {
            copier
                .notes
                .insert("the copied slices hold no devices".into());
        }
        let inventory = copier
            .pools
            .into_iter()
            .fold(Inventory::new(), Inventory::pool);
        let notes = self
            .left_out(driver, source)
            .into_iter()
            .chain(copier.notes);
        Ok(notes.fold(inventory, Inventory::note))
    }

    /// What the file holds beside the specs of this driver and node.
    fn left_out(&self, driver: &str, node: Option<&str>) -> Vec<String> {
        let mut notes = Vec::new();
        if self.drivers().len() > 1 {
            notes.push(format!(
                "of the file's {} drivers, only {driver} is copied",
                self.drivers().len()
            ));
        }
        let specs = self.of_driver(Some(driver));
        let nodes: BTreeSet<_> = specs.iter().filter_map(|(_, spec)| spec.node()).collect();
        if let (Some(node), count @ 2..) = (node, nodes.len()) {
            notes.push(format!(
                "of the file's {count} nodes, only {node} is copied"
            ));
        }
        let items = self
            .sim
            .items
            .iter()
            .flatten()
            .filter(|slice| slice.spec.driver == driver);
        let metadata = items
            .map(|slice| &slice.metadata)
            .chain([&self.sim.metadata]);
        if metadata.flatten().any(Metadata::has_labels_or_annotations) {
            notes.push("the slices' labels and annotations are not copied".into());
        }
        notes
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

/// Pools in the making, and what could not be copied into them.
struct Copier {
    pools: Vec<Pool>,
    notes: BTreeSet<String>,
    budget: Budget,
}

impl Copier {
    fn new(sim: &Sim) -> Self {
        Self {
            pools: Vec::new(),
            notes: BTreeSet::new(),
            budget: Budget::new(sim.max_memory),
        }
    }

    fn add(&mut self, name: String, spec: &Spec) -> Result<()> {
        let known = self.pools.iter().position(|pool| pool.name == name);
        let position = known.unwrap_or_else(|| {
            self.pools.push(Pool::default().named(&name));
            self.pools.len() - 1
        });
        let copied: usize = self.pools.iter().map(|pool| pool.devices.len()).sum();
        let pool = &mut self.pools[position];
        let differs = |what: &str| {
            format!("the slices of pool {name} differ in {what}, and only the first is copied")
        };
        for (field, value) in spec.pool_fields()? {
            if *pool.published.entry(&field).or_insert(value.clone()) != value {
                self.notes.insert(differs(&field));
            }
        }
        for set in spec.list("sharedCounters")? {
            let set = Value::from(set?);
            let sets = pool.published.entry("sharedCounters").or_insert(json!([]));
            let Value::Array(sets) = sets else { continue };
            // Before Kubernetes 1.35 each slice repeats the sets that its devices draw on.
            match sets.iter().find(|known| known["name"] == set["name"]) {
                Some(known) if *known == set => {}
                Some(_) => drop(
                    self.notes
                        .insert(differs(&format!("the counter set {}", set["name"]))),
                ),
                None if self.budget.take_value(&set) => sets.push(set),
                None => return Err(self.budget.exceeded("sharedCounters", copied)),
            }
        }
        for (at, fields) in spec.list("devices")?.enumerate() {
            let nameless = || Error::setting(format!("devices[{at}]"), "missing field `name`");
            let mut device = slice::device(fields?).ok_or_else(nameless)?;
            let taints = device
                .published
                .get_mut("taints")
                .and_then(Value::as_array_mut);
            for taint in taints
                .into_iter()
                .flatten()
                .filter_map(Value::as_object_mut)
            {
                if taint.remove("timeAdded").is_some() {
                    let note = "a taint's timeAdded is not copied, so that timed tolerations count from now";
                    self.notes.insert(note.into());
                }
            }
            if !self.budget.take_device(&device) {
                return Err(self.budget.exceeded("devices", copied + at));
            }
            pool.devices.push(device);
        }
        Ok(())
    }
}
