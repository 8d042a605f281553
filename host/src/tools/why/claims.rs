//! Finds a pod's claims, and says why one is not allocated or not usable.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::devices::{DeviceReport, Devices, State, most_free_on_one_node, tally};
use super::{Facts, Report, counted, strings};
use crate::cluster::{Cluster, Objects, items, text};

/// One entry of the pod's `resourceClaims`.
pub struct PodClaim {
    pub name: String,
    /// The ResourceClaim, or a sentence on why there is none.
    pub object: Result<Value, String>,
}

#[derive(Serialize)]
pub struct ClaimReport {
    pub name: String,
    /// `missing`, `unallocated` or `allocated`.
    pub state: &'static str,
    pub requests: Vec<Request>,
}

/// A request, or one of its alternatives.
#[derive(Serialize)]
pub struct Request {
    pub name: String,
    pub class: String,
    /// A number, or `all`.
    pub count: String,
    /// The CEL expressions of the class and of the request.
    pub selectors: Vec<String>,
    #[serde(skip)]
    pub has_class: bool,
    /// Known only where a selector compares `device.driver` with a name.
    #[serde(skip)]
    pub drivers: Option<BTreeSet<String>>,
    #[serde(skip)]
    pub spec: Value,
}

pub async fn read(cluster: &Cluster, pod: &Value) -> Vec<Result<PodClaim>> {
    let status = &pod["status"];
    let mut claims = Vec::new();
    let implicit = Some(&status["extendedResourceClaimStatus"]).filter(|one| one.is_object());
    for entry in items(&pod["spec"]["resourceClaims"]).iter().chain(implicit) {
        let mut made = items(&status["resourceClaimStatuses"]).iter();
        let made = made
            .find(|one| one["name"] == entry["name"])
            .unwrap_or(entry);
        let namespace = text(&pod["metadata"]["namespace"]);
        claims.push(
            read_one(
                cluster,
                namespace,
                entry,
                made["resourceClaimName"].as_str(),
            )
            .await,
        );
    }
    claims
}

async fn read_one(
    cluster: &Cluster,
    namespace: &str,
    entry: &Value,
    name: Option<&str>,
) -> Result<PodClaim> {
    let objects = |resource| Objects::dra(resource).in_namespace(namespace);
    if let Some(name) = name {
        let found = cluster.look_up(&objects("resourceclaims"), name).await?;
        let object = found.ok_or_else(|| format!("The ResourceClaim {name} does not exist."));
        let name = name.into();
        return Ok(PodClaim { name, object });
    }
    let template = text(&entry["resourceClaimTemplateName"]);
    let why = match (cluster.look_up(&objects("resourceclaimtemplates"), template)).await? {
        None => format!("The ResourceClaimTemplate {template} does not exist."),
        Some(_) => {
            format!("The controller manager has made no claim from the template {template} yet.")
        }
    };
    Ok(PodClaim {
        name: text(&entry["name"]).into(),
        object: Err(why),
    })
}

pub fn results(claim: &Value) -> &[Value] {
    items(&claim["status"]["allocation"]["devices"]["results"])
}

/// Each request, as the list of its alternatives.
pub fn requests(claim: &Value, classes: &[Value]) -> Vec<Vec<Request>> {
    let requests = items(&claim["spec"]["devices"]["requests"]).iter();
    let alternatives = |request: &Value| {
        let name = text(&request["name"]);
        match items(&request["firstAvailable"]) {
            // v1beta1 has the fields of `exactly` in the request itself.
            [] => vec![Request::new(
                name.into(),
                request.get("exactly").unwrap_or(request),
                classes,
            )],
            list => (list.iter())
                .map(|one| Request::new(format!("{name}/{}", text(&one["name"])), one, classes))
                .collect(),
        }
    };
    requests.map(alternatives).collect()
}

impl Request {
    fn new(name: String, spec: &Value, classes: &[Value]) -> Self {
        let class_name = &spec["deviceClassName"];
        let class = (classes.iter()).find(|class| class["metadata"]["name"] == *class_name);
        let selectors: Vec<_> = (class.map(|class| &class["spec"]).into_iter().chain([spec]))
            .flat_map(|owner| items(&owner["selectors"]))
            .map(|selector| text(&selector["cel"]["expression"]).split_whitespace())
            .map(|words| words.collect::<Vec<_>>().join(" "))
            .collect();
        Self {
            name,
            class: text(class_name).into(),
            count: match spec["allocationMode"] == "All" {
                true => "all".into(),
                false => spec["count"].as_u64().unwrap_or(1).to_string(),
            },
            has_class: class.is_some(),
            drivers: (selectors.iter().find_map(|one| required_driver(one)))
                .map(|driver| [driver.to_owned()].into()),
            selectors,
            spec: spec.clone(),
        }
    }

    /// Why the request cannot be met, if that is certain.
    fn shortage(&self, devices: &[DeviceReport]) -> Option<String> {
        let class = &self.class;
        if !self.has_class {
            return Some(format!(
                "names the DeviceClass {class}, which does not exist"
            ));
        }
        let drivers = self
            .drivers
            .iter()
            .flatten()
            .cloned()
            .collect::<Vec<_>>()
            .join(", ");
        let drivers = if drivers.is_empty() {
            "any driver"
        } else {
            &drivers
        };
        if devices.is_empty() {
            return Some(format!(
                "needs {class}, but no ResourceSlice offers a device of {drivers} where the pod may run"
            ));
        }
        let most = most_free_on_one_node(devices);
        // Which devices "all" means is known only where the selectors do no more than name a driver.
        let names_only_driver =
            |one: &String| !one.contains("&&") && required_driver(one).is_some();
        if self.count == "all" && self.selectors.iter().all(names_only_driver) {
            let is_blocked = |device: &&DeviceReport| {
                !device.state.can_be_allocated() && device.state != State::Absent
            };
            let blocked: BTreeSet<_> = devices
                .iter()
                .filter(is_blocked)
                .map(|one| &one.node)
                .collect();
            if !blocked.is_empty() && devices.iter().all(|one| blocked.contains(&one.node)) {
                return Some(format!(
                    "needs all of {class} on one node, and no node has all of them free. Where the pod may run, {drivers} has {}.",
                    tally(devices)
                ));
            }
        }
        (most < self.count.parse().unwrap_or(1)).then(|| {
            let (count, tally) = (&self.count, tally(devices));
            let most = if most == 0 {
                String::new()
            } else {
                format!(" No node has more than {most} free.")
            };
            format!("needs {count} of {class}. Where the pod may run, {drivers} has {tally}.{most}")
        })
    }
}

/// The driver that a CEL expression insists on. This is no evaluation: it knows only a comparison
/// that `&&` joins to the rest.
fn required_driver(expression: &str) -> Option<&str> {
    if expression.contains("||") || expression.contains("!(") || expression.contains(" ? ") {
        return None;
    }
    expression.split("&&").find_map(|term| {
        let (left, right) = term.trim_matches([' ', '(', ')']).split_once("==")?;
        let name = right
            .trim()
            .strip_prefix(['"', '\''])?
            .strip_suffix(['"', '\''])?;
        (left.trim() == "device.driver").then_some(name)
    })
}

pub fn explain(facts: &Facts, devices: &Devices, claim: &PodClaim, report: &mut Report) {
    let name = &claim.name;
    let (state, requests) = match &claim.object {
        Err(why) => {
            // A template's claim is deleted once its pod has ended.
            if report.phase == "Pending" {
                report.reasons.push(why.clone());
            }
            ("missing", Vec::new())
        }
        Ok(object) => {
            let requests = requests(object, facts.classes.as_deref().unwrap_or_default());
            if !object["metadata"]["deletionTimestamp"].is_null() && report.node.is_none() {
                (report.reasons).push(format!(
                    "The claim {name} is being deleted, so no new pod can use it."
                ));
            }
            if object["status"]["allocation"].is_object() {
                explain_allocated(facts, devices, object, report);
                ("allocated", requests)
            } else {
                explain_unallocated(facts, devices, name, &requests, report);
                ("unallocated", requests)
            }
        }
    };
    report.claims.push(ClaimReport {
        name: name.clone(),
        state,
        requests: requests.into_iter().flatten().collect(),
    });
}

fn explain_unallocated(
    facts: &Facts,
    devices: &Devices,
    claim: &str,
    requests: &[Vec<Request>],
    report: &mut Report,
) {
    if report.phase != "Pending" {
        return;
    }
    if report.node.is_some() {
        return report.reasons.push(format!(
            "The claim {claim} is not allocated. Only the scheduler allocates, and it skips a pod that sets nodeName: use a nodeSelector."
        ));
    }
    if facts.classes.is_none() || facts.published.is_none() {
        return;
    }
    if let Some(reason) = shortage_together(devices, requests) {
        (report.reasons).push(format!("The requests of claim {claim} {reason}"));
    }
    for alternatives in requests {
        let (mut shortages, mut free) = (Vec::new(), 0);
        for request in alternatives {
            let candidates = devices.candidates(request);
            let shortage = request.shortage(&candidates);
            shortages.push(
                shortage.map(|why| format!("Request {} of claim {claim} {why}", request.name)),
            );
            free += candidates
                .iter()
                .filter(|one| one.state.can_be_allocated())
                .count();
            report.devices.extend(candidates);
        }
        match shortages.into_iter().collect::<Option<Vec<_>>>() {
            Some(shortages) => report.reasons.extend(shortages),
            None => report.reasons.push(format!(
                "Request {} of claim {claim} has {} to choose from. If the scheduler takes none, then selectors, constraints, shared capacity or the pod's other needs rule them out; these were not evaluated.",
                alternatives.first().map_or("", |first| first.name.split('/').next().unwrap_or_default()),
                counted(free, "free device"),
            )),
        }
    }
}

/// Why requests that can each be met cannot all be, if that is certain.
fn shortage_together(devices: &Devices, requests: &[Vec<Request>]) -> Option<String> {
    if requests.len() < 2 {
        return None;
    }
    let mut needed = BTreeMap::<_, (usize, usize)>::new();
    for alternatives in requests {
        let [request] = &alternatives[..] else {
            continue;
        };
        let candidates = devices.candidates(request);
        // Requests may have one device between them if it is shared, or under admin access.
        let may_share =
            request.spec["adminAccess"] == true || devices.is_any_shareable(&candidates);
        if let (Some(drivers), false, None) =
            (&request.drivers, may_share, request.shortage(&candidates))
        {
            let (count, most) = needed.entry(drivers).or_default();
            *count = count.saturating_add(request.count.parse().unwrap_or(1));
            *most = most_free_on_one_node(&candidates).max(*most);
        }
    }
    let (drivers, (count, most)) = needed.into_iter().find(|(_, (count, most))| count > most)?;
    let drivers = Vec::from_iter(drivers.iter().cloned()).join(", ");
    Some(format!(
        "together need {count} devices of {drivers}, but no node has more than {most} free."
    ))
}

fn explain_allocated(facts: &Facts, devices: &Devices, claim: &Value, report: &mut Report) {
    let (name, status) = (text(&claim["metadata"]["name"]), &claim["status"]);
    let is_reserved = (items(&status["reservedFor"]).iter())
        .any(|consumer| consumer["uid"] == facts.pod["metadata"]["uid"]);
    if report.phase == "Pending" && report.node.is_some() && !is_reserved {
        (report.reasons).push(format!("The claim {name} is not reserved for this pod."));
    }
    for result in results(claim) {
        let device = devices.allocated(result);
        let subject = format!("The device {}/{} of claim {name}", device.pool, device.name);
        if device.state != State::Allocated {
            let (state, detail) = (device.state.as_str(), &device.detail);
            report
                .reasons
                .push(format!("{subject} is {state}: {detail}"));
        }
        if report.node.is_none() {
            if let Some(node) = device.node.as_ref().filter(|node| !facts.may_use(node)) {
                (report.reasons).push(format!(
                    "{subject} is on {node}, where the pod may not run."
                ));
            }
            let same = |one: &&Value| {
                ["driver", "pool", "device"]
                    .iter()
                    .all(|key| one[key] == result[key])
            };
            let conditions = items(&status["devices"]).iter().filter(same);
            let met: Vec<_> = (conditions.flat_map(|one| items(&one["conditions"])))
                .filter(|condition| condition["status"] == "True")
                .map(|condition| text(&condition["type"]))
                .collect();
            for condition in strings(&result["bindingConditions"]).filter(|one| !met.contains(one))
            {
                (report.reasons).push(format!(
                    "{subject} waits for the binding condition {condition}."
                ));
            }
        }
        report.devices.push(device);
    }
}
