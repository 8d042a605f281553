//! Pools and devices made up from the settings.

use std::collections::{BTreeMap, BTreeSet};

use wasdra_sdk::prelude::*;

use crate::budget::Budget;
use crate::device::{self, Family, Place};
use crate::partitions;
use crate::placeholders::{Facts, Scope};
use crate::settings::{Kind, PoolSettings, Sim, scalars_as_text};
use crate::unhealthy::Unhealthy;

const MAX_DEVICES: u64 = 20_000;
const DEFAULT_COUNT: u32 = 8;

pub fn pools(sim: &Sim, node: &str, api: Api) -> Result<Vec<Pool>> {
    let mut pools = Vec::new();
    let mut room = Room {
        devices: MAX_DEVICES,
        memory: Budget::new(sim.max_memory),
    };
    let top_kind = sim.top_kind();
    if top_kind.is_some() || sim.devices.is_some() || sim.pools.is_none() {
        let mut pool = PoolBuilder::new(Pool::default(), node, api, &mut room);
        match (top_kind, &sim.devices) {
            (kind, None) => pool.add(&kind.unwrap_or_default(), DEFAULT_COUNT)?,
            (None, Some(kinds)) => pool.add_list(kinds)?,
            (Some(_), Some(_)) => {
                let mend = "with `devices`, fields such as `count` belong in its entries";
                return Err(Error::setting("devices", mend));
            }
        }
        pools.push(pool.pool);
    }
    for (position, settings) in sim.pools.iter().flatten().enumerate() {
        let within = |error: Error| error.within(&format!("pools[{position}]"));
        let empty = empty_pool(settings, node).map_err(within)?;
        if pools.iter().any(|pool| pool.name == empty.name) {
            return Err(within(Error::setting("name", "another pool has this name")));
        }
        let mut pool = PoolBuilder::new(empty, node, api, &mut room);
        pool.is_shared = settings.is_shared();
        pool.add_list(&settings.devices).map_err(within)?;
        pools.push(pool.pool);
    }
    Ok(pools)
}

fn empty_pool(settings: &PoolSettings, node: &str) -> Result<Pool> {
    let mut pool = Pool::default();
    if let Some(selector) = &settings.node_selector {
        let selector = Scope::Pool(None).fill(&scalars_as_text(selector.clone()));
        pool = pool.field(
            "nodeSelector",
            selector.map_err(|e| e.within("nodeSelector"))?,
        );
    }
    if settings.all_nodes {
        pool = pool.on_all_nodes();
    }
    if settings.per_device_node_selection {
        pool = pool.per_device_node_selection();
    }
    if pool.published.len() > 1 {
        bail!("give only one of nodeSelector, allNodes and perDeviceNodeSelection");
    }
    let name = &*settings.name;
    if settings.is_shared() && (name.is_empty() || name.contains("{node}")) {
        let mend = "a shared pool needs a name that is the same on every node";
        return Err(Error::setting("name", mend));
    }
    let scope = Scope::Pool((!settings.is_shared()).then_some(node));
    if !settings.shared_counters.is_empty() {
        let counters = scope.fill(&scalars_as_text(settings.shared_counters.clone().into()));
        pool = pool.field(
            "sharedCounters",
            counters.map_err(|e| e.within("sharedCounters"))?,
        );
    }
    pool.published
        .extend(device::extra_fields(&settings.extra, scope)?);
    Ok(match name {
        "{node}" => pool,
        name => pool.named(
            scope
                .text(name)
                .map_err(|e| e.within("name"))?
                .unwrap_or_default(),
        ),
    })
}

/// How much more the driver may have.
struct Room {
    devices: u64,
    memory: Budget,
}

struct PoolBuilder<'a> {
    pool: Pool,
    node: &'a str,
    api: Api,
    is_shared: bool,
    room: &'a mut Room,
    next_index: BTreeMap<String, u32>,
    names: BTreeSet<String>,
}

impl<'a> PoolBuilder<'a> {
    fn new(pool: Pool, node: &'a str, api: Api, room: &'a mut Room) -> Self {
        Self {
            pool,
            node,
            api,
            is_shared: false,
            room,
            next_index: BTreeMap::new(),
            names: BTreeSet::new(),
        }
    }

    fn add_list(&mut self, kinds: &[Kind]) -> Result<()> {
        kinds.iter().enumerate().try_for_each(|(position, kind)| {
            self.add(kind, 1)
                .map_err(|error| error.within(&format!("devices[{position}]")))
        })
    }

    fn add(&mut self, kind: &Kind, default_count: u32) -> Result<()> {
        for (field, value) in [("replicas", kind.replicas), ("numaNodes", kind.numa_nodes)] {
            if value == Some(0) {
                return Err(Error::setting(field, "must be at least 1"));
            }
        }
        let parts = match kind.preset {
            Some(preset) => preset.check(kind).map(|()| Vec::new())?,
            None => partitions::plan(kind, self.api).map_err(|e| e.within("partitions"))?,
        };
        let mut unhealthy = Unhealthy::of(kind)?;
        let names = self.name_devices(kind, default_count)?;
        let pool = match self.pool.name.as_str() {
            "" => self.node.to_owned(),
            pool => pool.to_owned(),
        };
        for (position, (name, index)) in names.iter().enumerate() {
            let in_runs = |nodes| (position as u64 * u64::from(nodes) / names.len() as u64) as u32;
            let of_preset = kind.preset.map(|_| crate::presets::numa_node(*index));
            let place = Place {
                pool: &pool,
                index: *index,
                numa_node: kind.numa_nodes.map(in_runs).or(of_preset),
            };
            let mut family = match kind.preset {
                Some(preset) => preset.family(kind, name, place, self.api),
                None => partitions::family(kind, name, place, &parts, self.api),
            };
            if kind.parts_first && self.api == Api::Dra && family.counter_set.is_some() {
                family.members.rotate_left(1);
            }
            if position == 0 {
                self.count(names.len() as u64 * family.members.len() as u64)?;
            }
            if !self.add_family(kind, family, place, &mut unhealthy)? {
                return Err(self.room.memory.exceeded("count", position));
            }
        }
        unhealthy.check_all_found()
    }

    fn count(&mut self, devices: u64) -> Result<()> {
        self.room.devices = (self.room.devices.checked_sub(devices)).ok_or_else(too_many)?;
        Ok(())
    }

    /// Says whether the guest's memory has room for all of the family.
    fn add_family(
        &mut self,
        kind: &Kind,
        family: Family,
        place: Place,
        unhealthy: &mut Unhealthy,
    ) -> Result<bool> {
        if let Some(set) = family.counter_set {
            if !self.room.memory.take_value(&set) {
                return Ok(false);
            }
            let sets = self.pool.published.entry("sharedCounters");
            if let Value::Array(sets) = sets.or_insert(json!([])) {
                sets.push(set);
            }
        }
        let is_broken = unhealthy.lists(&family.name);
        for member in &family.members {
            if !self.names.insert(member.name.clone()) {
                bail!("two devices in one pool are named {}", member.name);
            }
            let facts = Facts {
                name: &member.name,
                parent: &family.name,
                prefix: prefix(kind),
                index: place.index,
                numa_node: place.numa_node,
                node: self.node,
                in_shared_pool: self.is_shared,
                capacity: &family.capacity,
            };
            let mut device = device::build(kind, member, &facts)?;
            if unhealthy.lists(&member.name) || is_broken {
                device = device.unhealthy("simulated: listed under `unhealthy`");
            }
            if !self.room.memory.take_device(&device) {
                return Ok(false);
            }
            self.pool.devices.push(device);
        }
        Ok(true)
    }

    /// The name and index of each whole device.
    fn name_devices(&mut self, kind: &Kind, default_count: u32) -> Result<Vec<(String, u32)>> {
        let count = match kind.name {
            Some(_) if kind.prefix.is_some() || kind.count.is_some_and(|count| count != 1) => {
                let mend = "names one device: for several, give `prefix` and `count` instead";
                return Err(Error::setting("name", mend));
            }
            Some(_) => 1,
            None => kind.count.unwrap_or(default_count),
        };
        if u64::from(count) > self.room.devices {
            return Err(too_many());
        }

        if let Some(name) = &kind.name {
            check_label("name", name)?;
            let index = name.rsplit('-').next().and_then(|end| end.parse().ok());
            return Ok(vec![(name.to_string(), index.unwrap_or(0))]);
        }
        let prefix = prefix(kind);
        check_label("prefix", prefix)?;
        let next = self.next_index.entry(prefix.into()).or_default();
        let indexes = *next..*next + count;
        *next += count;
        Ok(indexes.map(|i| (format!("{prefix}-{i}"), i)).collect())
    }
}

fn too_many() -> Error {
    let limit = format!("makes more than {MAX_DEVICES} devices in all, parts included");
    Error::setting("count", limit)
}

fn prefix(kind: &Kind) -> &str {
    match (kind.preset, &kind.name) {
        (Some(preset), _) => preset.prefix(),
        (None, Some(name)) => name_stem(name),
        (None, None) => kind.prefix.as_deref().unwrap_or("gpu"),
    }
}

pub fn check_label(field: &str, text: &str) -> Result<()> {
    let is_legal = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    if (1..=63).contains(&text.len())
        && text.bytes().all(is_legal)
        && text.trim_matches('-') == text
    {
        return Ok(());
    }
    let mend = match text.contains('{') {
        true => {
            "takes no placeholders: `prefix` and `count` number devices, and each node has its own"
        }
        false => "use at most 63 lower-case letters, digits and inner '-'",
    };
    Err(Error::setting(field, mend))
}

/// `gpu` of `gpu-0-mig-1`.
pub fn name_stem(name: &str) -> &str {
    name.split('-').next().unwrap_or(name)
}
