//! A device's published fields, which an inventory keeps as text.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::JsonObject;

/// A JSON object. As a tree, a GPU with its partitions takes some 20 times the bytes of its text, so
/// discovered devices are [`packed`](Self::packed).
///
/// Dereferencing packed fields builds the tree and keeps it. Code that goes through all of a node's
/// devices calls [`read`](Self::read) or [`field`](Self::field) instead.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "JsonObject")]
pub struct DeviceFields {
    packed: Option<Box<str>>,
    tree: OnceLock<JsonObject>,
}

impl DeviceFields {
    pub fn packed(tree: JsonObject) -> Self {
        Self {
            packed: Some(Value::Object(tree).to_string().as_str().into()),
            tree: OnceLock::new(),
        }
    }

    pub fn text(&self) -> Cow<'_, str> {
        match &self.packed {
            Some(text) => Cow::Borrowed(text),
            None => Cow::Owned(Value::Object(self.read().into_owned()).to_string()),
        }
    }

    pub fn read(&self) -> Cow<'_, JsonObject> {
        match self.tree.get() {
            Some(tree) => Cow::Borrowed(tree),
            None => Cow::Owned(self.unpack()),
        }
    }

    /// It is null if there is no such field.
    pub fn field(&self, name: &str) -> Cow<'_, Value> {
        if let Some(tree) = self.tree.get() {
            return Cow::Borrowed(tree.get(name).unwrap_or_default());
        }
        let fields: BTreeMap<String, &RawValue> = parse(self.packed.as_deref());
        Cow::Owned(parse(fields.get(name).map(|field| field.get())))
    }

    fn unpack(&self) -> JsonObject {
        parse(self.packed.as_deref())
    }
}

fn parse<'a, T: Deserialize<'a> + Default>(text: Option<&'a str>) -> T {
    text.map_or_else(T::default, |text| {
        serde_json::from_str(text).expect("the text was written from a tree that had been parsed")
    })
}

impl From<JsonObject> for DeviceFields {
    fn from(tree: JsonObject) -> Self {
        Self {
            packed: None,
            tree: tree.into(),
        }
    }
}

impl Deref for DeviceFields {
    type Target = JsonObject;

    fn deref(&self) -> &JsonObject {
        self.tree.get_or_init(|| self.unpack())
    }
}

impl DerefMut for DeviceFields {
    fn deref_mut(&mut self) -> &mut JsonObject {
        *self = self.tree.take().unwrap_or_else(|| self.unpack()).into();
        self.tree.get_mut().expect("the tree was just set")
    }
}

impl PartialEq for DeviceFields {
    fn eq(&self, other: &Self) -> bool {
        (self.packed.is_some() && self.packed == other.packed) || self.read() == other.read()
    }
}

impl Serialize for DeviceFields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.read().serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn packed_fields_read_compare_and_change_as_a_tree_does() {
        let object = json!({"a\"b": {"c": [1, null]}, "d": true});
        let tree: DeviceFields = serde_json::from_value(object.clone()).unwrap();
        let packed = DeviceFields::packed((*tree).clone());
        assert_eq!(packed.text(), tree.text());
        assert_eq!((&packed, json!(packed)), (&tree, object));
        for name in ["a\"b", "absent"] {
            assert_eq!(packed.field(name), tree.field(name));
        }
        assert!(packed.tree.get().is_none());

        let mut changed = packed.clone();
        changed.insert("d".into(), false.into());
        assert!(changed != packed && *changed.field("d") == false && packed["d"] == true);
    }
}
