//! The paths in grants: `*`, `?` and `[a-z]` within a component, covering all below.

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};

pub const MAX_PATH_BYTES: usize = 4096;

#[derive(Debug, Clone, PartialEq)]
enum Token {
    Char(char),
    AnyChar,
    AnyText,
    Class {
        ranges: Vec<RangeInclusive<char>>,
        negated: bool,
    },
}

/// An absolute node path that may hold wildcards.
#[derive(Debug, Clone)]
pub struct Pattern(Vec<Vec<Token>>);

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
            tokens(name)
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

    /// Whether `path` lies below a match.
    pub fn is_above(&self, path: &[String]) -> bool {
        path.len() > self.0.len() && self.agrees_with(path)
    }

    /// Whether `path` is a folder on the way to a match.
    pub fn is_below(&self, path: &[String]) -> bool {
        path.len() < self.0.len() && self.agrees_with(path)
    }

    /// Whether this covers every path that `other` does. When in doubt it says no.
    pub fn includes(&self, other: &Self) -> bool {
        other.0.len() >= self.0.len()
            && self
                .0
                .iter()
                .zip(&other.0)
                .all(|(ours, theirs)| matches(ours, theirs))
    }

    fn agrees_with(&self, path: &[String]) -> bool {
        self.0
            .iter()
            .zip(path)
            .all(|(ours, name)| matches(ours, &literal(name)))
    }
}

fn literal(name: &str) -> Vec<Token> {
    name.chars().map(Token::Char).collect()
}

fn tokens(component: &str) -> Result<Vec<Token>> {
    let mut tokens = Vec::new();
    let mut chars = component.chars();
    while let Some(c) = chars.next() {
        tokens.push(match c {
            '*' => Token::AnyText,
            '?' => Token::AnyChar,
            '[' => {
                let Some((class, rest)) = chars.as_str().split_once(']') else {
                    bail!("a [ is never closed");
                };
                chars = rest.chars();
                class_token(class)?
            }
            c => Token::Char(c),
        });
    }
    Ok(tokens)
}

fn class_token(class: &str) -> Result<Token> {
    let members = class.strip_prefix(['!', '^']);
    let chars: Vec<char> = members.unwrap_or(class).chars().collect();
    let mut rest = chars.as_slice();
    let mut ranges = Vec::new();
    while let [first, '-', last, tail @ ..] | [first @ last, tail @ ..] = rest {
        ensure!(first <= last, "the range {first}-{last} runs backwards");
        ranges.push(*first..=*last);
        rest = tail;
    }
    ensure!(!ranges.is_empty(), "[] matches nothing");
    Ok(Token::Class {
        ranges,
        negated: members.is_some(),
    })
}

impl Token {
    /// Whether this stands for one character, and for every one that `other` may be.
    fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::AnyText) => false,
            (Self::AnyChar, _) => true,
            (Self::Class { ranges, negated }, Self::Char(c)) => {
                ranges.iter().any(|range| range.contains(c)) != *negated
            }
            (
                Self::Class {
                    ranges,
                    negated: false,
                },
                Self::Class {
                    ranges: theirs,
                    negated: false,
                },
            ) => theirs.iter().all(|part| {
                ranges
                    .iter()
                    .any(|range| range.contains(part.start()) && range.contains(part.end()))
            }),
            _ => self == other,
        }
    }
}

/// Backtracks only to the last `*`, so the time is at worst the product of the lengths.
fn matches(pattern: &[Token], text: &[Token]) -> bool {
    let (mut p, mut t) = (0, 0);
    let mut last_star = None;
    while t < text.len() {
        match (pattern.get(p), last_star) {
            (Some(Token::AnyText), _) => {
                p += 1;
                last_star = Some((p, t));
            }
            (Some(token), _) if token.includes(&text[t]) => (p, t) = (p + 1, t + 1),
            (_, Some((after_star, from))) => {
                (p, t) = (after_star, from + 1);
                last_star = Some((p, t));
            }
            _ => return false,
        }
    }
    pattern[p..].iter().all(|token| *token == Token::AnyText)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guest::capabilities::grants::grant_covers;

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
            assert_eq!(grant_covers(pattern, path), covered, "{pattern} {path}");
        }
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
