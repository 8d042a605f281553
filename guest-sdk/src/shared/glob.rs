//! Wildcards within one component of a path: `*`, `?`, `[a-z]`, and `[!a-z]` or `[^a-z]`.

use std::ops::RangeInclusive;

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
