//! Plumbing over the operating system and the async runtime. It knows nothing of Kubernetes or guests.

pub mod backoff;
pub mod folder;
pub mod heap;
pub mod mounts;
pub mod named_locks;
pub mod progress;
pub mod socket;
pub mod sync;
pub mod tasks;
pub mod watch;
