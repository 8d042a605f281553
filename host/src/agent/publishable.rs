//! What `wasdra publish` can serve of a config that may also be the nodes'.

use super::config::Config;
use crate::model::Api;

/// Takes out the entries that only a node can serve, with a warning for each.
pub(super) fn keep_publishable(config: &mut Config) {
    for entry in config.drivers.extract_if(.., |entry| entry.api != Api::Dra) {
        tracing::warn!(
            driver = entry.name.as_ref().map(|name| name.as_str()),
            "{} is left out: it uses the device plugin API, which has no slices to publish",
            entry.module
        );
    }
}
