//! A ResourceSlice as kubectl prints it.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use wasdra_sdk::prelude::*;

use crate::invent::name_stem;

#[derive(Deserialize)]
pub struct Slice {
    pub metadata: Option<Metadata>,
    pub spec: Spec,
}

#[derive(Deserialize)]
pub struct Metadata {
    labels: Option<BTreeMap<String, IgnoredAny>>,
    annotations: Option<BTreeMap<String, IgnoredAny>>,
}

impl Metadata {
    pub fn has_labels_or_annotations(&self) -> bool {
        (self.labels.iter().chain(&self.annotations)).any(|entries| !entries.is_empty())
    }
}

pub struct Spec {
    pub driver: String,
    pub pool: PoolRef,
    node_name: Option<Text>,
    /// Left unread until needed: the file may hold a whole cluster, and each call copies one node.
    fields: BTreeMap<String, Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolRef {
    pub name: Text,
    #[serde(default)]
    pub generation: i64,
    #[serde(default)]
    pub resource_slice_count: usize,
}

impl Spec {
    pub fn node(&self) -> Option<&str> {
        self.node_name.as_deref().filter(|node| !node.is_empty())
    }

    /// The fields that apply to the whole pool, whether this release knows them or not.
    pub fn pool_fields(&self) -> Result<Object> {
        let mut fields = Object::new();
        for (name, json) in &self.fields {
            if name != "devices" && name != "sharedCounters" {
                let value: Value = serde_json::from_str(json.get())?;
                // Both mean that the field is not set.
                if !value.is_null() && value != false {
                    fields.insert(name.clone(), value);
                }
            }
        }
        Ok(fields)
    }

    /// The entries of `devices` or `sharedCounters`, read one at a time.
    pub fn list(&self, field: &'static str) -> Result<impl Iterator<Item = Result<Object>>> {
        let json = self.fields.get(field).map(|list| list.get());
        let entries: Vec<Box<RawValue>> =
            wasdra_sdk::settings::parse(json.filter(|json| *json != "null").unwrap_or("[]"))
                .map_err(|error| error.within(field))?;
        Ok(entries.into_iter().enumerate().map(move |(at, entry)| {
            let within = |error: Error| error.within(&format!("{field}[{at}]"));
            wasdra_sdk::settings::parse(entry.get()).map_err(within)
        }))
    }
}

// By hand, since `#[serde(flatten)]` cannot keep the other fields unread.
impl<'de> Deserialize<'de> for Spec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields;

        impl<'de> Visitor<'de> for Fields {
            type Value = Spec;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("the spec of a ResourceSlice")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Spec, A::Error> {
                let (mut driver, mut pool, mut node_name) = (None, None, None);
                let mut fields = BTreeMap::new();
                while let Some(key) = map.next_key::<String>()? {
                    match key.as_str() {
                        "driver" => driver = Some(map.next_value()?),
                        "pool" => pool = Some(map.next_value()?),
                        "nodeName" => node_name = map.next_value()?,
                        _ => drop(fields.insert(key, map.next_value()?)),
                    }
                }
                Ok(Spec {
                    driver: driver.ok_or_else(|| de::Error::missing_field("driver"))?,
                    pool: pool.ok_or_else(|| de::Error::missing_field("pool"))?,
                    node_name,
                    fields,
                })
            }
        }

        deserializer.deserialize_map(Fields)
    }
}

/// An entry of `devices`, in the shape of v1.
pub fn device(mut fields: Object) -> Option<Device> {
    let name = fields.remove("name")?;
    let name = name.as_str()?;
    // v1beta1 keeps all but the name one level down.
    if let Some(Value::Object(basic)) = fields.remove("basic") {
        fields.extend(basic);
    }
    let mut device = Device::new(name).group(name_stem(name));
    device.published = fields;
    Some(device)
}
