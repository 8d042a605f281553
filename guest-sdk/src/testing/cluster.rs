//! The cluster, played natively. `wasm::cluster` is the real twin.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::imports::CALL;
use crate::cluster::ApiSupport;
use crate::shared::names::label_prefix_covers;
use crate::{Error, Result};

struct Facts {
    labels: BTreeMap<String, String>,
    support: ApiSupport,
    is_down: bool,
}

impl Default for Facts {
    fn default() -> Self {
        Self {
            labels: BTreeMap::new(),
            support: ApiSupport {
                major: 1,
                minor: 34,
                features: BTreeMap::new(),
            },
            is_down: false,
        }
    }
}

thread_local!(static FACTS: RefCell<Facts> = RefCell::default());

/// The made-up cluster of this thread's test. [`cluster`](crate::cluster) has an example.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct FakeCluster;

impl FakeCluster {
    /// Starts over with Kubernetes 1.34, no labels, and nothing known of its feature gates.
    #[allow(clippy::new_without_default, reason = "it resets the thread's cluster")]
    pub fn new() -> Self {
        FACTS.take();
        Self
    }

    /// Sets a label on the Node.
    pub fn label(self, name: &str, value: &str) -> Self {
        FACTS.with_borrow_mut(|facts| facts.labels.insert(name.into(), value.into()));
        self
    }

    /// Becomes Kubernetes 1.`minor`.
    pub fn minor(self, minor: u32) -> Self {
        FACTS.with_borrow_mut(|facts| facts.support.minor = minor);
        self
    }

    /// Makes it known whether the server keeps the fields of a feature gate.
    pub fn feature(self, gate: &str, is_kept: bool) -> Self {
        FACTS.with_borrow_mut(|facts| facts.support.features.insert(gate.into(), is_kept));
        self
    }

    /// Says whether the API server fails to answer.
    pub fn down(self, is_down: bool) -> Self {
        FACTS.with_borrow_mut(|facts| facts.is_down = is_down);
        self
    }
}

pub(crate) fn node_labels() -> Result<Vec<(String, String)>> {
    // Outside a `TestHost` call, everything is allowed.
    let prefixes = CALL.with_borrow(|call| {
        let grants = &call.as_ref()?.optional_grants;
        Some(grants.get("nodeLabels").cloned().unwrap_or_default())
    });
    if prefixes.as_ref().is_some_and(Vec::is_empty) {
        return Err(Error::new(
            "cannot learn the Node's labels: this call has no `nodeLabels` grant",
        ));
    }
    let mut labels = ask(|facts| facts.labels.clone())?;
    if let Some(prefixes) = prefixes {
        let prefixes = || prefixes.iter().filter_map(|prefix| prefix.as_str());
        labels.retain(|name, _| prefixes().any(|prefix| label_prefix_covers(prefix, name)));
    }
    Ok(labels.into_iter().collect())
}

pub(crate) fn api_support() -> Result<ApiSupport> {
    ask(|facts| facts.support.clone())
}

fn ask<T>(question: impl FnOnce(&Facts) -> T) -> Result<T> {
    FACTS.with_borrow(|facts| match facts.is_down {
        true => Err(Error::retry("no answer from the API server")),
        false => Ok(question(facts)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster;
    use crate::prelude::*;
    use crate::testing::TestHost;

    /// Offers a device for the value of each label that it sees.
    #[derive(serde::Deserialize)]
    struct Mirror {
        prefix: Option<String>,
    }

    impl Driver for Mirror {
        fn describe(&self) -> Result<Description> {
            Ok(Description::new()
                .grants(self.prefix.iter().fold(Grants::new(), Grants::node_labels)))
        }

        fn discover(&self, _: &Context) -> Result<Inventory> {
            Ok(Inventory::of(
                cluster::node_labels()?.into_values().map(Device::new),
            ))
        }
    }

    #[test]
    fn a_driver_sees_only_its_granted_labels_and_an_outage_as_an_error() -> Result<()> {
        let fake = FakeCluster::new()
            .label("a.io/x", "granted")
            .label("a.io.b/x", "hidden");
        let host = TestHost::<Mirror>::new(json!({ "prefix": "a.io" }))?;
        assert_eq!(host.discover()?, Inventory::of([Device::new("granted")]));
        assert!(TestHost::<Mirror>::new(json!({}))?.discover().is_err());
        fake.down(true);
        assert!(host.discover().unwrap_err().retry);
        Ok(())
    }
}
