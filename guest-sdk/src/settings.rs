//! Reading JSON into your own types, with errors that name the field.

use std::fmt;
use std::ops::Deref;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Error, Result, Value};

/// Reads JSON text. The empty string and `null` count as `{}`.
///
/// ```
/// # use wasdra_sdk::settings;
/// # use std::collections::BTreeMap;
/// let error = settings::parse::<BTreeMap<String, Vec<u8>>>(r#"{"ports": [1, "x"]}"#).unwrap_err();
/// assert_eq!(error.field.as_deref(), Some("ports[1]"));
/// ```
pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    let json = match json.trim() {
        "" | "null" => "{}",
        json => json,
    };
    crate::shared::json::parse(json).map_err(Error::of_field)
}

/// Reads a JSON value, like [`parse`].
pub fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T> {
    // By way of text, so that a guest holds one deserializer for each type and not two.
    parse(&value.to_string())
}

/// For `#[serde(default, deserialize_with = "settings::given")]`: the key may be left out, but not
/// left without a value. An unset variable in a template leaves it so, and serde would read that as
/// if the key were not there.
///
/// ```
/// # use wasdra_sdk::settings;
/// #[derive(Debug, serde::Deserialize)]
/// struct Filter {
///     #[serde(default, deserialize_with = "settings::given")]
///     namespace: Option<String>,
/// }
/// assert_eq!(settings::parse::<Filter>("{}")?.namespace, None);
/// assert!(settings::parse::<Filter>(r#"{"namespace": null}"#).is_err());
/// # Ok::<(), wasdra_sdk::Error>(())
/// ```
pub fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(value: D) -> Result<T, D::Error> {
    let empty = || de::Error::custom("has no value; give one, or leave the key out");
    Option::deserialize(value)?.ok_or_else(empty)
}

/// A string that may also be written as a number or boolean, as YAML makes of `product: 6001`.
///
/// ```
/// # use wasdra_sdk::settings::{self, Text};
/// let ids: Vec<Text> = settings::parse(r#"["0403", 6001]"#)?;
/// assert_eq!(&*ids[1], "6001");
/// # Ok::<(), wasdra_sdk::Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Text(pub String);

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.0
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Ok(Self(scalar.to_string())),
            _ => Err(de::Error::custom("expected a string or a number")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, Deserialize)]
    #[serde(deny_unknown_fields, default)]
    struct Settings {
        pools: Vec<Settings>,
    }

    #[test]
    fn a_misspelt_key_is_named_with_its_path() {
        let error = parse::<Settings>(r#"{"pools": [{"pols": []}]}"#).unwrap_err();
        assert_eq!(error.field.as_deref(), Some("pools[0].pols"));
        assert_eq!(error.message, "unknown field `pols`, expected `pools`");
    }

    fn refusal<T: DeserializeOwned + fmt::Debug>(json: &str) -> String {
        parse::<T>(json).unwrap_err().message
    }

    #[test]
    fn a_value_of_the_wrong_type_is_refused_without_the_names_of_rust_types() {
        for (refusal, expected) in [
            (
                refusal::<Settings>(r#"{"pools": ["a, expected b"]}"#),
                r#"expected a mapping, but found the string "a, expected b""#,
            ),
            (
                refusal::<Settings>(r#"{"pools": {}}"#),
                "expected a list, but found a mapping",
            ),
            (
                refusal::<u8>("-1"),
                "expected a whole number from 0 to 255, but found the number -1",
            ),
            (
                refusal::<bool>("1.5"),
                "expected true or false, but found the number 1.5",
            ),
            (
                refusal::<Vec<String>>("[null]"),
                "expected a string, but found no value",
            ),
            (
                refusal::<(u8, u8)>("[1]"),
                "expected a list of 2, but found a list of 1",
            ),
        ] {
            assert_eq!(refusal, expected);
        }
    }

    #[test]
    fn a_wrong_choice_is_refused_in_plain_words() {
        #[derive(Debug, Deserialize)]
        enum Speed {
            Fast,
            Slow,
        }
        assert_eq!(
            refusal::<Speed>(r#""Quick""#),
            "unknown value `Quick`, expected `Fast` or `Slow`"
        );
        assert_eq!(
            refusal::<Speed>("3"),
            "expected the name of one of its choices"
        );
    }

    #[test]
    fn absent_settings_are_an_empty_object() {
        for json in ["", " null", "{}"] {
            assert!(parse::<Settings>(json).unwrap().pools.is_empty());
        }
    }
}
