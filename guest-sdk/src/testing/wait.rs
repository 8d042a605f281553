//! Waiting on the fake node's virtual clock. `wasm::wait` is the real twin.

use std::time::Duration;

use super::imports::CALL;
use super::tree::TREE;
use crate::node::{self, ErrorKind, FileError, FileResult};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub fn now() -> Duration {
    TREE.with_borrow(|tree| tree.reactions.now())
}

/// Outside a `TestHost`'s calls there is no limit.
pub fn time_left() -> Duration {
    CALL.with_borrow(|call| match call {
        Some(call) => call.time_limit.saturating_sub(now() - call.began),
        None => Duration::MAX,
    })
}

pub fn sleep(time: Duration) {
    assert!(time <= time_left(), "the call ran past its time limit");
    TREE.with_borrow_mut(|tree| tree.pass_time(time));
}

pub fn for_path(path: &str, timeout: Duration) -> FileResult<()> {
    let reserve = CALL.with_borrow(|call| call.as_ref().map(|call| call.time_limit / 10));
    let timeout = timeout.min(time_left().saturating_sub(reserve.unwrap_or_default()));
    let began = now();
    while !node::exists(path)? {
        let left = timeout.saturating_sub(now() - began);
        if left.is_zero() {
            let cause = format!(
                "{path} did not appear within {:.1} s",
                timeout.as_secs_f64()
            );
            return Err(FileError::new(ErrorKind::NotFound, path, &cause));
        }
        sleep(left.min(POLL_INTERVAL));
    }
    Ok(())
}
