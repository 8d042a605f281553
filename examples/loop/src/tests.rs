use wasdra_sdk::prelude::*;
use wasdra_sdk::testing::{FakeHelper, TestHost};

use super::{Loop, SOCKET};

fn helper() -> FakeHelper {
    FakeHelper::at(SOCKET)
        .method("space", |_| Ok(json!(400 << 20)))
        .method("attach", |_| Ok(json!("/dev/loop7")))
        .method("detach", |_| Ok(Value::Null))
}

fn disk(mebibytes: u32) -> Value {
    json!({"apiVersion": "loop.example.com/v1", "kind": "Disk", "mebibytes": mebibytes})
}

#[test]
fn a_claims_disk_is_attached_and_detached_by_its_uid() -> Result<()> {
    let helper = helper();
    let mut host = TestHost::<Loop>::new(json!({}))?;
    let claim = host
        .claim(&["slot-0"])?
        .with_config(ConfigSource::Claim, disk(2));
    assert_eq!(
        host.prepare(&claim)?.edits.device_nodes[0].path,
        "/dev/loop7"
    );
    host.unprepare(&claim)?;

    let changes = [
        (
            "attach".into(),
            json!({"name": claim.uid, "bytes": 2 << 20}),
        ),
        ("detach".into(), json!({"name": claim.uid})),
    ];
    assert_eq!(helper.calls()[1..], changes);
    Ok(())
}

#[test]
fn bad_parameters_never_reach_the_helper() -> Result<()> {
    let helper = helper();
    let mut host = TestHost::<Loop>::new(json!({}))?;
    for bad in [disk(0), disk(101), json!({"kind": "Tape"})] {
        let claim = host
            .claim(&["slot-0"])?
            .with_config(ConfigSource::Claim, bad);
        assert!(host.prepare(&claim).is_err());
    }
    assert!(helper.calls().iter().all(|(method, _)| method == "space"));
    assert!(host.validate(ConfigSource::Class, disk(0)).is_err());
    host.validate(ConfigSource::Class, disk(1))
}
