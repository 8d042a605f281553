//! Paths as the capabilities handle them: lists of names, counted from the host root.

use anyhow::{Context, Result, ensure};

use super::pattern::{MAX_PATH_BYTES, Pattern};
use crate::model::text::quoted;

/// The names in a path, without empty ones and `.`.
pub fn split_path(path: &str) -> Vec<String> {
    let names = path.split('/').filter(|name| !matches!(*name, "" | "."));
    names.map(str::to_owned).collect()
}

/// The absolute path with these names.
pub fn join_path(names: &[String]) -> String {
    format!("/{}", names.join("/"))
}

/// Checks a path in a container, and writes it in its shortest form.
pub fn container_path(path: &str) -> Result<String> {
    let names = split_path(path);
    ensure!(
        path.starts_with('/')
            && path.len() <= MAX_PATH_BYTES
            && !path.contains(char::is_control)
            && !names.is_empty()
            && !names.iter().any(|name| name == ".."),
        "its path in the container, {}, must be absolute, below /, and free of ..",
        quoted(path)
    );
    Ok(join_path(&names))
}

/// The paths of one kind of grant.
#[derive(Default)]
pub struct PathSet(Vec<Pattern>);

impl PathSet {
    /// `key` names the grant in an error.
    pub fn parse<'a>(key: &str, paths: impl IntoIterator<Item = &'a String>) -> Result<Self> {
        let parse = |path: &String| {
            Pattern::parse(path)
                .with_context(|| format!("{key}: {} is not a valid path", quoted(path)))
        };
        paths
            .into_iter()
            .map(parse)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// The paths that an operator granted. A malformed one grants nothing, so a guest that needs
    /// it is refused with the grant that it lacks.
    pub fn granted<'a>(paths: impl IntoIterator<Item = &'a String>) -> Self {
        Self(
            paths
                .into_iter()
                .flat_map(|path| Pattern::parse(path))
                .collect(),
        )
    }

    /// Whether `path` matches one of the paths, or lies below a match.
    pub fn covers(&self, path: &[String]) -> bool {
        self.0.iter().any(|pattern| pattern.covers(path))
    }

    /// Whether `path` is a folder on the way to a match.
    pub fn has_match_below(&self, path: &[String]) -> bool {
        self.0.iter().any(|pattern| pattern.has_match_below(path))
    }

    /// Whether the set covers all that the path in another grant does.
    pub fn includes(&self, grant: &str) -> bool {
        Pattern::parse(grant).is_ok_and(|other| self.0.iter().any(|ours| ours.includes(&other)))
    }
}
