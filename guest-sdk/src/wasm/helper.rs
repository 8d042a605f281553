//! The host's `wasdra:helper`. `testing::helper` is the native twin.

use crate::helper::{CallError, ErrorKind};

mod bindings {
    include!("generated/helper.rs");
}

pub fn call(
    socket: &str,
    method: &str,
    request: &str,
    timeout_ms: Option<u32>,
) -> Result<String, CallError> {
    let answer = bindings::wasdra::helper::calls::call(socket, method, request, timeout_ms);
    answer.map_err(|error| CallError {
        kind: match (error.kind.as_str(), error.status) {
            ("denied", _) => ErrorKind::Denied,
            ("unavailable", _) => ErrorKind::Unavailable,
            ("timeout", _) => ErrorKind::Timeout,
            ("refused", Some(status)) => ErrorKind::Refused(status),
            _ => ErrorKind::Other,
        },
        message: error.message,
    })
}
