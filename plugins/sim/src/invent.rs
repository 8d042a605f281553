//! Pools and devices made up from the settings.

use std::collections::{BTreeMap, BTreeSet};

use wasdra_sdk::prelude::*;

use crate::settings::{Effect, Kind, PoolSettings, Sim, for_each_scalar, scalars_as_text};
use crate::{container, partitions};

/// Few enough that plain devices fit in a guest's default memory.
const MAX_DEVICES: u64 = 20_000;
const DEFAULT_COUNT: u32 = 8;

pub fn pools(sim: &Sim, node: &str, api: Api) -> Result<Vec<Pool>> {
    let mut pools = Vec::new();
    let mut room = MAX_DEVICES;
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
        pool.add_list(&settings.devices).map_err(within)?;
        pools.push(pool.pool);
    }
    Ok(pools)
}

fn empty_pool(settings: &PoolSettings, node: &str) -> Result<Pool> {
    let mut pool = Pool::default();
    if let Some(selector) = &settings.node_selector {
        pool = pool.field("nodeSelector", scalars_as_text(selector.clone()));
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
    if !pool.published.is_empty() && (name.is_empty() || name.contains("{node}")) {
        let mend = "a shared pool needs a name that is the same on every node";
        return Err(Error::setting("name", mend));
    }
    if !settings.shared_counters.is_empty() {
        let counters = settings.shared_counters.clone().into();
        pool = pool.field("sharedCounters", scalars_as_text(counters));
    }
    Ok(match name {
        "{node}" => pool,
        name => pool.named(name.replace("{node}", node)),
    })
}

struct PoolBuilder<'a> {
    pool: Pool,
    node: &'a str,
    api: Api,
    /// How many more devices the driver may have.
    room: &'a mut u64,
    next_index: BTreeMap<String, u32>,
    names: BTreeSet<String>,
}

impl<'a> PoolBuilder<'a> {
    fn new(pool: Pool, node: &'a str, api: Api, room: &'a mut u64) -> Self {
        Self {
            pool,
            node,
            api,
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
        let parts = partitions::plan(kind, self.api).map_err(|e| e.within("partitions"))?;
        let names = self.name_devices(kind, default_count, parts.len())?;
        let broken = unhealthy(kind, &names)?;
        for (field, value) in [("replicas", kind.replicas), ("numaNodes", kind.numa_nodes)] {
            if value == Some(0) {
                return Err(Error::setting(field, "must be at least 1"));
            }
        }

        for (position, (name, index)) in names.iter().enumerate() {
            let numa_node = kind
                .numa_nodes
                .map(|nodes| (position as u64 * u64::from(nodes) / names.len() as u64) as u32);
            let family = partitions::family(kind, name, &parts, self.api, &mut self.pool);
            for (name_in_family, member) in family {
                if !self.names.insert(name_in_family.clone()) {
                    bail!("two devices in one pool are named {name_in_family}");
                }
                let mut device = self.device(&member, name_in_family, *index, numa_node);
                if broken(name) {
                    device = device.unhealthy("simulated: listed under `unhealthy`");
                }
                self.pool.devices.push(device);
            }
        }
        Ok(())
    }

    /// The name and index of each whole device.
    fn name_devices(
        &mut self,
        kind: &Kind,
        default_count: u32,
        parts: usize,
    ) -> Result<Vec<(String, u32)>> {
        let count = match kind.name {
            Some(_) if kind.prefix.is_some() || kind.count.is_some_and(|count| count != 1) => {
                let mend = "names one device: for several, give `prefix` and `count` instead";
                return Err(Error::setting("name", mend));
            }
            Some(_) => 1,
            None => kind.count.unwrap_or(default_count),
        };
        let needed = u64::from(count) * (parts as u64 + 1);
        *self.room = self.room.checked_sub(needed).ok_or_else(|| {
            let limit = format!("makes more than {MAX_DEVICES} devices in all, parts included");
            Error::setting("count", limit)
        })?;

        if let Some(name) = &kind.name {
            check_label("name", name)?;
            let index = name.rsplit('-').next().and_then(|end| end.parse().ok());
            return Ok(vec![(name.to_string(), index.unwrap_or(0))]);
        }
        let prefix = kind.prefix.as_deref().unwrap_or("gpu");
        check_label("prefix", prefix)?;
        let next = self.next_index.entry(prefix.into()).or_default();
        let indexes = *next..*next + count;
        *next += count;
        Ok(indexes.map(|i| (format!("{prefix}-{i}"), i)).collect())
    }

    fn device(&self, kind: &Kind, name: String, index: u32, numa_node: Option<u32>) -> Device {
        let fill = |mut value: Value| {
            for_each_scalar(&mut value, &|scalar| match scalar {
                Value::String(text) if text.contains('{') => {
                    *text = text
                        .replace("{name}", &name)
                        .replace("{index}", &index.to_string())
                        .replace("{node}", self.node);
                }
                _ => {}
            });
            value
        };
        // Seeded by the pool, so that every node sees a shared device alike.
        let pool = match self.pool.name.as_str() {
            "" => self.node,
            pool => pool,
        };
        let group = match (&kind.group, &kind.name) {
            (Some(group), _) => group,
            (None, Some(name)) => name_stem(name),
            (None, None) => kind.prefix.as_deref().unwrap_or("gpu"),
        };
        let mut device = Device::new(&name)
            .attribute("index", index)
            .attribute("uuid", uuid(pool, &name))
            .optional_attribute("numaNode", numa_node)
            .group(group)
            .replicas(kind.replicas.unwrap_or(1))
            .private(container::private(kind, &fill));
        device.numa_nodes.extend(numa_node);
        for (name, attribute) in &kind.attributes {
            device.published["attributes"][name] = fill(attribute.0.clone());
        }
        if let Some(node) = &kind.node_name {
            device = device.field("nodeName", fill(node.to_string().into()));
        }
        with_plain_fields(device, kind)
    }
}

/// Adds the fields that are the same for all devices of a kind.
fn with_plain_fields(mut device: Device, kind: &Kind) -> Device {
    for (name, capacity) in &kind.capacity {
        device = device.capacity(name, capacity.value);
        if let Some(policy) = &capacity.request_policy {
            device.published["capacity"][name]["requestPolicy"] = policy.clone();
            device = device.shareable();
        }
    }
    for taint in &kind.taints {
        let effect = match taint.effect {
            Effect::NoSchedule => TaintEffect::NoSchedule,
            Effect::NoExecute => TaintEffect::NoExecute,
            Effect::None => TaintEffect::None,
        };
        device = device.taint(&taint.key, &taint.value, effect);
    }
    let flag = |set: bool| set.then_some(true.into());
    let list = |list: &[String]| (!list.is_empty()).then(|| list.into());
    let text = |value: &Option<Value>| value.clone().map(scalars_as_text);
    let fields = [
        (
            "allowMultipleAllocations",
            flag(kind.allow_multiple_allocations),
        ),
        ("bindsToNode", flag(kind.binds_to_node)),
        ("allNodes", flag(kind.all_nodes)),
        ("bindingConditions", list(&kind.binding_conditions)),
        (
            "bindingFailureConditions",
            list(&kind.binding_failure_conditions),
        ),
        ("consumesCounters", text(&kind.consumes_counters)),
        ("nodeSelector", text(&kind.node_selector)),
    ];
    for (field, value) in fields {
        if let Some(value) = value {
            device = device.field(field, value);
        }
    }
    device.published.extend(kind.extra.clone());
    device
}

/// Tells whether the device of a name is to be unhealthy.
fn unhealthy<'k>(
    kind: &'k Kind,
    names: &[(String, u32)],
) -> Result<impl Fn(&str) -> bool + use<'k>> {
    let (all, listed) = match &kind.unhealthy {
        None => (false, &[][..]),
        Some(Value::Bool(all)) => (*all, &[][..]),
        Some(Value::Array(listed)) => (false, &listed[..]),
        Some(_) => {
            let mend = "expected true, false or a list of device names";
            return Err(Error::setting("unhealthy", mend));
        }
    };
    let is_known = |listed: &Value| names.iter().any(|(name, _)| listed == name);
    if let Some(position) = listed.iter().position(|listed| !is_known(listed)) {
        let cause = format!("no device of this kind is named {}", listed[position]);
        return Err(Error::setting(format!("unhealthy[{position}]"), cause));
    }
    Ok(move |name: &str| all || listed.iter().any(|listed| listed == name))
}

pub fn check_label(field: &str, text: &str) -> Result<()> {
    let is_legal = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    if (1..=63).contains(&text.len())
        && text.bytes().all(is_legal)
        && text.trim_matches('-') == text
    {
        return Ok(());
    }
    let mend = "use at most 63 lower-case letters, digits and inner '-'";
    Err(Error::setting(field, mend))
}

/// `gpu` of `gpu-0-mig-1`.
pub fn name_stem(name: &str) -> &str {
    name.split('-').next().unwrap_or(name)
}

fn uuid(pool: &str, name: &str) -> String {
    let seed = names::hash(format!("{pool}/{name}"));
    let [high, low] = ["high", "low"].map(|half| names::hash(format!("{seed}{half}")));
    let mut uuid = format!("{high:016x}{low:016x}");
    for position in [20, 16, 12, 8] {
        uuid.insert(position, '-');
    }
    uuid
}
