//! Rust types for `wit/`.

pub mod driver {
    wasmtime::component::bindgen!({ path: "wit", world: "driver" });
}

pub mod policy {
    wasmtime::component::bindgen!({
        path: "wit",
        world: "policy",
        with: {
            "wasdra:guest/types": super::types,
            "wasdra:guest/log": super::log,
        },
    });
}

pub use driver::wasdra::guest::{device_types, ledger, log, node, types};
pub use policy::exports::wasdra::guest::faults;
