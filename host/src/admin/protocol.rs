//! What travels over the socket. A connection carries one request: a line of JSON, then the bytes
//! that it announces. Each reply is a line of JSON, a `Result` whose error is text.

use serde::{Deserialize, Serialize};

use crate::calls::CallFilter;
use crate::model::{Digest, DriverName, JsonObject};

/// The size of a request's line. Modules and settings follow it, under their own limits.
pub const MAX_REQUEST_BYTES: usize = 256 << 10;

/// A command, with the type of its reply.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// [`UploadLimits`]
    Limits,
    /// [`Status`](super::Status)
    Status {
        driver: Option<DriverName>,
        topology: bool,
    },
    /// [`Calls`](crate::calls::Calls)
    Calls(CallFilter),
    /// A list of [`CallRecord`](crate::calls::CallRecord) at each change, until the client leaves.
    Follow(CallFilter),
    /// The rule's ID.
    AddFault(JsonObject),
    /// [`FaultList`](crate::calls::FaultList)
    ListFaults,
    RemoveFaults(Vec<String>),
    ClearFaults,
    /// [`Loaded`]
    LoadPolicy(Upload),
    ClearPolicy,
    /// [`Loaded`]
    Swap {
        driver: Option<DriverName>,
        upload: Upload,
    },
    /// What was done, as lines of text.
    Release {
        claim: String,
        driver: Option<DriverName>,
        force: bool,
    },
    /// The names of the drivers.
    Reregister(Option<DriverName>),
}

/// A module and its settings. The settings' bytes come first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Upload {
    pub module: ModuleSource,
    pub sha256: Option<Digest>,
    pub settings: Option<Attachment>,
}

/// Where the host gets a module. It opens no path for a client.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ModuleSource {
    Builtin(String),
    Oci(String),
    Attached(Attachment),
}

/// Announces bytes that follow the request's line.
#[derive(Debug, Serialize, Deserialize)]
pub struct Attachment {
    /// For messages.
    pub origin: String,
    pub bytes: usize,
}

/// How much the host takes, so that a client need not read an endless input.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UploadLimits {
    pub module_size: usize,
    pub config_size: usize,
}

/// A module that now serves.
#[derive(Debug, Serialize, Deserialize)]
pub struct Loaded {
    /// Absent for a policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<DriverName>,
    pub module: String,
    pub digest: Digest,
}
