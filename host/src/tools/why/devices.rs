//! Says of each device whether it is free, held, tainted or absent.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::claims::{Request, results};
use super::{Facts, counted};
use crate::admin::DeviceState;
use crate::admin::hosts::natural_order;
use crate::cluster::{Cluster, Objects, items, text};
use crate::model::{Health, quantity};

/// A device's driver, pool and name.
type Key<'a> = [&'a str; 3];

/// The states that matter most come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Allocated to the pod's own claim, and in good order.
    Allocated,
    Absent,
    Tainted,
    Unhealthy,
    Free,
    /// Allocated, and open to further claims.
    Shared,
    /// Allocated devices have used up a counter that it needs.
    Overlapped,
    Held,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allocated => "allocated",
            Self::Absent => "absent",
            Self::Tainted => "tainted",
            Self::Unhealthy => "unhealthy",
            Self::Free => "free",
            Self::Shared => "shared",
            Self::Overlapped => "overlapped",
            Self::Held => "held",
        }
    }

    /// The scheduler does not know a device's health.
    pub fn can_be_allocated(self) -> bool {
        matches!(self, Self::Free | Self::Shared | Self::Unhealthy)
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct DeviceReport {
    /// Absent for a device that several nodes reach.
    pub node: Option<String>,
    pub driver: String,
    pub pool: String,
    pub name: String,
    pub state: State,
    pub detail: String,
}

/// `8 devices: 1 tainted, 7 held`.
pub fn tally(devices: &[DeviceReport]) -> String {
    let mut counts = BTreeMap::new();
    for device in devices {
        *counts.entry(device.state).or_insert(0) += 1;
    }
    let counts = (counts.iter()).map(|(state, count)| format!("{count} {}", state.as_str()));
    let total = counted(devices.len(), "device");
    format!("{total}: {}", counts.collect::<Vec<_>>().join(", "))
}

/// The most of these devices that one node could allocate.
pub fn most_free_on_one_node(devices: &[DeviceReport]) -> usize {
    let mut free_on = BTreeMap::new();
    for device in devices.iter().filter(|one| one.state.can_be_allocated()) {
        *free_on.entry(device.node.as_deref()).or_insert(0) += 1;
    }
    let anywhere = free_on.remove(&None).unwrap_or(0);
    anywhere + free_on.into_values().max().unwrap_or(0)
}

/// What the API server knows of devices.
#[derive(Default)]
pub struct Published {
    /// The `spec` of each slice.
    pub slices: Vec<Value>,
    /// The allocated claims, cut down to their `holder` and `results`.
    pub allocations: Vec<Value>,
    pub taint_rules: Vec<Value>,
}

impl Published {
    pub async fn read(cluster: &Cluster, facts: &Facts, taint_rules: Vec<Value>) -> Result<Self> {
        let drivers = facts.drivers();
        let concerns = |one: &Value| {
            drivers
                .as_ref()
                .is_none_or(|all| all.contains(text(&one["driver"])))
        };
        let slices = cluster
            .list_as(&Objects::dra("resourceslices"), |mut slice| {
                let mut spec = Some(slice.get_mut("spec")?.take()).filter(concerns)?;
                // Attributes are most of a slice, and a large cluster has many.
                for device in spec
                    .get_mut("devices")
                    .and_then(Value::as_array_mut)
                    .into_iter()
                    .flatten()
                {
                    if let Some(fields) = device.as_object_mut() {
                        fields.remove("attributes");
                    }
                }
                Some(spec)
            })
            .await?;
        // Listing the claims of all namespaces takes rights that a pod with devices does not need.
        let mut claims = facts
            .claims
            .iter()
            .filter_map(|claim| claim.object.as_ref().ok());
        let mut allocations = Vec::new();
        if claims.any(|claim| results(claim).is_empty()) {
            allocations = cluster
                .list_as(&Objects::dra("resourceclaims"), |claim| {
                    results(&claim)
                        .iter()
                        .any(concerns)
                        .then(|| allocation(&claim))
                })
                .await?;
        }
        Ok(Self {
            slices,
            allocations,
            taint_rules,
        })
    }
}

fn allocation(claim: &Value) -> Value {
    let [namespace, name] = ["namespace", "name"].map(|key| text(&claim["metadata"][key]));
    let pods = items(&claim["status"]["reservedFor"]).iter();
    let holder = match pods
        .map(|pod| text(&pod["name"]))
        .collect::<Vec<_>>()
        .join(", ")
        .as_str()
    {
        "" => format!("claim {namespace}/{name}, which no pod uses"),
        pods => format!("claim {namespace}/{name} of pod {pods}"),
    };
    json!({"holder": holder, "results": results(claim)})
}

struct Listed<'a> {
    node: Option<&'a str>,
    fields: &'a Value,
}

/// The facts, indexed by device.
pub struct Devices<'a> {
    facts: &'a Facts,
    listed: BTreeMap<Key<'a>, Listed<'a>>,
    holders: BTreeMap<Key<'a>, Vec<&'a str>>,
    /// By driver, pool, counter set and counter.
    counters_left: BTreeMap<[&'a str; 4], i128>,
    on_hosts: BTreeMap<Key<'a>, (&'a str, &'a DeviceState)>,
}

impl<'a> Devices<'a> {
    pub fn of(facts: &'a Facts) -> Self {
        let mut all = Self {
            facts,
            listed: BTreeMap::new(),
            holders: BTreeMap::new(),
            counters_left: BTreeMap::new(),
            on_hosts: BTreeMap::new(),
        };
        for status in facts.statuses() {
            for driver in &status.drivers {
                for device in &driver.devices {
                    let key = [driver.name.as_str(), &device.pool, &device.name];
                    all.on_hosts.insert(key, (status.node.as_str(), device));
                }
            }
        }
        if let Some(published) = &facts.published {
            all.add_slices(&published.slices);
            all.add_allocations(&published.allocations);
        }
        all
    }

    fn add_slices(&mut self, slices: &'a [Value]) {
        let pool = |slice: &'a Value| [text(&slice["driver"]), text(&slice["pool"]["name"])];
        let generation = |slice: &Value| slice["pool"]["generation"].as_i64();
        let mut newest = BTreeMap::new();
        for slice in slices {
            let known = newest.entry(pool(slice)).or_insert(None);
            *known = generation(slice).max(*known);
        }
        for slice in slices
            .iter()
            .filter(|one| generation(one) == newest[&pool(one)])
        {
            let [driver, pool] = pool(slice);
            for device in items(&slice["devices"]) {
                let fields = device.get("basic").unwrap_or(device);
                let node = fields["nodeName"].as_str().or(slice["nodeName"].as_str());
                let key = [driver, pool, text(&device["name"])];
                self.listed.insert(key, Listed { node, fields });
            }
            for set in items(&slice["sharedCounters"]) {
                for (name, amount) in counters(set) {
                    (self.counters_left).insert([driver, pool, text(&set["name"]), name], amount);
                }
            }
        }
    }

    fn add_allocations(&mut self, allocations: &'a [Value]) {
        for claim in allocations {
            for result in items(&claim["results"])
                .iter()
                .filter(|one| one["adminAccess"] != true)
            {
                let holders = self.holders.entry(key_of(result)).or_default();
                holders.push(text(&claim["holder"]));
            }
        }
        for key in self.holders.keys() {
            let listed = self.listed.get(key).into_iter();
            for (counter, amount) in listed.flat_map(|device| consumed(*key, device.fields)) {
                self.counters_left
                    .entry(counter)
                    .and_modify(|left| *left = left.saturating_sub(amount));
            }
        }
    }

    /// The devices of the request's drivers on the nodes where the pod may run.
    pub fn candidates(&self, request: &Request) -> Vec<DeviceReport> {
        let vanished = self
            .on_hosts
            .keys()
            .filter(|key| !self.listed.contains_key(*key));
        let mut devices: Vec<_> = (self.listed.keys().chain(vanished))
            .filter(|[driver, ..]| {
                request.has_class
                    && request
                        .drivers
                        .as_ref()
                        .is_none_or(|all| all.contains(*driver))
            })
            .map(|key| self.report(*key, &request.spec, || self.use_of(*key, &request.spec)))
            .filter(|device| (device.node.as_ref()).is_none_or(|node| self.facts.may_use(node)))
            .collect();
        devices.sort_by_cached_key(|one| {
            [&one.driver, &one.pool, &one.name].map(|name| natural_order(name))
        });
        devices
    }

    pub fn is_any_shareable(&self, devices: &[DeviceReport]) -> bool {
        devices.iter().any(|device| {
            let listed = self
                .listed
                .get(&[&*device.driver, &device.pool, &device.name]);
            listed.is_some_and(|listed| listed.fields["allowMultipleAllocations"] == true)
        })
    }

    /// The state of a device that is allocated to one of the pod's claims.
    pub fn allocated(&self, result: &'a Value) -> DeviceReport {
        let mut report = self.report(key_of(result), result, || None);
        if report.state == State::Free {
            report.state = State::Allocated;
        }
        report
    }

    /// `request` has the tolerations, and `use_of` says who else has the device.
    fn report(
        &self,
        key: Key<'a>,
        request: &Value,
        use_of: impl FnOnce() -> Option<(State, String)>,
    ) -> DeviceReport {
        let (listed, on_host) = (self.listed.get(&key), self.on_hosts.get(&key));
        let absent = match (listed, on_host) {
            (_, Some((_, device))) if !device.offered => Some(device.message.clone()),
            (None, _) if self.facts.published.is_some() => Some("no ResourceSlice lists it".into()),
            _ => None,
        };
        let unhealthy = on_host.filter(|(_, device)| device.health == Health::Unhealthy);
        let (state, detail) = (absent.map(|why| (State::Absent, why)))
            .or_else(|| Some((State::Tainted, self.untolerated_taint(key, request)?)))
            .or_else(use_of)
            .or(unhealthy.map(|(_, device)| (State::Unhealthy, device.message.clone())))
            .unwrap_or((State::Free, String::new()));
        let node = listed.map_or(on_host.map(|(node, _)| *node), |listed| listed.node);
        let [driver, pool, name] = key.map(str::to_owned);
        DeviceReport {
            node: node.map(Into::into),
            driver,
            pool,
            name,
            state,
            detail,
        }
    }

    fn use_of(&self, key: Key<'a>, request: &Value) -> Option<(State, String)> {
        let fields = self
            .listed
            .get(&key)
            .filter(|_| request["adminAccess"] != true)?
            .fields;
        if let Some(holders) = self.holders.get(&key) {
            let is_shared = fields["allowMultipleAllocations"] == true;
            let state = if is_shared {
                State::Shared
            } else {
                State::Held
            };
            return Some((state, format!("by {}", holders.join("; "))));
        }
        let is_short = |(counter, amount): &(_, i128)| {
            self.counters_left
                .get(counter)
                .is_some_and(|left| left < amount)
        };
        let ([.., set, counter], _) = consumed(key, fields).find(is_short)?;
        Some((
            State::Overlapped,
            format!("allocated devices use the counter {counter} of {set}"),
        ))
    }

    fn untolerated_taint(&self, key: Key<'a>, request: &Value) -> Option<String> {
        let rules = self.facts.published.iter().flat_map(|all| &all.taint_rules);
        let ruled = rules.map(|rule| &rule["spec"]).filter(|rule| {
            let selector = &rule["deviceSelector"];
            let mut names = ["driver", "pool", "device"].into_iter().zip(key);
            // Early versions could also select by class and CEL, which is not evaluated here.
            selector.is_object()
                && selector["deviceClassName"].is_null()
                && selector["selectors"].is_null()
                && names.all(|(field, name)| selector[field].is_null() || selector[field] == name)
        });
        let own = items(&self.listed.get(&key)?.fields["taints"]).iter();
        let taint = own.chain(ruled.map(|rule| &rule["taint"])).find(|taint| {
            matches!(text(&taint["effect"]), "NoSchedule" | "NoExecute")
                && !items(&request["tolerations"])
                    .iter()
                    .any(|one| tolerates(one, taint))
        })?;
        let [key, value, effect] = ["key", "value", "effect"].map(|field| text(&taint[field]));
        Some(format!(
            "{key}{}{value}:{effect}",
            if value.is_empty() { "" } else { "=" }
        ))
    }
}

fn key_of(result: &Value) -> Key<'_> {
    ["driver", "pool", "device"].map(|field| text(&result[field]))
}

fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let agrees = |field| ["", text(&taint[field])].contains(&text(&toleration[field]));
    let same_value = text(&toleration["value"]) == text(&taint["value"]);
    agrees("effect") && agrees("key") && (toleration["operator"] == "Exists" || same_value)
}

fn counters(set: &Value) -> impl Iterator<Item = (&str, i128)> {
    let counters = set["counters"].as_object().into_iter().flatten();
    counters.filter_map(|(name, counter)| Some((&**name, quantity::nanos(&counter["value"])?)))
}

fn consumed<'a>(
    [driver, pool, _]: Key<'a>,
    fields: &'a Value,
) -> impl Iterator<Item = ([&'a str; 4], i128)> {
    items(&fields["consumesCounters"])
        .iter()
        .flat_map(move |set| {
            counters(set)
                .map(move |(name, amount)| ([driver, pool, text(&set["counterSet"]), name], amount))
        })
}
