//! Sets of CPUs, and the rules for pinning containers to them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Lists the CPUs that the kernel uses now.
pub const ONLINE: &str = "/sys/devices/system/cpu/online";
/// Has a folder `nodeN` for each NUMA node, unless the kernel is built without NUMA.
pub const NUMA_NODES: &str = "/sys/devices/system/node";
/// The highest number that Linux can give a CPU.
pub const LAST_CPU: u32 = 8191;

/// Numbers of CPUs or of NUMA nodes. As text it is the kernel's list, such as `0-3,8`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CpuSet {
    /// One bit for each number. The last word is never zero.
    words: Vec<u64>,
}

impl CpuSet {
    /// The set of these numbers. It fails on one that no CPU can have.
    pub fn of(numbers: impl IntoIterator<Item = u32>) -> Result<Self, String> {
        let mut words = Vec::new();
        for number in numbers {
            if number > LAST_CPU {
                return Err(format!("no CPU has a number above {LAST_CPU}"));
            }
            let word = number as usize / 64;
            words.resize(words.len().max(word + 1), 0);
            words[word] |= 1 << (number % 64);
        }
        Ok(Self { words })
    }

    /// Every CPU that a node can have.
    pub fn all() -> Self {
        Self {
            words: vec![u64::MAX; LAST_CPU as usize / 64 + 1],
        }
    }

    /// Whether the set has no number.
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The numbers, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let end = self.words.len() as u32 * 64;
        (0..end).filter(|number| self.words[*number as usize / 64] >> (number % 64) & 1 == 1)
    }

    /// The numbers in either set.
    pub fn union(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours | theirs)
    }

    /// The numbers in both sets.
    pub fn intersection(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & theirs)
    }

    /// The numbers that `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & !theirs)
    }

    fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        let word = |set: &Self, at| set.words.get(at).copied().unwrap_or(0);
        let positions = 0..self.words.len().max(other.words.len());
        let mut words: Vec<_> = positions
            .map(|at| operation(word(self, at), word(other, at)))
            .collect();
        while words.pop_if(|last| *last == 0).is_some() {}
        Self { words }
    }
}

impl<'a> FromIterator<&'a CpuSet> for CpuSet {
    fn from_iter<I: IntoIterator<Item = &'a CpuSet>>(sets: I) -> Self {
        (sets.into_iter()).fold(Self::default(), |all, set| all.union(set))
    }
}

impl FromStr for CpuSet {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut all = Self::default();
        for range in list.trim().split_terminator(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (first.trim().parse::<u32>(), last.trim().parse()) {
                (Ok(first), Ok(last)) if first <= last => all = all.union(&Self::of(first..=last)?),
                _ => return Err("write CPUs as the kernel lists them, as in \"0-3,8\"".into()),
            }
        }
        Ok(all)
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut numbers, mut separator) = (self.iter().peekable(), "");
        while let Some(first) = numbers.next() {
            let mut last = first;
            while let Some(next) = numbers.next_if_eq(&(last + 1)) {
                last = next;
            }
            write!(f, "{separator}{first}")?;
            if last > first {
                write!(f, "-{last}")?;
            }
            separator = ",";
        }
        Ok(())
    }
}

impl Serialize for CpuSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for CpuSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // YAML makes a number of a list that has one CPU.
        let list = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(list) => list,
            other => other.to_string(),
        };
        list.parse().map_err(de::Error::custom)
    }
}

/// The CPUs and memory nodes of the containers that use a device.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Pinning {
    /// The CPUs that the containers run on.
    pub cpus: CpuSet,
    /// The NUMA nodes from which they get memory. Empty means all of them.
    pub memory_nodes: CpuSet,
    /// Whether all other containers are kept off these CPUs.
    pub exclusive: bool,
}

impl Pinning {
    /// Says why wasdra refuses this pinning, if it does.
    pub fn check(&self, granted: &CpuSet, online: &CpuSet) -> Result<(), String> {
        let (denied, offline) = (self.cpus.without(granted), self.cpus.without(online));
        if self.cpus.is_empty() {
            Err("a pinning needs at least one CPU".into())
        } else if !denied.is_empty() {
            Err(format!("no `cpus` grant covers the CPUs {denied}"))
        } else if !offline.is_empty() {
            Err(format!("the CPUs {offline} are not online"))
        } else {
            Ok(())
        }
    }
}

/// The CPUs that these pinnings keep other containers off.
pub fn exclusive_cpus<'a>(pinnings: impl IntoIterator<Item = &'a Pinning>) -> CpuSet {
    let exclusive = pinnings.into_iter().filter(|pinning| pinning.exclusive);
    exclusive.map(|pinning| &pinning.cpus).collect()
}

/// Says why a claim cannot have `wanted` exclusively while other claims have `taken`, if it cannot.
pub fn check_exclusive(wanted: &CpuSet, taken: &CpuSet, online: &CpuSet) -> Result<(), String> {
    let contested = wanted.intersection(taken);
    if !contested.is_empty() {
        return Err(format!("another claim has the CPUs {contested} to itself"));
    }
    if !wanted.is_empty() && online.without(taken).without(wanted).is_empty() {
        return Err(format!(
            "taking the CPUs {wanted} would leave the node's other containers with none; \
             have the driver reserve a CPU for them"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(list: &str) -> CpuSet {
        list.parse().unwrap()
    }

    #[test]
    fn lists_are_read_and_written_as_the_kernel_does() {
        assert_eq!(set("8, 0-2,63-64\n").to_string(), "0-2,8,63-64");
        assert!(set("\n").is_empty());
        assert_eq!(set("0-8191"), CpuSet::all());
        assert_eq!(serde_json::from_str::<CpuSet>("3").unwrap(), set("3"));
        for bad in ["a", "-1", "0-", "3-1", ",1", "8192", "0-4294967295"] {
            assert!(bad.parse::<CpuSet>().is_err(), "{bad}");
        }
    }

    #[test]
    fn equal_sets_are_equal_however_they_were_made() {
        assert_eq!(set("1,200").without(&set("200")), set("1"));
        assert_eq!(set("1-3").intersection(&set("3-100")), set("3"));
        assert_eq!(set("1").union(&set("2,100")), set("1-2,100"));
    }

    #[test]
    fn exclusive_cpus_serve_one_claim_and_leave_others_one() {
        let check = |wanted, taken| check_exclusive(&set(wanted), &set(taken), &set("0-3"));
        assert_eq!(check("1-2", "3"), Ok(()));
        assert!(check("2-3", "3").unwrap_err().contains("CPUs 3 to itself"));
        assert!(check("0-2", "3").unwrap_err().contains("with none"));
    }
}
