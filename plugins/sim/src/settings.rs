//! The settings as the operator writes them.

use std::collections::BTreeMap;

use serde::de::{self, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use wasdra_sdk::prelude::*;
use wasdra_sdk::settings::given;

use crate::placeholders::refuse_unquoted;
use crate::presets::Preset;
use crate::slice::{Metadata, Slice, Spec};

/// The top level takes a kind's fields too. `#[serde(flatten)]` would say that more simply, but it
/// loses both the path of a bad field and the refusal of an unknown one.
macro_rules! with_kind_fields {
    ($($(#[$option:meta])? $field:ident: $type:ty,)+) => {
        /// One kind of device.
        #[derive(Clone, Default, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        pub struct Kind {
            $($(#[$option])? pub $field: $type,)+
        }

        #[derive(Default, Deserialize)]
        #[serde(remote = "Self", default, deny_unknown_fields, rename_all = "camelCase")]
        pub struct Sim {
            $($(#[$option])? $field: $type,)+
            #[serde(deserialize_with = "given")]
            pub devices: Option<Vec<Kind>>,
            #[serde(deserialize_with = "given")]
            pub pools: Option<Vec<PoolSettings>>,
            #[serde(deserialize_with = "given")]
            pub copy_driver: Option<String>,
            #[serde(deserialize_with = "given")]
            pub copy_node: Option<Text>,
            pub max_memory: Option<Quantity>,
            // What kubectl prints.
            pub api_version: Option<IgnoredAny>,
            pub metadata: Option<Metadata>,
            pub kind: Option<String>,
            #[serde(deserialize_with = "given")]
            pub items: Option<Vec<Slice>>,
            #[serde(deserialize_with = "given")]
            pub spec: Option<Spec>,
        }

        impl Sim {
            /// The kind of device that is described at the top level, if any is.
            pub fn top_kind(&self) -> Option<Kind> {
                let kind = Kind { $($field: self.$field.clone(),)+ };
                (kind != Kind::default()).then_some(kind)
            }
        }
    };
}

/// Left to itself, serde would take a list for the fields in their order, and so `[]` for the defaults.
impl<'de> Deserialize<'de> for Sim {
    fn deserialize<D: Deserializer<'de>>(settings: D) -> Result<Self, D::Error> {
        struct OnlyMapping;
        impl<'de> Visitor<'de> for OnlyMapping {
            type Value = Sim;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a mapping of settings, or all that kubectl prints for ResourceSlices")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> Result<Sim, A::Error> {
                Sim::deserialize(de::value::MapAccessDeserializer::new(fields))
            }
        }
        settings.deserialize_map(OnlyMapping)
    }
}

with_kind_fields! {
    #[serde(deserialize_with = "given")]
    preset: Option<Preset>,
    #[serde(deserialize_with = "given")]
    count: Option<u32>,
    prefix: Option<Text>,
    name: Option<Text>,
    attributes: Attributes,
    capacity: Capacities,
    allow_multiple_allocations: bool,
    partitions: Option<Partitions>,
    parts_first: bool,
    taints: Vec<Taint>,
    binding_conditions: Vec<String>,
    binding_failure_conditions: Vec<String>,
    binds_to_node: bool,
    consumes_counters: Option<Value>,
    node_name: Option<Text>,
    node_selector: Option<Value>,
    all_nodes: bool,
    extra: Object,
    status: Option<Status>,
    env: BTreeMap<String, Text>,
    unhealthy: Option<Value>,
    numa_nodes: Option<u32>,
    group: Option<Text>,
    replicas: Option<u32>,
}

pub type Attributes = BTreeMap<String, TypedAttribute>;
pub type Capacities = BTreeMap<String, Capacity>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PoolSettings {
    pub name: Text,
    pub devices: Vec<Kind>,
    pub shared_counters: Vec<Value>,
    pub node_selector: Option<Value>,
    pub all_nodes: bool,
    pub per_device_node_selection: bool,
    pub extra: Object,
}

impl PoolSettings {
    pub fn is_shared(&self) -> bool {
        self.node_selector.is_some() || self.all_nodes || self.per_device_node_selection
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    pub key: Text,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub value: Text,
    pub effect: Effect,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    NoExecute,
    None,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Status {
    pub conditions: Option<Vec<Value>>,
    pub data: Option<Object>,
    pub network_data: Option<Object>,
}

/// An attribute in Kubernetes' form, such as `{"int": 3}`.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct TypedAttribute {
    pub kind: String,
    pub value: Value,
}

impl TypedAttribute {
    pub fn new(kind: &str, value: impl Into<Value>) -> Self {
        Self {
            kind: kind.into(),
            value: value.into(),
        }
    }

    pub fn int(number: u32) -> Self {
        Self::new("int", number)
    }

    pub fn string(text: impl Into<String>) -> Self {
        Self::new("string", text.into())
    }
}

impl TryFrom<Value> for TypedAttribute {
    type Error = Error;

    fn try_from(value: Value) -> Result<Self> {
        let (kind, value) = match value {
            Value::Bool(_) => ("bool".into(), value),
            Value::Number(_) if value.is_i64() => ("int".into(), value),
            Value::Number(_) | Value::String(_) => ("string".into(), value),
            Value::Object(typed) if typed.len() == 1 => {
                refuse_unquoted(&typed)?;
                typed.into_iter().next().unwrap_or_default()
            }
            _ => Default::default(),
        };
        let value = match kind.as_str() {
            "int" | "ints" | "bool" | "bools" => value,
            "string" | "strings" | "version" | "versions" => scalars_as_text(value),
            _ => bail!(
                "expected a string, a number, a boolean, or one of the keys int, bool, string, \
                 version, ints, bools, strings and versions"
            ),
        };
        Ok(Self { kind, value })
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Capacity {
    pub value: Quantity,
    pub request_policy: Option<Value>,
}

impl From<Quantity> for Capacity {
    fn from(value: Quantity) -> Self {
        Self {
            value,
            request_policy: None,
        }
    }
}

impl TryFrom<Value> for Capacity {
    type Error = Error;

    fn try_from(value: Value) -> Result<Self> {
        let (value, request_policy) = match scalars_as_text(value) {
            Value::Object(mut full) => {
                let parts = (full.remove("value"), full.remove("requestPolicy"));
                if let Some(key) = full.keys().next() {
                    bail!("unknown field `{key}`, expected `value` or `requestPolicy`");
                }
                parts
            }
            short => (Some(short), None),
        };
        let Some(Value::String(value)) = value else {
            bail!("expected a quantity such as 80Gi, alone or under `value`");
        };
        if value.contains('{') || json!(request_policy).to_string().contains("\"{") {
            bail!("a capacity takes no placeholders: list a kind under `devices` for each size");
        }
        Ok(Self {
            value: value.parse()?,
            request_policy,
        })
    }
}

#[derive(Clone, PartialEq)]
pub enum Partitions {
    Equal(u32),
    Listed(Vec<Part>),
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Part {
    pub name: Text,
    pub count: Option<u32>,
    pub capacity: Capacities,
    #[serde(default)]
    pub attributes: Attributes,
}

// By hand, since an untagged enum would not say what is wrong within the list.
impl<'de> Deserialize<'de> for Partitions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NumberOrList;

        impl<'de> Visitor<'de> for NumberOrList {
            type Value = Partitions;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a number of equal parts, or a list of parts")
            }

            fn visit_u64<E: de::Error>(self, count: u64) -> Result<Partitions, E> {
                Ok(Partitions::Equal(count.try_into().unwrap_or(u32::MAX)))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, parts: A) -> Result<Partitions, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(parts))
                    .map(Partitions::Listed)
            }
        }

        deserializer.deserialize_any(NumberOrList)
    }
}

/// YAML makes a number of `value: 7`, where Kubernetes wants a string.
pub fn scalars_as_text(mut value: Value) -> Value {
    for_each_scalar(&mut value, &|scalar| {
        if scalar.is_number() || scalar.is_boolean() {
            *scalar = scalar.to_string().into();
        }
    });
    value
}

fn for_each_scalar(value: &mut Value, change: &dyn Fn(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|v| for_each_scalar(v, change)),
        Value::Object(map) => map.values_mut().for_each(|v| for_each_scalar(v, change)),
        scalar => change(scalar),
    }
}
