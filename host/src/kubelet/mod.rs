//! The kubelet's sockets and protocols.

pub mod client;
mod options;
mod plugin_ids;
pub mod pod_resources;
pub mod proto;

pub use options::{EndpointArgs, EndpointOptions};
pub use plugin_ids::{plugin_device_ids, resource_name};
pub use pod_resources::PodResources;

/// How a driver stands with the kubelet.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Registration {
    /// Under the device plugin API: whether every resource is.
    pub registered: bool,
    /// For DRA the registration socket, then the service's; else one for each resource.
    pub sockets: Vec<std::path::PathBuf>,
    /// Why the last attempt failed.
    pub error: Option<String>,
}
