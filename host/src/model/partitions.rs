//! Which devices are partitions of which. Kubernetes says so only through the counters that they
//! consume: a partition takes no more of any counter than its device, and cannot be allocated
//! beside it.

use std::collections::HashMap;

use serde_json::Value;

use super::quantity::nanos;
use super::{Device, Pool};

/// Each counter that a device takes any of, by its index, with the amount.
type Amounts = Vec<(usize, i128)>;

/// The partitions among a list of devices, which are named by their positions in it.
#[derive(Default)]
pub struct Partitions {
    /// What each counter holds.
    totals: Vec<i128>,
    /// Devices that consume the same are compared once.
    groups: Vec<Group>,
    group_of: HashMap<u32, usize>,
    /// The groups that draw on each counter set.
    groups_of_set: Vec<Vec<usize>>,
}

struct Group {
    amounts: Amounts,
    sets: Vec<usize>,
    devices: Vec<u32>,
}

impl Partitions {
    /// Takes each device with its position and its pool.
    pub fn among<'a>(devices: impl IntoIterator<Item = (u32, &'a Pool, &'a Device)>) -> Self {
        let mut this = Self::default();
        let (mut pools, mut known_groups) = (HashMap::new(), HashMap::new());
        for (position, pool, device) in devices {
            let (mut amounts, mut sets) = (Amounts::new(), Vec::new());
            let consumes = device.published.field("consumesCounters");
            for (set, consumed) in named(Some(&consumes), "counterSet") {
                let known = (pools.entry(&pool.name)).or_insert_with(|| this.add_sets_of(pool));
                let Some((set, indexes)) = known.get(set) else {
                    continue;
                };
                sets.push(*set);
                let indexed = |(name, amount)| Some((*indexes.get(name)?, amount));
                amounts.extend(counters(consumed).filter_map(indexed));
            }
            amounts.retain(|(_, amount)| *amount > 0);
            amounts.sort_unstable();
            if !amounts.is_empty() {
                let group = (known_groups.entry(amounts))
                    .or_insert_with_key(|amounts| this.add_group(amounts.clone(), sets));
                this.groups[*group].devices.push(position);
                this.group_of.insert(position, *group);
            }
        }
        this
    }

    /// The partitions of `devices` that are not among them, in ascending order.
    pub fn of(&self, devices: &[u32]) -> Vec<u32> {
        let wholes = self.first_in_each_group(devices);
        let parts = wholes.keys().flat_map(|&whole| self.parts_of(whole));
        let parts = sorted(parts).into_iter();
        let mut parts = sorted(parts.flat_map(|part| &self.groups[part].devices).copied());
        if !parts.is_empty() {
            let given = sorted(devices.iter().copied());
            parts.retain(|part| given.binary_search(part).is_err());
        }
        parts
    }

    /// Those of `devices` that are no partition of another of them, in ascending order. Of devices
    /// that are partitions of each other, the first stays.
    pub fn outermost(&self, devices: &[u32]) -> Vec<u32> {
        let first = self.first_in_each_group(devices);
        let inner = first
            .keys()
            .flat_map(|&whole| self.parts_of(whole).filter(move |&part| part != whole));
        let inner = sorted(inner);
        let is_outermost = |device: &u32| {
            self.group_of.get(device).is_none_or(|group| {
                inner.binary_search(group).is_err()
                    && (first[group] == *device || !self.contains(*group, *group))
            })
        };
        sorted(devices.iter().copied().filter(is_outermost))
    }

    fn first_in_each_group(&self, devices: &[u32]) -> HashMap<usize, u32> {
        let mut first = HashMap::new();
        for &device in devices.iter().filter(|_| !self.groups.is_empty()) {
            if let Some(&group) = self.group_of.get(&device) {
                let earliest = first.entry(group).or_insert(device);
                *earliest = device.min(*earliest);
            }
        }
        first
    }

    fn parts_of(&self, whole: usize) -> impl Iterator<Item = usize> {
        let neighbours = self.groups[whole]
            .sets
            .iter()
            .flat_map(|&set| &self.groups_of_set[set]);
        neighbours
            .copied()
            .filter(move |&part| self.contains(whole, part))
    }

    fn contains(&self, whole: usize, part: usize) -> bool {
        let of_whole = &self.groups[whole].amounts;
        let mut excludes = false;
        for &(counter, amount) in &self.groups[part].amounts {
            let found = of_whole.binary_search_by_key(&counter, |(counter, _)| *counter);
            let taken = found.map_or(0, |at| of_whole[at].1);
            if amount > taken {
                return false;
            }
            excludes |= taken.saturating_add(amount) > self.totals[counter];
        }
        excludes
    }

    /// Gives the index of each of the pool's sets, and those of its counters.
    fn add_sets_of<'a>(
        &mut self,
        pool: &'a Pool,
    ) -> HashMap<&'a str, (usize, HashMap<&'a str, usize>)> {
        let mut sets = HashMap::new();
        for (name, set) in named(pool.published.get("sharedCounters"), "name") {
            let mut indexes = HashMap::new();
            for (counter, total) in counters(set) {
                indexes.insert(counter, self.totals.len());
                self.totals.push(total);
            }
            sets.insert(name, (self.groups_of_set.len(), indexes));
            self.groups_of_set.push(Vec::new());
        }
        sets
    }

    fn add_group(&mut self, amounts: Amounts, sets: Vec<usize>) -> usize {
        let group = self.groups.len();
        sets.iter()
            .for_each(|&set| self.groups_of_set[set].push(group));
        self.groups.push(Group {
            amounts,
            sets,
            devices: Vec::new(),
        });
        group
    }
}

/// The names of the counter sets that the device draws on.
pub fn counter_sets_of(device: &Device) -> Vec<String> {
    let consumes = device.published.field("consumesCounters");
    named(Some(&consumes), "counterSet")
        .map(|(set, _)| set.to_owned())
        .collect()
}

fn named<'a>(
    list: Option<&'a Value>,
    key: &'static str,
) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let entries = list.and_then(Value::as_array).into_iter().flatten();
    entries.filter_map(move |entry| Some((entry[key].as_str()?, entry)))
}

fn counters(entry: &Value) -> impl Iterator<Item = (&str, i128)> {
    let counters = entry["counters"].as_object().into_iter().flatten();
    counters.filter_map(|(name, counter)| Some((name.as_str(), nanos(&counter["value"])?)))
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_partition_fits_within_its_device_and_excludes_it() {
        let counters = |memory: &str| json!({ "memory": { "value": memory } });
        let pools = ["one", "two"].map(|name| Pool {
            name: name.into(),
            published: [(
                "sharedCounters".into(),
                json!([{ "name": "gpu", "counters": counters("8Gi") }]),
            )]
            .into_iter()
            .collect(),
            ..Pool::default()
        });
        let device = |memory| {
            let mut device = Device::default();
            let consumed = json!([{ "counterSet": "gpu", "counters": counters(memory) }]);
            device.published.insert("consumesCounters".into(), consumed);
            device
        };
        let devices = [
            (0, device("4Gi")),
            (0, device("4Gi")),
            (0, device("8Gi")),
            (0, device("8192Mi")),
            (0, Device::default()),
            (1, device("4Gi")),
        ];
        let listed = (0..).zip(&devices);
        let partitions =
            Partitions::among(listed.map(|(at, (pool, device))| (at, &pools[*pool], device)));
        assert_eq!(partitions.of(&[2]), [0, 1, 3]);
        assert!(partitions.of(&[0, 4, 5, 99]).is_empty());
        assert_eq!(partitions.outermost(&[5, 4, 3, 2, 1, 0]), [2, 4, 5]);
        assert_eq!(partitions.outermost(&[0, 1]), [0, 1]);
    }
}
