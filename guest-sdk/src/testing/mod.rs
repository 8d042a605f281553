//! Native unit tests for a guest, with plain `cargo test`.
//!
//! [`FakeNode`] is a made-up file tree that [`node`](crate::node) reads and changes. Each thread,
//! and so each test, has its own. [`TestHost`] calls a driver as wasdra would, and holds its file
//! operations to the grants that it asks for. It judges and applies pinnings and
//! links too. Its other edits and its devices are not judged: `wasdra check` does that, in the real
//! runtime. The [crate's front page](crate) has an example.

pub(crate) mod cdi;
pub(crate) mod cluster;
pub(crate) mod helper;
mod host;
pub(crate) mod imports;
pub(crate) mod links;
pub(crate) mod pci;
mod reactions;
mod runtime;
pub(crate) mod scene;
mod tree;
pub(crate) mod wait;

pub use cluster::FakeCluster;
pub use helper::FakeHelper;
pub use host::TestHost;
pub use scene::FakeScene;
pub use tree::FakeNode;

use crate::{Policy, Result, Value, settings};

/// Makes a policy and configures it at time zero, as wasdra does on loading it.
pub fn policy<P: Policy>(settings: Value) -> Result<P> {
    let settings = settings::from_value(&settings)?;
    P::describe(&settings)?;
    let mut policy = P::default();
    policy.configure(settings, 0)?;
    Ok(policy)
}
