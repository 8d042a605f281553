//! The only code that knows the generated bindings. It is public for `export!` alone.
//!
//! `cargo xtask guests` writes `generated/` from the WIT. The files are kept, since compiling the
//! generator would be most of a new driver's first build.

// The bindings implement the canonical ABI, which passes raw pointers.
#![allow(unsafe_code)]

pub(crate) mod cdi;
pub(crate) mod cluster;
mod convert;
pub(crate) mod cpus;
pub mod driver;
mod files;
pub(crate) mod helper;
pub(crate) mod imports;
pub(crate) mod links;
pub(crate) mod more_edits;
pub(crate) mod pci;
pub mod policy;
mod resume;
pub(crate) mod scene;
pub mod setup;
pub mod validate;
pub(crate) mod wait;

/// What both worlds have. Generating each world whole would define `identity`'s macros twice, so
/// the worlds are generated in parts, which merge when the module becomes a component.
pub mod bindings {
    include!("generated/common.rs");
}

mod wit {
    pub use super::bindings::exports::wasdra::guest::identity;
    pub use super::bindings::wasdra::guest::{log, types};
    pub use super::driver::bindings::wasdra::guest::{device_types, ledger, node};
}

/// The crate that called `export!`.
pub trait Package {
    type Guest;
    const NAME: &'static str;
    const VERSION: &'static str;
}

/// A trap says nothing of its cause, so the host takes that from the last error logged.
fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let message = panic.payload_as_str().unwrap_or("no message");
        crate::log::error(match panic.location() {
            Some(place) => format!("panicked at {place}: {message}"),
            None => format!("panicked: {message}"),
        });
    }));
}
