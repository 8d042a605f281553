use wasdra_sdk::DeviceRef;

use super::*;

fn chaos(settings: Value) -> Result<Chaos> {
    let mut chaos = Chaos::default();
    chaos.configure(wasdra_sdk::settings::from_value(&settings)?, 1000)?;
    Ok(chaos)
}

fn event(point: &str, now_ms: u64) -> Event {
    let mut event = Event::new(point);
    event.now_ms = now_ms;
    event.driver = "gpu.example.com".into();
    event.devices = vec![DeviceRef::default(); 64];
    event
}

#[test]
fn one_seed_gives_one_sequence_with_about_the_share_asked_for() {
    let run = |seed: u64| {
        let mut chaos = chaos(json!({ "seed": seed, "percent": 20 })).unwrap();
        let decisions = (0..1000).map(|_| chaos.decide(&event("prepare", 1000)));
        (decisions.collect::<Vec<_>>(), chaos.report(1000))
    };
    let (decisions, report) = run(1);
    assert_eq!(decisions, run(1).0);
    assert_ne!(decisions, run(2).0);
    let actions: Vec<_> = decisions.iter().flat_map(|d| &d.actions).collect();
    assert!((150..250).contains(&actions.len()));
    for fault in &report["faults"].as_array().unwrap()[..4] {
        let hits = actions
            .iter()
            .filter(|a| fault["effect"] == a.effect)
            .count();
        assert!(hits > 20 && fault["hits"] == hits, "{fault}");
    }
}

#[test]
fn other_points_and_drivers_are_left_alone() {
    let mut all = chaos(json!({ "percent": 100 })).unwrap();
    for point in ["get-info", "device", "a-later-point"] {
        assert_eq!(all.decide(&event(point, 1000)), Decision::pass());
    }
    let mut nics = chaos(json!({ "percent": 100, "drivers": ["nic.example.com"] })).unwrap();
    assert_eq!(nics.decide(&event("prepare", 1000)), Decision::pass());
}

#[test]
fn a_hold_ends_by_itself() {
    let mut chaos =
        chaos(json!({ "percent": 100, "effects": ["hold"], "maxDelay": "1h" })).unwrap();
    let until = 1000 + chaos.decide(&event("prepare", 1000)).ask_again_ms.unwrap();
    let mut again = event("prepare", until - 1);
    again.held_by = vec![LABEL.into()];
    assert_eq!(chaos.decide(&again), hold(1));
    again.now_ms = until;
    assert_eq!(chaos.decide(&again), Decision::pass());
}

#[test]
fn the_faulty_devices_change_once_a_period() {
    let mut chaos = chaos(json!({ "percent": 50, "points": ["device"], "period": "10s" })).unwrap();
    let mut at = |now_ms| chaos.decide(&event("device", now_ms));
    let (first, later, next) = (at(1000), at(7000), at(11_000));
    assert_eq!(first.actions[0].effect, "unhealthy");
    assert_eq!(first.actions, later.actions);
    assert_eq!(later.ask_again_ms, Some(4000));
    assert_ne!(first.actions, next.actions);
    assert_eq!(chaos.report(11_000)["faults"][0]["seen"], 128);
}

#[test]
fn bad_settings_name_their_field() {
    for (field, value) in [
        ("percent", json!(-1)),
        ("period", json!("0s")),
        ("maxDelay", json!(5)),
        ("effects", json!(["vanish"])),
        ("points", json!(["prepar"])),
        ("points", json!([])),
        ("points", json!(null)),
        ("effects", json!([])),
        ("drivers", json!([])),
        ("drivers", json!([""])),
        ("drivers", json!(null)),
    ] {
        let error = chaos(json!({ field: value })).err().unwrap();
        assert!(error.field.unwrap().starts_with(field));
    }
}

#[test]
fn a_faulty_device_takes_its_partitions_with_it() {
    let mut chaos = chaos(json!({ "percent": 10, "points": ["device"] })).unwrap();
    let mut struck = || -> Vec<usize> {
        let actions = chaos.decide(&event("device", 1000)).actions;
        actions.iter().filter_map(|action| action.target).collect()
    };
    let alone = struck();
    let spared = (0..64).find(|position| !alone.contains(position)).unwrap();
    wasdra_sdk::testing::FakeScene::new().partitions(alone[0] as u32, &[spared as u32]);
    assert_eq!(struck(), [alone, vec![spared]].concat());
}
