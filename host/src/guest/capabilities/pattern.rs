//! The paths in grants: `*`, `?` and `[a-z]` within a component, and the component `**` for any
//! number of folders. A path covers all below it.

use anyhow::{Result, ensure};

use crate::model::shared::glob::{self, ANY_FOLDERS, Token, tokens};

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
        let mut components: Vec<String> = components.collect::<Result<_>>()?;
        // At the end it covers the same as `*`, which `includes` is surer of.
        if let Some(last) = components.last_mut().filter(|last| *last == ANY_FOLDERS) {
            *last = "*".into();
        }
        Ok(Self(components))
    }

    /// The pattern for exactly this path, whatever characters it holds.
    pub fn literal(path: &[String]) -> Self {
        Self(path.iter().map(|name| literal(name)).collect())
    }

    /// Whether `path` matches, or lies below a match.
    pub fn covers(&self, path: &[String]) -> bool {
        glob::covers(&self.0, path)
    }

    /// Whether `path` is a folder on the way to a match.
    pub fn has_match_below(&self, path: &[String]) -> bool {
        glob::has_match_below(&self.0, path)
    }

    /// Whether this covers every path that `other` does. When in doubt it says no.
    pub fn includes(&self, other: &Self) -> bool {
        let includes = |other: &[String]| {
            glob::matches_start(&self.0, other, |ours, theirs| {
                // Only a `**` of ours can stand for one of theirs.
                theirs != ANY_FOLDERS && glob::includes(tokens(ours), tokens(theirs))
            })
        };
        // All that `/a/**/b` covers lies below `/a`, and so is covered by `/a/*`.
        let any_folders = other.0.iter().position(|part| part == ANY_FOLDERS);
        includes(&other.0)
            || any_folders.is_some_and(|at| includes(&[&other.0[..at], &["*".into()]].concat()))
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
            ("/sys/**/numa_node", "/sys/numa_node", true),
            ("/sys/**/numa_node", "/sys/a/b/numa_node/c", true),
            ("/sys/**/numa_node", "/sys/a/b", false),
            ("/sys/**/a/b/**/c", "/sys/a/a/b/x/c", true),
            ("/sys/**/a/b", "/sys/a/x/b", false),
            ("/sys/**", "/sys", false),
            ("/sys/**", "/sys/a/b", true),
            ("/sys/a**/c", "/sys/a/b/c", false),
        ] {
            let covers = Pattern::parse(pattern).unwrap().covers(&split_path(path));
            assert_eq!(covers, covered, "{pattern} {path}");
        }
    }

    #[test]
    fn a_grant_of_all_below_a_folder_includes_a_request_with_any_folders() {
        let asked = Pattern::parse("/sys/**/numa_node").unwrap();
        for (granted, includes) in [("/sys/*", true), ("/sys/**", true), ("/sys/*/*", false)] {
            assert_eq!(
                Pattern::parse(granted).unwrap().includes(&asked),
                includes,
                "{granted}"
            );
        }
    }

    #[test]
    fn any_folders_are_matched_in_bounded_time() {
        let pattern = Pattern::parse(&format!("{}/b", "/**/a".repeat(60))).unwrap();
        assert!(!pattern.covers(&split_path(&"/a".repeat(128))));
        assert!(pattern.includes(&pattern));
    }

    /// Tries every way to match, as the manual defines it.
    fn covers_slowly(pattern: &[&str], path: &[String]) -> bool {
        match pattern {
            [] => true,
            ["**"] => !path.is_empty(),
            ["**", rest @ ..] => (0..=path.len()).any(|skip| covers_slowly(rest, &path[skip..])),
            [part, rest @ ..] => path.split_first().is_some_and(|(name, below)| {
                glob::name_matches(part, name) && covers_slowly(rest, below)
            }),
        }
    }

    #[test]
    fn any_folders_cover_and_include_soundly() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut draw = |parts: &[&'static str], most| -> Vec<&'static str> {
            (0..random.usize(1..=most))
                .map(|_| parts[random.usize(..parts.len())])
                .collect()
        };
        let mut tried = 0;
        for _ in 0..20_000 {
            let texts = [(); 2].map(|()| draw(&["a", "b", "*", "**", "**"], 4));
            let [wide, narrow] =
                [0, 1].map(|n| Pattern::parse(&format!("/{}", texts[n].join("/"))).unwrap());
            let path = split_path(&draw(&["a", "b", "c"], 6).join("/"));
            assert_eq!(
                wide.covers(&path),
                covers_slowly(&texts[0], &path),
                "{wide:?} {path:?}"
            );
            if wide.covers(&path) {
                let is_visible = |above| wide.covers(above) || wide.has_match_below(above);
                assert!((0..path.len()).all(|depth| is_visible(&path[..depth])));
            }
            if wide.includes(&narrow) && narrow.covers(&path) {
                tried += 1;
                assert!(wide.covers(&path), "{wide:?} {narrow:?} {path:?}");
            }
        }
        assert!(tried > 1000, "{tried}");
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
