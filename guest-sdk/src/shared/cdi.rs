//! How a container runtime finds a vendor's CDI devices.

use std::collections::BTreeMap;

use serde_json::Value;

/// Where runtimes look for specs. A later folder takes precedence.
pub const SPEC_FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];

/// Refuses a malformed kind, and one whose specs belong to claims.
pub fn check_kind(kind: &str) -> Result<(), &'static str> {
    let is_part = |part: &str, max_bytes| {
        part.starts_with(|c: char| c.is_ascii_alphabetic())
            && part.len() <= max_bytes
            && is_name(part, "_-.")
    };
    match kind.split_once('/') {
        Some((vendor, class)) if vendor.starts_with("wasdra.") || class == "metadata" => {
            Err("is among wasdra's own kinds, whose devices belong to other claims")
        }
        Some((vendor, class)) if is_part(vendor, 253) && is_part(class, 63) => Ok(()),
        _ => Err("is not a CDI kind, such as nvidia.com/gpu"),
    }
}

fn is_name(name: &str, punctuation: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || punctuation.contains(c))
}

/// Whether a runtime reads a file of this name.
pub fn is_spec_file(name: &str) -> bool {
    name.ends_with(".json") || name.ends_with(".yaml")
}

/// One spec file.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Spec {
    /// The file's path on the node.
    pub path: String,
    /// The spec as JSON, also where the file is YAML.
    pub content: Value,
}

impl Spec {
    /// Each device's name, with its whole entry.
    pub fn devices(&self) -> impl Iterator<Item = (&str, &Value)> {
        let entries = self.content["devices"].as_array().into_iter().flatten();
        entries.filter_map(|entry| Some((entry["name"].as_str()?, entry)))
    }

    /// Turns the names that YAML read as numbers into text, and checks all names.
    fn check_names(&mut self) -> Result<(), &'static str> {
        let entries = self
            .content
            .get_mut("devices")
            .and_then(Value::as_array_mut);
        let mut names = Vec::new();
        for entry in entries.ok_or("it has no list of `devices`")? {
            let name = entry.get_mut("name").ok_or("a device has no `name`")?;
            if name.is_number() {
                *name = name.to_string().into();
            }
            let name = name.as_str().filter(|name| is_name(name, "_-.:"));
            names.push(name.ok_or("a device's `name` is malformed")?);
        }
        names.sort_unstable();
        match names.windows(2).any(|pair| pair[0] == pair[1]) {
            true => Err("two of its devices have the same `name`"),
            false => Ok(()),
        }
    }

    fn precedence(&self) -> Option<usize> {
        SPEC_FOLDERS
            .iter()
            .position(|folder| self.path.starts_with(folder))
    }
}

/// The specs of one kind.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Specs {
    /// The files. No two of them have a device of the same name.
    pub files: Vec<Spec>,
    /// Why a file or a device was left out, for the operator.
    pub notes: Vec<String>,
}

impl Specs {
    /// Keeps each device only in the file from which a runtime takes it.
    #[doc(hidden)]
    pub fn resolve(mut files: Vec<Spec>, mut notes: Vec<String>) -> Self {
        files.retain_mut(|file| {
            let checked = file.check_names();
            notes.extend(
                checked
                    .err()
                    .map(|why| format!("left out {}: {why}", file.path)),
            );
            checked.is_ok()
        });
        let mut definers: BTreeMap<String, Vec<&Spec>> = BTreeMap::new();
        for file in &files {
            for (name, _) in file.devices() {
                definers.entry(name.into()).or_default().push(file);
            }
        }
        let mut winners = BTreeMap::new();
        for (name, mut files) in definers {
            let highest = files.iter().map(|file| file.precedence()).max();
            files.retain(|file| Some(file.precedence()) == highest);
            match files[..] {
                [only] => drop(winners.insert(name, only.path.clone())),
                [first, second, ..] => notes.push(format!(
                    "left out the device {name}: both {} and {} define it; remove one of them",
                    first.path, second.path
                )),
                [] => {}
            }
        }
        for Spec { path, content } in &mut files {
            let winner = |entry: &Value| winners.get(entry["name"].as_str()?);
            if let Some(entries) = content["devices"].as_array_mut() {
                entries.retain(|entry| winner(entry) == Some(&*path));
            }
        }
        Self { files, notes }
    }
}
