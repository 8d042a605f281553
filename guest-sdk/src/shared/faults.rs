//! Where a fault can strike, and what it can do there. `wit/policy.wit` describes each name.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Declares an enum whose variants have the same name in the WIT, in JSON and on the command line.
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $(
                #[doc = concat!("`", $text, "`")]
                #[serde(rename = $text)]
                $variant,
            )+
        }

        impl $name {
            /// Every variant, in order.
            pub const ALL: [Self; [$($text),+].len()] = [$(Self::$variant),+];

            /// The variant's name.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }

            /// The variant with this name. A later release may have names that this one lacks.
            #[allow(dead_code, reason = "the host names points, and never reads their names")]
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.into_iter().find(|known| known.as_str() == name)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

named_enum! {
    /// A place where the policy is asked: a kind of call, or the device list.
    Point {
        GetInfo = "get-info",
        NotifyRegistration = "notify-registration",
        Prepare = "prepare",
        Unprepare = "unprepare",
        WatchHealth = "watch-health",
        Publish = "publish",
        Device = "device",
        GetOptions = "get-options",
        ListAndWatch = "list-and-watch",
        PreferredAllocation = "preferred-allocation",
        Allocate = "allocate",
        PreStart = "pre-start",
        Synchronize = "synchronize",
        RunPodSandbox = "run-pod-sandbox",
        CreateContainer = "create-container",
        StopPodSandbox = "stop-pod-sandbox",
    }
}

named_enum! {
    /// What a policy can have wasdra do.
    Effect {
        Error = "error",
        RpcError = "rpc-error",
        Delay = "delay",
        Hold = "hold",
        LoseReply = "lose-reply",
        Crash = "crash",
        OmitClaim = "omit-claim",
        ExtraClaim = "extra-claim",
        BadCdiId = "bad-cdi-id",
        Unhealthy = "unhealthy",
        Vanish = "vanish",
        Taint = "taint",
    }
}

impl Point {
    /// Whether the call is answered claim by claim.
    pub fn has_claims(self) -> bool {
        matches!(self, Self::Prepare | Self::Unprepare)
    }

    /// Whether the call is about claims. The container runtime's calls succeed or fail as a whole.
    pub fn names_claims(self) -> bool {
        self.has_claims()
            || matches!(
                self,
                Self::RunPodSandbox | Self::CreateContainer | Self::StopPodSandbox
            )
    }
}

impl Effect {
    /// Whether wasdra carries out this effect at `point`.
    pub fn fits(self, point: Point) -> bool {
        match self {
            Self::Error | Self::RpcError | Self::Delay | Self::Hold | Self::Crash => {
                point != Point::Device
            }
            Self::LoseReply => !matches!(point, Point::Device | Point::Publish),
            Self::OmitClaim | Self::ExtraClaim => point.has_claims(),
            Self::BadCdiId => point == Point::Prepare,
            Self::Unhealthy | Self::Vanish | Self::Taint => point == Point::Device,
        }
    }
}
