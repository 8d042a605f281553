//! What the API server of each version refuses in a slice or a claim's status, once it has dropped
//! the fields of gates that are off. It is the only judge of the versions that no test can run.

use serde_json::Value;

use super::store::text;

/// Fields that older versions drop as unknown, with the first minor version that has them.
const NEWER_FIELDS: [(&str, u32); 6] = [
    ("ints", 36),
    ("bools", 36),
    ("strings", 36),
    ("versions", 36),
    ("skipNodeOperations", 37),
    ("partitionTypeAttribute", 37),
];

pub fn unknown_fields(minor: u32) -> impl Iterator<Item = String> {
    let newer = NEWER_FIELDS
        .into_iter()
        .filter(move |(_, since)| *since > minor);
    newer.map(|(name, _)| name.into())
}

/// Each complaint names its field as the server does.
pub fn of_slice(minor: u32, spec: &Value) -> Vec<String> {
    let mut complaints = Vec::new();
    let mut require = |holds: bool, complaint: &str| {
        complaints.extend((!holds).then(|| complaint.to_owned()));
    };
    let count_set = |of: &Value, names: &[&str]| {
        let set = names.iter().filter(|name| !of[**name].is_null());
        set.count()
    };
    let selections = [
        "nodeName",
        "nodeSelector",
        "allNodes",
        "perDeviceNodeSelection",
    ];
    let selected = count_set(spec, &selections);
    require(selected > 0, "spec: Required value: nothing selects nodes");
    require(
        selected < 2,
        "spec: Invalid value: several fields select nodes",
    );

    let devices = items(&spec["devices"]).iter();
    let devices: Vec<_> = devices.map(|it| it.get("basic").unwrap_or(it)).collect();
    let consumes = |device: &Value| !items(&device["consumesCounters"]).is_empty();
    let mut is_advanced = false;
    for (index, device) in devices.iter().enumerate() {
        let at = format!("spec.devices[{index}]");
        is_advanced |= consumes(device) || !items(&device["taints"]).is_empty();
        for (name, attribute) in device["attributes"].as_object().into_iter().flatten() {
            let values = attribute.as_object().unwrap();
            is_advanced |= values.values().any(Value::is_array);
            require(
                values.len() == 1,
                &format!("{at}.attributes[{name}]: Invalid value: it needs one value"),
            );
        }
        require(
            count_set(device, &selections[..3]) == usize::from(spec[selections[3]] == true),
            &format!("{at}: Invalid value: its nodes do not agree with perDeviceNodeSelection"),
        );
        if let Some(name) = spec["partitionTypeAttribute"].as_str() {
            let own_domain = format!("{}/", text(&spec["driver"]));
            let attributes = &device["attributes"];
            let attribute = attributes.get(name);
            let attribute = attribute.unwrap_or(&attributes[name.trim_start_matches(&own_domain)]);
            require(
                !consumes(device) || attribute["string"].is_string(),
                &format!("{at}.attributes[{name}]: Required value: it is the partition's type"),
            );
        }
    }
    let most = if minor >= 35 && is_advanced { 64 } else { 128 };
    require(devices.len() <= most, "spec.devices: Too many");
    require(
        minor < 35 || count_set(spec, &["devices", "sharedCounters"]) < 2,
        "spec: Invalid value: devices and sharedCounters cannot share a slice",
    );
    require(
        spec["partitionTypeAttribute"].is_null() || devices.iter().any(|it| consumes(it)),
        "spec.partitionTypeAttribute: Invalid value: no device consumes counters",
    );
    let skips = |call: &str| items(&spec["skipNodeOperations"]).contains(&call.into());
    require(
        !skips("NodePrepareResources") || skips("NodeUnprepareResources") || skips("*"),
        "spec.skipNodeOperations: Invalid value: prepare is skipped without unprepare",
    );
    complaints
}

/// From 1.36, whoever changes `status.devices` needs a verb on `resourceclaims/driver`. The client
/// counts as a pod on `node`, and has `verbs` for every driver.
pub fn of_claim_status(verbs: &[String], node: &str, old: &Value, new: &Value) -> Vec<String> {
    let terms = items(&new["status"]["allocation"]["nodeSelector"]["nodeSelectorTerms"]);
    let only_this_node = serde_json::json!({"matchFields": [
        {"key": "metadata.name", "operator": "In", "values": [node]},
    ]});
    let enough = match terms == [only_this_node] {
        true => &["associated-node:update", "arbitrary-node:update"][..],
        false => &["arbitrary-node:update"],
    };
    let is_allowed = old["status"]["devices"] == new["status"]["devices"]
        || verbs.iter().any(|verb| enough.contains(&verb.as_str()));
    let complaint = format!("status.devices: Forbidden: resourceclaims/driver needs {enough:?}");
    Vec::from_iter((!is_allowed).then_some(complaint))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
