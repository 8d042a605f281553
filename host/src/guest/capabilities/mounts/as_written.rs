//! Paths that reach the container runtime as the guest wrote them.
//!
//! The kubelet keeps a device plugin's answer for the pod's life, and a resolved path in it goes
//! stale when the kernel renumbers a device. The runtime follows links and lists folders at each
//! start of a container. So it may be given those, if the host judges them again just before.

use std::cell::Cell;

use anyhow::Result;
use serde_json::Value;

use super::{Source, containers_can_write};
use crate::guest::capabilities::Call;
use crate::guest::capabilities::files::Files;
use crate::guest::capabilities::paths::{join_path, split_path};
use crate::model::Api;

/// Whether the call's edits may name links, and folders of device nodes.
pub type KeepsPaths = Cell<bool>;

/// Whether the state that `prepare` returned under the device plugin API asks for a repeat before
/// each start of the container.
pub fn repeats_at_each_start(state: &str) -> bool {
    serde_json::from_str(state).is_ok_and(|state: Value| state["repeatAtEachStart"] == true)
}

impl Call {
    /// Says that the edits will be judged again before each start of a container.
    pub fn judge_at_each_start(&self) {
        self.state.mounts.set(self.api == Api::DevicePlugin);
    }

    pub(in crate::guest::capabilities) fn keeps_paths(&self) -> bool {
        self.state.mounts.get()
    }
}

impl Source {
    /// The path to hand to the runtime, for a source that the guest named by `written`.
    pub(in crate::guest::capabilities) fn path_for_runtime(
        &self,
        written: &str,
        call: &Call,
    ) -> Result<String> {
        let names = split_path(written);
        let is_kept = call.keeps_paths()
            && names != self.place.path
            && !names.iter().any(|name| name == "..")
            && !Files::new(call)?
                .passes_through(written, |folder| containers_can_write(folder, call))?;
        Ok(join_path(if is_kept { &names } else { &self.place.path }))
    }
}
