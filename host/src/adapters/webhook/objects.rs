//! Finds the opaque parameters in Kubernetes objects. Every version of the API has them in one place.

use anyhow::Result;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::ConfigSource;
use crate::model::document::Document;

/// A ResourceClaim, a ResourceClaimTemplate or a DeviceClass.
pub struct Object {
    pub document: Document,
    pub kind: String,
    pub name: String,
    pub parameters: Vec<Parameters>,
}

/// One entry of an object's `config`.
pub struct Parameters {
    /// Where they are in the object.
    pub path: String,
    pub driver: String,
    pub source: ConfigSource,
    pub json: Box<RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a Kubernetes object")]
struct Head {
    api_version: String,
    kind: String,
}

#[derive(Deserialize)]
struct List {
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
struct Body {
    metadata: Option<Metadata>,
    spec: Option<Spec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    generate_name: Option<String>,
}

/// The fields that lead to a `config`, in all three kinds.
#[derive(Deserialize)]
struct Spec {
    spec: Option<Box<Spec>>,
    devices: Option<Box<Spec>>,
    config: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    opaque: Option<Opaque>,
}

#[derive(Deserialize)]
struct Opaque {
    driver: String,
    parameters: Box<RawValue>,
}

impl Object {
    /// The objects of the three kinds that `document` is or, as a list, holds.
    pub fn all_in(document: &Document) -> Result<Vec<Self>> {
        let Head { api_version, kind } = document.deserialize()?;
        let is_dra = api_version.starts_with("resource.k8s.io/");
        if kind == "List" || is_dra && kind.ends_with("List") {
            let mut objects = Vec::new();
            let List { items } = document.deserialize()?;
            for (index, item) in items.iter().flatten().enumerate() {
                let item = document.part(&format!("items[{index}]"), item.get());
                objects.extend(Self::all_in(&item)?);
            }
            return Ok(objects);
        }
        type Holder = fn(Spec) -> Option<Box<Spec>>;
        let (path, source, holder): (_, _, Holder) = match kind.as_str() {
            _ if !is_dra => return Ok(Vec::new()),
            "DeviceClass" => ("spec", ConfigSource::Class, |spec| Some(spec.into())),
            "ResourceClaim" => ("spec.devices", ConfigSource::Claim, |spec| spec.devices),
            "ResourceClaimTemplate" => ("spec.spec.devices", ConfigSource::Claim, |template| {
                template.spec?.devices
            }),
            _ => return Ok(Vec::new()),
        };
        let Body { metadata, spec } = document.deserialize()?;
        let entries = spec.and_then(holder).and_then(|holder| holder.config);
        let parameters =
            (entries.into_iter().flatten().enumerate()).filter_map(|(index, entry)| {
                let Opaque { driver, parameters } = entry.opaque?;
                Some(Parameters {
                    path: format!("{path}.config[{index}].opaque.parameters"),
                    driver,
                    source,
                    json: parameters,
                })
            });
        let name = metadata.and_then(|metadata| metadata.name.or(metadata.generate_name));
        Ok(vec![Self {
            document: document.clone(),
            kind,
            name: name.unwrap_or_default(),
            parameters: parameters.collect(),
        }])
    }
}

impl Parameters {
    /// Whether the two say the same to the same driver, wherever they stand.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.driver == other.driver && self.json.get() == other.json.get()
    }
}
