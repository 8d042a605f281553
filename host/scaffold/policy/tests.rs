use wasdra_sdk::prelude::*;
use wasdra_sdk::testing;

#[test]
fn only_every_second_prepare_fails() -> Result<()> {
    let mut policy: super::MyPolicy = testing::policy(json!({ "every": 2 }))?;
    let fails = |point| !policy.decide(&Event::new(point)).actions.is_empty();

    let failed = ["prepare", "unprepare", "prepare", "prepare"].map(fails);
    assert_eq!(failed, [false, false, true, false]);
    Ok(())
}
