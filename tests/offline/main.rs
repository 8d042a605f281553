//! Tests of the binary that need no cluster.

mod author;
mod cluster;
mod compat;
mod config;
mod device_plugin;
mod edits;
mod faults;
mod fleet;
mod helpers;
mod hostdev;
mod isolation;
mod kubelet;
mod lagging;
mod lifecycle;
mod monitoring;
mod nri;
mod pci;
mod plumbing;
mod recovery;
mod remote;
mod sandbox;
mod scaffold;
mod ship;
mod sim;
mod support;
mod trust;
