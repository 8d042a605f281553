use crate::{Claim, Context, Driver, Grants, Result};

/// A driver that must change the node before it has devices to offer, such as one that makes virtual
/// functions. Export it with [`export_setup!`](crate::export_setup) beside `export!`.
///
/// ```
/// # use wasdra_sdk::{prelude::*, testing::{FakeNode, TestHost}};
/// const PARTS: &str = "/sys/devices/card0/parts";
///
/// #[derive(serde::Deserialize)]
/// struct Card { parts: u64 }
///
/// impl Driver for Card {
///     fn describe(&self) -> Result<Description> {
///         Ok(Description::new().grants(Grants::new().read(PARTS).setup(PARTS)))
///     }
/// #   fn discover(&self, _: &Context) -> Result<Inventory> {
/// #       Ok(Inventory::of([Device::new("part-0")]))
/// #   }
/// }
///
/// impl Setup for Card {
///     fn setup(&self, _: &Context, in_use: &[Claim]) -> Result<()> {
///         if sysfs::text(PARTS)? == self.parts.to_string() {
///             return Ok(());
///         }
///         if let Some(claim) = in_use.first() {
///             bail!("the claim {} uses a part of the card", claim.name);
///         }
///         Ok(node::write_existing(PARTS, self.parts.to_string())?)
///     }
/// }
///
/// export!(Card as Driver);
/// export_setup!(Card);
///
/// FakeNode::new().file(PARTS, "0\n");
/// TestHost::<Card>::new(json!({ "parts": 4 }))?.setup()?;
/// assert_eq!(sysfs::text(PARTS)?, "4");
/// # Ok::<(), Error>(())
/// ```
pub trait Setup: Driver {
    /// Runs before `discover`, once for each boot and each change of module or settings, and again
    /// after a failure. It may find its own earlier work, whole or in part, and nothing undoes it.
    ///
    /// It may change only the paths of [`Grants::setup`]. No `prepare` or `unprepare` runs meanwhile.
    /// `in_use` has the claims that `prepare` has run for since the node booted. Leave their devices
    /// alone: wasdra refuses only the changes that it can trace to their
    /// [`hardware`](crate::Device::hardware).
    fn setup(&self, context: &Context, in_use: &[Claim]) -> Result<()>;
}

impl Grants {
    /// Asks to read and change a path in [`Setup::setup`], and in no other call.
    pub fn setup(self, path: impl Into<String>) -> Self {
        self.ask("setup", path.into().into())
    }
}

/// Has wasdra call a driver's [`Setup`]: `export_setup!(MyDriver)`. A wasdra release that is too old to call
/// it refuses the driver.
#[cfg(target_arch = "wasm32")]
#[macro_export]
macro_rules! export_setup {
    ($driver:ty) => {
        const _: () = {
            type WasdraSetup = $crate::wasm::setup::Exports<$driver>;
            $crate::wasm::setup::bindings::export!(
                WasdraSetup with_types_in $crate::wasm::setup::bindings
            );
        };
    };
}

/// Has wasdra call a driver's [`Setup`]: `export_setup!(MyDriver)`. A wasdra release that is too old to call
/// it refuses the driver.
#[cfg(not(target_arch = "wasm32"))]
#[macro_export]
macro_rules! export_setup {
    ($driver:ty) => {
        $crate::__export_world!($driver, Setup, setup);
    };
}
