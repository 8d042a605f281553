//! Names that end up in paths and IDs, checked once when they are made.

use std::fmt;
use std::str::FromStr;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::shared::names::{is_dns_label, is_dns_subdomain, is_driver_name};
use super::text::quoted;

/// A name that breaks its rule.
#[derive(Debug, thiserror::Error)]
#[error("{} is not a valid {what}: {rule}", quoted(.name))]
pub struct InvalidName {
    what: &'static str,
    name: String,
    rule: &'static str,
}

macro_rules! checked_name {
    ($(#[$doc:meta])* $name:ident, $what:literal, $rule:literal, $is_valid:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(name: String) -> Result<Self, InvalidName> {
                let is_valid: fn(&str) -> bool = $is_valid;
                if is_valid(&name) {
                    Ok(Self(name))
                } else {
                    Err(InvalidName { what: $what, name, rule: $rule })
                }
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(name: &str) -> Result<Self, InvalidName> {
                name.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

checked_name!(
    /// The name under which Kubernetes knows a driver.
    DriverName,
    "driver name",
    "use at most 63 lower-case letters, digits, '-' and '.', as in gpu.example.com",
    is_driver_name
);

checked_name!(
    /// The name of a Node.
    NodeName,
    "node name",
    "use at most 253 lower-case letters, digits, '-' and '.'",
    is_dns_subdomain
);

checked_name!(
    /// The UID of a ResourceClaim.
    ClaimUid,
    "claim UID",
    "use at most 63 letters, digits and inner '-'",
    is_uid
);

checked_name!(
    /// The UID of the pod that a host runs in.
    PodUid,
    "pod UID",
    "use at most 63 letters, digits and inner '-'",
    is_uid
);

checked_name!(
    /// A SHA-256 digest, as 64 lower-case hex digits.
    Digest,
    "SHA-256 digest",
    "use 64 lower-case hex digits",
    |hex| hex.len() == 64 && hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
);

impl Digest {
    /// The digest of `bytes`.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(hex::encode(digest(&SHA256, bytes.as_ref())))
    }

    /// Enough of the digest to tell modules apart in a table or a file name.
    pub fn short(&self) -> &str {
        &self.0[..12]
    }
}

fn is_uid(uid: &str) -> bool {
    is_dns_label(&uid.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_name_is_a_short_dns_subdomain() {
        for good in ["a", "gpu.example.com", "3d.example.com", &"a".repeat(63)] {
            assert!(good.parse::<DriverName>().is_ok(), "{good}");
        }
        for bad in ["", "GPU", "a..b", "-a", "a/b", "..", "a b", &"a".repeat(64)] {
            assert!(bad.parse::<DriverName>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_claim_uid_cannot_leave_its_folder() {
        for bad in ["", "..", "../x", "a/b", "a\0", ".a"] {
            assert!(bad.parse::<ClaimUid>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_refused_name_is_shown_without_its_control_characters() {
        let error = "a\x1b[2J".parse::<DriverName>().unwrap_err().to_string();
        assert!(error.starts_with(r#""a\u{1b}[2J" is not"#), "{error}");
    }
}
