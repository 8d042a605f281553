use wasdra_sdk::prelude::*;
use wasdra_sdk::testing::TestHost;

#[test]
fn a_container_gets_the_speed_that_its_claim_asks_for() -> Result<()> {
    let mut host = TestHost::<super::MyDriver>::new(json!({ "count": 3 }))?;
    let claim = host.claim(&["device-2"])?;
    let claim = claim.with_config(ConfigSource::Claim, json!({ "speed": 250 }));

    let edits = host.prepare(&claim)?.all_edits();
    assert_eq!(edits.env_value("DEVICE_2_SPEED"), Some("250"));
    Ok(())
}
