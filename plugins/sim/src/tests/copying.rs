use super::*;

#[test]
fn a_copy_keeps_fields_that_this_release_does_not_know() {
    let mut one = slice("d", "a", 1, json!({ "name": "x", "newField": [1] }));
    one["spec"]["partitionTypeAttribute"] = "d/profile".into();
    one["spec"]["skipNodeOperations"] = json!(["*"]);
    one["spec"]["allNodes"] = false.into();
    let inventory = discover(one);
    let expected = json!({ "partitionTypeAttribute": "d/profile", "skipNodeOperations": ["*"] });
    assert_eq!(json!(inventory.pools[0].published), expected);
    assert_eq!(
        inventory.pools[0].devices[0].published["newField"],
        json!([1])
    );
    assert!(inventory.notes.is_empty(), "{:?}", inventory.notes);
}

#[test]
fn whatever_a_copy_leaves_out_is_noted() {
    let taints =
        json!([{ "key": "k", "effect": "NoSchedule", "timeAdded": "2025-01-01T00:00:00Z" }]);
    let mut items = [
        slice("d", "a", 2, json!({ "name": "x", "taints": taints })),
        slice("d", "a", 2, json!({ "name": "y" })),
        slice("d", "a", 1, json!({ "name": "old" })),
        slice("d", "b", 1, json!({ "name": "x" })),
        slice("e", "a", 1, json!({ "name": "x" })),
    ];
    items[0]["metadata"]["labels"] = json!({ "rack": "1" });
    for (item, amount) in items.iter_mut().zip(["1", "2"]) {
        item["spec"]["pool"]["resourceSliceCount"] = 3.into();
        item["spec"]["later"] = amount.into();
        item["spec"]["sharedCounters"] =
            json!([{ "name": "s", "counters": { "c": { "value": amount } } }]);
    }
    let notes = discover(json!({ "items": items, "copyDriver": "d" })).notes;
    let expected = [
        "2 drivers, only d",
        "2 nodes, only a",
        "labels",
        "timeAdded",
        "older generations of pool a",
        "only 2 of the 3 slices",
        "differ in later",
        "differ in the counter set \"s\"",
    ];
    assert_eq!(notes.len(), expected.len(), "{notes:?}");
    for part in expected {
        assert!(
            notes.iter().any(|note| note.contains(part)),
            "{part}: {notes:?}"
        );
    }
}

#[test]
fn an_export_that_was_cut_short_never_becomes_the_default_devices() {
    for cut in [
        json!({ "apiVersion": "v1" }),
        json!({ "metadata": {} }),
        json!({ "items": [] }),
    ] {
        assert_refused(cut, "there is no ResourceSlice");
    }
    for key in [
        "items",
        "spec",
        "devices",
        "pools",
        "count",
        "preset",
        "copyNode",
        "copyDriver",
    ] {
        assert_refused(json!({ key: null }), &format!("{key}: has no value"));
    }
    let mut bare = slice("d", "a", 1, json!({}));
    bare["spec"]["devices"] = Value::Null;
    assert_eq!(discover(bare).notes, ["the copied slices hold no devices"]);
}
