//! YAML and JSON as people write them, with errors that name the file, line and field.

mod yaml;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::text::{clipped, one_line};
use crate::model::{JsonObject, Limits};

/// A value that remembers where each of its parts was written.
#[derive(Debug, Clone)]
pub struct Document {
    pub value: Value,
    origin: String,
    /// Where the value sits in its file; empty for the whole file.
    prefix: String,
    lines: Option<Arc<Lines>>,
}

/// The line of a value, and of its parts by key or index.
#[derive(Debug, Clone)]
struct Lines {
    line: usize,
    parts: Vec<(Box<str>, Lines)>,
}

impl Lines {
    /// The line of the deepest part of `path` that exists.
    fn find(&self, path: &str) -> usize {
        let path = path.trim_start_matches(['.', '[', ']']);
        // Keys may hold dots, so the longest key that fits wins.
        let fitting = self.parts.iter().filter_map(|(key, part)| {
            let rest = path.strip_prefix(&**key)?;
            (rest.is_empty() || rest.starts_with(['.', '[', ']'])).then_some((rest, part))
        });
        fitting
            .min_by_key(|(rest, _)| rest.len())
            .map_or(self.line, |(rest, part)| part.find(rest))
    }
}

impl PartialEq for Document {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl Document {
    /// Reads a file. A pipe works too.
    pub fn read(path: &Path, limits: &Limits) -> Result<Self> {
        Self::parse(
            &path.display().to_string(),
            &read_limited(path, limits.config_size)?,
            limits,
        )
    }

    /// Parses text that came from `origin`. Text without content is an empty object.
    pub fn parse(origin: &str, bytes: &[u8], limits: &Limits) -> Result<Self> {
        let origin = one_line(origin);
        let parsed = yaml::parse(bytes, limits)
            .map_err(|error| anyhow!("{origin}:{}: {}", error.line, one_line(&error.message)))?;
        Ok(match parsed {
            Some((value, lines)) => Self {
                value,
                origin,
                prefix: String::new(),
                lines: Some(Arc::new(lines)),
            },
            None => Self::from_value(&origin, JsonObject::new().into()),
        })
    }

    /// Settings that were left out.
    pub fn empty() -> Self {
        Self::from_value("settings", JsonObject::new().into())
    }

    /// A value with no lines to point at.
    pub fn from_value(origin: &str, value: Value) -> Self {
        Self {
            value,
            origin: one_line(origin),
            prefix: String::new(),
            lines: None,
        }
    }

    /// `value`, which was found at `path` in this document. Null becomes an empty object.
    pub fn part(&self, path: &str, value: Value) -> Self {
        let value = if value.is_null() {
            JsonObject::new().into()
        } else {
            value
        };
        Self {
            value,
            origin: self.origin.clone(),
            prefix: join(&self.prefix, path),
            lines: self.lines.clone(),
        }
    }

    /// The value as JSON text.
    pub fn json(&self) -> String {
        self.value.to_string()
    }

    /// The value as a `T`.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T> {
        serde_path_to_error::deserialize(&self.value).map_err(|error| {
            anyhow!(self.explain(Some(&error.path().to_string()), &error.inner().to_string()))
        })
    }

    /// Puts the file, line and field before `message`, and after it the likely mend for a misspelling.
    pub fn explain(&self, field: Option<&str>, message: &str) -> String {
        let mut path = join(&self.prefix, field.unwrap_or_default().trim_matches('.'));
        let misspelling = Misspelling::in_message(message);
        if let Some(key) = misspelling.as_ref().filter(|m| m.is_key).map(|m| m.found)
            && path.rsplit('.').next() != Some(key)
        {
            path = join(&path, key);
        }
        let mut text = self.origin.clone();
        if let Some(lines) = self.lines.as_ref().filter(|_| !path.is_empty()) {
            text += &format!(":{}", lines.find(&path));
        }
        if !path.is_empty() {
            text += &format!(": {}", clipped(&path, 300));
        }
        text += &format!(": {}", clipped(message, 2000));
        if let Some(meant) = misspelling.and_then(|m| m.meant) {
            text += &format!("; did you mean `{meant}`?");
        }
        if message.contains("expected a boolean") {
            text += "; write true or false";
        } else if message.contains("expected a string") {
            text += "; if it is meant as text, put it in quotes";
        }
        one_line(&text)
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
    let dot = if parent.is_empty() || child.is_empty() || child.starts_with('[') {
        ""
    } else {
        "."
    };
    format!("{parent}{dot}{child}")
}

/// Read from serde's wording, so that guests need no code of their own for suggestions.
struct Misspelling<'a> {
    is_key: bool,
    found: &'a str,
    meant: Option<&'a str>,
}

impl<'a> Misspelling<'a> {
    fn in_message(message: &'a str) -> Option<Self> {
        let key = message.find("unknown field `");
        let start = key.or_else(|| message.find("unknown variant `"))?;
        let mut names = message[start..].split('`').skip(1).step_by(2);
        let found = names.next()?;
        let meant = closest(found, names).filter(|_| !message.contains("did you mean"));
        Some(Self {
            is_key: key.is_some(),
            found,
            meant,
        })
    }
}

/// The choice that `found` is most likely a misspelling of.
pub fn closest<'a>(found: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| clipped(name, 100).to_lowercase().replace(['-', '_'], "");
    let found = plain(found);
    let distances = choices
        .into_iter()
        .take(200)
        .map(|choice| (strsim::osa_distance(&found, &plain(choice)), choice));
    distances
        .min()
        .filter(|(distance, _)| *distance <= found.len().div_ceil(3))
        .map(|(_, choice)| choice)
}

#[cfg(test)]
mod tests;
