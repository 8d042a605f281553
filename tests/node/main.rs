//! Tests on a real kubelet, scheduler and containerd.

mod chart;
mod device_plugin;
mod dra;
mod harness;
mod hostdev;
mod lifecycle;
mod python;
mod scenarios;
