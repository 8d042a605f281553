//! A device as a whole and its parts, tied together by one set of counters.

use std::rc::Rc;

use wasdra_sdk::prelude::*;

use crate::device::{Family, Member, Place};
use crate::invent::check_label;
use crate::request_policy;
use crate::settings::{Attributes, Capacities, Kind, Part, Partitions, TypedAttribute};

const MAX_PARTS: u64 = 1024;
/// What equal parts of a device without any capacity compete for.
const PARTS_COUNTER: &str = "parts";

/// One part of a device.
pub struct Piece {
    /// The end of its name.
    suffix: String,
    /// The position of `part` in the settings.
    entry: usize,
    part: Rc<Part>,
}

/// Each part of one device. None if the kind is not partitioned.
pub fn plan(kind: &Kind, api: Api) -> Result<Vec<Piece>> {
    let entries = match &kind.partitions {
        None if kind.parts_first => bail!("is needed for `partsFirst`"),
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
    let mut parts = Vec::new();
    for (entry, mut part) in entries.into_iter().enumerate() {
        for (name, share) in &mut part.capacity {
            if let (None, Some(policy)) =
                (&share.request_policy, &kind.capacity[name].request_policy)
            {
                share.request_policy = Some(request_policy::cut(policy, share.value));
            }
        }
        let part = Rc::new(part);
        parts.extend((0..count(&part)).map(|number| Piece {
            suffix: format!("{}-{number}", part.name),
            entry,
            part: part.clone(),
        }));
    }
    if api == Api::DevicePlugin {
        refuse_overlap(kind, &parts)?;
    }
    Ok(parts)
}

fn equal_part(kind: &Kind, count: u32) -> Part {
    let mut capacity = kind.capacity.clone();
    for share in capacity.values_mut() {
        share.value = share.value.divided_by(count).unwrap_or_default();
        share.request_policy = None;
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

fn refuse_overlap(kind: &Kind, parts: &[Piece]) -> Result<()> {
    for (name, whole) in &kind.capacity {
        let shares = parts
            .iter()
            .filter_map(|piece| piece.part.capacity.get(name));
        if shares.map(|share| share.value).sum::<Quantity>() > whole.value {
            bail!(
                "the parts add up to more {name} than the device has, and the device plugin API \
                 cannot keep them from being used at once"
            );
        }
    }
    Ok(())
}

/// The devices to offer for the one called `name`, with the whole device first.
pub fn family(kind: &Kind, name: &str, place: Place, parts: &[Piece], api: Api) -> Family {
    let member = |name: String, capacity: Capacities| {
        let mut defaults = Attributes::from([
            ("index".into(), TypedAttribute::int(place.index)),
            ("uuid".into(), TypedAttribute::string(place.uuid(&name))),
        ]);
        let numa_node = place.numa_node.map(TypedAttribute::int);
        defaults.extend(numa_node.map(|numa_node| ("numaNode".into(), numa_node)));
        Member {
            name,
            defaults,
            capacity,
            ..Member::default()
        }
    };
    let mut whole = member(name.into(), kind.capacity.clone());
    let mut family = Family {
        name: name.into(),
        capacity: kind.capacity.clone(),
        counter_set: None,
        members: Vec::new(),
    };
    if parts.is_empty() {
        family.members.push(whole);
        return family;
    }

    let consuming = |counters| Some(json!([{ "counterSet": name, "counters": counters }]));
    let partition = |name| Attributes::from([("partition".into(), TypedAttribute::string(name))]);
    let all = counters(&kind.capacity, parts.len());
    family.counter_set = Some(json!({ "name": name, "counters": all }));
    if api == Api::Dra {
        whole.consumes_counters = consuming(all);
        whole.overrides = Some(("partitions".into(), partition("whole")));
        family.members.push(whole);
    }
    for piece in parts {
        let capacity = &piece.part.capacity;
        let mut attributes = partition(&piece.part.name);
        attributes.insert("parent".into(), TypedAttribute::string(name));
        attributes.extend(piece.part.attributes.clone());
        family.members.push(Member {
            overrides: Some((format!("partitions[{}]", piece.entry), attributes)),
            consumes_counters: consuming(counters(capacity, 1)),
            ..member(format!("{name}-{}", piece.suffix), capacity.clone())
        });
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
