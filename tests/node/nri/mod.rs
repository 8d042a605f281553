//! CPUs and network links, through a real containerd's NRI.

pub mod cpus;
pub mod links;

use wasdra_harness::{Node, wait_until};

/// Waits until one of the pod's events holds `text`.
#[track_caller]
fn wait_for_event(node: &Node, pod: &str, text: &str) {
    wait_until(&format!("{pod} has an event with {text:?}"), || {
        node.events(pod).iter().any(|event| event.contains(text))
    });
}
