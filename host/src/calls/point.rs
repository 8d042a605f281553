//! The places where a policy is asked.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A kind of call, or the device list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Point {
    GetInfo,
    NotifyRegistration,
    Prepare,
    Unprepare,
    WatchHealth,
    Publish,
    Device,
    GetOptions,
    ListAndWatch,
    PreferredAllocation,
    Allocate,
    PreStart,
}

impl Point {
    pub const ALL: [Self; 12] = [
        Self::GetInfo,
        Self::NotifyRegistration,
        Self::Prepare,
        Self::Unprepare,
        Self::WatchHealth,
        Self::Publish,
        Self::Device,
        Self::GetOptions,
        Self::ListAndWatch,
        Self::PreferredAllocation,
        Self::Allocate,
        Self::PreStart,
    ];

    /// The name in `wit/policy.wit` and on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::GetInfo => "get-info",
            Self::NotifyRegistration => "notify-registration",
            Self::Prepare => "prepare",
            Self::Unprepare => "unprepare",
            Self::WatchHealth => "watch-health",
            Self::Publish => "publish",
            Self::Device => "device",
            Self::GetOptions => "get-options",
            Self::ListAndWatch => "list-and-watch",
            Self::PreferredAllocation => "preferred-allocation",
            Self::Allocate => "allocate",
            Self::PreStart => "pre-start",
        }
    }

    /// Whether the call is answered claim by claim.
    pub fn has_claims(self) -> bool {
        matches!(self, Self::Prepare | Self::Unprepare)
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
