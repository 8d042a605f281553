//! The socket through which commands reach a running host.

mod client;
mod commands;
mod connection;
mod fleet;
pub mod hosts;
mod protocol;
mod relay;
mod server;
mod skew;
mod status;
mod troubles;
mod uploads;

pub use client::{AdminClient, Replies};
pub use fleet::{Fleet, FleetNode};
pub use protocol::*;
pub use relay::relay;
pub use server::AdminServer;
pub use status::*;

/// Where the socket is unless `--admin-socket` says otherwise.
pub const DEFAULT_SOCKET: &str = "/run/wasdra/admin.sock";
