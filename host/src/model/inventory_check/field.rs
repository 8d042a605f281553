//! A JSON value that knows its path, so that each complaint can name it.

use std::fmt::Display;

use anyhow::{Result, anyhow};
use serde_json::Value;

use crate::model::text::{clipped, one_line};
use crate::model::{JsonObject, is_label_key, quantity};

pub struct Field<'a> {
    path: String,
    pub value: &'a Value,
}

impl<'a> Field<'a> {
    pub fn of(object: &'a JsonObject, name: &str) -> Self {
        Self {
            path: name.to_owned(),
            value: object.get(name).unwrap_or(&Value::Null),
        }
    }

    pub fn child(&self, name: &str) -> Self {
        Self {
            path: format!("{}.{name}", self.path),
            value: &self.value[name],
        }
    }

    pub fn is_absent(&self) -> bool {
        self.value.is_null()
    }

    pub fn require(&self, holds: bool, rule: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(rule)) }
    }

    pub fn text(&self) -> Result<&'a str> {
        self.value
            .as_str()
            .ok_or_else(|| self.error("give a string"))
    }

    /// False if absent.
    pub fn flag(&self) -> Result<bool> {
        self.require(
            self.is_absent() || self.value.is_boolean(),
            "give true or false",
        )?;
        Ok(*self.value == true)
    }

    pub fn quantity(&self) -> Result<i128> {
        quantity::nanos(self.value)
            .ok_or_else(|| self.error("give a quantity, such as 100 or 80Gi"))
    }

    /// A name with an optional `domain/` prefix, as labels, taints and conditions have.
    pub fn label_key(&self) -> Result<&'a str> {
        let key = self.text()?;
        self.require(is_label_key(key),
            "use an optional domain and '/', then 1 to 63 letters, digits and inner '-', '_' or '.'",
        )?;
        Ok(key)
    }

    /// The elements of a list; none if absent.
    pub fn list(&self, limit: usize) -> Result<Vec<Self>> {
        self.require(self.is_absent() || self.value.is_array(), "give a list")?;
        let elements = self.value.as_array().map_or(&[][..], Vec::as_slice);
        self.require(
            elements.len() <= limit,
            format_args!("{} entries, but the limit is {limit}", elements.len()),
        )?;
        let element = |(index, value)| Self {
            path: format!("{}[{index}]", self.path),
            value,
        };
        Ok(elements.iter().enumerate().map(element).collect())
    }

    /// The entries of a map; none if absent.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        self.require(self.is_absent() || self.value.is_object(), "give a map")?;
        let names = self
            .value
            .as_object()
            .into_iter()
            .flat_map(|map| map.keys());
        Ok(names
            .map(|name| (name.as_str(), self.child(name)))
            .collect())
    }

    fn error(&self, rule: impl Display) -> anyhow::Error {
        anyhow!("{}: {rule}", one_line(&clipped(&self.path, 300)))
    }
}
