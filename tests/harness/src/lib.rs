//! What the tests and `cargo xtask` share: guests built on demand, and real Kubernetes nodes.
//!
//! ```no_run
//! use wasdra_harness::{Claim, Node, Pod};
//!
//! let node = Node::start();
//! let _host = node.host(["--module", "builtin:sim"]).start();
//! node.create_device_class("sim.wasdra.local");
//! node.create_claim(Claim::new("gpu").request("gpu", "sim.wasdra.local"));
//! node.create(Pod::new("user").claim("gpu"));
//! node.wait_running("user");
//! assert_eq!(node.env("user")["SIM_DEVICE_GPU_0"], "gpu-0");
//! ```
//!
//! Everything blocks. What tests call panics on failure, so that a test is only its steps.

pub mod command;
pub mod cosign;
pub mod folders;
pub mod guests;
pub mod machine;
pub mod manual;
pub mod node;
pub mod packages;
pub mod registry;
mod wait;

pub use guests::test_guest;
pub use node::{BUSYBOX, Claim, Component, Host, Node, Options, Pod, Process, Signal};
pub use wait::{PATIENCE, holds_for, wait_for, wait_until, wait_within};

/// Turns a failure into the test's failure, with its causes on one line.
#[track_caller]
fn must<T>(result: anyhow::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}
