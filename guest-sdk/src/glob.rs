//! Path patterns, as in grants. Within one path component, `*` matches any text, `?` any one
//! character, `[a-z]` one of a set and `[!a-z]` or `[^a-z]` one outside it.
//! [`node::glob`](crate::node::glob) finds the node's paths that match one.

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

/// Only the last `*` is ever retried, which bounds the time by the product of the lengths.
fn name_matches(mut pattern: &str, mut name: &str) -> bool {
    let mut last_star = None;
    loop {
        if let Some(rest) = pattern.strip_prefix('*') {
            pattern = rest;
            last_star = Some((pattern, name));
            continue;
        }
        let Some((character, rest)) = split_first(name) else {
            return pattern.is_empty();
        };
        if let Some(after) = match_one(pattern, character) {
            (pattern, name) = (after, rest);
            continue;
        }
        last_star = last_star.and_then(|(after, tried)| Some((after, split_first(tried)?.1)));
        match last_star {
            Some(retry) => (pattern, name) = retry,
            None => return false,
        }
    }
}

/// The rest of the pattern, if its first element matches. An unclosed `[` stands for itself.
fn match_one(pattern: &str, character: char) -> Option<&str> {
    let (first, rest) = split_first(pattern)?;
    match rest.split_once(']').filter(|_| first == '[') {
        Some((set, rest)) => in_set(set, character).then_some(rest),
        None => (first == '?' || first == character).then_some(rest),
    }
}

fn in_set(set: &str, character: char) -> bool {
    let negated = set.strip_prefix(['!', '^']);
    let mut rest = negated.unwrap_or(set);
    while let Some((low, after)) = split_first(rest) {
        let range = after.strip_prefix('-').and_then(split_first);
        let (high, after) = range.unwrap_or((low, after));
        if (low..=high).contains(&character) {
            return negated.is_none();
        }
        rest = after;
    }
    negated.is_some()
}

fn split_first(text: &str) -> Option<(char, &str)> {
    let mut characters = text.chars();
    Some((characters.next()?, characters.as_str()))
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
