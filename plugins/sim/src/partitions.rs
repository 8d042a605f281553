//! A device as a whole and its parts, tied together by one set of counters.

use std::borrow::Cow;

use wasdra_sdk::prelude::*;

use crate::invent::check_label;
use crate::settings::{Capacities, Capacity, Kind, Part, Partitions, TypedAttribute};

const MAX_PARTS: u64 = 1024;
/// What equal parts of a device without any capacity compete for.
const PARTS_COUNTER: &str = "parts";

/// Each part of one device, with the end of its name. None if the kind is not partitioned.
pub fn plan(kind: &Kind, api: Api) -> Result<Vec<(String, Part)>> {
    let entries = match &kind.partitions {
        None | Some(Partitions::Equal(0)) => return Ok(Vec::new()),
        Some(Partitions::Equal(count)) => vec![equal_part(kind, *count)],
        Some(Partitions::Listed(entries)) => {
            for (position, entry) in entries.iter().enumerate() {
                check(entry, kind).map_err(|error| error.within(&format!("[{position}]")))?;
            }
            entries.clone()
        }
    };
    if kind.consumes_counters.is_some() {
        bail!("makes counters of its own, so leave out `consumesCounters`");
    }
    let count = |entry: &Part| entry.count.unwrap_or(1);
    if entries.iter().map(|e| u64::from(count(e))).sum::<u64>() > MAX_PARTS {
        bail!("a device may have at most {MAX_PARTS} parts");
    }
    let parts = entries.iter().flat_map(|entry| {
        (0..count(entry)).map(|number| (format!("{}-{number}", entry.name), entry.clone()))
    });
    let parts: Vec<_> = parts.collect();
    if api == Api::DevicePlugin {
        refuse_overlap(kind, &parts)?;
    }
    Ok(parts)
}

fn equal_part(kind: &Kind, count: u32) -> Part {
    let mut capacity = kind.capacity.clone();
    for share in capacity.values_mut() {
        share.value = share.value.divided_by(count).unwrap_or_default();
    }
    Part {
        name: Text("part".into()),
        count: Some(count),
        capacity,
        attributes: Default::default(),
    }
}

fn check(part: &Part, kind: &Kind) -> Result<()> {
    check_label("name", &part.name)?;
    if part.capacity.is_empty() {
        let mend = "say how much of the device's capacity the part takes";
        return Err(Error::setting("capacity", mend));
    }
    for (name, share) in &part.capacity {
        let cause = match kind.capacity.get(name) {
            None => "the device has no such capacity".into(),
            Some(whole) if share.value > whole.value => {
                format!("is more than the device's {}", whole.value)
            }
            Some(_) => continue,
        };
        return Err(Error::setting(format!("capacity.{name}"), cause));
    }
    Ok(())
}

fn refuse_overlap(kind: &Kind, parts: &[(String, Part)]) -> Result<()> {
    for (name, whole) in &kind.capacity {
        let shares = parts.iter().filter_map(|(_, part)| part.capacity.get(name));
        if shares.map(|share| share.value).sum::<Quantity>() > whole.value {
            bail!(
                "the parts add up to more {name} than the device has, and the device plugin API \
                 cannot keep them from being used at once"
            );
        }
    }
    Ok(())
}

/// The devices to offer for the one called `name`, each as a kind of its own. Their counters are
/// added to `pool`.
pub fn family<'k>(
    kind: &'k Kind,
    name: &str,
    parts: &[(String, Part)],
    api: Api,
    pool: &mut Pool,
) -> Vec<(String, Cow<'k, Kind>)> {
    if parts.is_empty() {
        return vec![(name.into(), Cow::Borrowed(kind))];
    }
    let text = |text: &str| TypedAttribute(json!({ "string": text }));
    let member = |partition: &str, counters: Value| {
        let mut member = kind.clone();
        member
            .attributes
            .insert("partition".into(), text(partition));
        member.consumes_counters = Some(json!([{ "counterSet": name, "counters": counters }]));
        member
    };

    let all = counters(&kind.capacity, parts.len());
    let sets = pool.published.entry("sharedCounters").or_insert(json!([]));
    if let Value::Array(sets) = sets {
        sets.push(json!({ "name": name, "counters": all }));
    }
    let mut family = Vec::new();
    if api == Api::Dra {
        family.push((name.into(), Cow::Owned(member("whole", all))));
    }
    for (suffix, part) in parts {
        let mut member = member(&part.name, counters(&part.capacity, 1));
        member.attributes.insert("parent".into(), text(name));
        member.attributes.extend(part.attributes.clone());
        member.capacity = part.capacity.clone();
        for (name, Capacity { request_policy, .. }) in &mut member.capacity {
            if request_policy.is_none() {
                request_policy.clone_from(&kind.capacity[name].request_policy);
            }
        }
        family.push((format!("{name}-{suffix}"), Cow::Owned(member)));
    }
    family
}

fn counters(capacities: &Capacities, parts: usize) -> Value {
    let mut counters = json!({});
    for (name, capacity) in capacities {
        counters[names::dns_label(name)] = json!({ "value": capacity.value });
    }
    if capacities.is_empty() {
        counters[PARTS_COUNTER] = json!({ "value": parts.to_string() });
    }
    counters
}
