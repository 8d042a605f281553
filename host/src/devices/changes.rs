//! Tells the discovery loop that a guest has changed the node.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;

/// The changes that one driver makes to the node. Clones share them.
#[derive(Clone, Default)]
pub struct NodeChanges(Arc<Notify>);

/// The changes of one call. They are announced when this is dropped, so also after a call that
/// failed, was abandoned, or came back late from the kernel.
pub struct CallChanges {
    all: NodeChanges,
    has_any: AtomicBool,
}

impl NodeChanges {
    pub fn of_one_call(&self) -> CallChanges {
        CallChanges {
            all: self.clone(),
            has_any: AtomicBool::new(false),
        }
    }

    pub fn announce(&self) {
        self.0.notify_one();
    }

    /// Returns once something was announced since it last returned.
    pub(super) async fn announced(&self) {
        self.0.notified().await;
    }
}

impl CallChanges {
    pub fn note(&self) {
        self.has_any.store(true, Ordering::Relaxed);
    }
}

impl Drop for CallChanges {
    fn drop(&mut self) {
        if *self.has_any.get_mut() {
            self.all.announce();
        }
    }
}
