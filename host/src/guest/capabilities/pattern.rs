//! The paths in grants: `*`, `?` and `[a-z]` within a component, covering all below.

use anyhow::{Result, ensure};

use crate::model::shared::glob::{self, Token, tokens};

pub const MAX_PATH_BYTES: usize = 4096;

/// An absolute node path that may hold wildcards.
#[derive(Debug, Clone)]
pub struct Pattern(Vec<String>);

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(text.starts_with('/'), "it must start with /");
        ensure!(
            text.len() <= MAX_PATH_BYTES,
            "it is longer than {MAX_PATH_BYTES} bytes"
        );
        ensure!(
            !text.contains(char::is_control),
            "it holds a control character"
        );
        let components = text.split('/').filter(|name| !name.is_empty()).map(|name| {
            ensure!(name != "." && name != "..", "it may not hold . or ..");
            tokens(name).try_for_each(check_token)?;
            Ok(name.to_owned())
        });
        Ok(Self(components.collect::<Result<_>>()?))
    }

    /// The pattern for exactly this path, whatever characters it holds.
    pub fn literal(path: &[String]) -> Self {
        Self(path.iter().map(|name| literal(name)).collect())
    }

    /// Whether `path` matches, or lies below a match.
    pub fn covers(&self, path: &[String]) -> bool {
        path.len() >= self.0.len() && self.agrees_with(path)
    }

    /// Whether `path` is a folder on the way to a match.
    pub fn has_match_below(&self, path: &[String]) -> bool {
        path.len() < self.0.len() && self.agrees_with(path)
    }

    /// Whether this covers every path that `other` does. When in doubt it says no.
    pub fn includes(&self, other: &Self) -> bool {
        other.0.len() >= self.0.len()
            && self
                .0
                .iter()
                .zip(&other.0)
                .all(|(ours, theirs)| glob::includes(tokens(ours), tokens(theirs)))
    }

    fn agrees_with(&self, path: &[String]) -> bool {
        self.0
            .iter()
            .zip(path)
            .all(|(ours, name)| glob::name_matches(ours, name))
    }
}

/// Puts each wildcard into a set of its own, where it stands for itself.
fn literal(name: &str) -> String {
    name.replace('[', "[[]")
        .replace('*', "[*]")
        .replace('?', "[?]")
}

/// Refuses what a guest's pattern may hold, but is surely a mistake in a grant.
fn check_token(token: Token) -> Result<()> {
    ensure!(token != Token::Char('['), "a [ is never closed");
    if let Token::Set { members, .. } = token {
        ensure!(!members.is_empty(), "[] matches nothing");
        for (first, last) in glob::ranges(members).map(|range| range.into_inner()) {
            ensure!(first <= last, "the range {first}-{last} runs backwards");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guest::capabilities::paths::split_path;

    #[test]
    fn a_pattern_covers_its_matches_and_all_below_them() {
        for (pattern, path, covered) in [
            ("/dev/ttyUSB*", "/dev/ttyUSB0", true),
            ("/dev/ttyUSB*", "/dev/ttyS0", false),
            ("/dev/tty[A-Z]?", "/dev/ttyS0/x", true),
            ("/dev/tty[!A-Z]", "/dev/ttyS", false),
            ("/dev/*/a", "/dev/x/y/a", false),
            ("/dev/a", "/dev/ab", false),
            ("/dev/a", "/dev", false),
            ("/dev/[*]", "/dev/a", false),
            ("/", "/etc", true),
        ] {
            let covers = Pattern::parse(pattern).unwrap().covers(&split_path(path));
            assert_eq!(covers, covered, "{pattern} {path}");
        }
    }

    #[test]
    fn a_literal_path_covers_only_itself() {
        let path = |name: &str| [name.to_owned()];
        let pattern = Pattern::literal(&path("[a]*?"));
        assert!(pattern.covers(&path("[a]*?")));
        assert!(!pattern.covers(&path("axy")) && !pattern.covers(&path("[a]xy")));
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for bad in [
            "",
            "dev",
            "/dev/../etc",
            "/dev/[a",
            "/dev/[]",
            "/dev/[z-a]",
            "/a\0",
        ] {
            assert!(Pattern::parse(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_pattern_that_includes_another_covers_whatever_that_covers() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = |parts: &[&str]| -> String {
            (0..random.usize(1..4))
                .map(|_| parts[random.usize(..parts.len())])
                .collect()
        };
        let wild = ["a", "b", "*", "?", "[ab]", "[!a]", "[a-c]"];
        let mut tried = 0;
        for _ in 0..20_000 {
            let [wide, narrow] =
                [(); 2].map(|()| Pattern::parse(&format!("/{}", draw(&wild))).unwrap());
            let path = [draw(&["a", "b", "c", "d"])];
            if wide.includes(&narrow) && narrow.covers(&path) {
                tried += 1;
                assert!(wide.covers(&path), "{wide:?} {narrow:?} {path:?}");
            }
        }
        assert!(tried > 100, "{tried}");
    }
}
