//! Labels on the Node, under the `labels` grant.

use anyhow::{Result, ensure};

use super::{Call, Capability, Grants};
use crate::guest::runtime::answers::MAX_NOTES;
use crate::guest::runtime::bindings::{device_types as wit, types};
use crate::model::shared::names::label_prefix_covers as covers;
use crate::model::text::quoted;
use crate::model::{Inventory, is_dns_subdomain, is_label_key, is_label_value};

/// The granted prefixes.
#[derive(Default)]
pub struct Labels(Vec<String>);

impl Capability for Labels {
    fn read_request(answer: &types::Grants, asked: &mut Grants) {
        asked.labels.clone_from(&answer.labels);
    }

    fn remove_granted(asked: &mut Grants, granted: &Grants) {
        asked
            .labels
            .retain(|prefix| !includes(&granted.labels, prefix));
    }

    fn new(grants: &Grants) -> Result<Self> {
        check_prefixes("labels", &grants.labels)?;
        Ok(Self(grants.labels.clone()))
    }

    fn accept_inventory(
        &self,
        answer: &wit::Inventory,
        inventory: &mut Inventory,
        call: &Call,
    ) -> Result<()> {
        for (key, value) in &answer.labels {
            ensure!(
                self.0.iter().any(|prefix| covers(prefix, key)),
                "no `labels` grant covers the label {}",
                quoted(key)
            );
            // A value may come from odd hardware, which should not cost the node its devices.
            if key.contains('/') && is_label_key(key) && is_label_value(value) {
                call.mark_used(|grants| grants.labels.retain(|prefix| !covers(prefix, key)));
                inventory.labels.insert(key.clone(), value.clone());
            } else if inventory.notes.len() < MAX_NOTES {
                let (key, value) = (quoted(key), quoted(value));
                inventory.notes.push(format!(
                    "left out {key}={value}, which is not a valid label"
                ));
            }
        }
        Ok(())
    }
}

/// `key` names the grant in an error.
pub(super) fn check_prefixes(key: &str, prefixes: &[String]) -> Result<()> {
    for prefix in prefixes {
        ensure!(
            is_dns_subdomain(prefix.split_once('/').map_or(prefix, |(domain, _)| domain)),
            "{key}: {} is not a label prefix, such as example.com",
            quoted(prefix)
        );
    }
    Ok(())
}

/// Whether the `granted` prefixes cover every label that `asked` does.
pub(super) fn includes(granted: &[String], asked: &str) -> bool {
    let start = match asked.contains('/') {
        true => asked.to_owned(),
        false => format!("{asked}/"),
    };
    granted.iter().any(|prefix| covers(prefix, &start))
}
