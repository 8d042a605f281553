//! The kubelet's side, played over real sockets, for `demo`, `check` and the offline tests.
//!
//! It is no scheduler and no API server, and proves nothing about a real kubelet.

mod claims;
mod device_manager;
mod dra_client;
mod folders;
mod kubelet;
mod node;
mod pod_lister;
mod watcher;

pub use claims::{Claims, claim};
pub use device_manager::{PluginClient, PluginDevice};
pub use dra_client::{DraClient, HealthReports};
pub use folders::{cdi_files, short_tempdir};
pub use kubelet::{Kubelet, Registered};
pub use node::{NODE_NAME, Rehearsal};
