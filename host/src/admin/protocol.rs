//! What travels over the socket. A connection carries one request: a line of JSON, then the bytes
//! that it announces. Each reply is a line of JSON, a `Result` whose error is text.

use serde::{Deserialize, Serialize};

use crate::calls::CallFilter;
use crate::guest::source::signature::Signature;
use crate::model::{Digest, DriverName, JsonObject, NodeLabels, NodeName};
use crate::observe::problems::Problem;

/// Goes up whenever a request is added or gains a meaning. Release 0.1.0 speaks protocol 1.
pub const PROTOCOL: u32 = 2;

/// The oldest protocol whose clients this release still serves.
pub const OLDEST_PROTOCOL: u32 = 1;

/// The size of a request's line. Modules and settings follow it, under their own limits.
pub const MAX_REQUEST_BYTES: usize = 256 << 10;

/// A request to the socket itself, with the type of its reply. Any other line is a [`Request`] to a
/// host's only node.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SocketRequest {
    /// [`Hello`]. Neither this request nor its reply may ever change, other than by new fields.
    Hello,
    /// [`NodeList`]
    Nodes,
    /// A [`NodeReply`] for each of the request's replies on each node, in any order.
    OnNodes {
        nodes: Vec<NodeName>,
        request: Request,
    },
}

/// What serves a socket.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hello {
    pub version: String,
    pub protocol: u32,
    pub oldest_protocol: u32,
    /// A fleet takes a [`Request`] only inside [`SocketRequest::OnNodes`].
    pub fleet: bool,
}

/// The nodes behind a socket.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NodeList {
    pub nodes: Vec<ListedNode>,
    /// Those of a fleet as a whole.
    pub problems: Vec<Problem>,
}

/// A node behind a socket.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListedNode {
    pub name: NodeName,
    pub labels: NodeLabels,
}

/// One node's reply, or its reason for refusing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NodeReply<T> {
    pub node: NodeName,
    pub reply: Result<T, String>,
}

/// A command, with the type of its reply.
#[derive(Debug, Clone, Serialize, Deserialize)]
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
    ResetCalls,
    /// The rule's ID.
    AddFault(JsonObject),
    /// [`FaultList`](crate::calls::FaultList)
    ListFaults,
    RemoveFaults(Vec<String>),
    ClearFaults,
    /// An empty reply at once. When the client leaves, the rules whose IDs begin like this are removed.
    RemoveFaultsOnClose(String),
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
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Upload {
    pub module: ModuleSource,
    pub sha256: Option<Digest>,
    pub settings: Option<Attachment>,
    /// Those of an attached module.
    #[serde(default)]
    pub signatures: Vec<Signature>,
}

/// Where the host gets a module. It opens no path for a client.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ModuleSource {
    Builtin(String),
    Oci(String),
    Attached(Attachment),
}

/// Announces bytes that follow the request's line.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attachment {
    /// For messages.
    pub origin: String,
    pub bytes: usize,
}

/// How much the host takes, so that a client need not read an endless input.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UploadLimits {
    pub module_size: usize,
    pub config_size: usize,
}

/// A module that now serves.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Loaded {
    /// Absent for a policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<DriverName>,
    pub module: String,
    pub digest: Digest,
}
