//! YAML and JSON as people write them, with errors that name the file, line and field.

mod kubectl;
mod lines;
mod yaml;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::text::{clipped, one_line};
use crate::model::{Digest, Limits, shared};
use lines::Lines;

/// A value that remembers where each of its parts was written. Clones share it.
///
/// The value is kept as JSON text, which is what guests take. A tree of it would need some thirty
/// times the memory.
#[derive(Debug, Clone)]
pub struct Document {
    json: Arc<str>,
    origin: Arc<Origin>,
    /// Where the value sits in its file; empty for the whole file.
    prefix: String,
}

/// What an error in a document should point at.
#[derive(Debug)]
enum Origin {
    /// Text that a user wrote.
    Text {
        name: String,
        digest: Digest,
        lines: Lines,
    },
    /// A value with no lines.
    Value { name: String },
    /// A value whose innermost keys were given as flags.
    Flags,
}

/// Documents are equal if their values are, wherever those were written.
impl PartialEq for Document {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.json, &other.json) || self.json == other.json
    }
}

impl Eq for Document {}

impl Document {
    /// Reads a file. A pipe works too.
    pub fn read(path: &Path, limits: &Limits) -> Result<Self> {
        let bytes = read_limited(path, limits.config_size)?;
        Self::parse(&path.display().to_string(), &bytes, limits)
    }

    /// Parses text that came from `origin`. Text without content is an empty object.
    pub fn parse(origin: &str, bytes: &[u8], limits: &Limits) -> Result<Self> {
        let name = one_line(origin);
        let (json, lines) = yaml::parse(bytes, limits)
            .map_err(|error| anyhow!("{name}:{}: {}", error.line, one_line(&error.message)))?;
        let digest = Digest::of(bytes);
        Ok(Self::new(
            json,
            Origin::Text {
                name,
                digest,
                lines,
            },
        ))
    }

    /// Like [`parse`](Self::parse), for a guest's settings. Blank text or `null` is what a failed export or an
    /// unset variable leaves, so it is refused instead of meaning the guest's defaults.
    pub fn parse_settings(origin: &str, bytes: &[u8], limits: &Limits) -> Result<Self> {
        let document = Self::parse(origin, bytes, limits)?;
        ensure!(
            !["", "null", "---"].contains(&encoding_rs::UTF_8.decode(bytes).0.trim()),
            "{} is empty; for the guest's defaults, write {{}} or give no settings",
            one_line(origin)
        );
        Ok(document)
    }

    /// Parses each document of a file of Kubernetes manifests, to the values that kubectl would send.
    pub fn parse_manifests(origin: &str, bytes: &[u8], limits: &Limits) -> Result<Vec<Self>> {
        let (name, digest) = (one_line(origin), Digest::of(bytes));
        let documents = yaml::parse_all(bytes, limits, true)
            .map_err(|error| anyhow!("{name}:{}: {}", error.line, one_line(&error.message)))?;
        let document = |(json, lines): (String, Lines)| {
            let (name, digest) = (name.clone(), digest.clone());
            Self::new(
                json,
                Origin::Text {
                    name,
                    digest,
                    lines,
                },
            )
        };
        Ok(documents.into_iter().map(document).collect())
    }

    /// Settings that were left out.
    pub fn empty() -> Self {
        Self::from_json("no settings were given", "{}")
    }

    /// Takes back what [`json`](Self::json) gave, byte for byte and without parsing it.
    pub fn from_json(origin: &str, json: impl Into<Arc<str>>) -> Self {
        let name = one_line(origin);
        Self::new(json, Origin::Value { name })
    }

    /// A value with no lines to point at.
    pub fn from_value(origin: &str, value: Value) -> Self {
        Self::from_json(origin, value.to_string())
    }

    /// A value that was made from flags. An error in `rules[2].rpcError` names `--rpc-error`.
    pub fn from_flags(value: &Value) -> Self {
        Self::new(value.to_string(), Origin::Flags)
    }

    fn new(json: impl Into<Arc<str>>, origin: Origin) -> Self {
        Self {
            json: json.into(),
            origin: Arc::new(origin),
            prefix: String::new(),
        }
    }

    /// The piece of this document's JSON that was found at `path`.
    pub fn part(&self, path: &str, json: &str) -> Self {
        Self {
            json: json.into(),
            origin: self.origin.clone(),
            prefix: join(&self.prefix, path),
        }
    }

    /// Whether this is a [`part`](Self::part) of a larger file, as a config's settings are.
    pub fn is_part(&self) -> bool {
        !self.prefix.is_empty()
    }

    /// The value as JSON with sorted keys and no spaces. Stored versions of a driver are named by
    /// a hash of this text, so its form must never change.
    pub fn json(&self) -> String {
        self.as_json().to_owned()
    }

    /// Like [`json`](Self::json), without the copy.
    pub fn as_json(&self) -> &str {
        &self.json
    }

    /// The digest of the whole text that this value was parsed from, if there was any.
    pub fn text_digest(&self) -> Option<&Digest> {
        match &*self.origin {
            Origin::Text { digest, .. } => Some(digest),
            Origin::Value { .. } | Origin::Flags => None,
        }
    }

    /// The value as a `T`.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T> {
        shared::json::parse(&self.json)
            .map_err(|error| anyhow!(self.explain(error.field.as_deref(), &error.message)))
    }

    /// Puts the file, line and field before `message`.
    pub fn explain(&self, field: Option<&str>, message: &str) -> String {
        let path = join(&self.prefix, field.unwrap_or_default().trim_matches('.'));
        let shown = clipped(&path, 300);
        let place = match &*self.origin {
            Origin::Flags => flag_of(&shown).map_or_else(String::new, |flag| flag + ": "),
            Origin::Text { name, .. } | Origin::Value { name } if path.is_empty() => {
                format!("{name}: ")
            }
            Origin::Text { name, lines, .. } => format!("{name}:{}: {shown}: ", lines.find(&path)),
            Origin::Value { name } => format!("{name}: {shown}: "),
        };
        one_line(&(place + &clipped(message, 2000)))
    }
}

/// Reads at most one byte more than `limit`, so that an endless file is noticed as too large.
pub fn read_limited(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| {
            file.take((limit as u64).saturating_add(1))
                .read_to_end(&mut bytes)
        })
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes)
}

fn join(parent: &str, child: &str) -> String {
    if parent.is_empty() || child.is_empty() || child.starts_with('[') {
        format!("{parent}{child}")
    } else {
        format!("{parent}.{child}")
    }
}

/// The flag for the innermost key of `path`, unless the path ends above the flags.
fn flag_of(path: &str) -> Option<String> {
    Some(flag_for(path.rsplit_once('.')?.1))
}

/// `--rpc-error` for the key `rpcError`.
pub fn flag_for(key: &str) -> String {
    let mut flag = String::from("--");
    for letter in key.chars() {
        flag.extend(letter.is_ascii_uppercase().then_some('-'));
        flag.push(letter.to_ascii_lowercase());
    }
    flag
}

/// The choice that `found` is most likely a misspelling of.
pub fn closest<'a>(found: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let found = clipped(found, 100).to_lowercase();
    let distance = |choice| (strsim::osa_distance(&found, choice), choice);
    let (distance, choice) = choices.into_iter().map(distance).min()?;
    (distance <= found.len().div_ceil(3)).then_some(choice)
}

#[cfg(test)]
mod tests;
