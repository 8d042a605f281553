//! Groups of `paths`, paired as generic-device-plugin pairs them.

use crate::hardware::Hardware;
use crate::scan::{Match, Scan};
use crate::settings::{Group, PathMatch};
use crate::unit::Unit;

/// The sorted matches of each pattern are paired by position, and a short list repeats up to
/// its `limit`.
pub fn units(scan: &mut Scan, group: &Group) -> Vec<Unit> {
    units_among(scan, group, |_| true)
}

/// Like [`units`], as if the node had only the wanted hardware.
pub fn units_among(
    scan: &mut Scan,
    group: &Group,
    is_wanted: impl Fn(&Hardware) -> bool,
) -> Vec<Unit> {
    let mut lists = scan.matches_of_each(&group.paths);
    for (_, matches) in &mut lists {
        matches.retain(|found| is_wanted(&found.origin.hardware));
    }
    lists.retain(|(wanted, matches)| !(wanted.optional && matches.is_empty()));
    let longest = lists.iter().map(|(_, matches)| matches.len()).max();
    let reach = (lists.iter()).map(|(wanted, found)| found.len().saturating_mul(wanted.limit()));
    let count = reach.min().min(longest).unwrap_or(0);
    (0..count)
        .map(|position| unit(group, &lists, position))
        .collect()
}

fn unit(group: &Group, lists: &[(&PathMatch, Vec<Match>)], position: usize) -> Unit {
    let mut unit = Unit::default();
    let mut identities = Vec::new();
    for (wanted, matches) in lists {
        let found = &matches[position % matches.len()];
        if unit.members.is_empty() {
            unit.attributes = found.origin.attributes.clone();
            unit.attributes.text("path", &found.path);
        }
        // An optional extra may come and go without renaming the device that it belongs to.
        if !wanted.optional || wanted.path.has_wildcard() {
            identities.push(found.origin.identity.clone());
        }
        (unit.members).extend(found.members(wanted, wanted.limit() > 1));
    }
    if identities.is_empty() {
        identities.extend(group.paths.iter().map(|wanted| wanted.path.text()));
    }
    unit.identity = identities.join(" ");
    unit
}
