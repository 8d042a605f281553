//! The commands that work without a real node, and the kubelets that they use in its place.

pub mod check;
pub mod demo;
pub mod fleet;
mod junit;
pub mod new;
pub mod rehearsal;
pub mod scenario;
pub mod why;
