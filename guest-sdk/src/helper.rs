//! Calls to a helper: a native program that does what a guest cannot, such as an ioctl. A call is
//! `POST /METHOD` on the helper's unix socket, with JSON each way.
//!
//! ```
//! use wasdra_sdk::helper::Helper;
//! use wasdra_sdk::prelude::*;
//! use wasdra_sdk::testing::{FakeHelper, TestHost};
//!
//! const SOCKET: &str = "/run/cards/helper.sock";
//! # #[derive(serde::Deserialize)]
//! # struct Cards {}
//!
//! impl Driver for Cards {
//!     fn describe(&self) -> Result<Description> {
//!         Ok(Description::new().grants(Grants::new().helper(SOCKET, &["list"], &["reset"])))
//!     }
//!
//!     fn discover(&self, _: &Context) -> Result<Inventory> {
//!         let names: Vec<String> = Helper::at(SOCKET).call("list", &json!({}))?;
//!         Ok(Inventory::of(names.into_iter().map(Device::new)))
//!     }
//! }
//!
//! FakeHelper::at(SOCKET).method("list", |_| Ok(json!(["card-0"])));
//! assert!(TestHost::<Cards>::new(json!({}))?.discover()?.device("card-0").is_some());
//! # Ok::<(), Error>(())
//! ```

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

#[cfg(not(target_arch = "wasm32"))]
use crate::testing::helper as host;
#[cfg(target_arch = "wasm32")]
use crate::wasm::helper as host;
use crate::{Error, Grants, json};

impl Grants {
    /// Asks to call these methods of the helper at `socket`. Those in `changes` count as changes to
    /// the node, so only `prepare` and `unprepare` may call them.
    pub fn helper(self, socket: &str, reads: &[&str], changes: &[&str]) -> Self {
        self.ask(
            "helpers",
            json!({ "socket": socket, "reads": reads, "changes": changes }),
        )
    }
}

/// A helper, known by the node path of its socket.
#[derive(Debug, Clone, Copy)]
pub struct Helper<'a> {
    socket: &'a str,
    timeout_ms: Option<u32>,
}

impl<'a> Helper<'a> {
    /// The helper at `socket`, written just as in the grant.
    pub const fn at(socket: &'a str) -> Self {
        Self {
            socket,
            timeout_ms: None,
        }
    }

    /// Gives up on an answer after `limit`. Otherwise a call may take most of the guest's time.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout_ms = Some(limit.as_millis().try_into().unwrap_or(u32::MAX));
        self
    }

    /// Calls a method, and reads its answer as `T`. Use [`Value`](crate::Value) for any answer.
    pub fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        request: &impl Serialize,
    ) -> Result<T, CallError> {
        let other = |cause: String| CallError::new(ErrorKind::Other, self.socket, method, cause);
        let request = serde_json::to_string(request).map_err(|error| other(error.to_string()))?;
        let answer = host::call(self.socket, method, &request, self.timeout_ms)?;
        serde_json::from_str(&answer)
            .map_err(|error| other(format!("its answer does not fit: {error}")))
    }
}

/// What went wrong with a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No grant allows the call here. Nothing was sent.
    Denied,
    /// No helper listens on the socket. Nothing was sent.
    Unavailable,
    /// The helper did not answer in time, and may yet act on the request.
    Timeout,
    /// The helper answered with this HTTP status, which is outside 200 to 299.
    Refused(u16),
    /// Anything else. The helper may or may not have acted on the request.
    Other,
}

/// A failed call. `?` turns it into an [`Error`], which asks for a retry if the helper is
/// unavailable or answered 503.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallError {
    /// What went wrong.
    pub kind: ErrorKind,
    /// Names the method, the socket and the cause.
    pub message: String,
}

impl CallError {
    pub(crate) fn new(
        kind: ErrorKind,
        socket: &str,
        method: &str,
        cause: impl fmt::Display,
    ) -> Self {
        Self {
            kind,
            message: format!("cannot call \"{method}\" on \"{socket}\": {cause}"),
        }
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error.kind {
            ErrorKind::Unavailable | ErrorKind::Refused(503) => Self::retry(error.message),
            _ => Self::new(error.message),
        }
    }
}
