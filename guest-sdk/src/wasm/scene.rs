//! The host's `wasdra:scene`. `testing::scene` is the native twin.

use bindings::wasdra::scene::scene as wit;
pub use wit::{attribute, node, outermost, partitions, relatives};

use crate::scene::ClaimFacts;

mod bindings {
    include!("generated/scene.rs");
}

pub fn claims() -> Vec<ClaimFacts> {
    let facts = |claim: wit::ClaimFacts| ClaimFacts {
        pods: claim.pods,
        generated: claim.generated,
    };
    wit::claims().into_iter().map(facts).collect()
}
