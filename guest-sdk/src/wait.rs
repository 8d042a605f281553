//! Waiting for hardware that lags. All waiting counts towards the call's time limit, which is 10 s
//! unless the operator sets another. For longer work, answer with
//! [`Error::not_finished`](crate::Error::not_finished).
//!
//! In [native tests](crate::testing) the clock is virtual, so waiting takes no real time.
//!
//! ```
//! # use std::time::Duration;
//! # use wasdra_sdk::{prelude::*, testing::FakeNode};
//! FakeNode::new();
//! let began = wait::now();
//! let late = wait::for_path("/dev/vfio/7", Duration::from_secs(2)).unwrap_err();
//! assert_eq!(late.kind, node::ErrorKind::NotFound);
//! assert_eq!(wait::now() - began, Duration::from_secs(2));
//! ```

use std::time::Duration;

use crate::node::FileResult;
use crate::platform::wait as host;

/// Reads a clock that never goes back. Readings from different calls can be compared until the node
/// reboots.
pub fn now() -> Duration {
    host::now()
}

/// How much is left of this call's time limit.
pub fn time_left() -> Duration {
    host::time_left()
}

/// Pauses the call. A sleep that reaches the time limit fails the call.
pub fn sleep(time: Duration) {
    host::sleep(time);
}

/// Returns as soon as the path leads to something. It needs a `read` grant for the path.
///
/// It fails with [`NotFound`](crate::node::ErrorKind::NotFound) after `timeout`, or earlier when only
/// a tenth of the time limit is left, so that the driver can still answer.
pub fn for_path(path: impl AsRef<str>, timeout: Duration) -> FileResult<()> {
    host::for_path(path.as_ref(), timeout)
}
