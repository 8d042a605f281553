//! Discovery, and the same verbs for every resource.

use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::store::{selects, text};
use super::{CLAIMS, SLICES, Seen, State, validation};

pub enum Answer {
    Json(u16, Value),
    Watch(UnboundedReceiver<Value>),
}

/// What a path names.
struct Place<'a> {
    resource: &'a str,
    namespace: &'a str,
    name: &'a str,
}

pub fn answer(state: &mut State, seen: &Seen, body: Value) -> Answer {
    let segments: Vec<_> = seen.path.split('/').skip(1).collect();
    let is_served = |version: &str| state.versions.iter().any(|served| served == version);
    let rest = match segments[..] {
        ["version"] => return ok(json!({"major": "1", "minor": state.minor.to_string()})),
        ["apis", "resource.k8s.io"] if !state.versions.is_empty() => {
            let versions = state.versions.iter().map(|name| json!({"version": name}));
            return ok(json!({"kind": "APIGroup", "versions": versions.collect::<Value>()}));
        }
        ["apis", "resource.k8s.io", version, ..] if !is_served(version) => &[],
        ["api", "v1", ref rest @ ..] | ["apis", _, _, ref rest @ ..] => rest,
        _ => &[],
    };
    let (namespace, rest) = match rest {
        ["namespaces", namespace, rest @ ..] => (*namespace, rest),
        _ => ("", rest),
    };
    let place = |resource, name| Place {
        resource,
        namespace,
        name,
    };
    match (seen.method.as_str(), rest) {
        ("GET", [resource]) => list(state, seen, resource, namespace),
        ("POST", [resource]) => {
            let name = text(&body["metadata"]["name"]);
            match state.store.get(resource, namespace, name) {
                Some(_) => failure(409, "AlreadyExists", "the object already exists"),
                None => write(state, seen, resource, body),
            }
        }
        (_, [resource, name] | [resource, name, "status"]) => {
            named(state, seen, &place(resource, name), body)
        }
        _ => failure(
            404,
            "NotFound",
            "the server could not find the requested resource",
        ),
    }
}

pub fn failure(code: u16, reason: &str, message: &str) -> Answer {
    Answer::Json(code, status(code, reason, message))
}

fn status(code: u16, reason: &str, message: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code, "reason": reason, "message": message, "details": {},
    })
}

fn ok(json: Value) -> Answer {
    Answer::Json(200, json)
}

fn list(state: &mut State, seen: &Seen, resource: &str, namespace: &str) -> Answer {
    let selector = parameter(seen, "fieldSelector");
    if parameter(seen, "watch") == "true" {
        let since = parameter(seen, "resourceVersion").parse();
        let since = since.unwrap_or(state.store.revision);
        return Answer::Watch(state.store.watch(&selector, since));
    }
    let skip = parameter(seen, "continue").parse().unwrap_or(0);
    let limit = parameter(seen, "limit").parse().unwrap_or(usize::MAX);
    let labels = parameter(seen, "labelSelector");
    let has_labels = |object: &&Value| {
        let mut terms = labels.split(',').filter_map(|term| term.split_once('='));
        terms.all(|(key, value)| object["metadata"]["labels"][key] == value)
    };
    let is_inside =
        |object: &&Value| namespace.is_empty() || object["metadata"]["namespace"] == namespace;
    let selected = (state.store.list(resource).filter(is_inside)).filter(has_labels);
    let mut selected = selected.filter(|o| selects(&selector, o)).skip(skip);
    let items: Vec<_> = selected.by_ref().take(limit).collect();
    let next = selected.next().map(|_| (skip + limit).to_string());
    let revision = state.store.revision.to_string();
    ok(json!({"metadata": {"resourceVersion": revision, "continue": next}, "items": items}))
}

fn named(state: &mut State, seen: &Seen, place: &Place, mut body: Value) -> Answer {
    let Place {
        resource,
        namespace,
        name,
    } = *place;
    let Some(mut stored) = state.store.get(resource, namespace, name).cloned() else {
        let mut status = status(404, "NotFound", &format!("{resource} {name:?} not found"));
        status["details"] = json!({"name": name, "kind": resource});
        return Answer::Json(404, status);
    };
    let expected = body.get("preconditions").unwrap_or(&body["metadata"]);
    let differs =
        |field| !expected[field].is_null() && expected[field] != stored["metadata"][field];
    if differs("uid") || differs("resourceVersion") {
        return failure(409, "Conflict", "the object has been modified");
    }
    match seen.method.as_str() {
        "PUT" => {
            body["metadata"]["uid"] = stored["metadata"]["uid"].take();
            write(state, seen, resource, body)
        }
        "PATCH" => {
            merge_patch(&mut stored, body);
            write(state, seen, resource, stored)
        }
        "DELETE" => {
            state.store.remove(resource, namespace, name);
            ok(stored)
        }
        _ => ok(stored),
    }
}

fn write(state: &mut State, seen: &Seen, resource: &str, mut object: Value) -> Answer {
    drop_fields(&mut object, &state.dropped_fields);
    let complaints = match (resource, &state.driver_verbs) {
        (SLICES, _) => {
            let unknown: Vec<_> = validation::unknown_fields(state.minor).collect();
            drop_fields(&mut object, &unknown);
            validation::of_slice(state.minor, &object["spec"])
        }
        (CLAIMS, Some((verbs, node))) if state.minor >= 36 => {
            let [namespace, name] = ["namespace", "name"].map(|key| text(&object["metadata"][key]));
            let old = state.store.get(CLAIMS, namespace, name);
            validation::of_claim_status(verbs, node, old.unwrap_or(&Value::Null), &object)
        }
        _ => Vec::new(),
    };
    if !complaints.is_empty() {
        let message = format!("the object is invalid: [{}]", complaints.join(", "));
        return failure(422, "Invalid", &message);
    }
    match seen.is_dry_run() {
        true => ok(object),
        false => ok(state.store.put(resource, object)),
    }
}

fn drop_fields(value: &mut Value, names: &[String]) {
    match value {
        Value::Array(list) => list.iter_mut().for_each(|item| drop_fields(item, names)),
        Value::Object(map) => map.retain(|name, child| {
            drop_fields(child, names);
            !names.contains(name)
        }),
        _ => {}
    }
}

fn merge_patch(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else {
        *target = patch;
        return;
    };
    let mut merged = target.as_object().cloned().unwrap_or_default();
    for (key, value) in patch {
        if value.is_null() {
            merged.remove(&key);
        } else {
            merge_patch(merged.entry(key).or_insert(Value::Null), value);
        }
    }
    *target = merged.into();
}

fn parameter(seen: &Seen, name: &str) -> String {
    let mut pairs = seen
        .query
        .split('&')
        .filter_map(|pair| pair.split_once('='));
    let value = pairs.find(|(key, _)| *key == name).unwrap_or_default().1;
    decoded(value)
}

/// One value of a query.
pub fn decoded(value: &str) -> String {
    let value = value.replace('+', " ");
    let mut parts = value.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        bytes.extend(hex::decode(&part[..2]).unwrap());
        bytes.extend(part[2..].bytes());
    }
    String::from_utf8(bytes).unwrap()
}
