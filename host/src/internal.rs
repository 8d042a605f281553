//! What the project's own tests and benchmarks use. It is not a stable API.
//!
//! Items are named one by one, so that the compiler reports all others once they are unused.

pub mod adapters {
    pub use crate::adapters::client::connect;
    pub use crate::adapters::nri::wire as nri_wire;
    pub use crate::adapters::proto::nri;
    pub use crate::adapters::{PodResources, pod_resources};
}

pub mod admin {
    pub use crate::admin::{AdminClient, Attachment, Loaded, ModuleSource, Request, Upload};
}

pub mod cluster {
    pub use crate::cluster::Cluster;
}

pub mod config {
    pub use crate::agent::config::{Config, DriverEntry};
}

pub mod guest {
    pub use crate::guest::{
        ClaimStore, Compiled, Description, DriverGuest, GuestContext, GuestError, PolicyEvent,
        PolicyGuest, Sandbox, SandboxOptions, Turn, World,
    };
}

pub mod model {
    pub use crate::model::{
        AnsweredDevice, Api, BoundClaim, ClaimRef, ClaimSource, DeviceId, DeviceStatus, Digest,
        Edits, FetchError, Health, Inventory, Limits, Prepared, Selection, WIT_VERSION,
    };
}

pub mod oci {
    pub use crate::guest::source::oci::{RegistryArgs, pull, push};
}

pub mod os {
    pub use crate::os::sync::lock;
}

pub mod rehearsal {
    pub use crate::tools::rehearsal::*;
}

pub mod source {
    pub use crate::guest::source::{Module, builtin, builtin_names};
}
