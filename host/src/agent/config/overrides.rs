//! A driver's `nodeSelector` and `overrides`, as they are written.

use anyhow::{Result, bail};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::file::Reader;
use super::limits::FileLimits;
use super::{DriverEntry, Override};
use crate::guest::Grants;
use crate::guest::source::ModuleRef;
use crate::model::text::quoted;
use crate::model::{JsonObject, NodeLabels, is_label_key, is_label_value};

const MAX_OVERRIDES: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "a mapping with `nodeSelector` or `percent`")]
pub(super) struct FileOverride {
    #[serde(deserialize_with = "narrowing_selector")]
    node_selector: Option<NodeSelector>,
    #[serde(deserialize_with = "percent")]
    percent: Option<u8>,
    module: Option<ModuleRef>,
    sha256: Option<String>,
    settings: Option<Box<RawValue>>,
    grants: Option<Grants>,
    partial_grants: Option<bool>,
    device_metadata: Option<bool>,
    limits: Option<FileLimits>,
}

/// Labels that Kubernetes would allow. Any other would silently match no node.
#[derive(Default, Deserialize)]
#[serde(try_from = "JsonObject")]
pub(super) struct NodeSelector(pub NodeLabels);

impl TryFrom<JsonObject> for NodeSelector {
    type Error = String;

    fn try_from(written: JsonObject) -> Result<Self, String> {
        let label = |(key, value): (String, Value)| {
            let name = quoted(&key);
            match value {
                Value::Array(_) | Value::Object(_) => Err(format!(
                    "{name} must have one value; list plain labels, as in a pod's nodeSelector"
                )),
                _ if !is_label_key(&key) => Err(format!("Kubernetes allows no label named {name}")),
                Value::String(value) if is_label_value(&value) => Ok((key, value)),
                Value::String(value) => Err(format!(
                    "Kubernetes allows no label with the value {}",
                    quoted(&value)
                )),
                _ => Err(format!(
                    "the value of {name} must be text; put it in quotes"
                )),
            }
        };
        let labels = written.into_iter().map(label);
        labels.collect::<Result<_, _>>().map(Self)
    }
}

/// An empty selector would widen the override to every node.
fn narrowing_selector<'de, D: Deserializer<'de>>(
    field: D,
) -> Result<Option<NodeSelector>, D::Error> {
    match Option::<NodeSelector>::deserialize(field)? {
        Some(selector) if !selector.0.is_empty() => Ok(Some(selector)),
        _ => Err(D::Error::custom(
            "give at least one label, or leave this out",
        )),
    }
}

fn percent<'de, D: Deserializer<'de>>(field: D) -> Result<Option<u8>, D::Error> {
    match Value::deserialize(field)?.as_u64() {
        Some(percent @ 0..=100) => Ok(Some(percent as u8)),
        _ => Err(D::Error::custom("give a whole number from 0 to 100")),
    }
}

impl Reader<'_> {
    /// The overrides of `entry`, which is the one at `at`.
    pub(super) fn overrides(
        &self,
        at: &str,
        entry: &DriverEntry,
        written: Vec<FileOverride>,
    ) -> Result<Vec<Override>> {
        let at = format!("{at}.overrides");
        if written.len() > MAX_OVERRIDES {
            bail!(self.error(&at, &format!("give at most {MAX_OVERRIDES}")));
        }
        (written.into_iter().enumerate())
            .map(|(index, one)| self.one_override(&format!("{at}[{index}]"), entry, one))
            .collect()
    }

    fn one_override(&self, at: &str, entry: &DriverEntry, one: FileOverride) -> Result<Override> {
        if one.node_selector.is_none() && one.percent.is_none() {
            bail!(self.error(
                at,
                "choose its nodes with `nodeSelector`, `percent` or both"
            ));
        }
        let module = (one.module.map(|module| self.module(at, module))).transpose()?;
        let sha256 = self.pin(at, one.sha256)?;
        if module.as_ref().is_some_and(|other| *other != entry.module) {
            if entry.name.is_none() {
                bail!(self.error(
                    at,
                    "another module could take another name, so give the entry a `name`"
                ));
            }
            if entry.sha256.is_some() && sha256.is_none() {
                bail!(self.error(
                    at,
                    "the entry's module is pinned, so give this module's `sha256` too"
                ));
            }
        }
        Ok(Override {
            node_selector: one.node_selector.unwrap_or_default().0,
            percent: one.percent.unwrap_or(100),
            module,
            sha256,
            settings: one.settings.map(|json| self.settings(at, Some(json))),
            grants: one.grants,
            partial_grants: one.partial_grants,
            device_metadata: one.device_metadata,
            limits: one.limits.map(Into::into),
        })
    }
}
