//! Path patterns, as in grants. Within one path component, `*` matches any text, `?` any one
//! character, `[a-z]` one of a set and `[!a-z]` or `[^a-z]` one outside it.
//! [`node::glob`](crate::node::glob) finds the node's paths that match one.

use crate::shared::glob::name_matches;

/// Whether `pattern` holds a wildcard.
pub fn is_pattern(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// Whether the whole of `path` matches.
///
/// ```
/// # use wasdra_sdk::glob::matches;
/// assert!(matches("/dev/tty[A-Z]*", "/dev/ttyUSB0"));
/// assert!(!matches("/dev/*", "/dev/net/tun"));
/// ```
pub fn matches(pattern: &str, path: &str) -> bool {
    let mut names = path.split('/');
    let mut parts = pattern.split('/');
    parts.all(|part| names.next().is_some_and(|name| name_matches(part, name)))
        && names.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_within_one_component() {
        let matching = [
            ("*", ""),
            ("a*b*c", "aXbbYc"),
            ("?é", "ñé"),
            ("sd[a-cx]", "sdx"),
            ("sd[!a-c]", "sdd"),
            ("[a-]", "-"),
            ("a[", "a["),
        ];
        for (pattern, path) in matching {
            assert!(matches(pattern, path), "{pattern} {path}");
        }
        for (pattern, path) in [("*", "a/b"), ("a*b", "abc"), ("?", ""), ("[^a]", "a")] {
            assert!(!matches(pattern, path), "{pattern} {path}");
        }
        assert!(!matches(&format!("{}b", "a*".repeat(50)), &"a".repeat(200)));
    }
}
