//! The host's log, its sockets, and what it takes from the kernel.

#[cfg(target_os = "linux")]
mod kernel;
mod log;
mod sockets;
