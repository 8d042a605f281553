//! Tells whether a path still leads to the hardware that it led to before.

use serde::{Deserialize, Serialize};

/// What is known of the hardware behind a path. It is stored with allocations, so a later release
/// must still read it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hardware {
    pub identity: String,
    /// For USB: the IDs, serial number and port. These stay when the identity changes because a
    /// second adapter with the same serial number comes or goes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_port: Option<String>,
    /// For USB: the IDs and serial number, if no other adapter has them and a link such as one in
    /// `by-id` leads here. The link then vouches for an adapter that only its port would identify.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behind_link: Option<String>,
}

impl Hardware {
    pub fn named(identity: impl Into<String>) -> Self {
        Self {
            identity: identity.into(),
            ..Self::default()
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let agree =
            |ours: &Option<String>, theirs: &Option<String>| ours.is_some() && ours == theirs;
        self.identity == other.identity
            || agree(&self.at_port, &other.at_port)
            || agree(&self.behind_link, &other.behind_link)
    }

    /// Takes on today's description of the same hardware, so that a series of changes is followed
    /// one at a time. Says whether there is one.
    pub fn follow(&mut self, present: &[Self]) -> bool {
        let now = present.iter().find(|other| self.is_same(other));
        now.inspect(|now| self.clone_from(now)).is_some()
    }

    pub fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| self.is_same(other))
    }
}
