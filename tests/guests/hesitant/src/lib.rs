//! A driver for tests, whose every prepare takes two calls. It uses no other optional interface.

use wasdra_sdk::prelude::*;

#[derive(serde::Deserialize)]
struct Hesitant {}

impl Driver for Hesitant {
    fn discover(&self, _: &Context) -> Result<Inventory> {
        Ok(Inventory::of([Device::new("card-0").group("card")]))
    }

    fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
        if claim.repeat != Some(Repeat::NotFinished) {
            return Err(Error::not_finished("the card is warming up"));
        }
        Prepared::each(claim, |_| Ok(Edits::new().env("RESUMED", "yes")))
    }
}

export!(Hesitant as Driver);
