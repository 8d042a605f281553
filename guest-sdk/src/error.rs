use std::fmt;

/// The result of a guest's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. `?` turns any standard error into one.
///
/// ```
/// # use wasdra_sdk::prelude::*;
/// let error = Error::setting("count", "must be at least 1").within("pools[0]");
/// assert_eq!(error.field.as_deref(), Some("pools[0].count"));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Error {
    /// Shown to the operator, and for `prepare` in the pod's events.
    pub message: String,
    /// Whether trying again soon may help.
    pub retry: bool,
    /// The setting at fault, which wasdra turns into a file and line.
    pub field: Option<String>,
    pub(crate) not_finished: Option<NotFinished>,
}

/// Holds the import, so that only a guest that can give this answer needs a wasdra release that knows it.
#[derive(Debug, Clone, Copy, Eq)]
pub(crate) struct NotFinished {
    #[cfg(target_arch = "wasm32")]
    pub tell_host: fn(),
}

impl PartialEq for NotFinished {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Error {
    /// A failure that trying again will not mend.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            retry: false,
            field: None,
            not_finished: None,
        }
    }

    /// A failure that may pass. wasdra tries again within the kubelet's deadline.
    pub fn retry(message: impl Into<String>) -> Self {
        Self {
            retry: true,
            ..Self::new(message)
        }
    }

    /// Not a failure: the work is under way, and `waiting_for` says what is still missing.
    ///
    /// After `prepare` wasdra undoes nothing, and keeps the devices held. It calls `prepare` again
    /// with [`Repeat::NotFinished`](crate::Repeat::NotFinished) and the
    /// [saved state](crate::ledger::save), until that gives another answer or the claim is unprepared.
    /// From any other call this is the same as [`retry`](Self::retry).
    pub fn not_finished(waiting_for: impl Into<String>) -> Self {
        Self {
            not_finished: Some(NotFinished {
                #[cfg(target_arch = "wasm32")]
                tell_host: crate::imports::not_finished,
            }),
            ..Self::retry(waiting_for)
        }
    }

    /// Whether [`not_finished`](Self::not_finished) made this error.
    pub fn is_not_finished(&self) -> bool {
        self.not_finished.is_some()
    }

    /// A fault in the setting at `field`, such as `devices[0].name`.
    pub fn setting(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            field: Some(field.into()),
            ..Self::new(message)
        }
    }

    pub(crate) fn of_field(error: crate::shared::json::FieldError) -> Self {
        Self {
            field: error.field,
            ..Self::new(error.message)
        }
    }

    /// Places the setting at fault below `parent`.
    pub fn within(mut self, parent: &str) -> Self {
        self.field = Some(match self.field {
            Some(field) if field.starts_with('[') => format!("{parent}{field}"),
            Some(field) => format!("{parent}.{field}"),
            None => parent.into(),
        });
        self
    }

    /// Says what was being done, before the message.
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.message = format!("{doing}: {}", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.field {
            Some(field) => write!(f, "{field}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

// This rules out `impl std::error::Error for Error`, which it would overlap.
impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::new(error.to_string())
    }
}

/// Returns an [`Error`] with a formatted message.
///
/// ```
/// # use wasdra_sdk::prelude::*;
/// fn check(speed: u32) -> Result<()> {
///     if speed > 115_200 {
///         bail!("{speed} baud is too fast");
///     }
///     Ok(())
/// }
/// assert_eq!(check(230_400).unwrap_err().message, "230400 baud is too fast");
/// ```
#[macro_export]
macro_rules! bail {
    ($($format:tt)+) => {
        return Err($crate::Error::new(::std::format!($($format)+)))
    };
}
