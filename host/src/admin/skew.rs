//! What to say when a command and its host are of different releases.

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;

use super::{Hello, OLDEST_PROTOCOL, PROTOCOL, Request};

/// How every release begins to refuse a request that it does not know.
pub(super) const UNKNOWN_REQUEST: &str = "the host cannot read the request";

impl Request {
    /// The oldest protocol in which a host does what this request means.
    pub(super) fn protocol(&self) -> u32 {
        match self {
            // An older host would ignore the field, and answer with too many calls.
            Self::Calls(filter) | Self::Follow(filter) if filter.since_time.is_some() => 2,
            Self::ResetCalls | Self::RemoveFaultsOnClose(_) => 2,
            _ => 1,
        }
    }
}

impl Hello {
    pub(super) fn of_this_release(fleet: bool) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            protocol: PROTOCOL,
            oldest_protocol: OLDEST_PROTOCOL,
            fleet,
        }
    }

    /// Release 0.1.0 cannot say hello.
    pub(super) fn first_release() -> Self {
        Self {
            version: "0.1.0".into(),
            protocol: 1,
            oldest_protocol: 1,
            fleet: false,
        }
    }

    /// Fails unless this host and this command both understand a request of protocol `needed`.
    pub(super) fn check(&self, needed: u32) -> Result<()> {
        if self.protocol < needed || self.oldest_protocol > PROTOCOL {
            return Err(self.mismatch("the wasdra process does not support this request"));
        }
        Ok(())
    }

    /// The error for a host's refusal.
    pub(super) fn refusal(&self, why: String) -> anyhow::Error {
        match why.starts_with(UNKNOWN_REQUEST) && self.protocol != PROTOCOL {
            true => self.mismatch("the wasdra process does not support this request"),
            false => anyhow::Error::msg(why),
        }
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T> {
        serde_json::from_slice(json).map_err(|error| {
            self.mismatch(&format!(
                "cannot read the wasdra process's answer ({error})"
            ))
        })
    }

    pub(super) fn mismatch(&self, what: &str) -> anyhow::Error {
        let mend = match self.protocol.cmp(&PROTOCOL) {
            std::cmp::Ordering::Less => "upgrade the wasdra process",
            std::cmp::Ordering::Equal => "use the same version for both",
            std::cmp::Ordering::Greater => "upgrade this command",
        };
        anyhow!(
            "{what}: the wasdra process is version {} (protocol {}), and this command is {} \
             (protocol {PROTOCOL}); {mend}",
            self.version,
            self.protocol,
            env!("CARGO_PKG_VERSION"),
        )
    }
}
