//! The `resume` import, with which a guest marks its error as "not finished". It needs no grant.

use wasmtime::component::{Component, HasSelf, Linker};

use self::bindings::wasdra::resume::resume;
use super::{Call, Capability};
use crate::guest::World;
use crate::guest::runtime::instance::InstanceState;

mod bindings {
    wasmtime::component::bindgen!({
        path: ["wit", "wit/optional/resume.wit"],
        inline: "package wasdra:host; world host { import wasdra:resume/resume@1.0.0; }",
    });
}

#[derive(Default)]
pub struct Resume;

/// Whether the guest has called `not-finished`.
#[derive(Default)]
pub struct NotFinished(bool);

impl Capability for Resume {
    fn link(
        linker: &mut Linker<InstanceState>,
        world: World,
        _: &Component,
    ) -> wasmtime::Result<()> {
        match world {
            World::Driver => resume::add_to_linker::<_, HasSelf<_>>(linker, |state| state),
            World::Policy => Ok(()),
        }
    }
}

impl resume::Host for InstanceState {
    fn not_finished(&mut self) {
        if let Some(call) = &mut self.call {
            call.state.resume = NotFinished(true);
        }
    }
}

impl Call {
    /// Whether the error that the guest returned means that its work is still under way.
    pub fn is_not_finished(&self) -> bool {
        self.state.resume.0
    }
}
