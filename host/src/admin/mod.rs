//! The socket through which commands reach a running host.

mod client;
mod commands;
mod connection;
mod fleet;
mod protocol;
mod server;
mod status;

pub use client::AdminClient;
pub use fleet::{Fleet, FleetNode};
pub use protocol::*;
pub use server::AdminServer;
pub use status::*;

/// Where the socket is unless `--admin-socket` says otherwise.
pub const DEFAULT_SOCKET: &str = "/run/wasdra/admin.sock";
