//! wasdra's durable record of claims: all that a driver can remember between calls.
//!
//! ```
//! # use wasdra_sdk::{prelude::*, testing::{FakeNode, TestHost}};
//! const MODE: &str = "/sys/devices/card0/mode";
//! # #[derive(serde::Deserialize)]
//! # struct Card {}
//!
//! impl Driver for Card {
//! #   fn describe(&self) -> Result<Description> {
//! #       Ok(Description::new().grants(Grants::new().write(MODE)).needs_unprepare())
//! #   }
//! #   fn discover(&self, _: &Context) -> Result<Inventory> {
//! #       Ok(Inventory::of([Device::new("card0")]))
//! #   }
//!     fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
//!         if claim.state.is_none() {
//!             ledger::save(&sysfs::text(MODE)?)?;
//!         }
//!         node::write(MODE, "fast")?;
//!         Ok(Prepared::new())
//!     }
//!
//!     fn unprepare(&self, _: &Context, claim: &Claim) -> Result<()> {
//!         if let Some(mode) = claim.saved::<String>()? {
//!             node::write(MODE, mode)?;
//!         }
//!         Ok(())
//!     }
//! }
//! # FakeNode::new().file(MODE, "slow\n");
//! # let mut host = TestHost::<Card>::new(json!({}))?;
//! # let claim = host.claim(&["card0"])?;
//! # host.prepare(&claim)?;
//! # assert_eq!(sysfs::text(MODE)?, "fast");
//! # host.unprepare(&claim)?;
//! # assert_eq!(sysfs::text(MODE)?, "slow");
//! # Ok::<(), Error>(())
//! ```

use serde::Serialize;

use crate::{Claim, Error, Result, imports};

/// Stores state for the claim in hand, and returns once it is on disk. Call it before doing
/// something that `unprepare` could not otherwise undo; [`Claim::saved`] gives it back.
/// It fails outside `prepare` and `unprepare`, and under the device plugin API.
pub fn save(state: &impl Serialize) -> Result<()> {
    imports::save(&serde_json::to_string(state)?).map_err(Error::new)
}

/// The claims that this driver has prepared or begun to, other than the one in hand.
pub fn other_claims() -> Vec<Claim> {
    imports::other_claims()
}
