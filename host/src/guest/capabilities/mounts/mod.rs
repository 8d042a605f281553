//! Bind mounts in containers.

mod held;

pub use held::{HeldMounts, WritableMounts};
