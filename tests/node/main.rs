//! Tests on a real kubelet, scheduler and containerd, and other tests that need root.

mod chart;
mod device_plugin;
mod dra;
mod edits;
mod first_scenario;
mod fleet;
mod harness;
mod hostdev;
mod inotify;
mod lifecycle;
mod mounts;
mod nri;
mod python;
mod scenarios;
#[path = "../offline/support/mod.rs"]
#[allow(dead_code, reason = "the offline tests use the rest")]
mod support;
