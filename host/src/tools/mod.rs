//! What works without a cluster: the checks of a guest, and a kubelet to rehearse with.

pub mod check;
pub mod rehearsal;
