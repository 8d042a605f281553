//! Holds today's build to what each release in `tests/released` offered. A later release may add
//! to that, and never remove from it. The README there says how a release is pinned.

mod chart;
mod config;
mod flags;
mod guests;
mod output;
mod sdk;
mod state;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use wasdra_harness::folders::{entries, repository};

/// Short statements about an interface, such as `run --cdi-dir default /var/run/cdi`.
type Facts = BTreeSet<String>;

/// One folder of `tests/released`.
struct Release {
    folder: PathBuf,
    /// Whether `cargo xtask pin` asked for this release's files to be recorded before the check.
    is_being_pinned: bool,
}

/// Every pinned release, or only the one that is being pinned.
fn releases() -> Vec<Release> {
    let released = repository().join("tests/released");
    if let Some(version) = std::env::var_os("WASDRA_PIN") {
        return vec![Release {
            folder: released.join(version),
            is_being_pinned: true,
        }];
    }
    let folders = entries(&released).unwrap().into_iter();
    let releases: Vec<_> = (folders.filter(|folder| folder.is_dir()))
        .map(|folder| Release {
            folder,
            is_being_pinned: false,
        })
        .collect();
    assert!(!releases.is_empty(), "no release is pinned");
    releases
}

impl Release {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn text(&self, name: &str) -> String {
        let path = self.path(name);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Reads a JSON or YAML file.
    fn document(&self, name: &str) -> Value {
        serde_saphyr::from_str(&self.text(name)).unwrap()
    }

    fn guest(&self, name: &str) -> String {
        let module = self.path(&format!("guests/{name}.wasm"));
        module.display().to_string()
    }
}

/// Fails unless `today` has every line of the file `name` of each release.
#[track_caller]
fn assert_facts_hold(name: &str, today: &Facts) {
    for release in releases() {
        if release.is_being_pinned {
            let lines: String = today.iter().map(|fact| format!("{fact}\n")).collect();
            fs::write(release.path(name), lines).unwrap();
        }
        let pinned = release.text(name).lines().map(str::to_owned).collect();
        assert_none_lost(&release.path(name), &pinned, today);
    }
}

#[track_caller]
fn assert_none_lost(source: &Path, pinned: &Facts, today: &Facts) {
    assert!(!pinned.is_empty(), "{} pins nothing", source.display());
    // A key that was null, and so has no type in the file, may have any type today.
    let has_type = |key: &str| {
        today
            .iter()
            .any(|fact| fact.starts_with(&format!("{key} is ")))
    };
    let lost: Vec<_> = pinned
        .difference(today)
        .filter(|fact| !has_type(fact))
        .collect();
    assert!(
        lost.is_empty(),
        "{} promises what is no longer true: {lost:#?}",
        source.display()
    );
}

/// Adds the path of each key in `value`, such as `.drivers[].name`, and the type of what it holds.
fn add_keys(path: &str, value: &Value, facts: &mut Facts) {
    let kind = match value {
        // A null says nothing of the type that the key has at other times.
        Value::Null => return facts.extend([path.to_owned()]),
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            for item in items {
                add_keys(&format!("{path}[]"), item, facts);
            }
            "list"
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                // The fake API server's UIDs differ from run to run.
                let key = if key.starts_with("00000000-") {
                    "<uid>"
                } else {
                    key
                };
                add_keys(&format!("{path}.{key}"), field, facts);
            }
            "object"
        }
    };
    facts.insert(format!("{path} is {kind}"));
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
