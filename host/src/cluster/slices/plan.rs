//! Compares the desired slices with the stored ones, and gives the writes that make them equal.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::Scope;
use super::fields::{FieldSupport, normalized};
use super::layout::{CurrentLayout, PoolContents, SliceMembers, lay_out};
use super::limits::SliceLimits;
use super::object::{DIGEST_ANNOTATION, Packed, StoredSlice};
use super::offer::offer;
use super::step::{NewSlice, Step};
use crate::cluster::items;
use crate::model::text::quoted;
use crate::model::{Digest, DriverName, HeldDevices, Inventory, Pool};

/// Bounds the slice count that is believed of a slice found in the cluster.
const MAX_SLICES_PER_POOL: usize = 100_000;

/// What should be published, and to what kind of server.
pub struct DesiredState<'a> {
    pub driver: &'a DriverName,
    pub scope: &'a Scope,
    pub inventory: &'a Inventory,
    /// `None` where that is unknown, as it is for pools that several nodes share.
    pub held: Option<&'a HeldDevices>,
    pub node_uid: Option<&'a str>,
    pub minor: u32,
    pub support: &'a FieldSupport,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// Deletions come last, so that the node is never without slices on the way.
    pub steps: Vec<Step>,
    /// Why a pool cannot be published to this server. Its slices stay as they are.
    pub refused: Vec<String>,
    /// What is published otherwise than the guest said, apart from fields that the server drops.
    pub warnings: Vec<String>,
    /// Whether the plan must be made again when a claim is prepared or unprepared.
    pub depends_on_held_devices: bool,
}

pub fn plan(wanted: &DesiredState, found: &[Arc<StoredSlice>]) -> Plan {
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    for slice in found {
        by_pool.entry(slice.pool()).or_default().push(slice);
    }
    let mut plan = Plan::default();
    let pools = wanted.inventory.pools.iter();
    for pool in pools.filter(|pool| wanted.scope.covers(pool)) {
        let found = by_pool.remove(pool.name.as_str()).unwrap_or_default();
        let offered = offer(wanted, pool, &mut plan);
        match offered.and_then(|offered| plan_pool(wanted, pool, offered, &found)) {
            Ok(steps) => plan.steps.extend(steps),
            Err(error) => plan
                .refused
                .push(format!("pool {}: {error:#}", quoted(&pool.name))),
        }
    }
    plan.steps
        .extend(deletions(by_pool.into_values().flatten()));
    plan.steps
        .sort_by_key(|step| matches!(step, Step::Delete(_)));
    plan
}

fn deletions<'a>(slices: impl Iterator<Item = &'a Arc<StoredSlice>>) -> impl Iterator<Item = Step> {
    (slices.filter(|slice| !slice.is_terminating())).map(|slice| Step::Delete(slice.clone()))
}

/// One slice as it should be, beside what has its name now.
struct DraftSlice<'a> {
    name: String,
    /// Still without the generation.
    spec: Packed,
    digest: Digest,
    found: Option<&'a StoredSlice>,
    is_as_found: bool,
}

fn plan_pool(
    wanted: &DesiredState,
    pool: &Pool,
    (mut common, contents): (Value, PoolContents),
    found: &[&Arc<StoredSlice>],
) -> Result<Vec<Step>> {
    let limits = SliceLimits {
        minor: wanted.minor,
    };
    let prefix = name_prefix(wanted, pool);
    let groups = lay_out(&contents, &places(&prefix, found), limits)?;
    common["pool"]["resourceSliceCount"] = groups.len().into();

    let mut surplus: BTreeMap<_, _> = found.iter().map(|slice| (slice.name(), *slice)).collect();
    let mut drafts = Vec::new();
    for (position, group) in groups.iter().enumerate() {
        let name = format!("{prefix}{position:05}");
        let found = surplus.remove(name.as_str()).map(Arc::as_ref);
        let spec = slice_spec(&common, &contents, group);
        drafts.push(DraftSlice::new(name, spec, found, wanted.node_uid));
    }
    let generation = generation(&drafts, found);
    let writes = drafts
        .into_iter()
        .filter_map(|draft| draft.into_step(wanted, pool, generation));
    Ok(writes.chain(deletions(surplus.into_values())).collect())
}

/// Readers trust a pool's highest generation once it is complete. That generation can stay while
/// they would see no mix of old and new: if its slices are all right, or one write mends it.
fn generation(drafts: &[DraftSlice], found: &[&Arc<StoredSlice>]) -> i64 {
    let Some(highest) = found.iter().map(|slice| slice.generation()).max() else {
        return 1;
    };
    let is_current = |slice: &StoredSlice| slice.generation() == highest;
    let current = found.iter().filter(|slice| is_current(slice)).count();
    let named = || {
        drafts
            .iter()
            .filter(|draft| draft.found.is_some_and(is_current))
    };
    let wrong = current - named().filter(|draft| draft.is_as_found).count();
    let is_complete = current == drafts.len() && named().count() == current;
    if wrong == 0 || (wrong == 1 && is_complete) {
        highest
    } else {
        highest.saturating_add(1)
    }
}

impl<'a> DraftSlice<'a> {
    fn new(name: String, spec: Value, found: Option<&'a StoredSlice>, owner: Option<&str>) -> Self {
        let (spec, mut content) = (Packed::new(&spec), normalized(spec));
        let digest = Digest::of(content.to_string());
        let is_as_found = found.is_some_and(|found| {
            content["pool"]["generation"] = found.generation().into();
            found.digest() == digest.as_str()
                && owner.is_none_or(|uid| found.is_owned_by(uid))
                && !found.was_edited_from(&content)
        });
        Self {
            name,
            spec,
            digest,
            found,
            is_as_found,
        }
    }

    fn into_step(self, wanted: &DesiredState, pool: &Pool, generation: i64) -> Option<Step> {
        if self.is_as_found && self.found?.generation() == generation {
            return None;
        }
        let mut metadata = (self.found).map_or_else(
            || json!({"name": self.name}),
            |found| found.metadata.clone(),
        );
        metadata["annotations"][DIGEST_ANNOTATION] = self.digest.as_str().into();
        if let (Some(node), Some(uid)) = (wanted.scope.node(), wanted.node_uid) {
            metadata["ownerReferences"] = json!([
                {"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid, "controller": true}
            ]);
        }
        let slice = NewSlice {
            metadata,
            pool: pool.name.clone(),
            generation,
            spec: self.spec,
            earlier_taints: (self.found.map(|found| found.taints.clone())).unwrap_or_default(),
        };
        Some(match self.found {
            Some(_) => Step::Update(slice),
            None => Step::Create(slice),
        })
    }
}

/// Names are fixed, so a create that is repeated, or raced by another host, makes no duplicate.
/// They end in the slice's position, since the scheduler goes through slices by name.
fn name_prefix(wanted: &DesiredState, pool: &Pool) -> String {
    let node = wanted.scope.node().map_or("", |node| node.as_str());
    let identity = Digest::of(format!("{} {node} {}", wanted.driver, pool.name));
    let readable: String = pool.name.replace('/', "-").chars().take(160).collect();
    let readable = readable.trim_end_matches(['.', '-']);
    format!("{readable}-{}-{}-", wanted.driver, identity.short())
}

fn places<'a>(prefix: &str, found: &[&'a Arc<StoredSlice>]) -> CurrentLayout<'a> {
    let mut places = CurrentLayout::default();
    let highest = found.iter().map(|slice| slice.generation()).max();
    for slice in found
        .iter()
        .filter(|slice| Some(slice.generation()) == highest)
    {
        let count = slice.slice_count().min(MAX_SLICES_PER_POOL);
        let position = slice
            .name()
            .strip_prefix(prefix)
            .and_then(|rest| rest.parse().ok());
        let Some(position) = position.filter(|position: &usize| *position < count) else {
            continue;
        };
        let placed = |names: &'a [String]| names.iter().map(move |name| (name.as_str(), position));
        places.devices.extend(placed(&slice.devices));
        places.counter_sets.extend(placed(&slice.counter_sets));
        places.slice_count = count;
    }
    places
}

fn slice_spec(common: &Value, contents: &PoolContents, group: &SliceMembers) -> Value {
    let mut spec = common.clone();
    if !group.devices.is_empty() {
        let device = |&at: &usize| contents.devices[at].json.unpack();
        spec["devices"] = group.devices.iter().map(device).collect();
    }
    if !group.counter_sets.is_empty() {
        let set = |&at: &usize| contents.counter_sets[at].clone();
        spec["sharedCounters"] = group.counter_sets.iter().map(set).collect();
    }
    if let Some(fields) = spec.as_object_mut() {
        fields.extend(contents.node_selection(group).cloned().unwrap_or_default());
        let devices = fields.get("devices").map_or(&[][..], items);
        // The server allows this field only beside devices that consume counters.
        if (devices.iter()).all(|device| items(&device["consumesCounters"]).is_empty()) {
            fields.remove("partitionTypeAttribute");
        }
    }
    spec
}
