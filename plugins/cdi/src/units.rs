//! Finds the pieces of hardware behind a spec's names.
//!
//! A spec is written for people who choose a device by hand, so it names each GPU several times,
//! and also names sets of them. A scheduler must see each piece once.

use std::collections::BTreeSet;

use wasdra_sdk::Value;
use wasdra_sdk::cdi::{Spec, Specs};

/// One piece of hardware, with all the names that it has in its kind.
pub struct Unit {
    pub kind: String,
    /// Never empty.
    pub names: Vec<String>,
    /// The node paths of its device nodes.
    pub nodes: BTreeSet<String>,
    edits: Value,
}

impl Unit {
    /// The longest name. That is the UUID if there is one, which unlike an index outlasts a reboot.
    pub fn name(&self) -> &str {
        let longest = self.names.iter().max_by_key(|name| (name.len(), *name));
        longest.map_or("", String::as_str)
    }

    pub fn id(&self) -> String {
        format!("{}={}", self.kind, self.name())
    }

    /// NVIDIA names a part of a GPU `0:1`, `mig0:1` or `MIG-<uuid>`.
    pub fn is_partition(&self) -> bool {
        let is_pair = |(gpu, part): (&str, &str)| {
            gpu.trim_start_matches("mig").parse::<u32>().is_ok() && part.parse::<u32>().is_ok()
        };
        let names_part =
            |name: &String| name.starts_with("MIG-") || name.split_once(':').is_some_and(is_pair);
        self.names.iter().any(names_part)
    }

    fn is_same_hardware(&self, other: &Self) -> bool {
        self.nodes == other.nodes
            && (!self.nodes.is_empty() || self.kind == other.kind && self.edits == other.edits)
    }
}

/// Adds the devices of a kind to `units`. Hardware that an earlier kind has stays with that kind.
pub fn gather(units: &mut Vec<Unit>, kind: &str, specs: &Specs) {
    let devices: Vec<_> = specs.files.iter().flat_map(Spec::devices).collect();
    for &(name, entry) in &devices {
        // Where a GPU cannot be named singly, as under WSL, `all` is the only name.
        if name == "all" && devices.len() > 1 {
            continue;
        }
        let edits = &entry["containerEdits"];
        let nodes = edits["deviceNodes"].as_array().into_iter().flatten();
        let path_on_node = |node: &Value| {
            let host_path = node["hostPath"].as_str().filter(|path| !path.is_empty());
            host_path.or(node["path"].as_str()).map(str::to_owned)
        };
        let unit = Unit {
            kind: kind.into(),
            names: vec![name.into()],
            nodes: nodes.filter_map(path_on_node).collect(),
            edits: edits.clone(),
        };
        match units.iter_mut().find(|known| known.is_same_hardware(&unit)) {
            Some(known) if known.kind == kind => known.names.push(name.into()),
            Some(_) => {}
            None => units.push(unit),
        }
    }
}

/// Removes the GPUs that are split into parts, and then the names for several devices at once.
pub fn remove_overlapping(units: &mut Vec<Unit>, notes: &mut Vec<String>) {
    remove(units, notes, |whole, part| {
        !whole.is_partition() && part.is_partition() && !whole.nodes.is_disjoint(&part.nodes)
    });
    remove(units, notes, |whole, part| {
        (1..whole.nodes.len()).contains(&part.nodes.len()) && whole.nodes.is_superset(&part.nodes)
    });
}

fn remove(units: &mut Vec<Unit>, notes: &mut Vec<String>, includes: fn(&Unit, &Unit) -> bool) {
    let note = |whole: &Unit| {
        let part = units.iter().find(|part| includes(whole, part))?;
        Some(format!(
            "left out {}, which includes {}",
            whole.id(),
            part.id()
        ))
    };
    let found: Vec<_> = units.iter().map(note).collect();
    let mut is_kept = found.iter().map(Option::is_none);
    units.retain(|_| is_kept.next() == Some(true));
    notes.extend(found.into_iter().flatten());
}
