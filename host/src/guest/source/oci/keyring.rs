//! Which keys of a pull Secret apply to a repository. These are the kubelet's rules.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::shared::glob::name_matches;

/// The entries whose keys match, in the order in which to try them.
pub fn matching<'a, T>(
    entries: &'a BTreeMap<String, T>,
    registry: &str,
    repository: &str,
) -> Vec<(&'a str, &'a T)> {
    let registry = canonical_host(registry);
    let mut found: Vec<_> = (entries.iter())
        .map(|(key, value)| (Scope::of(key), key.as_str(), value))
        .filter(|(scope, ..)| scope.covers(&registry, repository))
        .collect();
    // This puts a longer path before its prefix, and a name before a `*`.
    found.sort_by_cached_key(|(scope, ..)| Reverse(format!("{}/{}", scope.host, scope.path)));
    (found.into_iter().map(|(_, key, value)| (key, value))).collect()
}

/// What a key stands for.
struct Scope<'a> {
    host: String,
    /// How the repository's name must begin.
    path: &'a str,
}

impl<'a> Scope<'a> {
    /// Older files have URLs as keys, such as `https://example.com/v1/`.
    fn of(key: &'a str) -> Self {
        let rest = key.split_once("://").map_or(key, |(_, rest)| rest);
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let without_api = path.strip_prefix("v1/").or(path.strip_prefix("v2/"));
        Self {
            host: canonical_host(host),
            path: without_api.unwrap_or(path),
        }
    }

    fn covers(&self, registry: &str, repository: &str) -> bool {
        let ((patterns, own_port), (labels, port)) = (split(&self.host), split(registry));
        own_port == port
            && patterns.len() == labels.len()
            && (patterns.iter().zip(labels)).all(|(pattern, label)| name_matches(pattern, label))
            && repository.starts_with(self.path)
    }
}

fn canonical_host(host: &str) -> String {
    match host.to_ascii_lowercase().as_str() {
        "index.docker.io" | "registry-1.docker.io" => "docker.io".into(),
        other => other.into(),
    }
}

/// The host's DNS labels and its port.
fn split(host: &str) -> (Vec<&str>, &str) {
    let (name, port) = host.rsplit_once(':').unwrap_or((host, ""));
    (name.split('.').collect(), port)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys_for(image: &str, keys: &[&str]) -> Vec<String> {
        let entries = keys.iter().map(|key| (key.to_string(), ())).collect();
        let (registry, repository) = image.split_once('/').unwrap();
        let found = matching(&entries, registry, repository);
        found.into_iter().map(|(key, ())| key.into()).collect()
    }

    #[test]
    fn a_key_matches_by_host_port_and_path_prefix() {
        for (key, image, matches) in [
            ("example.com", "example.com/a/b", true),
            ("Example.com", "example.com/a/b", true),
            ("https://example.com/", "example.com/a", true),
            ("http://example.com/v2/", "example.com/a", true),
            ("https://example.com/v1/red", "example.com/red/a", true),
            ("https://example.com/v1/red", "example.com/blue/a", false),
            ("example.com/red", "example.com/red/a", true),
            ("example.com/red", "example.com/blue/a", false),
            ("example.com/red", "example.com/redder/a", true),
            ("example.com/red/", "example.com/redder/a", false),
            ("example.com/*", "example.com/red", false),
            ("example.com", "example.com:5000/a", false),
            ("example.com:5000", "example.com/a", false),
            ("example.com:*", "example.com:5000/a", false),
            ("example.com", "eu.example.com/a", false),
            ("*.example.com", "eu.example.com/a", true),
            ("*.example.com", "example.com/a", false),
            ("*.example.com", "a.eu.example.com/a", false),
            ("*.example.com", "eu.example.com.test/a", false),
            ("eu-*.example.*:5000/red", "eu-1.example.org:5000/red", true),
            ("https://index.docker.io/v1/", "docker.io/a/b", true),
            ("https://index.docker.io/v1/", "example.com/a/b", false),
            ("", "example.com/a", false),
        ] {
            assert_eq!(
                !keys_for(image, &[key]).is_empty(),
                matches,
                "{key} {image}"
            );
        }
    }

    #[test]
    fn the_most_specific_key_comes_first() {
        let in_order = [
            "https://eu.example.com/red/gpu",
            "eu.example.com/red",
            "eu.example.com",
            "*.example.com/red",
            "*.example.com",
        ];
        assert_eq!(keys_for("eu.example.com/red/gpu", &in_order), in_order);
    }
}
