//! The protocols of the kubelet and the container runtime: thin adapters over a driver's [`Gate`](crate::calls::Gate).

pub mod client;
mod device_plugin;
mod direct;
mod dra;
mod endpoint;
pub mod nri;
mod options;
mod plugin_folder;
mod plugin_ids;
pub mod pod_resources;
pub mod proto;
mod registrar;
mod registration;
pub(crate) mod server;
pub mod webhook;

pub use device_plugin::plugin_offers;
pub use direct::DirectPlugin;
pub use endpoint::Endpoint;
pub use options::{EndpointArgs, EndpointOptions};
pub use plugin_folder::DevicePluginDir;
pub use plugin_ids::{plugin_device_ids, resource_name};
pub use pod_resources::PodResources;
pub use registrar::Registration;
