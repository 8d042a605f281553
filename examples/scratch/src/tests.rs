use wasdra_sdk::prelude::*;
use wasdra_sdk::testing::{FakeNode, TestHost};

#[test]
fn a_claims_folder_lasts_from_prepare_to_unprepare() -> Result<()> {
    let tree = FakeNode::new();
    let mut host = TestHost::<super::Scratch>::new(json!({ "root": "/mnt/fast" }))?;
    let claim = host.claim(&["slot-0"])?;
    let claim = claim.with_config(ConfigSource::Claim, json!({ "path": "/data" }));

    let mount = &host.prepare(&claim)?.edits.mounts[0];
    assert_eq!(mount.container_path, "/data");
    assert_eq!(node::stat(&mount.path)?.mode, 0o777);
    tree.file(node::join(&mount.path, "left-behind"), "by the pod");

    host.unprepare(&claim)?;
    assert_eq!(node::list("/mnt/fast")?, []);
    Ok(())
}
