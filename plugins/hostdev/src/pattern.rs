//! Path globs, in the syntax of Go's `filepath.Match`, which generic-device-plugin uses.

use std::collections::BTreeSet;

use serde::Deserialize;
use wasdra_sdk::glob;

use crate::files;
use crate::values::{Text, check_absolute};

#[derive(Deserialize)]
#[serde(try_from = "Text")]
pub struct Pattern {
    /// In the SDK's syntax.
    parts: Vec<String>,
}

impl TryFrom<Text> for Pattern {
    type Error = String;

    fn try_from(text: Text) -> Result<Self, String> {
        Self::parse(&text.0)
    }
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        check_absolute(text)?;
        let parts = text.split('/').filter(|part| !part.is_empty());
        match parts.map(without_escapes).collect::<Option<Vec<_>>>() {
            Some(parts) if parts.is_empty() => Err("name a path below /".into()),
            Some(parts) => Ok(Self { parts }),
            None => Err(format!("{text:?} has an unfinished [...] or \\")),
        }
    }

    pub fn text(&self) -> String {
        self.parts.iter().flat_map(|part| ["/", part]).collect()
    }

    pub fn has_wildcard(&self) -> bool {
        self.parts.iter().any(|part| glob::is_pattern(part))
    }

    /// The sorted paths that may match: one that ends in a plain name is not known to exist.
    /// Adds to `watch` the folders in which a match could come or go.
    pub fn candidates(&self, watch: &mut BTreeSet<String>) -> Vec<String> {
        let mut paths = vec![String::new()];
        let mut past_wildcard = false;
        for (index, part) in self.parts.iter().enumerate() {
            past_wildcard |= glob::is_pattern(part);
            let mut next = Vec::new();
            for path in &paths {
                let folder = if path.is_empty() { "/" } else { path };
                if past_wildcard || index + 1 == self.parts.len() {
                    watch.insert(folder.to_owned());
                }
                let mut names = vec![part.clone()];
                if glob::is_pattern(part) {
                    names = files::names(folder);
                    names.retain(|name| glob::matches(part, name));
                }
                next.extend(names.iter().map(|name| format!("{path}/{name}")));
            }
            paths = next;
        }
        paths.sort();
        paths
    }
}

/// Turns `\*` into `[*]`. Gives nothing for what Go would refuse.
fn without_escapes(part: &str) -> Option<String> {
    let (mut plain, mut chars) = (String::new(), part.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next()? {
                wildcard @ ('*' | '?' | '[') => plain.extend(['[', wildcard, ']']),
                other => plain.push(other),
            },
            '[' => {
                let (set, rest) = chars.as_str().split_once(']')?;
                if set.is_empty() {
                    return None;
                }
                plain.extend(["[", set, "]"]);
                chars = rest.chars();
            }
            _ => plain.push(c),
        }
    }
    (!matches!(plain.as_str(), "." | "..")).then_some(plain)
}
