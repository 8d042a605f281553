use super::*;

#[test]
fn a_part_inherits_the_request_policy_cut_to_its_size() {
    let range = |default, range| json!({ "default": default, "validRange": range });
    let values = |default, values| json!({ "default": default, "validValues": values });
    for (parts, policy, expected) in [
        (
            2,
            range("16", json!({ "min": "2", "step": "2", "max": "16" })),
            range("8", json!({ "min": "2", "step": "2", "max": "8" })),
        ),
        (
            2,
            range("13", json!({ "min": "1", "step": "3" })),
            range("7", json!({ "min": "1", "step": "3" })),
        ),
        (
            2,
            range("2", json!({ "min": "1", "max": "4" })),
            range("2", json!({ "min": "1", "max": "4" })),
        ),
        (
            4,
            range("11", json!({ "min": "3", "step": "8" })),
            range("3", json!({ "min": "3", "max": "3" })),
        ),
        (
            4,
            range("8", json!({ "min": "8", "step": "8" })),
            range("4", json!({ "min": "4", "max": "4" })),
        ),
        (
            2,
            values("16", json!(["1", "6", "16"])),
            values("6", json!(["1", "6"])),
        ),
        (
            4,
            values("8", json!(["8", "16"])),
            values("4", json!(["4"])),
        ),
        (2, json!({ "default": "16" }), json!({ "default": "8" })),
    ] {
        let capacity = json!({ "m": { "value": 16, "requestPolicy": policy } });
        let listed = json!([{ "name": "part", "capacity": { "m": 16 / parts } }]);
        for partitions in [json!(parts), listed] {
            let inventory =
                discover(json!({ "count": 1, "capacity": capacity, "partitions": partitions }));
            let of =
                |name| &inventory.device(name).unwrap().published["capacity"]["m"]["requestPolicy"];
            assert_eq!([of("gpu-0"), of("gpu-0-part-0")], [&policy, &expected]);
        }
    }
}

#[test]
fn parts_can_be_listed_before_their_device() {
    let inventory = discover(json!({ "count": 2, "partitions": 2, "partsFirst": true }));
    let expected = "gpu-0-part-0 gpu-0-part-1 gpu-0 gpu-1-part-0 gpu-1-part-1 gpu-1";
    assert_eq!(device_names(&inventory).join(" "), expected);
    assert_refused(
        json!({ "partsFirst": true }),
        "partitions: is needed for `partsFirst`",
    );
}

#[test]
fn too_many_devices_are_refused_by_their_count() {
    assert_refused(
        json!({ "count": 10_001, "partitions": 1 }),
        "count: makes more than 20000",
    );
    assert_refused(
        json!({ "preset": "h100", "count": 800 }),
        "count: makes more than 20000",
    );
    let small = |count| json!({ "count": count, "maxMemory": "2Mi" });
    let refusal = TestHost::<Sim>::new(small(1000)).err().unwrap().to_string();
    let fitting: u32 = refusal.split(' ').nth(3).unwrap().parse().unwrap();
    host(small(fitting));
    assert_refused(
        small(fitting + 1),
        &format!("count: at most {fitting} of these devices fit"),
    );

    let items = (0..1000).map(|n| {
        slice(
            "d",
            "a",
            1,
            json!({ "name": format!("x{n}"), "a": { "b": 1 } }),
        )
    });
    let settings = json!({ "items": items.collect::<Value>(), "maxMemory": "2Mi" });
    assert!(
        host(settings)
            .discover()
            .unwrap_err()
            .message
            .starts_with("at most")
    );
}
