//! Lots that depend only on a seed and on names.

use std::collections::BTreeMap;

use fastrand::Rng;
use wasdra_sdk::names;

/// A rule remembers the attempts of at least this many claims, which is more than a node has pods.
const CLAIMS_REMEMBERED: usize = 1024;

/// A number that is spread evenly over all of `u64`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lot(u64);

impl Lot {
    pub fn is_within(self, percent: f64) -> bool {
        (self.0 >> 11) as f64 / (1u64 << 53) as f64 * 100.0 < percent
    }

    /// A random sequence of the lot's own.
    pub fn sequence(self) -> Rng {
        Rng::with_seed(self.0)
    }
}

pub fn draw(seed: u64, names: &[&str]) -> Lot {
    // The hash alone is too alike for names that differ only at their end.
    let mix = |lot: u64, name: &&str| Rng::with_seed(lot ^ names::hash(name)).u64(..);
    Lot(names.iter().fold(Rng::with_seed(seed).u64(..), mix))
}

/// A value for each of the claims that were seen most recently.
#[derive(Default)]
pub struct Recent<T> {
    newer: BTreeMap<Lot, T>,
    older: BTreeMap<Lot, T>,
}

impl<T: Default> Recent<T> {
    pub fn entry(&mut self, names: &[&str]) -> &mut T {
        let key = draw(0, names);
        let known = self.newer.remove(&key).or_else(|| self.older.remove(&key));
        if self.newer.len() >= CLAIMS_REMEMBERED {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.entry(key).or_insert(known.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_bounded_and_keeps_what_is_in_use() {
        let mut recent = Recent::<u32>::default();
        for claim in 0..10_000 {
            *recent.entry(&[&claim.to_string()]) += 1;
            if claim % 1000 == 0 {
                *recent.entry(&["retried"]) += 1;
            }
        }
        assert_eq!(*recent.entry(&["retried"]), 10);
        assert!(recent.newer.len() + recent.older.len() <= 2 * CLAIMS_REMEMBERED);
    }
}
