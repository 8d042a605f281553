//! Which of the matching devices a rule strikes. The same list gives the same answer, however often
//! the policy is asked.

use std::borrow::Cow;

use fastrand::Rng;
use wasdra_sdk::{DeviceRef, names, scene};

use crate::filters::{Draw, Filters};
use crate::lots;

/// Takes and gives positions in `devices`, in ascending order.
pub fn pick<'a>(filters: &Filters, devices: &[DeviceRef], matching: &'a [u32]) -> Cow<'a, [u32]> {
    let most = filters.times.map_or(usize::MAX, |times| times as usize);
    match filters.draw {
        Draw::Sequence => in_sequence(filters, devices, matching, most),
        Draw::Names => by_names(filters, devices, matching, most).into(),
    }
}

fn in_sequence<'a>(
    filters: &Filters,
    devices: &[DeviceRef],
    matching: &'a [u32],
    most: usize,
) -> Cow<'a, [u32]> {
    let unspared = matching.get(filters.after as usize..).unwrap_or_default();
    let Some(percent) = filters.percent else {
        return Cow::Borrowed(&unspared[..most.min(unspared.len())]);
    };
    // Each draw is seeded by the device's name, so it does not depend on other devices.
    let mut seed = format!("{} ", filters.seed);
    let before_name = seed.len();
    let is_drawn = |position: &u32| {
        seed.truncate(before_name);
        seed.push_str(&devices[*position as usize].name);
        Rng::with_seed(names::hash(&seed)).f64() * 100.0 < percent
    };
    unspared
        .iter()
        .copied()
        .filter(is_drawn)
        .take(most)
        .collect()
}

/// A pool's name is unique in the cluster. So nodes draw differently for their own devices, and
/// alike for those that they share.
fn by_names(filters: &Filters, devices: &[DeviceRef], matching: &[u32], most: usize) -> Vec<u32> {
    let with_lot = |position: u32| {
        let DeviceRef { pool, name } = &devices[position as usize];
        (lots::draw(filters.seed, &["device", pool, name]), position)
    };
    let mut drawn: Vec<_> = scene::outermost(matching)
        .into_iter()
        .map(with_lot)
        .collect();
    drawn.sort_unstable();
    let unspared = drawn.into_iter().skip(filters.after as usize);
    let within = unspared.filter(|(lot, _)| filters.percent.is_none_or(|p| lot.is_within(p)));
    let mut picked: Vec<_> = within.take(most).map(|(_, position)| position).collect();
    picked.sort_unstable();
    picked
}
