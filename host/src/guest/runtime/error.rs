//! Why a call into a guest failed.

use super::bindings::types;
use crate::model::text::{clipped, one_line};

const MAX_MESSAGE_BYTES: usize = 4096;

/// A failed call. The message is one line that is safe to print.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct GuestError {
    pub message: String,
    /// Whether the guest thinks that trying again soon may help.
    pub retry: bool,
    /// Whether the guest's work is still under way, and must not be undone. It implies `retry`.
    pub not_finished: bool,
    /// The setting at fault, if the guest named one.
    pub field: Option<String>,
    /// Whether the guest crashed or broke a limit, and so gave no answer.
    pub trapped: bool,
    /// Whether the guest is blocked in the kernel, where its last operation may yet take effect.
    pub still_running: bool,
}

impl GuestError {
    /// A plain failure, not worth a retry.
    pub fn new(message: impl AsRef<str>) -> Self {
        let message = clipped(message.as_ref(), MAX_MESSAGE_BYTES).replace('\n', " ");
        Self {
            message: one_line(&message),
            retry: false,
            not_finished: false,
            field: None,
            trapped: false,
            still_running: false,
        }
    }

    pub(in crate::guest) fn trap(message: String) -> Self {
        Self {
            trapped: true,
            ..Self::new(message)
        }
    }

    pub(in crate::guest) fn into_not_finished(self) -> Self {
        Self {
            message: format!("not finished: {}", self.message),
            retry: true,
            not_finished: true,
            ..self
        }
    }

    pub(in crate::guest) fn blocked() -> Self {
        Self {
            still_running: true,
            ..Self::trap("the guest overran its time limit, blocked in a file operation".into())
        }
    }

    /// The guest answered, but with something that it may not.
    pub(in crate::guest) fn refused(call: &str, reason: &anyhow::Error) -> Self {
        Self::new(format!(
            "the guest's answer to {call} is refused: {reason:#}"
        ))
    }
}

impl From<types::Error> for GuestError {
    fn from(error: types::Error) -> Self {
        let message = match error.message.trim() {
            "" => "the guest failed and gave no reason",
            message => message,
        };
        Self {
            retry: error.retry,
            field: error.field.map(|field| one_line(&clipped(&field, 512))),
            ..Self::new(message)
        }
    }
}
