use super::*;

#[test]
fn placeholders_work_in_every_published_field() {
    let inventory = discover(json!({ "pools": [{
        "name": "{node}-a",
        "sharedCounters": [{ "name": "{node}", "counters": {} }],
        "extra": { "later": "{node}" },
        "devices": [{}, {
            "numaNodes": 1,
            "attributes": { "slot": { "int": "1{index}" }, "v": { "version": "1.{numaNode}.0" }, "is{index}": true },
            "taints": [{ "key": "k/{name}", "value": "{node}", "effect": "None" }],
            "consumesCounters": [{ "counterSet": "set-{index}", "counters": { "lane-{index}": { "value": 1 } } }],
            "bindingConditions": ["Up{index}"],
            "extra": { "later": ["{parent}", "\\{name} ${HOME} {\"a\": 1} {"] },
            "group": "g{suffix}",
        }],
    }]}));
    let pool = &inventory.pools[0];
    assert_eq!(pool.name, "node-1-a");
    assert_eq!(pool.published["sharedCounters"][0]["name"], "node-1");
    assert_eq!(pool.published["later"], "node-1");
    assert_eq!(pool.devices[1].group, "g1");
    let published = json!(pool.devices[1].published);
    for (pointer, expected) in [
        ("/attributes/slot/int", json!(11)),
        ("/attributes/v/version", json!("1.0.0")),
        ("/attributes/is1/bool", json!(true)),
        (
            "/taints/0",
            json!({ "key": "k/gpu-1", "value": "node-1", "effect": "None" }),
        ),
        ("/consumesCounters/0/counterSet", json!("set-1")),
        ("/consumesCounters/0/counters/lane-1/value", json!("1")),
        ("/bindingConditions/0", json!("Up1")),
        ("/later", json!(["gpu-1", "{name} ${HOME} {\"a\": 1} {"])),
    ] {
        assert_eq!(published.pointer(pointer), Some(&expected), "{pointer}");
    }
}

#[test]
fn env_and_status_tell_of_the_claim() {
    let mut host = host(json!({
        "count": 1, "partitions": 2, "capacity": { "memory": "8Gi" },
        "env": {
            "X_{suffix}": "{name} of {parent}",
            "X_ADMIN": "{adminAccess}",
            "X_LITERAL": "\\{request}",
            "X_MEMORY": "{consumed.memory}",
            "X_MODE": "{parameters.share.mode|Off}",
        },
        "status": { "data": { "for": "{request}:{shareID}" } },
    }));
    let plain = host.claim(&["gpu-0-part-0"]).unwrap();
    let mut full = (host.claim(&["gpu-0-part-1"]).unwrap()).with_config(
        ConfigSource::Class,
        json!({ "share": { "mode": "{name}" } }),
    );
    full.devices[0].admin_access = true;
    full.devices[0].share_id = Some("s".into());
    full.devices[0].allocation = json!({ "consumedCapacity": { "memory": "1Gi" } });
    for (claim, env, data) in [
        (
            plain,
            "X_0_PART_0=gpu-0-part-0 of gpu-0,X_ADMIN=false,X_LITERAL={request},X_MODE=Off",
            "",
        ),
        (
            full,
            "X_0_PART_1=gpu-0-part-1 of gpu-0,X_ADMIN=true,X_LITERAL={request},X_MEMORY=1Gi,X_MODE={name}",
            "device:s",
        ),
    ] {
        let prepared = host.prepare(&claim).unwrap();
        let own = prepared
            .all_edits()
            .env
            .into_iter()
            .filter(|(name, _)| name.starts_with("X_"));
        let own: Vec<_> = own.map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(own.join(","), env);
        assert_eq!(
            prepared.devices[0].status.as_ref().unwrap().fields["data"]["for"],
            data
        );
    }
}

#[test]
fn a_placeholder_that_cannot_be_filled_is_refused_with_its_field() {
    let shared = |kind| json!({ "pools": [{ "name": "p", "allNodes": true, "devices": [kind] }] });
    let part = json!({ "name": "p", "capacity": { "m": 1 }, "attributes": { "a": "{x}" } });
    for (settings, expected) in [
        (
            json!({ "attributes": { "a": "{nmae}" } }),
            "attributes.a: {nmae} is no placeholder",
        ),
        (
            json!({ "env": { "A": "{Index}" } }),
            "env.A: {Index} is no placeholder",
        ),
        (
            json!({ "attributes": { "a": "{request}" } }),
            "attributes.a: {request} comes from a claim",
        ),
        (
            json!({ "attributes": { "a": { "int": "{name}" } } }),
            "attributes.a: `gpu-0` is not a whole",
        ),
        (
            json!({ "attributes": { "a": { "name": null } } }),
            "attributes.a: put the placeholder in quotes",
        ),
        (
            json!({ "status": { "data": { "a": { "name": null } } } }),
            "status.data.a: put the placeholder",
        ),
        (
            json!({ "env": { "A": "{consumed.m}" } }),
            "env.A: {consumed.m}: the device has no",
        ),
        (
            json!({ "env": { "A": "{numaNode}" } }),
            "env.A: {numaNode} needs",
        ),
        (
            json!({ "prefix": "{node}" }),
            "prefix: takes no placeholders",
        ),
        (
            json!({ "name": "gpu-{index}" }),
            "name: takes no placeholders",
        ),
        (
            json!({ "capacity": { "m": "{index}Gi" } }),
            "capacity.m: a capacity takes no",
        ),
        (
            json!({ "capacity": { "m": 1 }, "partitions": [part] }),
            "partitions[0].attributes.a: {x}",
        ),
        (
            json!({ "pools": [{ "name": "{index}" }] }),
            "pools[0].name: {index} has no value",
        ),
        (
            shared(json!({ "attributes": { "a": "{node}" } })),
            "pools[0].devices[0].attributes.a: {node} cannot",
        ),
    ] {
        assert_refused(settings, expected);
    }
    host(shared(json!({ "env": { "A": "{node}" } })));
}
