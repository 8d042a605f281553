//! Label selectors, as `kubectl --selector` takes them.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use super::text::quoted;
use super::{NodeLabels, is_label_key, is_label_value};

/// Requirements that must all hold, such as `pool=b,zone in (east,west),!spot`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct LabelSelector {
    text: String,
    requirements: Vec<Requirement>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Requirement {
    key: String,
    /// With none, any value will do.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl LabelSelector {
    pub fn matches(&self, labels: &NodeLabels) -> bool {
        self.requirements.iter().all(|wanted| {
            let is_wanted = |value| (wanted.values.as_ref()).is_none_or(|all| all.contains(value));
            labels.get(&wanted.key).is_some_and(is_wanted) != wanted.is_negated
        })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut is_in_set = false;
        let parts = text.split(|letter| {
            is_in_set = letter == '(' || (is_in_set && letter != ')');
            letter == ',' && !is_in_set
        });
        let requirements = parts.map(|part| {
            Requirement::parse(part.trim()).ok_or_else(|| {
                format!(
                    "{} is no label selector: write KEY=VALUE, KEY!=VALUE, KEY, !KEY, \
                     KEY in (A,B) or KEY notin (A,B), with commas between them",
                    quoted(part)
                )
            })
        });
        Ok(Self {
            requirements: requirements.collect::<Result<_, _>>()?,
            text: text.trim().to_owned(),
        })
    }
}

impl TryFrom<String> for LabelSelector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Requirement {
    fn parse(text: &str) -> Option<Self> {
        let (key, values, is_negated) = if let Some((head, set)) = text.split_once('(') {
            let (key, operator) = head.trim().split_once(' ')?;
            let is_negated = match operator.trim() {
                "in" => false,
                "notin" => true,
                _ => return None,
            };
            (key, Some(set.strip_suffix(')')?), is_negated)
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, Some(value), true)
        } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
            (key, Some(value), false)
        } else {
            let absent = text.strip_prefix('!');
            (absent.unwrap_or(text), None, absent.is_some())
        };
        let key = key.trim().to_owned();
        let values: Option<Vec<_>> =
            values.map(|set| set.split(',').map(|one| one.trim().to_owned()).collect());
        let is_valid =
            is_label_key(&key) && values.iter().flatten().all(|value| is_label_value(value));
        is_valid.then_some(Self {
            key,
            values,
            is_negated,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_means_what_it_means_to_kubernetes() {
        let labels = [("pool", "b"), ("a.io/zone", "east"), ("bare", "")];
        let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
        for (selector, matches) in [
            ("pool=b", true),
            ("pool == b , bare=", true),
            ("pool=b,a.io/zone=west", false),
            ("pool!=b", false),
            ("absent!=b", true),
            ("bare,!absent", true),
            ("!pool", false),
            ("a.io/zone in (west, east),pool", true),
            ("absent in (a)", false),
            ("pool notin(a,b)", false),
            ("absent notin (a)", true),
        ] {
            let parsed: LabelSelector = selector.parse().unwrap();
            assert_eq!(parsed.matches(&labels), matches, "{selector}");
        }
    }

    #[test]
    fn a_mistake_never_selects_everything() {
        for bad in ["", " ", "a=b,", "=b", "a: b", "a in (b", "a on (b)", "!a=b"] {
            assert!(bad.parse::<LabelSelector>().is_err(), "{bad:?}");
        }
    }
}
