//! The commands that work without a cluster, and the kubelet that they rehearse with.

pub mod check;
pub mod demo;
pub mod new;
pub mod rehearsal;
pub mod why;
