//! `wasdra:wait`. `testing::wait` is the native twin.

use std::time::Duration;

use self::bindings::wasdra::wait::wait;
use crate::node::FileResult;

mod bindings {
    include!("generated/wait.rs");
}

pub fn now() -> Duration {
    Duration::from_nanos(wait::now())
}

pub fn time_left() -> Duration {
    Duration::from_nanos(wait::time_left())
}

pub fn sleep(time: Duration) {
    wait::sleep(nanos(time));
}

pub fn for_path(path: &str, timeout: Duration) -> FileResult<()> {
    super::imports::at(path, wait::for_path(path, nanos(timeout)))
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
