//! The `wait` import: a clock, sleep, and waiting for a path. It needs no grant of its own.
//!
//! Time comes from the files' backend, so that a made-up node can keep a virtual clock.

use std::time::{Duration, Instant};

use wasmtime::Trap;
use wasmtime::component::{Component, HasSelf, Linker};

use self::bindings::wasdra::wait::wait;
use super::files::{FileError, Files, real_time};
use super::{Call, Capability};
use crate::guest::World;
use crate::guest::runtime::bindings::node;
use crate::guest::runtime::instance::InstanceState;
use crate::model::text::quoted;

mod bindings {
    wasmtime::component::bindgen!({
        path: ["wit", "wit/optional/wait.wit"],
        inline: "package wasdra:host; world host { import wasdra:wait/wait@1.0.0; }",
        imports: { "wasdra:wait/wait.sleep": trappable },
        with: { "wasdra:guest/node": crate::guest::runtime::bindings::node },
    });
}

/// sysfs sends no inotify events for what the kernel makes, so a wait has to poll.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Wait;

impl Capability for Wait {
    fn link(
        linker: &mut Linker<InstanceState>,
        world: World,
        _: &Component,
    ) -> wasmtime::Result<()> {
        match world {
            World::Driver => wait::add_to_linker::<_, HasSelf<_>>(linker, |state| state),
            World::Policy => Ok(()),
        }
    }
}

impl Call {
    fn now(&self) -> Duration {
        self.environment.backends.files.now()
    }

    /// A sleep on a virtual clock counts towards the time limit like a real one.
    fn sleep(&self, time: Duration) {
        let began = Instant::now();
        self.environment.backends.files.sleep(time);
        self.clock.charge(time.saturating_sub(began.elapsed()));
    }

    /// Says whether the path appeared in time.
    fn wait_for_path(&self, path: &str, timeout: Duration) -> Result<bool, FileError> {
        let (files, began) = (Files::new(self)?, self.now());
        loop {
            match files.stat(path) {
                Err(FileError::NotFound) => {}
                found => return found.map(|_| true),
            }
            let spare = self.clock.left().saturating_sub(self.limits.call_time / 10);
            let left = spare.min(timeout.saturating_sub(self.now().saturating_sub(began)));
            if left.is_zero() {
                return Ok(false);
            }
            self.sleep(left.min(POLL_INTERVAL));
        }
    }
}

impl wait::Host for InstanceState {
    fn now(&mut self) -> u64 {
        nanos(self.call.as_ref().map_or_else(real_time, Call::now))
    }

    fn time_left(&mut self) -> u64 {
        nanos(self.clock.left())
    }

    fn sleep(&mut self, time: u64) -> wasmtime::Result<()> {
        let (time, left) = (Duration::from_nanos(time), self.clock.left());
        match &self.call {
            Some(call) => call.sleep(time.min(left)),
            None => std::thread::sleep(time.min(left)),
        }
        match time <= left {
            true => Ok(()),
            false => Err(Trap::Interrupt.into()),
        }
    }

    fn for_path(&mut self, path: String, timeout: u64) -> Result<(), node::FileError> {
        let began = self.now();
        let appeared = self.on_file("wait for", &path, |files| {
            files
                .call
                .wait_for_path(&path, Duration::from_nanos(timeout))
        })?;
        let waited = Duration::from_nanos(self.now().saturating_sub(began));
        appeared.then_some(()).ok_or_else(|| node::FileError {
            kind: "not-found".into(),
            message: format!(
                "{} did not appear within {:.1} s",
                quoted(&path),
                waited.as_secs_f64()
            ),
        })
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
