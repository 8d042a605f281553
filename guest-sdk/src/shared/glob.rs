//! Wildcards within one component of a path: `*`, `?`, `[a-z]`, and `[!a-z]` or `[^a-z]`. A grant
//! may also hold the component `**`.

use std::ops::RangeInclusive;

/// The component of a grant that stands for any number of folders, even none.
pub const ANY_FOLDERS: &str = "**";

/// Whether `path` matches a grant, or lies below a match. Both are given as their components.
pub fn covers(grant: &[impl AsRef<str>], path: &[impl AsRef<str>]) -> bool {
    matches_start(grant, path, |part, name| name_matches(part, name.as_ref()))
}

/// Whether something below `path` could match a grant.
pub fn has_match_below(grant: &[impl AsRef<str>], path: &[impl AsRef<str>]) -> bool {
    let fixed = grant.iter().take_while(|part| part.as_ref() != ANY_FOLDERS);
    let depth = fixed.clone().count();
    (path.len() < depth || depth < grant.len())
        && (fixed.zip(path)).all(|(part, name)| name_matches(part.as_ref(), name.as_ref()))
}

/// Whether a grant matches the first components of `path`, where `fits` compares two components.
///
/// Each run of components between two `**` takes the first place where it fits and is never tried
/// again, so the time is at worst the product of the lengths. A `**` at the end needs one component.
pub fn matches_start<P: AsRef<str>, T>(
    grant: &[P],
    path: &[T],
    fits: impl Fn(&str, &T) -> bool,
) -> bool {
    let end_of = |run: &[P], start: usize| {
        let names = path.get(start..start + run.len())?;
        let mut pairs = run.iter().zip(names);
        (pairs.all(|(part, name)| fits(part.as_ref(), name))).then_some(start + run.len())
    };
    let mut runs = grant.split(|part| part.as_ref() == ANY_FOLDERS);
    let first = runs.next().and_then(|run| end_of(run, 0));
    let search = |from, run| (from..path.len()).find_map(|start| end_of(run, start));
    first.and_then(|end| runs.try_fold(end, search)).is_some()
}

/// One element of a pattern.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Token<'a> {
    /// This character. A `[` that is never closed stands for itself.
    Char(char),
    /// `?`
    AnyChar,
    /// `*`
    AnyText,
    /// `[members]`, or `[!members]`.
    Set {
        /// The characters and ranges, as [`ranges`] reads them.
        members: &'a str,
        /// Whether the set stands for the characters outside it.
        negated: bool,
    },
}

/// The elements of one component of a pattern.
pub fn tokens(pattern: &str) -> impl Iterator<Item = Token<'_>> + Clone {
    let mut rest = pattern.chars();
    std::iter::from_fn(move || {
        Some(match rest.next()? {
            '*' => Token::AnyText,
            '?' => Token::AnyChar,
            '[' => match rest.as_str().split_once(']') {
                Some((set, after)) => {
                    rest = after.chars();
                    let outside = set.strip_prefix(['!', '^']);
                    Token::Set {
                        members: outside.unwrap_or(set),
                        negated: outside.is_some(),
                    }
                }
                None => Token::Char('['),
            },
            c => Token::Char(c),
        })
    })
}

/// The ranges in a set. A single character is a range of one.
pub fn ranges(members: &str) -> impl Iterator<Item = RangeInclusive<char>> {
    let mut rest = members.chars();
    std::iter::from_fn(move || {
        let low = rest.next()?;
        let mut ahead = rest.clone();
        let (Some('-'), Some(high)) = (ahead.next(), ahead.next()) else {
            return Some(low..=low);
        };
        rest = ahead;
        Some(low..=high)
    })
}

/// Whether the whole of `name` matches `pattern`.
pub fn name_matches(pattern: &str, name: &str) -> bool {
    includes(tokens(pattern), name.chars().map(Token::Char))
}

/// Whether `wide` matches every name that `narrow` does. When in doubt it says no.
///
/// Only the last `*` is ever tried again, so the time is at worst the product of the lengths.
pub fn includes<'a>(
    mut wide: impl Iterator<Item = Token<'a>> + Clone,
    mut narrow: impl Iterator<Item = Token<'a>> + Clone,
) -> bool {
    let mut last_star = None;
    loop {
        let ours = wide.next();
        if matches!(ours, Some(Token::AnyText)) {
            last_star = Some((wide.clone(), narrow.clone()));
            continue;
        }
        let Some(theirs) = narrow.next() else {
            return ours.is_none();
        };
        if ours.is_some_and(|ours| ours.includes(theirs)) {
            continue;
        }
        // The last `*` takes one more token, and matching goes on from there.
        let Some((after_star, untaken)) = &mut last_star else {
            return false;
        };
        untaken.next();
        (wide, narrow) = (after_star.clone(), untaken.clone());
    }
}

impl Token<'_> {
    /// Whether this stands for one character, and for every one that `other` may be.
    fn includes(self, other: Self) -> bool {
        match (self, other) {
            (Self::Char(ours), Self::Char(theirs)) => ours == theirs,
            (_, Self::AnyText) => false,
            (Self::AnyChar, _) => true,
            (Self::Set { members, negated }, Self::Char(c)) => {
                ranges(members).any(|range| range.contains(&c)) != negated
            }
            (
                Self::Set { members, negated },
                Self::Set {
                    members: theirs,
                    negated: also,
                },
            ) => match (negated, also) {
                (false, false) => ranges(theirs).all(|part| {
                    ranges(members)
                        .any(|range| range.contains(part.start()) && range.contains(part.end()))
                }),
                (true, true) => ranges(members).eq(ranges(theirs)),
                _ => false,
            },
            _ => false,
        }
    }
}
